"""A connection that does not log in is closed."""

import time

import pytest

from helpers.common import WAIT, eventually
from helpers.raw_amqp import PROTOCOL_HEADER
from helpers.warren import serving
from helpers.wire import WebSocket, Wire

pytestmark = pytest.mark.warren_only
DEFAULT_DEADLINE = 10


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("warren"), 'login_timeout = "1s"') as warren:
        yield warren.ports


# The protocol or listener, whether to upgrade to a WebSocket, and what is sent before the silence.
STALLS = {
    "amqp-silent": ("amqp", False, b""),
    "amqp-greeting": ("amqp", False, PROTOCOL_HEADER),
    "mqtt-silent": ("mqtt", False, b""),
    "mqtt-half-connect": ("mqtt", False, b"\x10\x20\0\4MQ"),
    "stomp-silent": ("stomp", False, b""),
    "stomp-half-connect": ("stomp", False, b"CONNECT\nlogin:gu"),
    "http-silent": ("http", False, b""),
    "http-half-request": ("http", False, b"GET /health HTTP/1.1\r\nHo"),
    "ws-silent": ("stomp_ws", False, b""),
    "ws-half-request": ("stomp_ws", False, b"GET /ws HTTP/1.1\r\nHo"),
    "ws-amqp": ("amqp", True, b""),
    "ws-mqtt": ("mqtt", True, b""),
    "ws-stomp": ("stomp", True, b""),
    "ws-json": ("json", True, b""),
}


def assert_closed_by_the_setting(client, start):
    client.read_to_end()
    assert 0.9 < time.monotonic() - start < DEFAULT_DEADLINE


@pytest.mark.parametrize("case", STALLS)
def test_stalled_connection_is_closed(wire, case):
    (protocol, ws, data), start = STALLS[case], time.monotonic()
    client = wire(protocol, ws)
    if data:
        client.write(data)
    assert_closed_by_the_setting(client, start)


def test_silent_websocket_without_a_subprotocol_is_closed(ports, opened):
    start = time.monotonic()
    assert_closed_by_the_setting(opened(WebSocket(ports.stomp_ws)), start)


def test_trickling_bytes_does_not_extend_the_deadline(wire):
    client = wire("stomp")
    client.write(b"CONNECT\nlogin:")

    def refused():
        try:
            client.write(b"x")
        except ConnectionError:
            return True
        return False

    eventually(refused, timeout=2 * WAIT)


def test_clients_that_logged_in_outlive_the_deadline(endpoint, wire, name):
    clients = [endpoint(p) for p in ("amqp", "mqtt", "mqtt_ws", "stomp", "stomp_ws", "json")]
    wire("mqtt").read_to_end()  # its deadline was later than theirs
    for client in clients:
        client.subscribe(name)
    clients[0].publish([name], b"still here")
    assert [client.next() for client in clients] == [([name], b"still here")] * len(clients)


def test_default_deadline_is_ten_seconds(tmp_path, opened):
    with serving(tmp_path) as warren:
        start = time.monotonic()
        client = opened(Wire(warren.ports.mqtt))
        client.sock.settimeout(DEFAULT_DEADLINE + WAIT)
        client.read_to_end()
        assert time.monotonic() - start > DEFAULT_DEADLINE - 0.1
