"""Nodes that die, stall, or lose their network or their disk."""

import shutil
import time
from signal import SIGKILL, SIGTERM

import pytest

from helpers.bulk import KIB, MIB, Refused, assert_same, label
from helpers.common import eventually
from helpers.strace import Trace

pytestmark = pytest.mark.warren_only
LASTING = {"clean": False, "SessionExpiryInterval": 3600}


def test_consumers_on_other_nodes_carry_on_and_get_again_what_was_not_acknowledged(cluster):
    a, b, c = cluster
    here, there, device = cluster.queue_on(a), cluster.queue_on(c), b.mqtt(5, "device", **LASTING)
    device.subscribe("news")
    amqp, doomed = b.amqp(), a.amqp()
    consumer = amqp.consume(here)
    for queue in (here, there):
        amqp.publish("", queue, b"held", delivery_mode=2)
    old = consumer.next()
    doomed.consume(there).next()
    a.kill()
    again = consumer.next()
    assert (again.body, again.method.redelivered) == (b"held", True)
    consumer.ack(old)
    consumer.ack(again)
    assert amqp.get(there).method.redelivered
    c.mqtt().publish("news", b"after")
    assert device.next().payload == b"after"
    consumer.ch.close()
    assert amqp.depth(here) == 0


def test_what_a_dead_nodes_clients_had_is_cleared_and_their_wills_are_published(cluster):
    a, b, c = cluster
    watcher, amqp = b.mqtt(), c.amqp()
    watcher.subscribe("wills/#")
    private = a.amqp().ch.queue_declare("", exclusive=True).method.queue
    a.mqtt(5, "clean", will=("wills/clean", b"", 1)).subscribe("news")
    a.mqtt(5, "lasting", will=("wills/lasting", b"", 1), **LASTING).subscribe("news")
    a.kill()
    assert sorted(it.topic for it in watcher.collect(2)) == ["wills/clean", "wills/lasting"]
    assert not amqp.exists(private) and not amqp.exists("mqtt-subscription-clean")
    c.mqtt().publish("news", b"kept")
    assert b.mqtt(5, "lasting", **LASTING).next().payload == b"kept"


def test_every_kind_of_state_is_on_the_others(cluster):
    amqp = cluster["a"].amqp()
    stream, ranked = amqp.queue({"x-queue-type": "stream"}), amqp.queue({"x-max-priority": 5})
    keyed, target = amqp.queue({"x-message-deduplication": True}), amqp.queue()
    once = amqp.exchange("x-message-deduplication")
    later = amqp.exchange("x-delayed-message", arguments={"x-delayed-type": "fanout"})
    amqp.ch.queue_bind(target, once, "")
    key = {"headers": {"x-deduplication-header": "k"}, "delivery_mode": 2}
    for address in [(once, ""), ("", keyed), ("", stream)]:
        amqp.publish(*address, b"first", **key)
    for priority in (1, 5):
        amqp.publish("", ranked, b"%d" % priority, priority=priority, delivery_mode=2)
    amqp.publish(later, "", b"delayed", headers={"x-delay": 3_600_000}, delivery_mode=2)
    cluster["a"].mqtt().publish("state", b"retained", retain=True)
    for node in cluster:
        node.kill()
        other = cluster.without(node)[0]
        amqp = other.amqp()
        for address in [(once, ""), ("", keyed)]:
            amqp.publish(*address, b"repeat", **key)
        assert [amqp.depth(it) for it in (target, keyed, ranked)] == [1, 1, 2]
        assert amqp.consume(stream, arguments={"x-stream-offset": "first"}).next().body == b"first"
        assert len(other.api().get("exchanges", "/", later, "delayed")) == 1
        other.hang_up()
        cluster.start()
        (device := node.mqtt()).subscribe("state")
        assert device.next().payload == b"retained"
    assert node.amqp().drain(ranked) == [b"5", b"1"]


def test_the_minority_confirms_nothing_and_says_so(make):
    cluster = make(is_relayed=True).start()
    a, b, _ = cluster
    queue = cluster.queue_on(a)
    stranded, device = a.publisher("amqp", queue).publish(10), a.mqtt()
    cluster.isolate(a)
    stranded.send()
    with pytest.raises(Refused):
        stranded.wait()
    assert stranded.confirmed == 10 and device.ended().is_failure
    assert "majority" in a.hindrance() and a.states() == {"a": "joining", "b": "down", "c": "down"}
    b.publisher("amqp", queue, first=100).publish(10)
    cluster.mend()
    cluster.settle()
    assert a.drain(queue) == [*range(10), *range(100, 110)]


