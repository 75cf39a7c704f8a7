"""A broker that has no descriptor left lives, rests, serves those it has, and recovers."""

import time
from contextlib import ExitStack, closing

import pytest
from capped import PATIENT, Watched, capped_at

from helpers.bulk import KIB, MIB, assert_same
from helpers.cluster import CLUSTER_PORT, Cluster
from helpers.common import eventually
from helpers.wire import Wire

pytestmark = pytest.mark.warren_only
LIMIT = 96
SIZE = 64 * KIB
SHORTAGE = "cannot accept"


@pytest.fixture
def crowd():
    with ExitStack() as stack:
        yield stack


def fill(crowd, ports, each):
    for _ in range(each):
        for port in ports:
            crowd.enter_context(closing(Wire(port)))


def assert_rests(usage):
    """Each listener that spun would take a core. A busy machine can only lower the figure."""
    before, start = usage.cpu_seconds(), time.monotonic()
    time.sleep(0.5)
    assert usage.cpu_seconds() - before < 0.2 * (time.monotonic() - start)


def test_every_listener_is_full_of_strangers(unstarted, crowd):
    capped = unstarted.start(descriptors=LIMIT)
    usage, queue = capped.watched.usage, capped.topic_queue("jobs")
    publishers = [
        capped.publisher(it, queue, size=SIZE) for it in ("amqp", "mqtt", "stomp", "json")
    ]
    consumer, api = capped.raw_amqp(), capped.api()
    api.get("overview")
    before = usage.descriptors()

    fill(crowd, capped.ports + capped.tls_ports, 50)
    capped.logs(SHORTAGE)
    assert_rests(usage)

    segments, sent = set(capped.segments()), []
    for publisher, size in zip(publishers, (18 * MIB, MIB, MIB, MIB), strict=True):
        sent += range(publisher.publish(size // SIZE).confirmed)
    assert len(set(capped.segments()) - segments) >= 2
    api.queue("/", "declared-meanwhile")
    assert_same(consumer.drain(queue), sent)
    eventually(lambda: not segments & set(capped.segments()))
    publishers[0].publish(1)

    crowd.close()
    capped.watched.assert_serves()
    for door in ("amqp-tcp", "mqtt-tls", "json-ws", "json-api"):
        capped.client(door).login().wire.close()
    eventually(lambda: usage.descriptors() <= before + 2)
    capped.restart()
    assert capped.drain(queue) == [publishers[0].confirmed - 1]
    assert capped.api().status("queues", "/", "declared-meanwhile") == 200


def test_stop_without_descriptors_is_clean(unstarted, crowd):
    capped = unstarted.start(descriptors=LIMIT)
    publisher = capped.publisher("amqp", capped.topic_queue("jobs"))
    fill(crowd, capped.ports, LIMIT // 4)
    capped.logs(SHORTAGE)
    publisher.publish(10)
    capped.warren.process.terminate()
    capped.logs("shutting down")
    capped.hang_up()
    assert capped.warren.exit_code() == 0
    assert capped.start().drain("jobs") == list(range(10))


def test_cluster_port_is_full_of_strangers(tmp_path, opened, crowd):
    cluster = opened(Cluster(tmp_path, "a"))
    node = cluster["a"].start(PATIENT, capped_at(descriptors=LIMIT))
    cluster.settle()
    watched, queue = Watched(node), node.topic_queue("jobs")
    publisher, consumer = node.publisher("amqp", queue, size=SIZE), node.raw_amqp()

    # The cluster port closes a stranger after 2 s, so the bulk of them go to another.
    fill(crowd, [node.ports.mqtt], LIMIT)
    node.logs(SHORTAGE)
    for _ in range(40):
        crowd.enter_context(closing(Wire(CLUSTER_PORT, node.host)))
    node.warren.logged("a link", "open files")
    publisher.publish(10 * MIB // SIZE)
    assert_same(consumer.drain(queue), range(publisher.sent))
    assert "storage waits" not in node.warren.log

    crowd.close()
    cluster.settle()
    watched.assert_serves()
