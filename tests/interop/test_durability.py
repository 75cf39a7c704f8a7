"""What lasts through a clean stop and through a kill, and what does not."""

import random
import re
import struct
from contextlib import suppress
from decimal import Decimal
from signal import SIGKILL, SIGTERM

import pika
import pytest
from pika import spec

from helpers.broker import either_stop
from helpers.bulk import (
    KIB,
    MIB,
    PUBLISHERS,
    Refused,
    assert_same,
    numbered,
    publish_head,
    until_cut_off,
    wait_while_running,
)
from helpers.common import BINARY
from helpers.raw_amqp import BODY, METHOD, frame, method_frame
from helpers.strace import Trace
from helpers.ws_json import as_base64

pytestmark = pytest.mark.warren_only
LOAD_MAX = 300_000  # messages from one publisher, which is cut off long before


def store(amqp, queue, *bodies):
    for body in bodies:
        amqp.publish("", queue, body, delivery_mode=2)


@either_stop
def test_vhosts_from_the_settings_last(broker, how):
    broker.restart(settings='vhosts = ["north", "south"]')
    for vhost in ("/", "north"):
        amqp = broker.amqp(vhost)
        store(amqp, amqp.queue(name="jobs"), vhost.encode())
    broker.restart(how)
    assert broker.amqp("/").drain("jobs") == [b"/"]
    assert broker.amqp("north").drain("jobs") == [b"north"]
    assert not broker.amqp("south").exists("jobs")


@either_stop
def test_admin_lasts_and_guest_stays_removed(broker, how):
    def accepts(user, password):
        with suppress(pika.exceptions.ProbableAuthenticationError):
            return bool(broker.amqp("/", user, password))
        return False

    logins = [("guest", "guest"), ("ada", "first secret"), ("ada", "second secret")]
    for settings, expected in [
        ("", [True, False, False]),
        ('admin_user = "ada"\nadmin_password = "first secret"', [False, True, False]),
        ("", [False, True, False]),
        ('admin_user = "ada"\nadmin_password = "second secret"', [False, False, True]),
        ("", [False, False, True]),
    ]:
        broker.restart(how, settings)
        assert [accepts(*login) for login in logins] == expected
    assert [name for name, data in broker.files().items() if b" secret" in data] == []


@either_stop
def test_exchanges_and_bindings_last(broker, how):
    amqp = broker.amqp()
    direct, fanout, topic, headers = map(amqp.exchange, ["direct", "fanout", "topic", "headers"])
    inner = amqp.exchange("fanout", internal=True, arguments={"alternate-exchange": "spare"})
    amqp.ch.exchange_bind(inner, topic, "inner.#")
    amqp.ch.exchange_bind(inner, "amq.direct", "inner")
    wanted = {"site": "north", "floor": 3}
    expected = {
        amqp.queue(bind=[(direct, "a"), (direct, "b")]): [b"a", b"b"],
        amqp.queue(bind=[(fanout, "")]): [b"any"],
        amqp.queue(bind=[(topic, "*.temp"), ("amq.topic", "x.#")]): [b"7.temp", b"x.y.z"],
        amqp.queue(bind=[(inner, "")]): [b"inner.1", b"inner"],
        amqp.queue(bind=[(headers, "", {"x-match": "all", **wanted})]): [b"both"],
        amqp.queue(bind=[(headers, "", {"x-match": "any", **wanted})]): [b"both", b"one"],
    }
    broker.restart(how)

    amqp = broker.amqp()
    for exchange, keys in [
        (direct, "a b c"),
        (fanout, "any"),
        (topic, "7.temp 7.wind inner.1"),
        ("amq.topic", "x.y.z y"),
        ("amq.direct", "inner outer"),
    ]:
        for key in keys.split():
            amqp.publish(exchange, key, key.encode())
    for body, values in [(b"both", wanted), (b"one", {"floor": 3}), (b"none", {"floor": "3"})]:
        amqp.publish(headers, "", body, headers=values)
    assert {queue: amqp.drain(queue) for queue in expected} == expected

    same = {"durable": True, "internal": True, "arguments": {"alternate-exchange": "spare"}}
    amqp.ch.exchange_declare(inner, "fanout", **same)
    for change in [
        {"durable": False},
        {"internal": False},
        {"auto_delete": True},
        {"arguments": {}},
    ]:
        with amqp.channel_error(406) as ch:
            ch.exchange_declare(inner, "fanout", **same | change)