@pytest.mark.parametrize("how", [SIGTERM, SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_all_nodes_stop_at_once_and_a_majority_is_enough_to_go_on(cluster, how):
    queues = [cluster.queue_on(node) for node in cluster]
    for queue in queues:
        cluster["a"].publisher("amqp", queue).publish(500)
    for node in cluster:
        node.warren.process.send_signal(how)
    for node in cluster:
        node.ended(how)
    cluster["c"].start()
    assert cluster["c"].hindrance() and cluster["c"].page("/health").ok
    cluster["b"].start()
    # A change of leader during a drain would bring back what was under way.
    cluster.settle(cluster.without(cluster["a"]))
    for queue in queues:
        assert_same(cluster["c"].drain(queue), range(500))


def test_a_node_that_has_missed_much_gets_a_snapshot_in_bounded_memory(cluster):
    a, b, c = cluster
    queue, count = cluster.queue_on(c), 2400
    c.kill()
    a.publisher("amqp", queue, size=125 * KIB).publish(count)
    folders = set(c.data.iterdir())
    cluster.start()
    assert set(c.data.iterdir()) != folders and c.peak_memory() < 150 * MIB
    assert cluster.home_of(queue) is c
    a.kill()
    cluster.settle([b, c])
    assert_same(b.drain(queue), range(count))


def spoil(path):
    data = path.read_bytes().rstrip(b"\0")
    path.write_bytes(data[: len(data) // 2])


HARMS = {
    "emptied": lambda data: shutil.rmtree(data),
    "raft-log-lost": lambda data: (data / "raft.0000000001").unlink(),
    "raft-log-cut": lambda data: spoil(data / "raft.0000000001"),
    "replicas-lost": lambda data: [shutil.rmtree(it) for it in data.glob("group-*")],
    "checkpoints-cut": lambda data: [spoil(it) for it in data.glob("group-*/checkpoint")],
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_node_that_has_lost_data_does_not_vote_and_is_rebuilt(cluster, harm):
    """Only a and b have the messages. If b voted without them, c could lead and lose them."""
    a, b, c = cluster
    queue = cluster.queue_on(a)
    c.kill()
    a.publisher("amqp", queue).publish(100)
    a.kill()
    b.kill()
    HARMS[harm](b.data)
    b.start()
    c.start()
    c.warren.logged("in reach", '"b"')
    # That is long enough for several elections.
    time.sleep(3)
    assert b.hindrance() and c.hindrance()
    cluster.start()
    assert (b.data / "damaged-1").exists() == (harm != "emptied")
    a.kill()
    cluster.settle([b, c])
    assert_same(b.drain(queue), range(100))


def spoil_message(node, number):
    for segment in node.data.glob("group-*/*.log"):
        if (place := segment.read_bytes().find(label(number))) >= 0:
            with segment.open("r+b") as file:
                file.seek(place)
                return file.write(b"?") == 1
    return False


def test_a_message_that_is_damaged_on_the_leaders_disk_comes_from_another(cluster):
    a, b, _ = cluster
    queue = cluster.queue_on(a)
    b.publisher("amqp", queue).publish(count := 10_000)
    eventually(lambda: spoil_message(a, count - 1))
    consumer, seen = b.raw_amqp().subscribe(queue, prefetch=100), set()
    while len(seen) < count:
        seen.update(consumer.take(1, ack=True))
    a.warren.logged("ERROR", "a replica is damaged")
    cluster.settle()
    assert len(list((a.data / "damaged-1").iterdir())) == 1


def test_a_leader_whose_disk_hangs_hands_on_its_groups(cluster, tmp_path):
    a, _, c = cluster
    queue = cluster.queue_on(c)
    [folder] = c.data.glob(f"group-{a.api().get('queues', '/', queue)['group']}.*")
    c.stop()
    c.start(under=Trace(tmp_path / "trace", "delay_enter=25s", folder / "0000000002-0.log").command)
    assert cluster.settle().home_of(queue) is c
    a.publisher("amqp", queue, size=100 * KIB).publish(200)
    eventually(lambda: a.status()["nodes"][2]["problem"], "its disk does not answer")
    eventually(lambda: a.status()["nodes"][2]["leads"], 0)


def test_of_two_nodes_that_reach_only_a_third_one_leaves(make):
    cluster = make(is_relayed=True).start()
    leader = cluster[cluster["a"].status()["groups"][0]["leader"]]
    stays, leaves = cluster.without(leader)
    device = leaves.mqtt()
    cluster.cut(stays, leaves)
    cluster.cut(leaves, stays)
    stays.publisher("amqp", stays.topic_queue("q")).publish(10)
    assert device.ended().is_failure
    eventually(leaves.hindrance, "it is not in touch with every other node")
    cluster.mend()
    cluster.settle()
    assert leaves.drain("q") == list(range(10))
