"""A backlog costs disk and not memory, and the disk is given back."""

import re
from pathlib import Path

import pytest
from pika import spec

from helpers.broker import Broker, either_stop
from helpers.bulk import GIB, KIB, MIB, SOCKET_WAIT, assert_same, in_background, number_of, numbered
from helpers.common import eventually
from helpers.raw_mqtt import PUBLISH, SUBACK, SUBSCRIBE, packet, prefixed
from helpers.ws_json import body_of

pytestmark = pytest.mark.warren_only
COST_MAX = 64 * MIB
# The open segment, and one that may be kept for a consumer that is working through it.
LEFT_MAX = 20 * MIB
TRANSIENT, PERSISTENT = 1, 2


def publisher_of(broker, key, size, mode_of):
    return broker.publisher("amqp", key, size=size, route=lambda number: (key, mode_of(number)))


def stuck_subscribers(broker, key):
    """Subscribes in every way. Returns for each a function that reads the next number."""

    def amqp(name, no_ack):
        client = broker.raw_amqp()
        client.call(spec.Queue.Declare(queue=name, durable=not no_ack, exclusive=no_ack))
        client.call(spec.Queue.Bind(queue=name, exchange="amq.topic", routing_key=key))
        client.subscribe(name, no_ack=no_ack)
        return lambda: client.next_numbered()[1]

    def mqtt(qos):
        client = broker.raw_mqtt()
        client.wire.write(packet(SUBSCRIBE, b"\0\1" + prefixed(key) + bytes([qos])))
        assert client.expect(SUBACK) == bytes([0, 1, qos])
        return lambda: number_of(client.expect(PUBLISH | qos << 1)[2 + len(key) + 2 * qos :])

    def stomp(ack):
        client = broker.raw_stomp()
        client.subscribe(f"/topic/{key}", ack)
        return lambda: number_of(client.next().body)

    def json(ack):
        client = broker.raw_json()
        client.subscribe(topic=key, ack=ack)
        return lambda: number_of(body_of(client.next()))

    return {
        "amqp": amqp("no-ack", True),
        "amqp with acks": amqp("acks", False),
        "mqtt qos 0": mqtt(0),
        "mqtt qos 1": mqtt(1),
        "stomp": stomp("auto"),
        "stomp with acks": stomp("client"),
        "json": json(False),
        "json with acks": json(True),
    }


@pytest.mark.parametrize(
    ("size", "mode"),
    [(8 * KIB, TRANSIENT), (64 * KIB, PERSISTENT)],
    ids=["transient", "persistent"],
)
def test_subscribers_that_never_read(broker, size, mode):
    """All of them together cost less than each may, so they can share one gibibyte."""
    count, before = GIB // size, broker.peak_memory()
    stuck = stuck_subscribers(broker, "feed")
    reader = broker.raw_amqp().subscribe(broker.topic_queue("feed"), no_ack=True)
    reading = in_background(reader.take, count)
    # The first is persistent in either case, and so reaches MQTT at the subscription's QoS.
    publisher = publisher_of(broker, "feed", size, lambda n: mode if n else PERSISTENT)
    publisher.publish(count)
    assert_same(reading.result(SOCKET_WAIT), range(count))
    assert publisher.notices == []
    assert broker.peak_memory() - before < COST_MAX

    assert {name: read() for name, read in stuck.items()} == dict.fromkeys(stuck, 0)
    assert_same([stuck["amqp"]() for _ in range(1, count)], range(1, count))
    assert broker.peak_memory() - before < COST_MAX
    broker.hang_up()
    for queue in ("feed", "acks"):
        broker.amqp().ch.queue_delete(queue)
    eventually(lambda: broker.log_bytes() < LEFT_MAX, timeout=SOCKET_WAIT)


