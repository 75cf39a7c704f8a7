"""Streams, from every protocol that can name a queue."""

import datetime
import time

import pytest

from helpers.broker import either_stop
from helpers.bulk import KIB, MIB, assert_same
from helpers.common import eventually

STREAM = {"x-queue-type": "stream"}


def test_stream_is_replayed_from_any_offset(amqp):
    stream, bodies = amqp.queue({"x-queue-type": "stream"}), [b"0", b"1", b"2", b"3", b"live"]
    amqp.fill(stream, *bodies[:4])
    for offset, start in [("first", 0), (2, 2), ("first", 0)]:
        reader = amqp.consume(stream, prefetch=10, arguments={"x-stream-offset": offset})
        for index in range(start, 4):
            got = reader.next()
            assert (got.props.headers["x-stream-offset"], got.body) == (index, bodies[index])
            reader.ack(got)
    tail = amqp.consume(stream, prefetch=10, arguments={"x-stream-offset": "next"})
    amqp.fill(stream, b"live")
    assert (tail.next().body, reader.next().body) == (b"live", b"live")


@pytest.fixture
def stream(amqp):
    name = amqp.queue(STREAM)
    amqp.fill(name, b"0", b"1", b"2")
    return name


def test_amqp_starts_at_a_timestamp_or_an_interval(amqp, stream):
    past = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)
    for start in (past, "1h"):
        assert (
            amqp.consume(stream, prefetch=9, arguments={"x-stream-offset": start}).next().body
            == b"0"
        )


@pytest.mark.parametrize("start, first", [("first", 0), ("offset=2", 2), ("timestamp=1", 0)])
def test_stomp_reads_from_an_offset(stomp, stream, start, first):
    client, headers = stomp(), {"x-stream-offset": start, "prefetch-count": 9}
    client.subscribe(f"/amq/queue/{stream}", "client", headers)
    got = client.next()
    assert (got.body, got.headers["x-stream-offset"]) == (b"%d" % first, str(first))


@pytest.mark.warren_only
def test_json_reads_from_an_offset(ws_json, amqp, stream):
    later = {"timestamp": int(time.time()) + 3600}
    starts = [
        ("first", 0),
        (1, 1),
        ("last", 2),
        ({"timestamp": 1}, 0),
        ("1h", 0),
        (later, 3),
        (None, 3),
    ]
    readers = [ws_json().login() for _ in starts]
    for reader, (start, _) in zip(readers, starts, strict=True):
        reader.subscribe(queue=stream, offset=start)
    amqp.fill(stream, b"3")
    for reader, (_, first) in zip(readers, starts, strict=True):
        got = reader.next()
        assert (got["offset"], got["text"]) == (first, str(first))
    for fields in [
        {"queue": stream, "offset": -1},
        {"queue": amqp.queue(), "offset": 0},
        {"topic": "t", "offset": 0},
    ]:
        assert ws_json().login().error("subscribe", **fields)["code"] == "bad_request"


@pytest.mark.warren_only
def test_a_publisher_cannot_forge_an_offset(amqp, raw_stomp):
    stream, client = amqp.queue(STREAM), raw_stomp().login()
    client.send(f"/amq/queue/{stream}", b"m", {"x-stream-offset": 99})
    client.subscribe(f"/amq/queue/{stream}", headers={"x-stream-offset": "first"})
    assert client.next().headers["x-stream-offset"] == "0"
    got = amqp.consume(stream, arguments={"x-stream-offset": 0}).next()
    assert got.props.headers == {"x-stream-offset": 0}


@pytest.mark.warren_only
@either_stop
def test_retention_frees_the_disk_and_offsets_survive_a_restart(broker, how):
    count, limit = 60_000, 4 * MIB
    broker.amqp().queue({**STREAM, "x-max-length-bytes": limit}, "s", [("amq.topic", "s")])
    broker.publisher("mqtt", "s").publish(count)
    eventually(lambda: broker.log_bytes() < 30 * MIB)
    broker.restart(how)
    amqp = broker.amqp()
    kept = amqp.depth("s")
    assert limit * 0.9 <= kept * KIB <= limit
    reader = amqp.consume("s", arguments={"x-stream-offset": "first"})
    got = [reader.next() for _ in range(kept)]
    assert_same([it.props.headers["x-stream-offset"] for it in got], range(count - kept, count))
    assert_same([int(it.body[2:11]) for it in got], range(count - kept, count))
