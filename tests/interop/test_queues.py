"""What the arguments of queues and consumers do, as AMQP clients see it."""

import time

import pika
import pytest
from pika import spec

from helpers.amqp import dead_letter_to
from helpers.common import eventually

QUEUE_TYPES = pytest.mark.parametrize("queue_type", ["classic", "quorum"])


def test_unused_queue_expires(amqp):
    exchange = amqp.exchange("fanout", auto_delete=True)
    queue = amqp.queue({"x-expires": 1000}, bind=[(exchange, "")])
    # Looking at the queue would count as using it; its auto-delete exchange goes with it.
    eventually(lambda: amqp.exists(exchange, "exchange"), False)
    assert not amqp.exists(queue)


@pytest.mark.parametrize(
    "arguments, props",
    [({"x-message-ttl": 200}, {}), ({}, {"expiration": "200"})],
    ids=["queue", "message"],
)
def test_expired_messages_are_dead_lettered(amqp, arguments, props):
    dead = amqp.queue()
    queue, start = amqp.queue({**arguments, **dead_letter_to(dead)}), time.monotonic()
    amqp.publish("", queue, b"stale", **props)
    got = amqp.get(dead)
    assert time.monotonic() - start > 0.19
    [death] = got.props.headers["x-death"]
    assert (got.body, death["reason"], death["queue"]) == (b"stale", "expired", queue)
    assert (got.props.expiration, death.get("original-expiration")) == (
        None,
        props.get("expiration"),
    )
    assert amqp.drain(queue) == []


@QUEUE_TYPES
def test_rejected_message_carries_its_history(amqp, queue_type):
    source, dlx = amqp.exchange("direct"), amqp.exchange("direct")
    dead = amqp.queue(bind=[(dlx, "job")])
    queue = amqp.queue(
        {"x-queue-type": queue_type, "x-dead-letter-exchange": dlx}, bind=[(source, "job")]
    )
    amqp.publish(source, "job", b"bad", headers={"mine": 1})
    amqp.ch.basic_reject(amqp.get(queue, False).method.delivery_tag, requeue=False)
    method, props, body = amqp.get(dead)
    assert (method.exchange, method.routing_key, body, props.headers["mine"]) == (
        dlx,
        "job",
        b"bad",
        1,
    )
    [death] = props.headers["x-death"]
    assert abs(death["time"].timestamp() - time.time()) < 60
    assert [death[f] for f in ("count", "reason", "queue", "exchange", "routing-keys")] == [
        1,
        "rejected",
        queue,
        source,
        ["job"],
    ]
    assert [props.headers["x-first-death-" + f] for f in ("reason", "queue", "exchange")] == [
        "rejected",
        queue,
        source,
    ]


@pytest.mark.parametrize(
    "limit", [{"x-max-length": 2}, {"x-max-length-bytes": 9}], ids=["count", "bytes"]
)
def test_full_queue_drops_its_oldest(amqp, limit):
    dead = amqp.queue()
    queue = amqp.queue({**limit, **dead_letter_to(dead)})
    amqp.fill(queue, b"aaaa", b"bbbb", b"cccc")
    dropped = amqp.get(dead)
    assert (dropped.body, dropped.props.headers["x-death"][0]["reason"]) == (b"aaaa", "maxlen")
    assert amqp.drain(queue) == [b"bbbb", b"cccc"]


def test_full_queue_can_nack_the_publisher(amqp):
    queue = amqp.queue({"x-max-length": 2, "x-overflow": "reject-publish"})
    amqp.fill(queue, b"1", b"2")
    with pytest.raises(pika.exceptions.NackError):
        amqp.fill(queue, b"refused")
    assert amqp.get(queue).body == b"1"
    amqp.fill(queue, b"3")
    assert amqp.drain(queue) == [b"2", b"3"]


def test_priorities(amqp):
    queue = amqp.queue({"x-max-priority": 5})
    for body, priority in [
        (b"none", None),
        (b"low", 1),
        (b"top", 5),
        (b"capped", 200),
        (b"low again", 1),
    ]:
        amqp.publish("", queue, body, priority=priority)
    assert amqp.drain(queue) == [b"top", b"capped", b"low", b"low again", b"none"]


@QUEUE_TYPES
def test_single_active_consumer_fails_over(amqp, queue_type):
    queue = amqp.queue({"x-queue-type": queue_type, "x-single-active-consumer": True})
    active, standby = amqp.consume(queue), amqp.consume(queue)
    amqp.fill(queue, b"1", b"2", b"3")
    amqp.until(lambda: (active.bodies, standby.bodies), ([b"1", b"2", b"3"], []))
    active.ack(active.got[0])
    active.ch.close()
    amqp.until(lambda: standby.bodies, [b"2", b"3"])


def test_quorum_queue_gives_up_on_a_poison_message(amqp):
    dead = amqp.queue()
    queue = amqp.queue({"x-queue-type": "quorum", "x-delivery-limit": 2, **dead_letter_to(dead)})
    amqp.publish("", queue, b"poison", delivery_mode=2)
    consumer, counts = amqp.consume(queue, prefetch=1), []
    for _ in range(3):
        method, props, _ = consumer.next()
        counts.append((props.headers or {}).get("x-delivery-count", 0))
        consumer.ch.basic_reject(method.delivery_tag, requeue=True)
    assert counts == [0, 1, 2]
    assert amqp.get(dead).props.headers["x-death"][0]["reason"] == "delivery_limit"


