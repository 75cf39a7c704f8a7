"""AMQP 0-9-1 errors, delivery rules and the extensions that applications depend on."""

import datetime
import decimal
import os

import pika
import pytest

from helpers.common import eventually, unique

# Each action gets a channel, a durable queue holding one message, and a durable direct exchange
# bound to that queue.
CHANNEL_ERRORS = {
    "missing": (
        404,
        [
            lambda ch, q, x: ch.queue_declare(unique(), passive=True),
            lambda ch, q, x: ch.basic_consume(unique(), print),
            lambda ch, q, x: ch.queue_bind(q, unique()),
            lambda ch, q, x: ch.basic_publish(unique(), "key", b""),
        ],
    ),
    "reserved": (
        403,
        [
            lambda ch, q, x: ch.queue_declare("amq." + unique(), durable=True),
            lambda ch, q, x: ch.exchange_declare("amq." + unique()),
            lambda ch, q, x: ch.exchange_delete("amq.topic"),
            lambda ch, q, x: ch.queue_bind(q, "", "key"),
        ],
    ),
    "inequivalent-queue": (
        406,
        [
            lambda ch, q, x: ch.queue_declare(q, durable=False),
            lambda ch, q, x: ch.queue_declare(q, durable=True, auto_delete=True),
            lambda ch, q, x: ch.queue_declare(q, durable=True, arguments={"x-message-ttl": 5}),
            lambda ch, q, x: ch.queue_declare(
                q, durable=True, arguments={"x-queue-type": "quorum"}
            ),
        ],
    ),
    "inequivalent-exchange": (
        406,
        [
            lambda ch, q, x: ch.exchange_declare(x, "topic", durable=True),
            lambda ch, q, x: ch.exchange_declare(x, "direct", durable=False),
        ],
    ),
    "conditional-delete": (
        406,
        [
            lambda ch, q, x: ch.queue_delete(q, if_empty=True),
            lambda ch, q, x: ch.exchange_delete(x, if_unused=True),
        ],
    ),
    "invalid": (
        406,
        [
            lambda ch, q, x: ch.basic_ack(99),
            lambda ch, q, x: ch.tx_commit(),
            lambda ch, q, x: ch.basic_publish("", q, b"", pika.BasicProperties(expiration="soon")),
            lambda ch, q, x: ch.basic_publish(
                "", q, b"", pika.BasicProperties(user_id="not-guest")
            ),
        ],
    ),
}


@pytest.mark.parametrize("case", CHANNEL_ERRORS)
def test_errors_that_close_only_the_channel(amqp, case):
    exchange = amqp.exchange("direct")
    queue = amqp.queue(bind=[(exchange, "key")])
    amqp.fill(queue, b"untouched")
    code, actions = CHANNEL_ERRORS[case]
    for action in actions:
        with amqp.channel_error(code) as ch:
            action(ch, queue, exchange)
    assert amqp.drain(queue) == [b"untouched"]


def test_reusing_a_consumer_tag_closes_the_connection(amqp, connect):
    queue, ch = amqp.queue(), connect().conn.channel()
    ch.basic_consume(queue, print, consumer_tag="same")
    # pika refuses a duplicate tag itself, so the second method bypasses its bookkeeping.
    ch._impl._send_method(pika.spec.Basic.Consume(queue=queue, consumer_tag="same"))
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as caught:
        ch.basic_qos(prefetch_count=1)
    assert caught.value.reply_code == 530


@pytest.mark.parametrize(
    "options, code",
    [({"password": "wrong"}, 403), ({"vhost": "absent"}, 530)],
    ids=["login", "vhost"],
)
def test_refused_connection_says_why(connect, options, code):
    with pytest.raises(pika.exceptions.AMQPConnectionError, match=rf"\({code}\)"):
        connect(**options)


def test_capabilities_that_clients_look_for(amqp):
    conn = amqp.conn
    assert conn.publisher_confirms_supported and conn.basic_nack_supported
    assert conn.consumer_cancel_notify_supported and conn.exchange_exchange_bindings_supported