def sized(data):
    return len(data).to_bytes(4) + data


def nested(depth, value):
    for level in range(depth):
        value = b"F" + sized(b"\1k" + value) if level % 2 else b"A" + sized(value)
    return value


# Field values as they are on the wire, each with one that is nearly the same.
ODD_VALUES = {
    "nan": (b"d" + struct.pack(">d", float("nan")), b"d" + struct.pack(">d", float("inf"))),
    "float": (b"f" + struct.pack(">f", 0.1), b"f" + struct.pack(">f", 0.2)),
    "bytes": (b"x" + sized(BINARY), b"x" + sized(BINARY[:-1])),
    "not-utf-8": (b"S" + sized(b"\xff\0\xfe"), b"S" + sized(b"\xfe\0\xff")),
    "long": (b"S" + sized(b"a" * 100_000), b"S" + sized(b"a" * 99_999 + b"b")),
    "least": (b"l" + struct.pack(">q", -(2**63)), b"l" + struct.pack(">q", 1 - 2**63)),
    "decimal": (b"D\2" + (314).to_bytes(4), b"D\3" + (314).to_bytes(4)),
    "timestamp": (b"T" + b"\xff" * 8, b"T" + b"\xff" * 7 + b"\xfe"),
    "void": (b"V", b"t\0"),
    "deep": (nested(99, b"t\1"), nested(99, b"t\0")),
}


@either_stop
def test_queues_and_bindings_keep_odd_arguments(broker, how):
    def call(method, value):
        """Sends a method whose arguments are one with this value."""
        client = broker.raw_amqp()
        client.wire.write(frame(METHOD, method_frame(method)[7:-5] + sized(b"\3odd" + value)))
        client.expect(spec.Queue.DeclareOk, spec.Queue.BindOk, spec.Queue.UnbindOk)

    for name, (value, _) in ODD_VALUES.items():
        call(spec.Queue.Declare(queue=name, durable=True), value)
        call(spec.Queue.Bind(queue=name, exchange="amq.fanout"), value)
    broker.restart(how)
    amqp = broker.amqp()
    # Only the very same value names the binding.
    for name, values in ODD_VALUES.items():
        for value in reversed(values):
            amqp.ch.queue_purge(name)
            call(spec.Queue.Unbind(queue=name, exchange="amq.fanout"), value)
            amqp.publish("amq.fanout", "")
            assert amqp.depth(name) == (value != values[0]), name


@either_stop
def test_odd_names_last(broker, how):
    names = ["../up", "a/b", "a\0b", "a\nb", " ", "Case", "case", "añ✓", "n" * 255]
    amqp = broker.amqp()
    names.append(amqp.ch.queue_declare("", durable=True).method.queue)
    for name in names[:-1]:
        amqp.queue(name=name)
    for name in names:
        amqp.ch.queue_bind(name, "amq.direct", name)
        store(amqp, name, name.encode())
    broker.restart(how)
    amqp = broker.amqp()
    for name in names:
        amqp.publish("amq.direct", name, b"bound")
        assert amqp.drain(name) == [name.encode(), b"bound"]


