"""What tests/deploy-tools runs. tests/run does not collect this file."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path
from signal import SIGHUP
from string import Template

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from deployment import (
    DEPLOY,
    DOT_ENV,
    SECRETS,
    alerts,
    build_package,
    compose,
    dashboard,
    get,
    own_addresses,
    pods,
    processes,
    run,
)

from helpers.certificates import private_pem
from helpers.common import eventually, unique
from helpers.warren import PROGRAM, ROOT, Warren

HERE = Path(__file__).parent
GATEWAY, DOMAIN = "10.77.0.1", "default.svc.cluster.local"


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def soon(probe, expected=True):
    """Polls slowly, since these probes start programs."""
    eventually(lambda: time.sleep(0.3) or probe(), expected, timeout=90)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def spawn(stack):
    def start(*command, **options):
        process = stack.enter_context(subprocess.Popen(command, **options))
        stack.callback(process.kill)
        return process

    return start


@pytest.fixture
def namespace(stack):
    """Makes a network that leads nowhere, and returns its name."""

    def make():
        run("ip", "netns", "add", name := unique("warren"))
        stack.callback(run, "ip", "netns", "delete", name)
        run("ip", "-n", name, "link", "set", "lo", "up")
        return name

    return make


def within(name):
    return "ip", "netns", "exec", name


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return build_package(tmp_path_factory.mktemp("package"), "gzip")


def test_linters(package):
    scripts = [*DEPLOY.glob("debian/p*"), DEPLOY / "debian/build", DEPLOY / "container/gather"]
    run("shellcheck", *scripts, HERE / "in_machine.sh", ROOT / "tests/deploy-tools")
    run("hadolint", DEPLOY / "Dockerfile")
    run("lintian", "--fail-on", "error,warning", "--suppress-tags", "no-manual-page", package)
    run("systemd-analyze", "security", "--offline=yes", "--threshold=15", DEPLOY / "warren.service")


@pytest.mark.parametrize("name", ["compose.yaml", "compose-cluster.yaml"])
def test_compose_reads_the_files_as_the_other_tests_do(name):
    command = "docker-compose", "--env-file", "/dev/null", "--file", DEPLOY / "container" / name
    config = run(*command, "config", "--format", "json", env=os.environ | DOT_ENV)
    services = json.loads(config)["services"]
    for container in compose(name):
        service = services.pop(container.host)
        assert service["environment"].items() <= container.env.items()
        assert service["build"] == {"context": str(ROOT), "dockerfile": "deploy/Dockerfile"}
    assert not services
    assert not succeeds(*command, "config"), "it must ask for a password"


def test_kubernetes_makes_three_restricted_pods(tmp_path, namespace, spawn):
    """With the real API server and controllers. Nothing runs the pods."""
    inside, key, tokens = within(namespace()), tmp_path / "key", tmp_path / "tokens"
    key.write_bytes(private_pem(rsa.generate_private_key(65537, 2048)))
    tokens.write_text("token,admin,1,system:masters\n")
    spawn(*inside, "etcd", "--data-dir", tmp_path / "etcd")
    spawn(
        *(*inside, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379"),
        *(f"--cert-dir={tmp_path}", f"--token-auth-file={tokens}"),
        *(f"--advertise-address={GATEWAY}", "--service-cluster-ip-range=10.78.0.0/24"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        "--service-account-issuer=test",
    )
    config = f"--kubeconfig={tmp_path}/kubeconfig"
    kubectl = *inside, "kubectl", config, f"--cache-dir={tmp_path}/cache"
    certificate = tmp_path / "apiserver.crt"
    soon(certificate.exists)
    server = "--server=https://127.0.0.1:6443", "--tls-server-name=kubernetes"
    run(
        *kubectl, "config", "set-cluster", "test", *server, f"--certificate-authority={certificate}"
    )
    run(*kubectl, "config", "set-credentials", "test", "--token=token")
    run(*kubectl, "config", "set-context", "test", "--cluster=test", "--user=test")
    run(*kubectl, "config", "use-context", "test")
    soon(lambda: succeeds(*kubectl, "get", "namespace", "default"))
    controllers = "--controllers=statefulset,serviceaccount,disruption"
    spawn(*inside, "kube-controller-manager", config, controllers, "--leader-elect=false")

    run(*kubectl, "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    literals = [f"--from-literal={key}={value}" for key, value in SECRETS["warren"].items()]
    run(*kubectl, "create", "secret", "generic", "warren", *literals)
    file = DEPLOY / "kubernetes/warren.yaml"
    run(*kubectl, "apply", "--validate=strict", "--warnings-as-errors", "--filename", file)
    hosts = "jsonpath={range .items[*]}{.spec.hostname}.{.spec.subdomain} {end}"
    soon(lambda: run(*kubectl, "get", "pods", "-o", hosts).split(), [it.host for it in pods()])
    soon(lambda: run(*kubectl, "get", "pdb/warren", "-o", "jsonpath={.status.expectedPods}"), "3")


class Pod:
    """The image's files as a read-only root, with the pod's arguments as they are."""

    def __init__(self, container, image, folder):
        self.container, self.root = container, folder / container.host
        shutil.copytree(image, self.root, copy_function=os.link)
        files = {**container.files, "/etc/resolv.conf": f"search {DOMAIN}\nnameserver {GATEWAY}\n"}
        for path, text in files.items():
            (self.root / path[1:]).parent.mkdir(exist_ok=True)
            (self.root / path[1:]).write_text(text)
        for path in "/proc", "/dev", *container.volumes:
            (self.root / path[1:]).mkdir(parents=True)
        os.chown(self.root / container.volumes[0][1:], 10001, 10001)
        (self.root / "dev/fd").symlink_to("/proc/self/fd")
        self.network = self.address = self.process = None

    def plug(self, network, hub, address):
        self.network, self.address, wire = network, address, unique("v")
        run("ip", "-n", hub, "link", "add", wire, "type", "veth", "peer", "eth0", "netns", network)
        run("ip", "-n", hub, "link", "set", wire, "master", "hub", "up")
        run("ip", "-n", network, "address", "add", f"{address}/24", "dev", "eth0")
        run("ip", "-n", network, "link", "set", "eth0", "up")

    def command(self, *words):
        volume, chroot = f"$0{self.container.volumes[0]}", shutil.which("chroot")
        mounts = (
            f"mount --bind $0 $0 && mount --bind {volume} {volume} && mount -t proc proc $0/proc"
            ' && mount -o remount,bind,ro $0 && exec "$@"'
        )
        return (
            *(*within(self.network), "unshare", "--mount", "sh", "-c", mounts, self.root),
            *("env", "-i", *(f"{key}={value}" for key, value in self.container.env.items())),
            *(chroot, "--userspec=10001:10001", self.root, *words),
        )

    def succeeds(self, *args):
        return succeeds(*self.command("warren", *args))


def test_the_image_follows_its_peers_through_dns(tmp_path, namespace, spawn):
    run(DEPLOY / "container/gather", PROGRAM, tmp_path / "image")
    hub, hosts = namespace(), tmp_path / "hosts"
    run("ip", "-n", hub, "link", "add", "hub", "up", "type", "bridge")
    run("ip", "-n", hub, "address", "add", f"{GATEWAY}/24", "dev", "hub")
    hosts.touch()
    options = "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"
    dns = spawn(*within(hub), "dnsmasq", *options, f"--addn-hosts={hosts}")
    nodes = [Pod(it, tmp_path / "image", tmp_path) for it in pods()]
    # When all move at once, each gets an address that DNS still gives for another.
    numbers = iter([2, 3, 4, 5, 3, 5, 2, 6, 7])

    def start(pod):
        pod.plug(namespace(), hub, f"10.77.0.{next(numbers)}")
        pod.process = spawn(*pod.command(*pod.container.command))
        soon(lambda: pod.succeeds("health"))

    def announce():
        hosts.write_text("".join(f"{it.address} {it.container.host}.{DOMAIN}\n" for it in nodes))
        dns.send_signal(SIGHUP)
        for pod in nodes:
            url = f"http://{pod.address}:15672/ready"
            soon(lambda url=url: succeeds(*within(hub), "curl", "-sf", "--noproxy", "*", url))
        soon(lambda: nodes[0].succeeds("cluster", "status"))

    def vanish(pod):
        """As with its machine: no peer is told."""
        run("ip", "-n", pod.network, "link", "delete", "eth0")
        pod.process.kill()
        pod.process.wait()

    for pod in nodes:
        start(pod)
    assert not any(pod.succeeds("health", "--ready") for pod in nodes)
    announce()
    run(*nodes[0].command("warren", "queues", "create", "jobs"))
    run(*nodes[1].command("warren", "pub", "--queue", "jobs", "paint the fence"))
    for moved in [nodes[2]], nodes:
        for pod in moved:
            vanish(pod)
        for pod in moved:
            start(pod)
        announce()
        assert "paint the fence" in run(*nodes[2].command("warren", "queues", "peek", "jobs"))

    # The procedures of docs/deploy.md: a new disk, a fourth pod, and its removal.
    vanish(nodes[1])
    for path in (nodes[1].root / "var/lib/warren").iterdir():
        run("rm", "-r", path)
    start(nodes[1])
    announce()
    fourth = Pod(pods(4)[3], tmp_path / "image", tmp_path)
    run(*nodes[0].command("warren", "cluster", "add", "warren-3", f"{fourth.container.host}:7001"))
    nodes.append(fourth)
    start(fourth)
    announce()
    assert "paint the fence" in run(*fourth.command("warren", "queues", "peek", "jobs"))
    run(*nodes[0].command("warren", "cluster", "remove", "warren-3"))
    vanish(nodes.pop())
    announce()


def test_prometheus_passes_the_tests_of_the_alerts():
    run("promtool", "check", "rules", DEPLOY / "monitoring/alerts.yaml")
    run("promtool", "test", "rules", DEPLOY / "monitoring/alerts.test.yaml")
    tested = re.findall(r"Warren[A-Z]\w+", (DEPLOY / "monitoring/alerts.test.yaml").read_text())
    assert set(tested) == {rule["alert"] for rule in alerts()}


def test_prometheus_has_data_for_every_panel(tmp_path, stack, spawn):
    demo = stack.enter_context(
        closing(Warren(tmp_path, "demo", "--free-ports", env={"TMPDIR": str(tmp_path)}))
    )
    nodes = [stack.enter_context(closing(it)) for it in processes(pods(), tmp_path)]
    for node in nodes:
        node.start()
    for node in nodes:
        node.until_passing()
    soon(lambda: "http://" in demo.output)
    jobs = {
        "warren-demo": [re.search(r"http://([\d.:]+)", demo.output)[1]],
        "warren": [f"{node.address}:15672" for node in nodes],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "monitoring/alerts.yaml")],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": targets}]}
            for job, targets in jobs.items()
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    (address,) = own_addresses(1)
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=series"
    spawn("prometheus", *flags, f"--web.listen-address={address}:9090", cwd=tmp_path)
    soon(lambda: succeeds("promtool", "query", "instant", f"http://{address}:9090", "up"))

    def ask(query):
        return get(address, 9090, "/api/v1/query", query=query).json()["data"]["result"]

    def empty(job):
        queries = [it["expr"] for panel in dashboard()["panels"] for it in panel.get("targets", [])]
        values = {"job": job, "instance": ".+", "__rate_interval": "1m"}
        return [it for it in queries if not ask(Template(it).substitute(values))]

    def pending():
        return {it["metric"]["alertname"] for it in ask('ALERTS{alertname!="WarrenDiskFilling"}')}

    soon(lambda: empty("warren"), [])
    soon(lambda: [it for it in empty("warren-demo") if "warren_cluster_" not in it], [])
    soon(pending, set())
    nodes[0].warren.close()
    soon(pending, one_lost := {"WarrenDown", "WarrenNodeDown", "WarrenReplicasShort"})
    nodes[1].warren.close()
    soon(pending, one_lost | {"WarrenGroupWithoutLeader", "WarrenNodeNotReady"})


def test_the_package_under_systemd(tmp_path, package):
    debian, root, disk = ROOT / "tests/.tools/debian", tmp_path / "root", tmp_path / "disk"
    if not (debian / "initrd.img").exists():
        more = "linux-image-cloud-amd64,systemd-sysv,udev,dbus"
        more += ",adduser,ca-certificates,curl,dnsmasq-base"
        run("debootstrap", "--variant=minbase", f"--include={more}", "bookworm", debian)
    run("cp", "--archive", debian, root)
    (root / "opt/check").mkdir()
    shutil.copy(HERE / "in_machine.sh", root / "opt/check")
    shutil.copy(package, root / "opt/check/new.deb")
    run("dpkg-deb", "--raw-extract", package, tmp_path / "old")
    run("sed", "-i", "s/^Version: .*/&~old/", tmp_path / "old/DEBIAN/control")
    run("dpkg-deb", "-Znone", "--build", tmp_path / "old", root / "opt/check/old.deb")
    (root / "etc/systemd/system/check.service").write_text(
        "[Unit]\nSuccessAction=poweroff-force\nFailureAction=poweroff-force\n"
        "[Service]\nExecStart=/opt/check/in_machine.sh\nStandardOutput=tty\n"
    )
    run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "2G")
    shutil.rmtree(root)
    boot = "root=/dev/vda rw console=ttyS0 quiet panic=-1"
    boot += " systemd.wants=check.service systemd.mask=getty.target"
    said = run(
        *(
            "qemu-system-x86_64",
            "-nographic",
            "-no-reboot",
            "-nic",
            "none",
            "-cpu",
            "max",
            "-m",
            "1024",
        ),
        *("-kernel", debian / "vmlinuz", "-initrd", debian / "initrd.img", "-append", boot),
        *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
        stdin=subprocess.DEVNULL,
        errors="replace",
        timeout=900,
    )
    disk.unlink()
    print(said)
    assert "ALL PASSED" in said