def test_properties_and_a_body_of_many_frames_survive(amqp):
    headers = {
        "text": "añ☃",
        "bytes": b"\xff\0",
        "int": -7,
        "long": 2**40,
        "bool": True,
        "void": None,
        "float": 1.5,
        "decimal": decimal.Decimal("3.14"),
        "array": [1, "two", {"three": 3}],
        "table": {"in": {"side": False}},
        "time": datetime.datetime(2024, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
    }
    props = dict(
        content_type="a/b",
        content_encoding="gzip",
        headers=headers,
        delivery_mode=2,
        priority=3,
        correlation_id="c",
        reply_to="r",
        expiration="60000",
        message_id="m",
        timestamp=1700000000,
        type="t",
        user_id="guest",
        app_id="a",
    )
    queue, body = amqp.queue(), os.urandom(1_000_000)
    amqp.publish("", queue, body, **props)
    got = amqp.get(queue)
    assert {name: getattr(got.props, name) for name in props} == props
    assert got.body == body


def test_get_purge_and_delete_report_counts(amqp):
    queue = amqp.queue()
    assert amqp.ch.basic_get(queue) == (None, None, None)
    amqp.fill(queue, b"", b"2", b"3")
    first = amqp.get(queue)
    assert (first.body, first.method.message_count, first.method.delivery_tag) == (b"", 2, 1)
    assert amqp.ch.queue_purge(queue).method.message_count == 2
    amqp.fill(queue, b"4")
    assert amqp.ch.queue_delete(queue).method.message_count == 1
    assert amqp.ch.queue_delete(queue).method.message_count == 0


@pytest.mark.parametrize("how", ["nack", "recover", "close"])
def test_requeued_messages_keep_their_place(amqp, how):
    queue, ch = amqp.queue(), amqp.conn.channel()
    amqp.fill(queue, b"1", b"2", b"3", b"4")
    tags = [amqp.get(queue, False, ch).method.delivery_tag for _ in range(3)]
    ch.basic_ack(tags[0])
    {
        "nack": lambda: ch.basic_nack(tags[2], multiple=True),
        "recover": lambda: ch.basic_recover(True),
        "close": ch.close,
    }[how]()
    eventually(lambda: amqp.depth(queue), 3)
    again = [amqp.get(queue) for _ in range(3)]
    assert [(d.body, d.method.redelivered) for d in again] == [
        (b"2", True),
        (b"3", True),
        (b"4", False),
    ]


@pytest.mark.warren_only
def test_closing_a_channel_requeues_in_order_across_its_consumers(amqp, raw_amqp):
    queue, worker, bodies = amqp.queue(), raw_amqp().login(), [b"%d" % i for i in range(6)]
    for tag in ("a", "b"):
        worker.send(pika.spec.Basic.Consume(queue=queue, consumer_tag=tag))
        worker.expect(pika.spec.Basic.ConsumeOk)
    amqp.fill(queue, *bodies)
    held = {got.body: got.method.consumer_tag for got in (worker.next() for _ in bodies)}
    assert [held[body] for body in bodies] == ["a", "b"] * 3
    heir = amqp.consume(queue)
    worker.send(pika.spec.Channel.Close(200, "", 0, 0))
    assert [heir.next().body for _ in bodies] == bodies


def test_multiple_ack_reopens_the_prefetch_window(amqp):
    queue = amqp.queue({"x-queue-type": "classic"})
    amqp.fill(queue, *(b"%d" % i for i in range(7)))
    consumer = amqp.consume(queue, prefetch=3)
    amqp.until(lambda: (len(consumer.got), amqp.depth(queue)), (3, 4))
    consumer.ack(consumer.got[1], multiple=True)
    amqp.until(lambda: (consumer.bodies, amqp.depth(queue)), ([b"0", b"1", b"2", b"3", b"4"], 2))


def test_global_prefetch_is_shared_by_the_consumers_of_a_channel(amqp):
    queues, ch = [amqp.queue(), amqp.queue()], amqp.conn.channel()
    ch.basic_qos(prefetch_count=3, global_qos=True)
    for queue in queues:
        amqp.fill(queue, b"1", b"2")
    first, second = (amqp.consume(queue, ch=ch) for queue in queues)
    amqp.until(lambda: (len(first.got + second.got), sum(map(amqp.depth, queues))), (3, 1))
    ch.basic_ack(1)
    amqp.until(lambda: len(first.got + second.got), 4)


@pytest.mark.warren_only
def test_consumer_without_acks_neither_obeys_nor_changes_the_global_prefetch(amqp):
    acked, unacked, ch = amqp.queue(), amqp.queue(), amqp.conn.channel()
    ch.basic_qos(prefetch_count=1, global_qos=True)
    careful, carefree = amqp.consume(acked, ch=ch), amqp.consume(unacked, ch=ch, auto_ack=True)
    amqp.fill(unacked, b"a", b"b")
    amqp.until(lambda: carefree.bodies, [b"a", b"b"])
    amqp.fill(acked, b"1", b"2")
    amqp.until(lambda: careful.bodies, [b"1"])
    amqp.fill(unacked, b"c", b"d")
    amqp.until(lambda: carefree.bodies, [b"a", b"b", b"c", b"d"])
    assert (careful.bodies, amqp.depth(acked)) == ([b"1"], 1)


@pytest.mark.warren_only
def test_prefetch_per_consumer_lifts_the_global_one(amqp):
    queue, ch = amqp.queue(), amqp.conn.channel()
    amqp.fill(queue, b"1", b"2", b"3")
    ch.basic_qos(prefetch_count=1, global_qos=True)
    consumer = amqp.consume(queue, ch=ch)
    amqp.until(lambda: (consumer.bodies, amqp.depth(queue)), ([b"1"], 2))
    ch.basic_qos(prefetch_count=10, global_qos=False)
    amqp.until(lambda: consumer.bodies, [b"1", b"2", b"3"])


def test_transient_auto_delete_queue_goes_with_its_last_consumer(amqp, connect, name):
    amqp.ch.queue_declare(name, durable=False, auto_delete=True)
    first, second = amqp.consume(name), connect().consume(name)
    first.ch.basic_cancel(first.tag)
    assert amqp.consumers(name) == 1
    second.ch.close()
    eventually(lambda: amqp.exists(name), False)


def test_exchange_to_exchange_binding(amqp):
    front, inner = amqp.exchange("topic"), amqp.exchange("fanout", internal=True)
    queue = amqp.queue(bind=[(inner, ""), (front, "eu.both")])
    amqp.ch.exchange_bind(inner, front, "eu.*")
    for key in ("eu.one", "us.one", "eu.both"):
        amqp.publish(front, key, key.encode())
    amqp.ch.exchange_unbind(inner, front, "eu.*")
    amqp.ch.queue_unbind(queue, front, "eu.both")
    amqp.publish(front, "eu.both", b"after unbinding")
    assert amqp.get(queue).method.exchange == front
    assert amqp.drain(queue) == [b"eu.both"]
    with amqp.channel_error(403) as ch:
        ch.basic_publish(inner, "", b"")


def test_exclusive_consumer_keeps_others_out(amqp):
    queue = amqp.queue()
    amqp.consume(queue, exclusive=True)
    with amqp.channel_error(403) as ch:
        ch.basic_consume(queue, print)


def test_consumer_is_told_when_its_queue_is_deleted(amqp, connect):
    queue, cancelled = amqp.queue(), []
    consumer = amqp.consume(queue)
    consumer.ch.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    connect().ch.queue_delete(queue)
    amqp.until(lambda: cancelled, [consumer.tag])
    assert consumer.ch.is_open


def test_auto_delete_exchange_goes_with_its_last_binding(amqp):
    exchange = amqp.exchange("fanout", auto_delete=True)
    first, second = (amqp.queue(bind=[(exchange, "")]) for _ in range(2))
    amqp.ch.queue_unbind(first, exchange, "")
    assert amqp.exists(exchange, "exchange")
    amqp.ch.queue_delete(second)
    eventually(lambda: amqp.exists(exchange, "exchange"), False)


def test_built_in_exchanges(amqp):
    for name, kind in [
        ("direct", "direct"),
        ("fanout", "fanout"),
        ("topic", "topic"),
        ("headers", "headers"),
        ("match", "headers"),
    ]:
        assert amqp.exists(f"amq.{name}", "exchange")
        amqp.ch.exchange_declare(f"amq.{name}", kind, durable=True)


def test_trace_exchange_exists_and_is_internal(amqp):
    trace = "amq.rabbitmq.trace"
    assert amqp.exists(trace, "exchange")
    amqp.queue(bind=[(trace, "publish.#")])
    with amqp.channel_error(403) as ch:
        ch.basic_publish(trace, "publish.forged", b"")


def test_rejected_message_is_dropped_unless_requeued(amqp):
    queue, ch = amqp.queue(), amqp.conn.channel()
    amqp.fill(queue, b"dropped", b"requeued")
    for requeue in (False, True):
        ch.basic_reject(amqp.get(queue, False, ch).method.delivery_tag, requeue)
    ch.close()
    assert (amqp.get(queue).body, amqp.drain(queue)) == (b"requeued", [])


def test_nacked_message_returns_to_the_head_of_the_queue(amqp):
    """https://github.com/rabbitmq/rabbitmq-server/issues/10499"""
    queue = amqp.queue({"x-queue-type": "classic"})
    amqp.fill(queue, b"a", b"b", b"c")
    consumer = amqp.consume(queue, prefetch=1)
    for _ in range(2):
        consumer.ch.basic_nack(consumer.next().method.delivery_tag, requeue=True)
    for _ in range(3):
        consumer.ack(consumer.next())
    seen = [(got.body, got.method.redelivered) for got in consumer.got]
    assert seen == [(b"a", False), (b"a", True), (b"a", True), (b"b", False), (b"c", False)]


def test_timestamp_in_any_unit_is_passed_on(amqp):
    """https://github.com/cloudamqp/lavinmq/issues/1684"""
    queue, seconds = amqp.queue(), 1_700_000_000
    for timestamp in (0, seconds * 10**3, seconds * 10**6, seconds * 10**9):
        amqp.publish("", queue, b"x", timestamp=timestamp)
        assert amqp.get(queue).props.timestamp == timestamp


def test_naming_the_default_queue_type_is_an_equivalent_declaration(amqp):
    """https://github.com/rabbitmq/rabbitmq-common/issues/341"""
    classic = {"x-queue-type": "classic"}
    for first, second in [(None, classic), (classic, None)]:
        queue = amqp.queue(first)
        assert amqp.ch.queue_declare(queue, durable=True, arguments=second).method.queue == queue


def test_alternate_exchange_takes_what_nothing_matches(amqp):
    fallback = amqp.exchange("fanout")
    exchange = amqp.exchange("direct", arguments={"alternate-exchange": fallback})
    matched, unmatched = amqp.queue(bind=[(exchange, "a")]), amqp.queue(bind=[(fallback, "")])
    for key in "ab":
        amqp.publish(exchange, key, key.encode(), mandatory=True)
    assert (amqp.drain(matched), amqp.drain(unmatched)) == ([b"a"], [b"b"])


def test_cc_and_bcc_add_routing_keys(amqp):
    exchange = amqp.exchange("direct")
    queues = [amqp.queue(bind=[(exchange, key)]) for key in ("to", "cc", "bcc")]
    amqp.publish(exchange, "to", b"memo", headers={"CC": ["cc", "to"], "BCC": ["bcc"]})
    for queue in queues:
        method, props, _ = amqp.get(queue)
        assert (method.routing_key, props.headers, amqp.drain(queue)) == (
            "to",
            {"CC": ["cc", "to"]},
            [],
        )


def test_cc_must_be_an_array(amqp):
    with amqp.channel_error(406) as ch:
        ch.basic_publish("", "key", b"", pika.BasicProperties(headers={"CC": "other"}))


@pytest.mark.warren_only
def test_consistent_hash_keeps_each_key_on_one_queue(amqp):
    exchange = amqp.exchange("x-consistent-hash", arguments={"hash-property": "message_id"})
    queues = [amqp.queue(bind=[(exchange, "1")]) for _ in range(2)]
    for count in range(200):
        amqp.publish(exchange, str(count), b"%d" % (count % 100), message_id=str(count % 100))
    first, second = (set(amqp.drain(queue)) for queue in queues)
    assert first and second and len(first) + len(second) == len(first | second) == 100