@pytest.mark.parametrize("mode", [TRANSIENT, PERSISTENT], ids=["transient", "persistent"])
@pytest.mark.parametrize("when", ["backlog", "live"])
def test_consumer_that_never_acks(tmp_path, opened, mode, when):
    # How much freed memory the allocator keeps for a while depends on the machine's load.
    broker = opened(Broker(tmp_path)).start(under=["env", "MIMALLOC_PURGE_DELAY=0"])
    size, before = 16 * KIB, broker.peak_memory()
    count, queue = 192 * MIB // size, broker.topic_queue("jobs")
    publisher, hoarder = publisher_of(broker, queue, size, lambda _: mode), broker.raw_amqp()
    if when == "backlog":
        publisher.publish(count)
    hoarder.subscribe(queue)
    for start in range(0, count, 64):
        if when == "live":
            publisher.publish(64)
        assert hoarder.take(64) == list(range(start, start + 64))
    assert broker.peak_memory() - before < COST_MAX

    hoarder.send(spec.Basic.Nack(delivery_tag=count, multiple=True, requeue=True))
    for expected in range(count):
        method, number = hoarder.next_numbered()
        assert (number, method.redelivered) == (expected, True)
    assert broker.peak_memory() - before < COST_MAX
    assert publisher.notices == []


