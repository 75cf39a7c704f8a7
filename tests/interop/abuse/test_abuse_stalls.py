"""A crowd that falls silent halfway through its greeting is cheap, and is gone at the deadline."""

import pytest
from capped import DOORS, GUEST, HTTP_DOORS, WEBSOCKETS, http_status

from helpers.common import eventually
from helpers.raw_amqp import PROTOCOL_HEADER
from helpers.raw_websocket import BINARY, ws_frame

pytestmark = pytest.mark.warren_only
POLICY_VIOLATION = 1008
EACH = 8
HALF_REQUEST = b"GET /ws HTTP/1.1\r\nHost: loc"
HALF_GREETINGS = {
    "amqp": PROTOCOL_HEADER + b"\1\0\0\0",
    "mqtt": b"\x10\x20\0\4MQ",
    "stomp": b"CONNECT\nlogin:gu",
    "http": HALF_REQUEST,
    "upgrade": HALF_REQUEST,
}
HALF_TLS_HELLO = b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03"


def saying(wire, data):
    wire.sock.sendall(data)
    return wire


def stall_in_every_way(capped):
    """Returns the plain connections, and the upgraded ones."""
    plain, upgraded = [], []
    for door in [it for it in DOORS if it not in WEBSOCKETS] + HTTP_DOORS:
        protocol, carrier = door.split("-")
        plain += capped.socket(door), saying(capped.wire(door), HALF_GREETINGS[protocol])
        if carrier == "tls":
            plain += [saying(capped.socket(door), HALF_TLS_HELLO)]
    for door in (*WEBSOCKETS, "any-ws"):
        upgraded += capped.wire(door), saying(capped.wire(door), ws_frame(BINARY, b"half")[:-2])
    return plain, upgraded


def test_crowd_of_stalled_connections_holds_up_nobody(capped):
    before = capped.watched.usage.descriptors()
    count = sum(len(kind) for _ in range(EACH) for kind in stall_in_every_way(capped))
    # The client that the start has served may still have been counted.
    eventually(lambda: capped.watched.usage.descriptors() >= before + count - 1)
    capped.assert_unharmed()


def test_every_stall_ends_at_the_deadline(unstarted):
    capped = unstarted.start('login_timeout = "2s"')
    before = capped.watched.usage.descriptors()
    plain, upgraded = stall_in_every_way(capped)
    # A login to the API holds for one request, and the next has the same time as the first.
    for door in ("http-tcp", "http-tls"):
        wire = capped.wire(door)
        wire.write(f"GET /api/whoami HTTP/1.1\r\nHost: localhost\r\n{GUEST}\r\n".encode())
        assert http_status(wire) == 200
        plain.append(saying(wire, HALF_REQUEST))
    # None of them closes its own end.
    eventually(lambda: capped.watched.usage.descriptors() <= before)
    for wire in plain + upgraded:
        wire.read_to_end()
    assert {wire.close_code for wire in upgraded} == {POLICY_VIOLATION}
    capped.assert_unharmed()