@either_stop
def test_transient_things_are_gone(broker, how):
    amqp = broker.amqp()
    passing = amqp.exchange("fanout", durable=False)
    kept = amqp.queue(bind=[(passing, "")])
    amqp.ch.exchange_bind(passing, "amq.direct", "k")
    amqp.ch.queue_declare("transient")
    amqp.ch.queue_declare("exclusive", durable=True, exclusive=True)
    for queue in ("transient", "exclusive"):
        amqp.ch.queue_bind(queue, "amq.direct", "k")
    for body, mode in [(b"1", 2), (b"2", 1), (b"3", None), (b"4", 2)]:
        amqp.publish("amq.direct", "k", body, delivery_mode=mode)
    # So many that the transient ones go to disk too.
    backlog = broker.topic_queue("backlog")
    mixed = broker.publisher("amqp", backlog, size=4 * KIB, route=lambda n: (backlog, 1 + n % 2))
    mixed.publish(4000)
    broker.restart(how)

    amqp = broker.amqp()
    assert not amqp.exists(passing, "exchange")
    assert not amqp.exists("transient") and not amqp.exists("exclusive")
    amqp.ch.exchange_declare(passing, "fanout")
    amqp.publish(passing, "", b"the binding ended with the exchange")
    assert amqp.queue(name="transient") and amqp.depth("transient") == 0
    with pytest.raises(pika.exceptions.UnroutableError):
        amqp.publish("amq.direct", "k", mandatory=True)
    assert amqp.drain(kept) == [b"1", b"4"]
    assert_same(broker.drain(backlog), range(1, 4000, 2))


@either_stop
@pytest.mark.parametrize("restart_first", [False, True], ids=["same-run", "earlier-run"])
def test_removals_stay_done(broker, how, restart_first):
    amqp = broker.amqp()
    deleted_exchange, source, target = (amqp.exchange("fanout") for _ in range(3))
    amqp.ch.exchange_bind(target, source)
    match = {"x-match": "all", "raw": BINARY, "deep": {"list": [1, Decimal("1.5"), None]}}
    bindings = [
        (deleted_exchange, ""),
        (target, ""),
        ("amq.direct", "gone"),
        ("amq.direct", "kept"),
    ]
    unbound = amqp.queue(bind=[*bindings, ("amq.headers", "", match)])
    deleted, purged, again = amqp.queue(), amqp.queue(), amqp.queue(bind=[("amq.direct", "kept")])
    for queue in (deleted, purged, again):
        store(amqp, queue, b"old 1", b"old 2")
    if restart_first:
        broker.restart(how)
        amqp = broker.amqp()

    amqp.ch.exchange_delete(deleted_exchange)
    amqp.ch.exchange_unbind(target, source)
    amqp.ch.queue_unbind(unbound, "amq.direct", "gone")
    amqp.ch.queue_unbind(unbound, "amq.headers", "", match)
    amqp.ch.queue_delete(again)
    store(amqp, amqp.queue(name=again), b"new")
    amqp.ch.queue_delete(deleted)
    amqp.ch.queue_purge(purged)
    broker.restart(how)

    amqp = broker.amqp()
    assert not amqp.exists(deleted) and not amqp.exists(deleted_exchange, "exchange")
    amqp.ch.exchange_declare(deleted_exchange, "fanout", durable=True)
    amqp.queue(name=deleted)
    for exchange, key in [(source, ""), *bindings[:1], *bindings[2:], ("amq.headers", "")]:
        amqp.publish(exchange, key, f"{exchange} {key}".encode(), headers=match)
    assert amqp.drain(unbound) == [b"amq.direct kept"]
    assert [amqp.drain(queue) for queue in (deleted, purged, again)] == [[], [], [b"new"]]


@either_stop
def test_new_queues_never_get_the_messages_of_deleted_ones(broker, how):
    for round_ in range(3):
        amqp = broker.amqp()
        assert amqp.depth(amqp.queue(name="jobs")) == 0
        store(amqp, "jobs", b"old", b"held")
        broker.restart(how)
        amqp = broker.amqp()
        assert amqp.get("jobs", auto_ack=False).body == b"old", round_
        amqp.ch.queue_delete("jobs")
        broker.restart(how)


@either_stop
def test_auto_delete_cascade_stays_done(broker, how):
    amqp = broker.amqp()
    outer, inner = (amqp.exchange("fanout", auto_delete=True) for _ in range(2))
    amqp.ch.exchange_bind(inner, outer)
    amqp.ch.queue_declare("jobs", durable=True, auto_delete=True)
    amqp.ch.queue_bind("jobs", inner)
    amqp.publish(outer, "", b"x", delivery_mode=2)

    def existing():
        amqp = broker.amqp()
        return [amqp.exists("jobs"), amqp.exists(inner, "exchange"), amqp.exists(outer, "exchange")]

    broker.restart(how)
    assert existing() == [True] * 3
    consumer = broker.amqp().consume("jobs")
    assert consumer.next().body == b"x"
    consumer.ch.basic_cancel(consumer.tag)
    broker.restart(how)
    assert existing() == [False] * 3