def test_republished_message_passes_a_delay_queue_again(amqp):
    """https://github.com/cloudamqp/lavinmq/issues/1134"""
    work, headers = amqp.queue(), None
    delay = amqp.queue({"x-message-ttl": 10, **dead_letter_to(work)})
    for _ in range(3):
        amqp.publish("", delay, b"job", headers=headers)
        headers = amqp.get(work).props.headers
        assert [(death["queue"], death["count"]) for death in headers["x-death"]] == [(delay, 1)]


def test_expiry_resumes_after_a_message_without_ttl_leaves(amqp):
    """https://github.com/cloudamqp/lavinmq/issues/1596"""
    dead = amqp.queue()
    queue = amqp.queue(dead_letter_to(dead))
    amqp.publish("", queue, b"lasting")
    amqp.publish("", queue, b"brief", expiration="200")
    assert (amqp.get(queue).body, amqp.get(dead).body) == (b"lasting", b"brief")


def test_a_cycle_with_a_rejection_is_a_retry(amqp, name):
    wait = amqp.queue({"x-message-ttl": 10, **dead_letter_to(name)})
    amqp.queue(dead_letter_to(wait), name)
    amqp.fill(name, b"job")
    for _ in range(3):
        amqp.ch.basic_nack(amqp.get(name, False).method.delivery_tag, requeue=False)
    deaths = amqp.get(name).props.headers["x-death"]
    assert [(it["reason"], it["count"]) for it in deaths] == [("expired", 3), ("rejected", 3)]


def test_a_dead_letter_keeps_its_further_keys_unless_it_is_given_another(amqp):
    source, dlx = amqp.exchange("direct"), amqp.exchange("direct")
    to, cc, new = (amqp.queue(bind=[(dlx, key)]) for key in ("to", "cc", "new"))
    for extra in ({}, {"x-dead-letter-routing-key": "new"}):
        amqp.queue(
            {"x-dead-letter-exchange": dlx, "x-max-length": 0, **extra}, bind=[(source, "to")]
        )
    amqp.publish(source, "to", headers={"CC": ["cc"], "BCC": ["secret"]})
    headers = [amqp.get(queue).props.headers for queue in (to, cc, new)]
    assert [it["CC"] for it in headers] == [["cc"]] * 3
    assert [amqp.depth(queue) for queue in (to, cc, new)] == [0, 0, 0]
    assert "secret" not in repr(headers)


def test_no_cumulative_confirm_covers_a_tag_with_the_opposite_verdict(amqp, raw_amqp):
    roomy, full = amqp.queue(), amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    client, refused = raw_amqp().login(), [tag % 7 in (2, 3) for tag in range(300)]
    client.send(spec.Confirm.Select())
    client.expect(spec.Confirm.SelectOk)
    for is_refused in refused:
        client.publish(full if is_refused else roomy, b"m", delivery_mode=2)
    verdicts = {}
    while len(verdicts) < len(refused):
        answer = client.expect(spec.Basic.Ack, spec.Basic.Nack)
        for tag in range(1 if answer.multiple else answer.delivery_tag, answer.delivery_tag + 1):
            verdicts.setdefault(tag, isinstance(answer, spec.Basic.Nack))
    assert [verdicts[tag] for tag in sorted(verdicts)] == refused


@QUEUE_TYPES
def test_consumer_of_lower_priority_gets_what_the_higher_has_no_room_for(amqp, queue_type):
    queue = amqp.queue({"x-queue-type": queue_type})
    low, high = amqp.consume(queue), amqp.consume(queue, prefetch=2, arguments={"x-priority": 5})
    amqp.fill(queue, b"1", b"2", b"3")
    amqp.until(lambda: (high.bodies, low.bodies), ([b"1", b"2"], [b"3"]))


@pytest.mark.parametrize(
    "arguments",
    [{"x-message-ttl": -1}, {"x-expires": 0}, {"x-max-length": "1"}, {"x-max-priority": 256}],
    ids=str,
)
def test_a_wrong_value_is_refused_by_name(amqp, name, arguments):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as caught:
        amqp.queue(arguments, name)
    start = f"PRECONDITION_FAILED - invalid arg '{next(iter(arguments))}' for queue '{name}'"
    assert caught.value.reply_code == 406 and caught.value.reply_text.startswith(start)
    assert not amqp.exists(name)


@pytest.mark.warren_only
def test_consumer_timeout_closes_only_the_channel_and_requeues(amqp, raw_amqp):
    queue, client = amqp.queue({"x-consumer-timeout": 50}), raw_amqp().login()
    amqp.fill(queue, b"slow")
    client.send(spec.Basic.Consume(queue=queue))
    client.expect(spec.Basic.ConsumeOk)
    client.next()
    close = client.expect(spec.Channel.Close)
    assert (close.reply_code, close.reply_text) == (
        406,
        "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. "
        "Timeout value used: 50 ms",
    )
    assert amqp.drain_with_flags(queue) == [(b"slow", True)]
    client.send(spec.Channel.CloseOk())
    client.send(spec.Channel.Open())
    client.expect(spec.Channel.OpenOk)
