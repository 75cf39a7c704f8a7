"""What clients of the other nodes see when a group's leader is killed or drained."""

from threading import Thread

import pika
import pytest

from helpers.bulk import assert_same, until_cut_off, wait_while_running
from helpers.common import eventually
from helpers.warren import PROCESS_WAIT

pytestmark = pytest.mark.warren_only


@pytest.fixture(params=["kill", "drain"])
def depose(request, cluster):
    """Takes its groups from the node a, and does not wait for their next leaders."""
    if request.param == "kill":
        return cluster["a"].kill
    return lambda: cluster["b"].api().put("cluster", "nodes", "a", "drain")


def await_move(cluster, queue):
    api = cluster["b"].api()
    eventually(lambda: api.get("queues", "/", queue)["node"] in ("b", "c"))


def test_publishers_carry_on_and_nothing_is_lost_or_doubled(cluster, depose):
    a, b, c = cluster
    queues, count = [cluster.queue_on(a) for _ in range(4)], 6000
    publishers = [
        b.publisher("amqp", queues[0]),
        c.publisher("amqp", queues[1], route=lambda _: (queues[1], 1)),
        b.publisher("mqtt", queues[2]),
        c.publisher("stomp", queues[3]),
    ]
    work = [until_cut_off(it.publish, count) for it in publishers]
    wait_while_running(work, lambda: all(it.confirmed for it in publishers))
    depose()
    for each in work:
        each.result(PROCESS_WAIT)
    # The first to be elected may hand a group on.
    eventually(lambda: all(it["settled"] and it["leader"] != "a" for it in c.status()["groups"]))
    for publisher, queue in zip(publishers, queues, strict=True):
        assert publisher.confirmed == count
        assert_same(c.drain(queue), range(count))


def test_a_session_stays_connected_and_gets_each_message_exactly_once(cluster, depose):
    a, b, c = cluster
    device, publisher = cluster.session_on(a, b).subscribe("news", 2), cluster.session_on(a, c)
    for number in range(3):
        publisher.publish("news", b"%d" % number, 2)
    received, held, _ = [device.next() for _ in range(3)]
    device.receive(received)
    publisher.offer("news", b"3", 2, id=77)
    depose()
    publisher.offer("news", b"3", 2, id=77, dup=True)
    publisher.release(77)
    publisher.publish("news", b"4", 2)
    ids = {}
    while b"4" not in ids:
        if (got := device.read()).kind == held.kind:
            assert ids.setdefault(got.payload, got.id) == got.id
    assert sorted(ids) == [b"1", b"2", b"3", b"4"] and ids[b"1"] == held.id


def test_a_late_ack_cannot_settle_another_message_of_a_shared_subscription(cluster, depose):
    a, b, c = cluster
    member = cluster.session_on(a, b, receive_maximum=3).subscribe("$share/g/jobs", 1)
    publisher, bodies = c.device(), {b"%d" % number for number in range(10)}
    for body in sorted(bodies):
        publisher.publish("jobs", body)
    seen, held = {member.take().payload}, [member.next() for _ in range(3)]
    depose()
    await_move(cluster, f"mqtt-subscription-{member.client_id}")
    member.subscribe("a round trip to its agent", 0)
    assert not member.inbox
    for message in held:
        seen.add(member.finish(message).payload)
    while seen != bodies:
        seen.add(member.take().payload)


def test_a_reader_of_a_stream_misses_nothing(cluster, depose):
    a, b, c = cluster
    streams = [cluster.queue_on(a, {"x-queue-type": "stream"}) for _ in range(4)]
    reader, writers = c.amqp(), [b.amqp() for _ in streams]
    consumers = [reader.consume(stream, 100) for stream in streams]
    threads = [
        Thread(target=it.fill, args=(stream, b"1", b"2"))
        for it, stream in zip(writers, streams, strict=True)
    ]
    depose()
    for thread in threads:
        thread.start()
    assert [[it.next().body, it.next().body] for it in consumers] == 4 * [[b"1", b"2"]]
    for thread in threads:
        thread.join()


def test_a_commit_fails_if_what_it_acknowledges_is_back_in_its_queue(cluster, depose):
    a, b, _ = cluster
    source, target, amqp = cluster.queue_on(a), cluster.queue_on(b), b.amqp()
    amqp.fill(source, b"job")
    with amqp.channel_error(406) as channel:
        channel.tx_select()
        channel.basic_ack(amqp.get(source, auto_ack=False, ch=channel).method.delivery_tag)
        channel.basic_publish("", target, b"result")
        depose()
        await_move(cluster, source)
        assert amqp.depth(source) == 1
        channel.tx_commit()
    assert amqp.depth(target) == 0


def test_a_queue_that_a_cut_off_leader_began_to_delete_works_on(make):
    cluster = make(is_relayed=True).start()
    a, b, _ = cluster
    queue, doomed = cluster.queue_on(a), a.amqp()
    doomed.depth(queue)
    cluster.isolate(a)
    with pytest.raises(pika.exceptions.AMQPError):
        doomed.ch.queue_delete(queue)
    b.amqp().fill(queue, b"first")
    cluster.mend()
    assert cluster.settle().home_of(queue) is a
    b.amqp().fill(queue, b"later")
    assert a.amqp().drain(queue) == [b"first", b"later"]