@either_stop
def test_auto_delete_queue_outlasts_a_stop_with_its_consumer(broker, how):
    amqp = broker.amqp()
    amqp.ch.queue_declare("jobs", durable=True, auto_delete=True)
    store(amqp, "jobs", b"x")
    consumer = broker.raw_amqp().subscribe("jobs")
    assert consumer.next().body == b"x"
    broker.warren.process.send_signal(how)
    if how == SIGTERM:
        assert consumer.closed() == spec.CONNECTION_FORCED
    broker.ended(how)
    assert broker.start().amqp().drain_with_flags("jobs") == [(b"x", True)]


def publish_with_properties(broker):
    """Sends a persistent message to the key `a.b` in every encoding, and returns how many."""
    broker.amqp().publish(
        "amq.topic",
        "a.b",
        BINARY,
        content_type="a/b",
        content_encoding="gzip",
        delivery_mode=2,
        priority=3,
        correlation_id="c1",
        reply_to="replies",
        expiration="600000",
        message_id="m1",
        timestamp=1700000000,
        type="order",
        user_id="guest",
        app_id="shop",
        headers={"t": "a:ñ", "n": -5, "raw": BINARY, "deep": {"l": [True, None, Decimal("1.5")]}},
    )
    broker.mqtt(5).publish(
        "a/b/v1.2",
        b"mqtt 5",
        ContentType="text/plain",
        CorrelationData=b"\xff\0",
        ResponseTopic="re/ply",
        MessageExpiryInterval=600,
        PayloadFormatIndicator=1,
        UserProperty=[("site", "north"), ("site", "south")],
    )
    broker.mqtt(3).publish("a/b", b"mqtt 3")
    for version in ("1.0", "1.1", "1.2"):
        headers = {"persistent": "true", "content-type": "a/b", "priority": 3, "odd": r"a\cb\\c"}
        stomp = broker.raw_stomp({"accept-version": version}, verbatim=True)
        stomp.send("/topic/a.b", version.encode(), headers)
    broker.raw_json().publish(
        topic="a/b",
        base64=as_base64(BINARY),
        headers={"n": 1.5, "deep": {"l": [1, None, "ñ"]}},
        content_type="a/b",
        correlation_id="c1",
        message_id="m1",
        reply_to="replies",
        priority=3,
        ttl_ms=600000,
        persistent=True,
    )
    return 7


def read_as(broker, protocol, queue, count):
    """All that a consumer sees of each message, except what names its subscription."""

    def without(fields, *names):
        return {name: value for name, value in fields.items() if name not in names}

    if protocol == "amqp":
        got = map(broker.amqp().get, [queue] * count)
        return [(m.exchange, m.routing_key, m.redelivered, vars(p), body) for m, p, body in got]
    if protocol == "json":
        page = broker.raw_json()
        page.subscribe(queue=queue)
        return [without(page.next(), "subscription") for _ in range(count)]
    stomp = broker.raw_stomp({"accept-version": protocol.removeprefix("stomp-")}, verbatim=True)
    stomp.subscribe(f"/amq/queue/{queue}")
    got = [stomp.next() for _ in range(count)]
    return [(without(it.headers, "subscription", "message-id"), it.body) for it in got]


@either_stop
def test_properties_are_the_same_after_a_restart(broker, how):
    protocols = ["amqp", "json", "stomp-1.0", "stomp-1.2"]
    for protocol in protocols:
        for when in ("before", "after"):
            broker.topic_queue(f"{protocol}-{when}", "a.#")
    count = publish_with_properties(broker)
    before = {it: read_as(broker, it, f"{it}-before", count) for it in protocols}
    assert before["amqp"][0][3]["app_id"] == "shop"
    broker.restart(how)
    for protocol in protocols:
        assert read_as(broker, protocol, f"{protocol}-after", count) == before[protocol]


