"""Delays, dead letters and deduplication keys through real restarts."""

import time
from signal import SIGKILL

import pika
import pytest
from pika import spec

from helpers.amqp import dead_letter_to
from helpers.broker import either_stop
from helpers.bulk import MIB, SOCKET_WAIT, assert_same, numbered
from helpers.common import eventually
from helpers.raw_amqp import BODY, frame, method_frame

pytestmark = pytest.mark.warren_only
DAY_MS = 86_400_000


def delayed_queue(broker):
    amqp = broker.amqp()
    amqp.ch.exchange_declare(
        "later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"}
    )
    amqp.queue(name="q", bind=[("later", "")])
    return amqp


def publish_delayed(client, numbers, delay_ms, size):
    """In a transaction, so that all of them arrive at the same time."""
    header = pika.frame.Header(1, size, pika.BasicProperties(headers={"x-delay": delay_ms}))
    head = method_frame(spec.Basic.Publish(exchange="later")) + header.marshal()
    client.wire.write(b"".join(head + frame(BODY, numbered(number, size)) for number in numbers))
    client.call(spec.Tx.Commit())


def test_a_million_pending_messages_stay_on_disk_through_a_crash(broker):
    delayed_queue(broker)
    client, size = broker.raw_amqp(), 400
    client.call(spec.Tx.Select())
    for first in range(0, 1_000_000, 10_000):
        publish_delayed(client, range(first, first + 10_000), DAY_MS, size)
    assert broker.peak_memory() < 250 * MIB, "the bodies alone take 381 MiB"
    publish_delayed(client, [7], 1000, size)
    broker.restart(SIGKILL)
    assert broker.raw_amqp().subscribe("q").take(1, ack=True) == [7]
    assert broker.peak_memory() < 250 * MIB
    broker.stop()
    assert "Messages: 1000000\n" in broker.check().output


@either_stop
def test_messages_that_fell_due_meanwhile_leave_in_order_of_due_time(broker, how):
    delayed_queue(broker)
    client, count = broker.raw_amqp(), 30_000
    client.call(spec.Tx.Select())
    for number in range(count):
        header = pika.BasicProperties(headers={"x-delay": 1000 + (count - 1 - number) // 100})
        client.send(spec.Basic.Publish(exchange="later"))
        client.wire.write(
            pika.frame.Header(1, 20, header).marshal() + frame(BODY, numbered(number, 20))
        )
    client.call(spec.Tx.Commit())
    broker.restart(how)
    reader = broker.raw_amqp()
    eventually(lambda: reader.depth("q"), count, SOCKET_WAIT)
    assert_same(reader.drain("q"), sorted(range(count), key=lambda number: -(number // 100)))


def test_no_message_leaves_before_its_time(broker):
    amqp, start = delayed_queue(broker), time.time()
    amqp.publish("later", "", b"m", headers={"x-delay": 300})
    assert amqp.get("q").props.headers == {"x-delay": -300}
    assert time.time() - start >= 0.3


def test_kills_during_dead_lettering_neither_lose_nor_double(broker):
    amqp, count = broker.amqp(), 100_000
    amqp.queue(name="dead")
    amqp.queue({"x-message-ttl": 500, **dead_letter_to("dead")}, "q", [("amq.topic", "q")])
    broker.publisher("amqp", "q", size=100).publish(count)
    for _ in range(4):
        broker.restart(SIGKILL)
    reader = broker.raw_amqp()
    eventually(lambda: reader.depth("dead"), count, SOCKET_WAIT)
    assert_same(reader.drain("dead"), range(count))
    assert reader.depth("q") == 0


@either_stop
def test_keys_rests_and_delivery_counts_are_remembered(broker, how):
    amqp = broker.amqp()
    amqp.ch.exchange_declare(
        "once", "x-message-deduplication", durable=True, arguments={"x-cache-size": 9}
    )
    amqp.queue(name="behind", bind=[("once", "")])
    amqp.queue({"x-message-deduplication": True}, "held")
    amqp.queue({"x-delayed-retry-type": "failed", "x-delayed-retry-min": DAY_MS}, "retry")

    def publish(amqp, body):
        for address in [("once", ""), ("", "held")]:
            amqp.publish(*address, body, delivery_mode=2, headers={"x-deduplication-header": "k"})

    publish(amqp, b"first")
    for body in (b"rests", b"put off"):
        amqp.publish("", "retry", body, delivery_mode=2)
    amqp.ch.basic_reject(amqp.get("retry", False).method.delivery_tag)
    amqp.ch.basic_nack(amqp.get("retry", False).method.delivery_tag)
    assert amqp.depth("retry") == 1
    broker.restart(how)
    amqp = broker.amqp()
    publish(amqp, b"repeat")
    assert amqp.drain("behind") == amqp.drain("held") == [b"first"]
    got = amqp.get("retry")
    assert (got.body, got.props.headers, amqp.depth("retry")) == (
        b"put off",
        {"x-delivery-count": 1},
        0,
    )
