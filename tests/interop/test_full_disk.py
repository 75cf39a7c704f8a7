"""A full disk holds publishers, lets consumers go on, and loses nothing that was confirmed."""

import resource
import socket
from signal import SIGKILL

import pytest
from pika import spec

from helpers.broker import Broker, either_stop
from helpers.bulk import (
    KIB,
    MIB,
    PUBLISHERS,
    SOCKET_WAIT,
    assert_same,
    in_background,
    number_of,
    wait_while_running,
)
from helpers.common import HOST, eventually
from helpers.raw_mqtt import PINGREQ, PINGRESP, packet
from helpers.volume import Volume

pytestmark = pytest.mark.warren_only
SIZE = 16 * KIB
SHORT, ROOM = "the disk is nearly full", "the disk has room again"
BLOCKED_ONCE = ["low on disk", "unblocked"]


@pytest.fixture
def volume(request, tmp_path, opened):
    return opened(Volume(tmp_path / "volume", getattr(request, "param", 64) * MIB))


@pytest.fixture
def broker(tmp_path, opened, volume):
    broker = opened(Broker(tmp_path, volume.path / "data")).start()
    broker.topic_queue("jobs")  # its answer follows the filling of the reserve
    return broker


def backlog(broker, mebibytes):
    return broker.publisher("amqp", "jobs", size=SIZE).publish(mebibytes * MIB // SIZE)


def fill_up(broker, volume):
    """Has another program fill the disk, and waits until publishers are held."""
    volume.fill()
    broker.logs(SHORT)
    # The log line comes a moment before the hold.
    probe = broker.publisher("amqp", "nowhere", size=16)

    def is_held():
        probe.send()
        probe.read_answer()
        return probe.notices == ["low on disk"]

    eventually(is_held)


@pytest.mark.parametrize(
    ("volume", "protocol"),
    [(64, "amqp"), (64, "mqtt"), (64, "stomp"), (300, "amqp")],
    indirect=["volume"],
)
def test_disk_that_fills_slowly(broker, volume, protocol):
    room = volume.free()
    count = room * 3 // 2 // SIZE
    publisher = broker.publisher(protocol, "jobs", size=SIZE)
    running = in_background(publisher.publish, count)
    wait_while_running([running], lambda: SHORT in broker.warren.log)
    if protocol == "amqp":
        wait_while_running([running], lambda: "low on disk" in publisher.notices)
    assert broker.log_bytes() > room * 0.85, "held while there was plenty of room"
    assert volume.free() > 0, "held too late"

    consumer = broker.raw_amqp().subscribe("jobs", prefetch=100)
    assert_same(consumer.take(count, ack=True), range(count))
    running.result(SOCKET_WAIT)
    broker.logs(ROOM)
    if protocol == "amqp":
        assert publisher.notices == BLOCKED_ONCE * (len(publisher.notices) // 2)
    assert consumer.depth("jobs") == 0
    broker.restart(SIGKILL)
    assert broker.drain("jobs") == []


def test_publishers_resume_when_another_program_gives_space_back(broker, volume):
    publishers = [broker.publisher(it, broker.topic_queue(it)).publish(5) for it in PUBLISHERS]
    fill_up(broker, volume)
    for publisher in publishers:
        publisher.send(5)
    publishers[0].read_answer()
    assert publishers[0].notices == ["low on disk"]
    consumer = broker.raw_amqp()
    assert [consumer.drain(it) for it in PUBLISHERS] == [[0, 1, 2, 3, 4]] * 4

    volume.release()
    for publisher in publishers:
        publisher.wait()
    assert publishers[0].notices == BLOCKED_ONCE
    broker.restart(SIGKILL)
    assert [broker.drain(it) for it in PUBLISHERS] == [[5, 6, 7, 8, 9]] * 4


@pytest.mark.parametrize("volume", [64, 300], indirect=True)
def test_disk_filled_at_once_under_load(broker, volume):
    """The other program keeps its space, so only what the consumer frees lets publishing go on."""
    publisher = backlog(broker, volume.free() // MIB // 2)
    count = publisher.sent + volume.free() * 3 // 2 // SIZE
    running = in_background(publisher.publish, count - publisher.sent)
    volume.fill()
    wait_while_running([running], lambda: "low on disk" in publisher.notices)

    kept = 100
    consumer = broker.raw_amqp().subscribe("jobs", prefetch=200)
    assert_same(consumer.take(count - kept, ack=True), range(count - kept))
    running.result(SOCKET_WAIT)
    assert consumer.take(kept) == list(range(count - kept, count))
    consumer.depth("jobs")
    broker.restart(SIGKILL)
    assert_same(broker.drain("jobs"), range(count - kept, count))


def test_consumers_go_on_while_another_program_takes_all_that_is_freed(broker, volume):
    publisher = backlog(broker, 32)
    fill_up(broker, volume)
    consumer, numbers = broker.raw_amqp().subscribe("jobs", prefetch=16), []
    while len(numbers) < publisher.sent:
        numbers += consumer.take(16, ack=True)
        volume.fill()
    assert_same(numbers, range(publisher.sent))
    assert consumer.depth("jobs") == 0
    eventually(lambda: broker.log_bytes() < 12 * MIB)
    volume.release()
    publisher.publish(1)
    broker.restart(SIGKILL)
    assert broker.drain("jobs") == [publisher.sent - 1]


def test_acks_on_a_blocked_connection_free_the_space(broker, volume):
    count = backlog(broker, 32).sent
    fill_up(broker, volume)
    worker = broker.publisher("amqp", broker.topic_queue("results"))
    client, numbers = worker.client.subscribe("jobs", prefetch=10), []
    worker.send()
    unacked, heard = [], []
    while len(numbers) < count or spec.Basic.Ack not in heard:
        method = client.expect(object)
        if isinstance(method, spec.Basic.Deliver):
            numbers.append(number_of(client.content()))
            unacked.append(method.delivery_tag)
        else:
            heard.append(type(method))
        while heard and unacked:
            client.send(spec.Basic.Ack(unacked.pop()))
    assert heard == [spec.Connection.Blocked, spec.Connection.Unblocked, spec.Basic.Ack]
    assert_same(numbers, range(count))
    assert broker.drain("results") == [0]


@pytest.mark.parametrize("how", ["purge", "delete"])
def test_emptying_a_queue_ends_the_shortage(broker, volume, how):
    backlog(broker, 32)
    fill_up(broker, volume)
    publisher = broker.publisher("amqp", broker.topic_queue("other"))
    publisher.send()
    publisher.read_answer()
    getattr(broker.amqp().ch, f"queue_{how}")("jobs")
    publisher.wait()
    assert publisher.notices == BLOCKED_ONCE
    assert broker.drain("other") == [0]


def test_pings_are_answered_while_a_publish_is_held(broker, volume):
    device, page = broker.publisher("mqtt", "jobs"), broker.publisher("json", "jobs", first=1)
    fill_up(broker, volume)
    device.send()
    page.send()
    for _ in range(3):
        device.client.wire.write(packet(PINGREQ))
        device.client.expect(PINGRESP)
        page.client.ok("ping")
    assert broker.drain("jobs") == []
    volume.release()
    device.wait()
    page.wait()
    assert sorted(broker.drain("jobs")) == [0, 1]


@either_stop
@pytest.mark.parametrize("when", ["serving", "stopped"])
def test_restart_on_a_full_disk(broker, volume, how, when):
    count = backlog(broker, 32).sent
    if when == "serving":
        fill_up(broker, volume)
        held = broker.publisher("amqp", broker.topic_queue("other"))
        held.send()
        held.read_answer()
        assert held.notices == ["low on disk"]
    for _ in range(2):
        broker.stop(how)
        volume.fill()
        assert broker.check().code == 0
        broker.start()
    fill_up(broker, volume)
    publisher = broker.publisher("amqp", broker.topic_queue("later"))
    publisher.send()
    publisher.read_answer()
    assert_same(broker.drain("jobs"), range(count))
    publisher.wait()
    assert publisher.notices == BLOCKED_ONCE
    assert broker.drain("later") == [0]


def held_for_its_size(broker, volume, bodies):
    """Returns a client whose publishes do not all fit, on a disk that is not short."""
    broker.stop()
    volume.fill(leaving=8 * MIB)
    client = broker.start().raw_amqp()
    client.call(spec.Confirm.Select() if len(bodies) == 1 else spec.Tx.Select())
    for body in bodies:
        client.publish("jobs", body, delivery_mode=2)
    if len(bodies) > 1:
        client.send(spec.Tx.Commit())
    client.expect(spec.Connection.Blocked)
    return client


@either_stop
def test_stop_while_a_message_waits_for_space(broker, volume, how):
    count = backlog(broker, 1).sent
    held_for_its_size(broker, volume, [bytes(12 * MIB)])
    broker.stop(how)
    assert_same(broker.start().drain("jobs"), range(count))


@pytest.mark.parametrize("sizes", [[12], [1] * 24], ids=["message", "transaction"])
def test_what_does_not_fit_waits_alone_and_is_confirmed_when_space_comes(broker, volume, sizes):
    client = held_for_its_size(broker, volume, [bytes(size * MIB) for size in sizes])
    broker.publisher("amqp", "jobs").publish(3)
    assert broker.drain("jobs") == [0, 1, 2]
    volume.release()
    client.expect(spec.Connection.Unblocked)
    client.expect(spec.Basic.Ack if len(sizes) == 1 else spec.Tx.CommitOk)
    broker.restart(SIGKILL)
    assert [len(it) for it in broker.amqp().drain("jobs")] == [size * MIB for size in sizes]


def test_min_free_disk(broker, volume):
    broker.restart(settings='min_free_disk = "32MiB"')
    publisher = broker.publisher("amqp", "jobs", size=SIZE)
    running = in_background(publisher.publish, 48 * MIB // SIZE)
    wait_while_running([running], lambda: "low on disk" in publisher.notices)
    eventually(lambda: volume.free() < 33 * MIB)
    assert volume.free() > 31 * MIB


def test_connections_cannot_take_the_descriptors_that_storage_needs(broker, opened):
    count, consumer = backlog(broker, 20).sent, broker.raw_amqp()
    resource.prlimit(broker.warren.process.pid, resource.RLIMIT_NOFILE, (48, 48))
    for _ in range(60):
        opened(socket.create_connection((HOST, broker.ports.mqtt)))
    broker.logs("the limit of 48 open files is reached")
    assert_same(consumer.drain("jobs"), range(count))
    eventually(lambda: broker.log_bytes() < 9 * MIB)