@either_stop
def test_empty_and_largest_bodies_last(broker, how):
    largest = random.Random(2).randbytes(16 * MIB)
    bodies = [b"", largest, b"", BINARY, largest[::-1]]
    queue, client = broker.amqp().queue(), broker.raw_amqp()
    client.call(spec.Confirm.Select())
    for body in bodies:
        client.publish(queue, body, delivery_mode=2)
        client.expect(spec.Basic.Ack)
    broker.restart(how)
    client = broker.raw_amqp()
    assert client.depth(queue) == len(bodies)
    client.consume(queue)
    for body in bodies:
        client.expect(spec.Basic.Deliver)
        is_same = client.content() == body
        assert is_same, f"the body of {len(body)} bytes differs"


@either_stop
def test_redelivered_flags(broker, how):
    amqp = broker.amqp()
    untouched, consumed, got, requeued = queues = [amqp.queue() for _ in range(4)]
    for queue in queues:
        store(amqp, queue, b"1", b"2", b"3")
    assert amqp.consume(consumed, prefetch=1).next().body == b"1"
    amqp.get(got, auto_ack=False)
    amqp.ch.basic_nack(amqp.get(requeued, auto_ack=False).method.delivery_tag)
    assert amqp.depth(requeued) == 3
    broker.restart(how)
    # What comes later is not in doubt, and a second stop changes nothing.
    store(broker.amqp(), consumed, b"4")
    broker.restart(how)

    amqp, in_doubt = broker.amqp(), how == SIGKILL
    expected = [(b"1", True), (b"2", in_doubt), (b"3", in_doubt)]
    assert amqp.drain_with_flags(untouched) == [(b"1", False), (b"2", False), (b"3", False)]
    assert amqp.drain_with_flags(consumed) == [*expected, (b"4", False)]
    assert amqp.drain_with_flags(got) == expected
    assert amqp.drain_with_flags(requeued) == expected


@either_stop
def test_settled_messages_stay_gone(broker, how):
    amqp = broker.amqp()
    queues = [amqp.queue(bind=[("amq.fanout", "")]) for _ in range(5)]
    acked, by_stomp, by_json, automatic, _untouched = queues
    for body in (b"1", b"2", b"3", b"4", b"5"):
        amqp.publish("amq.fanout", "", body, delivery_mode=2)
    tags = [amqp.get(acked, auto_ack=False).method.delivery_tag for _ in range(5)]
    amqp.ch.basic_ack(tags[1], multiple=True)
    amqp.ch.basic_reject(tags[3], requeue=False)
    amqp.get(automatic)
    amqp.depth(acked)
    stomp = broker.raw_stomp()
    stomp.subscribe(f"/amq/queue/{by_stomp}", "client-individual")
    stomp.ack([stomp.next(), stomp.next()][1])
    page = broker.raw_json()
    page.subscribe(queue=by_json, ack=True)
    page.ok("ack", tag=page.next()["tag"])
    broker.restart(how)
    amqp = broker.amqp()
    assert [b"".join(amqp.drain(it)) for it in queues] == [
        b"35",
        b"1345",
        b"2345",
        b"2345",
        b"12345",
    ]


def test_queue_declared_just_before_a_kill(broker):
    for round_ in range(5):
        client, name = broker.raw_amqp(), f"q{round_}"
        client.call(spec.Confirm.Select())
        client.send(spec.Queue.Declare(queue=name, durable=True, nowait=True))
        client.publish(name, numbered(round_, 100), delivery_mode=2)
        client.expect(spec.Basic.Ack)
        broker.restart(SIGKILL)
        assert broker.drain(name) == [round_]

        broker.raw_amqp().call(spec.Queue.Declare(queue=f"{name}-empty", durable=True))
        broker.restart(SIGKILL)
        assert broker.amqp().exists(f"{name}-empty")


