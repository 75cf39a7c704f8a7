"""The arguments, variables and probes of the image, Compose and Kubernetes, on real processes."""

import re
import socket
import tomllib

import pytest
from deployment import DEPLOY, amqp, compose, image, instructions, manifests, pods, processes, run

from helpers.common import WAIT
from helpers.warren import PROGRAM, ROOT

pytestmark = pytest.mark.warren_only


@pytest.fixture
def make(tmp_path, opened):
    return lambda containers: [opened(it) for it in processes(containers, tmp_path)]


def check_container(process):
    for port in process.container.ports:
        socket.create_connection((process.address, port), WAIT).close()
    (volume,) = process.container.volumes
    assert (process.path(volume) / "format").is_file()


def pass_message(sender, receiver, *login):
    with amqp(sender.address, *login) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("jobs", durable=True)
        channel.basic_publish("", "jobs", b"paint the fence")
    taken = receiver.exec("warren", "sub", "--queue", "jobs", "--count", "1")
    assert taken.stdout == "paint the fence\n", taken.stderr


@pytest.mark.parametrize(
    ("containers", "login"),
    [([image()], ("guest", "guest")), (compose("compose.yaml"), ())],
    ids=["Dockerfile", "Compose"],
)
def test_one_broker_is_healthy_while_it_serves(make, containers, login):
    (broker,) = make(containers)
    assert not broker.passes("health")
    broker.start()
    assert broker.passes("health")
    check_container(broker)
    pass_message(broker, broker, *login)
    broker.warren.process.terminate()
    assert broker.warren.exit_code() == 0


@pytest.mark.parametrize(
    ("containers", "alone"),
    [
        (compose("compose-cluster.yaml"), {"health": False}),
        (pods(), {"startup": True, "liveness": True, "readiness": False}),
    ],
    ids=["Compose", "Kubernetes"],
)
def test_three_nodes_are_ready_once_they_are_a_cluster(make, containers, alone):
    first, second, third = nodes = make(containers)
    first.start()
    assert {probe: first.passes(probe) for probe in first.container.probes} == alone
    second.start()
    third.start()
    for node in nodes:
        node.until_passing()
        check_container(node)
    pass_message(first, third)


def test_every_variable_is_one_that_warren_reads():
    """It ignores the others without a word."""
    keys = re.findall(r"^# ?(\w+) = ", (DEPLOY / "warren.toml").read_text(), re.M)
    known = {f"WARREN_{key.upper()}" for key in keys} | {"PATH"}
    known |= set(re.findall(r"WARREN_\w+", run(PROGRAM, "status", "--help")))
    containers = [*compose("compose.yaml"), *compose("compose-cluster.yaml"), *pods()]
    assert {name for it in containers for name in it.env} - known == set()


def test_kubernetes_objects_fit_each_other_and_the_image():
    objects = manifests()
    stateful = objects["StatefulSet", "warren"]
    labels, pod = stateful["template"]["metadata"]["labels"], stateful["template"]["spec"]
    ports = {it["name"]: it["containerPort"] for it in pod["containers"][0]["ports"]}
    clients, nodes = objects["Service", "warren"], objects["Service", stateful["serviceName"]]
    for service in clients, nodes:
        assert service["selector"] == labels
        assert all(ports[it["targetPort"]] == it["port"] for it in service["ports"])
    assert {it["port"] for it in clients["ports"]} == set(image().ports)
    # With either of these otherwise, the first node would wait to be ready for ever.
    assert nodes["publishNotReadyAddresses"] and stateful["podManagementPolicy"] == "Parallel"
    assert objects["PodDisruptionBudget", "warren"]["selector"]["matchLabels"] == labels
    rules = objects["NetworkPolicy", "warren"]["ingress"]
    assert {it["port"] for rule in rules for it in rule["ports"]} == set(ports.values())
    assert instructions()["USER"] == "{runAsUser}:{fsGroup}".format(**pod["securityContext"])


def test_versions_are_those_of_the_workspace():
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
    assert f"FROM rust:{package['rust-version']}-" in (DEPLOY / "Dockerfile").read_text()
    for file in "deploy/Dockerfile", "deploy/kubernetes/warren.yaml", "docs/deploy.md":
        named = re.findall(r"warren[:_](\d+\.\d+\.\d+)", (ROOT / file).read_text())
        assert set(named) == {package["version"]}, file
