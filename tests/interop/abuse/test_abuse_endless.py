"""Input that never ends is refused at its limit, or else costs no memory."""

import selectors
import time
from contextlib import suppress
from ssl import SSLEOFError, SSLWantReadError, SSLWantWriteError

import pytest
from capped import (
    GUEST,
    HTTP_DOORS,
    MEMORY_CAP,
    PATIENT,
    WEBSOCKETS,
    close_code,
    http_status,
    pour,
)
from pika import spec

from helpers.bulk import KIB, MIB, SOCKET_WAIT
from helpers.common import WAIT
from helpers.raw_amqp import BODY, HEARTBEAT, frame, publish_frames
from helpers.raw_mqtt import PINGREQ, packet
from helpers.raw_websocket import BINARY, CONTINUATION, PING, PONG, ws_frame

pytestmark = pytest.mark.warren_only
MESSAGE_TOO_BIG = 1009
STOMP_DOORS = ["stomp-tcp", "stomp-tls", "stomp-ws"]
SMALL_MESSAGES = PATIENT + 'max_message_size = "1KiB"'
OPENING = ws_frame(BINARY, final=False)
EMPTY_FRAGMENT = ws_frame(CONTINUATION, final=False)
AMQP_HEARTBEAT = frame(HEARTBEAT, channel=0)


def carried(door, data):
    return ws_frame(BINARY, data) if door.endswith("-ws") else data


@pytest.mark.parametrize("door", STOMP_DOORS)
def test_stomp_head(capped, door):
    shapes = [(b"", b"X"), (b"SEND\n", b"k"), (b"SEND\nk:", b"v"), (b"SEND\n", b"k:v\n")]
    for start, piece in shapes:
        for client in (capped.client(door), capped.client(door).login()):
            client.wire.sock.sendall(carried(door, start))
            pour(client.wire, carried(door, piece * KIB), MIB)
            assert client.closed() in ("Frame too large", "Illegal command"), (start, piece)
    capped.assert_unharmed()


@pytest.mark.parametrize("door", STOMP_DOORS)
def test_stomp_body(unstarted, door):
    capped = unstarted.start(SMALL_MESSAGES)
    for client in (capped.client(door), capped.client(door).login()):
        client.wire.write(b"SEND\ndestination:/topic/t\n\n")
        pour(client.wire, carried(door, b"x" * KIB), MIB)
        assert client.closed() == "precondition_failed"
    capped.assert_unharmed()