@either_stop
def test_open_transaction_leaves_nothing(broker, how):
    amqp = broker.amqp()
    inbox, outbox = amqp.queue(), amqp.queue()
    store(amqp, inbox, b"job")
    ch = amqp.conn.channel()
    ch.tx_select()
    ch.basic_ack(amqp.get(inbox, auto_ack=False, ch=ch).method.delivery_tag)
    ch.basic_publish("", outbox, b"open", pika.BasicProperties(delivery_mode=2))
    stomp = broker.raw_stomp()
    for name in ("open", "committed"):
        stomp.command("BEGIN", {"transaction": name})
        # Its receipt would come only with the commit.
        headers = {"destination": f"/amq/queue/{outbox}", "transaction": name, "persistent": "true"}
        stomp.transmit("SEND", headers, name.encode())
    amqp.depth(outbox)
    stomp.command("COMMIT", {"transaction": "committed"})
    broker.restart(how)
    amqp = broker.amqp()
    assert (amqp.drain_with_flags(inbox), amqp.drain(outbox)) == ([(b"job", True)], [b"committed"])


def test_transactions_are_all_or_nothing_under_kills(broker):
    """Each transaction takes a job from one queue, and puts a result in three others."""
    jobs, size = 3000, 8 * KIB
    inbox, *outboxes = map(broker.topic_queue, ["inbox", "left", "middle", "right"])
    broker.publisher("amqp", inbox, size=100).publish(jobs)
    heads, committed = [publish_head(queue, 2, size) for queue in outboxes], []

    def work(client):
        open_jobs = []
        while True:
            method = client.expect(spec.Basic.Deliver, spec.Tx.CommitOk)
            if isinstance(method, spec.Tx.CommitOk):
                committed.append(open_jobs.pop(0))
                continue
            open_jobs.append(int(client.content()[2:11]))
            body = frame(BODY, numbered(open_jobs[-1], size))
            ack = method_frame(spec.Basic.Ack(method.delivery_tag))
            client.wire.write(ack + body.join(heads) + body + method_frame(spec.Tx.Commit()))

    done = 0
    for round_ in range(6):
        client = broker.raw_amqp()
        client.call(spec.Tx.Select())
        worker = until_cut_off(work, client.subscribe(inbox, prefetch=8))
        goal = len(committed) + 10 + 7 * round_
        wait_while_running([worker], lambda goal=goal: len(committed) >= goal)
        broker.restart(SIGKILL)
        worker.result()
        before, done = done, jobs - broker.raw_amqp().depth(inbox)
        assert done > committed[-1]
        for queue in outboxes:
            assert_same(broker.drain(queue), range(before, done))
        if done > jobs - 500:
            broker.publisher("amqp", inbox, size=100, first=jobs).publish(3000)
            jobs += 3000
    assert_same(broker.drain(inbox), range(done, jobs))


def load(broker, next_numbers, size, count):
    """Publishes on each protocol until each has `count` confirms, and leaves that running."""
    publishers = [broker.publisher(it, it, size=size, first=n) for it, n in next_numbers.items()]
    running = [until_cut_off(it.publish, LOAD_MAX) for it in publishers]
    wait_while_running(running, lambda: all(it.confirmed >= it.first + count for it in publishers))
    assert not any(it.done() for it in running)
    return publishers, running


def test_kills_under_load_lose_nothing_confirmed(broker):
    """One queue for each protocol keeps everything. Another is consumed, so space is reused."""
    next_numbers = {"amqp": 0, "mqtt": 0, "stomp": 0}
    for protocol in next_numbers:
        broker.topic_queue(protocol)
    busy, consumed, next_unseen = broker.topic_queue("busy", "amqp"), [], 0

    def consume(client):
        while True:
            method, number = client.next_numbered()
            consumed.append(number)
            client.send(spec.Basic.Ack(method.delivery_tag))

    for size, count in [(100, 2000), (4 * KIB, 1000), (60 * KIB, 150), (KIB, 1), (16 * KIB, 500)]:
        consumed.clear()
        consumer = until_cut_off(consume, broker.raw_amqp().subscribe(busy, prefetch=100))
        publishers, running = load(broker, next_numbers, size, count)
        broker.stop(SIGKILL)
        for future in (*running, consumer):
            future.result()
        assert broker.check().code == 0
        broker.start()
        for it in publishers:
            next_numbers[it.key] = depth = broker.raw_amqp().depth(it.key)
            assert it.confirmed <= depth <= it.sent, it.key

        # What the consumer may have seen comes again, marked, and nothing is skipped.
        client, end = broker.raw_amqp(), next_numbers["amqp"]
        start = end - client.depth(busy)
        assert_same(consumed, range(next_unseen, next_unseen + len(consumed)))
        assert next_unseen <= start <= next_unseen + len(consumed)
        client.subscribe(busy, no_ack=True)
        for expected in range(start, end):
            method, number = client.next_numbered()
            assert (number, method.redelivered) == (expected, True)
        client.call(spec.Basic.Cancel(consumer_tag=busy))
        next_unseen = end
    for protocol, count in next_numbers.items():
        assert_same(broker.drain(protocol), range(count))


