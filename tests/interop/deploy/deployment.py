"""Reads the files in deploy/, and runs what they describe as processes on loopback."""

import json
import os
import random
import re
import shlex
import subprocess
from dataclasses import dataclass, field

import pika
import requests
import yaml

from helpers.common import WAIT, eventually
from helpers.warren import PROCESS_WAIT, PROGRAM, ROOT, Warren

DEPLOY = ROOT / "deploy"
PASSWORD, SECRET = "a password for one test", "a secret of one test's cluster"
# What the heads of the files tell the operator to make.
DOT_ENV = {"WARREN_ADMIN_PASSWORD": PASSWORD, "WARREN_CLUSTER_SECRET": SECRET}
SECRETS = {"warren": {"admin-password": PASSWORD, "cluster-secret": SECRET}}


@dataclass
class Container:
    host: str
    command: list
    env: dict
    volumes: list
    ports: list
    files: dict = field(default_factory=dict)
    # Each is a command, or the port and the path of a GET.
    probes: dict = field(default_factory=dict)


def instructions():
    """Those of the Dockerfile's last stage, other than COPY."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").rpartition("\nFROM ")[2]
    return dict(re.findall(r"^(?!COPY)([A-Z]+) (.*)", text, re.M))


def image(host="warren", args=None):
    given = instructions()
    return Container(
        host,
        command=json.loads(given["ENTRYPOINT"]) + (args or json.loads(given["CMD"])),
        env=dict(pair.split("=") for pair in shlex.split(given["ENV"])),
        volumes=given["VOLUME"].split(),
        ports=[int(port) for port in given["EXPOSE"].split()],
        probes={"health": json.loads(given["HEALTHCHECK"].partition(" CMD ")[2])},
    )


def compose(name):
    project = yaml.safe_load((DEPLOY / "container" / name).read_text())

    def container(host, service):
        it = image(host, service.get("command"))
        for key, value in service["environment"].items():
            it.env[key] = re.sub(r"\$\{(\w+):\?.*?}", lambda found: DOT_ENV[found[1]], value)
        it.volumes = [volume.split(":")[1] for volume in service["volumes"]]
        it.ports = [int(port.split(":")[-1]) for port in service["ports"]]
        for secret in service.get("secrets", []):
            it.files[f"/run/secrets/{secret}"] = DOT_ENV[project["secrets"][secret]["environment"]]
        if "healthcheck" in service:
            form, *it.probes["health"] = service["healthcheck"]["test"]
            assert form == "CMD", "the image has no shell"
        return it

    return [container(*item) for item in project["services"].items()]


def manifests():
    """The Kubernetes objects, by kind and name."""
    found = yaml.safe_load_all((DEPLOY / "kubernetes/warren.yaml").read_text())
    return {(it["kind"], it["metadata"]["name"]): it["spec"] for it in found}


def pods(replicas=None):
    stateful = manifests()["StatefulSet", "warren"]
    pod = stateful["template"]["spec"]
    (spec,) = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
    mounts = {mount["name"]: mount["mountPath"] for mount in spec["volumeMounts"]}

    def value(variable, name):
        match variable:
            case {"value": text}:
                return text
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return name
            case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                return SECRETS[secret][key]
        raise AssertionError(variable)

    def container(name):
        it = image(f"{name}.{stateful['serviceName']}", spec["args"])
        it.env |= {variable["name"]: value(variable, name) for variable in spec["env"]}
        it.volumes = [mounts[each["metadata"]["name"]] for each in stateful["volumeClaimTemplates"]]
        it.ports = list(ports.values())
        for volume in pod["volumes"]:
            secret = SECRETS[volume["secret"]["secretName"]]
            for item in volume["secret"]["items"]:
                it.files[f"{mounts[volume['name']]}/{item['path']}"] = secret[item["key"]]
        gets = {
            kind: spec[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")
        }
        it.probes = {kind: (ports[get["port"]], get["path"]) for kind, get in gets.items()}
        return it

    return [container(f"warren-{ordinal}") for ordinal in range(replicas or stateful["replicas"])]


def alerts():
    groups = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard():
    return json.loads((DEPLOY / "monitoring/dashboard.json").read_text())


def run(*command, **options):
    """Returns the output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def own_addresses(count):
    """Loopback addresses on which the usual ports are free."""
    network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
    return [f"{network}.{place + 1}" for place in range(count)]


def get(address, port, path, **params):
    with requests.Session() as http:
        http.trust_env = False
        return http.get(f"http://{address}:{port}{path}", params=params, timeout=WAIT)


def amqp(address, user="admin", password=PASSWORD):
    login = pika.PlainCredentials(user, password)
    return pika.BlockingConnection(pika.ConnectionParameters(address, credentials=login))


class Process:
    """A container's broker, with loopback addresses for host names and a folder for its root."""

    def __init__(self, container, folder, addresses):
        self.container, self.root, self.warren = container, folder / container.host, None
        self.address = addresses[container.host]
        self._hosts = {**addresses, "0.0.0.0": self.address}
        self.env = {key: self._placed(value) for key, value in container.env.items()}
        for volume in container.volumes:
            # As on a new ext4 volume.
            (self.path(volume) / "lost+found").mkdir(parents=True)
        for path, text in container.files.items():
            self.path(path).parent.mkdir(parents=True, exist_ok=True)
            self.path(path).write_text(text)

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def _placed(self, text):
        def place(word):
            return str(self.path(word)) if word.startswith("/") else self._hosts.get(word, word)

        return re.sub(r"[^=,:]+", lambda found: place(found[0]), text)

    def start(self):
        program, *args = self.container.command
        assert program == "warren"
        self.warren = Warren(self.root, *map(self._placed, args), env=self.env)
        assert self.warren.started(), self.warren.log

    def exec(self, program, *args):
        assert program == "warren"
        # This stands for the container's own 127.0.0.1.
        env = {**self.env, "WARREN_URL": f"http://{self.address}:15672"}
        return subprocess.run(
            [PROGRAM, *args], env=env, capture_output=True, text=True, timeout=WAIT
        )

    def passes(self, name):
        probe = self.container.probes[name]
        if isinstance(probe, list):
            return self.exec(*probe).returncode == 0
        return get(self.address, *probe).status_code == 200

    def until_passing(self):
        probes = self.container.probes
        eventually(lambda: [it for it in probes if not self.passes(it)], [], timeout=PROCESS_WAIT)

    def close(self):
        if self.warren:
            self.warren.close()
            print(f"--- the log of {self.container.host}", self.warren.log[-6000:], sep="\n")


def processes(containers, folder):
    """None is started yet."""
    addresses = dict(
        zip([it.host for it in containers], own_addresses(len(containers)), strict=True)
    )
    return [Process(it, folder, addresses) for it in containers]


def build_package(folder, compressor, **env):
    """From the binary under test. The usual compressor is slow."""
    env = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": compressor, **env}
    return run(DEPLOY / "debian/build", "--binary", PROGRAM, "--output", folder, env=env).strip()