def test_what_follows_a_refusal_is_not_kept(capped):
    stomp, amqp = capped.client("stomp-tcp").login(), capped.client("amqp-tcp").login()
    pour(stomp.wire, b"X", MEMORY_CAP // 4)
    assert stomp.closed() == "Frame too large"
    amqp.wire.write(publish_frames("q", 2**40))
    pour(amqp.wire, frame(BODY, bytes(64 * KIB)), MEMORY_CAP // 4)
    assert amqp.expect(spec.Channel.Close).reply_code == spec.PRECONDITION_FAILED
    capped.assert_unharmed()


@pytest.mark.parametrize("door", WEBSOCKETS)
def test_websocket_fragments(unstarted, door):
    capped = unstarted.start(SMALL_MESSAGES)
    for size in (1, 4 * KIB) if door == "json-ws" else (4 * KIB,):
        for wire in (capped.wire(door), capped.client(door).login().wire):
            fragment = ws_frame(CONTINUATION, b" " * size, final=False)
            wire.sock.sendall(OPENING)
            pour(wire, fragment, len(fragment) * 400 * KIB // size)
            assert close_code(wire) == MESSAGE_TOO_BIG
    capped.assert_unharmed()


def test_websocket_fragments_up_to_the_default_limit(capped):
    wire = capped.client("json-ws").login().wire
    wire.sock.sendall(OPENING)
    pour(wire, ws_frame(CONTINUATION, b" " * 60 * KIB, final=False), 34 * MIB)
    assert close_code(wire) == MESSAGE_TOO_BIG
    # A buffer that doubles holds its old and its new self for a moment.
    capped.assert_unharmed(growth_max=128 * MIB)


def test_empty_websocket_fragments_are_taken_but_not_without_end(capped):
    page = capped.client("json-ws").login()
    page.wire.sock.sendall(OPENING + EMPTY_FRAGMENT * 10_000)
    page.wire.sock.sendall(ws_frame(CONTINUATION, b'{"op": "ping", "id": 1}'))
    assert page.answer() == {"op": "ok", "id": 1}
    page.wire.sock.sendall(OPENING)
    pour(page.wire, EMPTY_FRAGMENT, 40_000 * len(EMPTY_FRAGMENT))
    assert close_code(page.wire) == MESSAGE_TOO_BIG
    capped.assert_unharmed()


def test_idle_websockets_keep_no_room_for_their_last_message(capped):
    message = ws_frame(BINARY, b"SEND\ndestination:/topic/t\nreceipt:r\n\n%s\0" % (b"x" * 2 * MIB))
    for _ in range(32):
        client = capped.client("stomp-ws").login()
        client.wire.sock.sendall(message)
        assert client.frame().command == "RECEIPT"
    capped.assert_unharmed(growth_max=48 * MIB)


@pytest.mark.parametrize("door", ["stomp-tcp", "stomp-ws"])
def test_blank_lines_are_not_kept(capped, door):
    client = capped.client(door).login()
    heap = capped.watched.usage.heap()
    pour(client.wire, carried(door, b"\r\n\n" * KIB), 12 * MIB)
    client.send("/topic/t")
    assert capped.watched.usage.heap() - heap < 4 * MIB
    capped.assert_unharmed()


PINGS = {
    "websocket-stranger": ("any-ws", False, ws_frame(PING, bytes(125))),
    "websocket": ("json-ws", True, ws_frame(PING, bytes(125))),
    "json": ("json-ws", True, ws_frame(BINARY, b'{"op": "ping", "id": "%s"}' % (b"x" * 1000))),
    "stomp": ("stomp-tcp", True, b"SEND\ndestination:/topic/t\nreceipt:%s\n\n\0" % (b"x" * 1000)),
    "http": ("http-tcp", False, b"GET /api/openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n"),
}


@pytest.mark.parametrize("case", PINGS)
def test_client_that_asks_and_never_reads_is_no_longer_read(capped, case):
    door, logs_in, question = PINGS[case]
    wire = capped.client(door).login().wire if logs_in else capped.wire(door)
    # A busy machine can only end the test early.
    wire.sock.settimeout(0.2)
    with pytest.raises(TimeoutError):
        pour(wire, question, MEMORY_CAP)
    capped.assert_unharmed()


@pytest.mark.parametrize("door", HTTP_DOORS)
def test_http_head(capped, door):
    shapes = [
        (b"GET /", b"x"),
        (b"GET / HTTP/1.1\r\nk: ", b"v"),
        (b"GET / HTTP/1.1\r\n", b"k: v\r\n"),
    ]
    for start, piece in [*shapes, (b"", b"\r\n")]:
        wire = capped.wire(door)
        wire.write(start)
        pour(wire, piece, 256 * KIB)
        assert http_status(wire) in (414, 431), (start, piece)
    capped.assert_unharmed()


def chunked_head(call, login=GUEST):
    head = f"{call} HTTP/1.1\r\nHost: localhost\r\n{login}Transfer-Encoding: chunked\r\n\r\n"
    return head.encode()


CHUNK = b"1000\r\n" + b" " * 0x1000 + b"\r\n"
# The login, the start of the body, what then repeats, and the statuses that refuse it.
CHUNKED = {
    "stranger": ("", b"", CHUNK, {401}),
    "chunks": (GUEST, b"", CHUNK, {413}),
    "extension": (GUEST, b"1;", b"x", {400, 413}),
    "trailers": (GUEST, b"0\r\n", b"k: v\r\n", {400, 413, 431}),
}


@pytest.mark.parametrize("door", ["http-tcp", "http-tls"])
def test_chunked_http_body(unstarted, door):
    capped = unstarted.start(SMALL_MESSAGES)
    for case, (login, start, piece, statuses) in CHUNKED.items():
        for call in ("PUT /api/queues/%2F/q", "POST /api/exchanges/%2F/amq.topic/publish"):
            wire = capped.wire(door)
            wire.write(chunked_head(call, login) + start)
            pour(wire, piece, 2 * MIB)
            assert http_status(wire) in statuses, (case, call)
    capped.assert_unharmed()


def test_tiny_chunks_cost_no_more_than_their_bytes(capped):
    wire = capped.wire("http-tcp")
    wire.write(chunked_head("PUT /api/queues/%2F/q"))
    wire.sock.settimeout(SOCKET_WAIT)
    wire.write(b"1\r\n \r\n" * 530_000 + b"2\r\n{}\r\n0\r\n\r\n")
    assert http_status(wire) == 201
    capped.assert_unharmed()


def flood_until_closed(floods):
    """Keeps each socket full of its block. Returns the names of those that stay open."""
    selector, deadline = selectors.DefaultSelector(), time.monotonic() + 2 * WAIT
    for name, (wire, block) in floods.items():
        wire.sock.setblocking(False)
        batch = memoryview(block * (16 * KIB // len(block)))
        selector.register(wire.sock, selectors.EVENT_READ | selectors.EVENT_WRITE, [name, batch, 0])
    with selector:
        while selector.get_map() and time.monotonic() < deadline:
            for key, events in selector.select(WAIT):
                _, batch, sent = key.data
                try:
                    with suppress(BlockingIOError, SSLWantReadError, SSLWantWriteError):
                        if events & selectors.EVENT_READ and not key.fileobj.recv(MIB):
                            raise ConnectionError
                        key.data[2] = (sent + key.fileobj.send(batch[sent:])) % len(batch)
                except (ConnectionError, SSLEOFError):
                    selector.unregister(key.fileobj)
        return [key.data[0] for key in selector.get_map().values()]


def test_no_flood_outlasts_the_login_deadline(unstarted):
    # With one thread, a connection that never gave way would hold up every timer.
    capped, floods = unstarted.start('login_timeout = "2s"', workers=1), {}
    for door in ("json-ws", "json-wss", "json-api", "mqtt-ws", "any-ws"):
        wire = capped.wire(door)
        wire.sock.sendall(OPENING)
        floods[door, "empty fragments"] = wire, EMPTY_FRAGMENT
        floods[door, "pings"] = capped.wire(door), ws_frame(PING)
        floods[door, "pongs"] = capped.wire(door), ws_frame(PONG)
        floods[door, "empty messages"] = capped.wire(door), ws_frame(BINARY)
    for door in (*STOMP_DOORS, "any-ws"):
        floods[door, "blank lines"] = capped.wire(door), carried(door, b"\n")
    for door in ("stomp-tcp", "stomp-ws"):
        floods[door, "frames"] = capped.wire(door), carried(door, b"SEND\n\n\0")
    for door in ("amqp-tcp", "amqp-ws"):
        floods[door, "heartbeats"] = capped.client(door).start().wire, carried(door, AMQP_HEARTBEAT)
    floods["mqtt-tcp", "pings"] = capped.wire("mqtt-tcp"), packet(PINGREQ)
    assert flood_until_closed(floods) == []
    capped.assert_unharmed()