def test_sigterm_under_load(broker):
    next_numbers = {"amqp": 0, "mqtt": 0, "stomp": 0}
    for protocol in next_numbers:
        broker.topic_queue(protocol)
    publishers, running = load(broker, next_numbers, 4 * KIB, 1000)
    broker.warren.process.terminate()
    assert broker.warren.exit_code() == 0, broker.warren.log
    for future in running:
        future.result()
    assert "Torn" not in broker.check().output
    broker.start()
    for it in publishers:
        numbers = broker.drain(it.key)
        assert it.confirmed <= len(numbers) <= it.sent, it.key
        assert_same(numbers, range(len(numbers)))


def test_fan_out_writes_the_body_once(broker):
    queues, client = [f"q{n}" for n in range(1000)], broker.raw_amqp()
    names = set(broker.files())
    for queue in queues:
        client.send(spec.Queue.Declare(queue=queue, durable=True, nowait=True))
        client.send(
            spec.Queue.Bind(queue=queue, exchange="amq.topic", routing_key="k", nowait=True)
        )
    client.depth(queues[-1])
    before = broker.log_bytes()
    broker.publisher("amqp", "k", size=64 * KIB).publish(1)
    assert broker.log_bytes() - before < 2 * 64 * KIB
    broker.stop(SIGKILL)
    files = broker.files()
    assert sum(data.count(numbered(0, 64 * KIB)) for data in files.values()) == 1
    assert set(files) - {"reserve"} == names - {"reserve"}

    client = broker.start().raw_amqp()
    assert [client.get_numbered(queue) for queue in queues] == [0] * 1000


@pytest.mark.parametrize("protocol", PUBLISHERS)
def test_each_acknowledgement_follows_a_sync(broker, tmp_path, protocol):
    queue = broker.topic_queue("jobs")
    broker.stop()
    # A slow sync gives an acknowledgement that does not wait for it the time to come first.
    trace = Trace(tmp_path / "trace", "delay_enter=10ms")
    publisher = broker.start(under=trace.command).publisher(protocol, queue, size=32)
    for _ in range(10):
        publisher.publish(1)
    broker.stop(SIGKILL)
    events = trace.events(broker.warren.process)
    assert re.fullmatch(r"[as]*(ws+as*){10}", events), events


@pytest.mark.parametrize("protocol", PUBLISHERS)
def test_no_acknowledgement_follows_a_failed_sync(broker, tmp_path, protocol):
    queue = broker.topic_queue("jobs")
    broker.stop()
    # Only one sync fails, so a broker that tried again would be told that all is well.
    trace = Trace(tmp_path / "trace", "error=EIO:when=6", only=broker.segments()[-1])
    publisher = broker.start(under=trace.command).publisher(protocol, queue, size=32)
    with pytest.raises((Refused, ConnectionError)):
        for _ in range(10):
            publisher.publish(1)
    broker.hang_up()
    assert broker.warren.exit_code() == 1
    assert "Input/output error" in broker.warren.log
    events = trace.events(broker.warren.process)
    assert re.fullmatch(rf"s*(ws){{{publisher.confirmed}}}wF", events), events
    assert publisher.confirmed > 0

    numbers = broker.start().drain(queue)
    assert numbers in (list(range(publisher.confirmed)), list(range(publisher.sent)))