@pytest.mark.parametrize("durable", [False, True], ids=["transient-queue", "durable-queue"])
def test_mixed_backlog_keeps_its_order(broker, durable):
    size, before, client = 8 * KIB, broker.peak_memory(), broker.raw_amqp()
    client.call(spec.Queue.Declare(queue="jobs", durable=durable))
    client.call(spec.Queue.Bind(queue="jobs", exchange="amq.topic", routing_key="jobs"))
    publisher = publisher_of(broker, "jobs", size, lambda n: TRANSIENT if n % 7 else PERSISTENT)
    publisher.publish(128 * MIB // size)
    numbers = []
    for _ in range(10):
        numbers += [client.get_numbered("jobs") for _ in range(200)]
        publisher.publish(10)
    assert_same(numbers + client.drain("jobs"), range(publisher.sent))
    assert broker.peak_memory() - before < COST_MAX


def test_mqtt_backlog_keeps_properties_qos_and_identifiers(broker):
    """The first message is left unacknowledged, so the others wait, mostly on disk."""
    count, device, sensor = 400, broker.mqtt(manual_ack=True, ReceiveMaximum=1), broker.mqtt()
    device.subscribe("a/#", 1, {"SubscriptionIdentifier": 7})
    device.subscribe("a/+", 0, {"SubscriptionIdentifier": 8})
    properties = {
        "ContentType": "a/b",
        "CorrelationData": b"\xff\0",
        "ResponseTopic": "re/ply",
        "UserProperty": [("site", "north"), ("site", "south")],
    }
    for number in range(count):
        sensor.publish("a/v1.2", numbered(number, 64 * KIB), 1 - number % 2, **properties)
    eventually(lambda: broker.log_bytes() > 8 * MIB)
    for number in range(count):
        got = device.next()
        assert (number_of(got.payload), got.topic, got.qos) == (number, "a/v1.2", 1 - number % 2)
        assert sorted(got.properties.SubscriptionIdentifier) == [7, 8]
        assert {name: getattr(got.properties, name) for name in properties} == properties
        device.client.ack(got.mid, got.qos)


@pytest.mark.parametrize("end", ["ack", "reject", "disconnect"])
def test_max_memory_holds_publishers_until_memory_is_freed(broker, end):
    """Each hoarder has an unacked message, which is too small to go to disk."""
    broker.restart(settings='max_memory = "16MiB"')
    queue = broker.topic_queue("jobs")
    publishers = [broker.publisher(it, broker.topic_queue(it)) for it in ("mqtt", "stomp", "json")]
    publisher, hoarders = broker.publisher("amqp", queue).publish(1), []
    while not publisher.notices:
        assert len(hoarders) < 5, "nobody is held"
        hoarders.append(hoarder := broker.raw_amqp())
        sink = broker.amqp().queue()
        hoarder.subscribe(sink).publish(sink, bytes(6 * MIB))
        hoarder.expect(spec.Basic.Deliver)
        hoarder.content()
        hoarder.depth(sink)
        publisher.send()
        publisher.read_answer()
    assert (len(hoarders), publisher.notices) == (3, ["low on memory"])
    for other in publishers:
        other.send()
    assert [broker.drain(it.key) for it in publishers] == [[], [], []]
    assert broker.drain(queue) == [0, 1, 2]

    if end == "disconnect":
        hoarders[0].wire.close()
    else:
        hoarders[0].send(spec.Basic.Ack(1) if end == "ack" else spec.Basic.Reject(1, False))
    for it in (publisher, *publishers):
        it.wait()
    assert publisher.notices == ["low on memory", "unblocked"]
    assert [broker.drain(it.key) for it in (publisher, *publishers)] == [[3], [0], [0], [0]]


def test_backlog_far_over_max_memory_holds_nobody(broker):
    broker.restart(settings='max_memory = "16MiB"')
    queue = broker.topic_queue("jobs")
    publisher = publisher_of(broker, queue, 16 * KIB, lambda _: TRANSIENT).publish(4096)
    assert publisher.notices == []
    assert_same(broker.drain(queue), range(4096))


@pytest.mark.parametrize("how", ["drain", "purge", "delete"])
def test_space_comes_back(broker, how):
    queue = broker.topic_queue("jobs")
    broker.publisher("amqp", queue, size=64 * KIB).publish(1024)
    assert broker.log_bytes() > 64 * MIB
    if how == "drain":
        assert_same(broker.drain(queue), range(1024))
    else:
        getattr(broker.amqp().ch, f"queue_{how}")(queue)
    eventually(lambda: broker.log_bytes() < LEFT_MAX)


@either_stop
def test_space_of_a_transient_backlog_comes_back_after_a_restart(broker, how):
    publisher_of(broker, broker.topic_queue("jobs"), 64 * KIB, lambda _: TRANSIENT).publish(1024)
    eventually(lambda: broker.log_bytes() > 48 * MIB)
    broker.restart(how)
    eventually(lambda: broker.log_bytes() < LEFT_MAX)


@either_stop
def test_space_comes_back_around_one_message_in_a_thousand(broker, how):
    count = 32_000
    busy, asleep = broker.topic_queue("busy", "*"), broker.topic_queue("asleep")

    def route(number):
        return busy if number % 1000 else asleep, PERSISTENT

    broker.publisher("amqp", busy, size=4 * KIB, route=route).publish(count)
    assert broker.log_bytes() > count * 4 * KIB
    assert_same(broker.drain(busy), range(count))
    eventually(lambda: broker.log_bytes() < LEFT_MAX)
    broker.stop(how)
    assert broker.check()[:2] == (0, "Queues: 2\nMessages: 32\nThe folder is whole.\n")
    assert broker.start().drain(asleep) == list(range(0, count, 1000))
    assert broker.drain(busy) == []


def test_a_limit_on_addresses_leaves_room_for_threads_and_large_messages(tmp_path, opened):
    broker = opened(Broker(tmp_path)).start(under=("prlimit", f"--as={512 << 20}"))
    assert broker.api().get("nodes")[0]["mem_limit"] == 204 << 20
    amqp, bodies = broker.amqp(), [bytes([number]) * 15 * MIB for number in range(4)]
    amqp.fill(queue := amqp.queue(), *bodies)
    assert amqp.drain(queue) == bodies
    # Whether such reservations crowd out a message depends on the order in which threads start.
    maps = Path(f"/proc/{broker.warren.process.pid}/maps").read_text()
    reserved = re.findall(r"^(\w+)-(\w+) ---p", maps, re.M)
    assert sum(int(end, 16) - int(start, 16) for start, end in reserved) < 32 * MIB
