"""A size over the limit is refused when it is declared: these tests hold back the bytes."""

import os
import struct
from contextlib import suppress

import pytest
from pika import spec

from helpers.raw_amqp import BODY, METHOD, publish_frames
from helpers.raw_mqtt import CONNACK, CONNECT, PUBLISH, fixed_header
from helpers.warren import serving
from helpers.wire import WebSocket

pytestmark = pytest.mark.warren_only
TRANSPORTS = pytest.mark.parametrize("ws", [False, True], ids=["tcp", "ws"])
MIB = 1 << 20
OVER_LOGIN_LIMIT = 65 * 1024
PACKET_TOO_LARGE, MESSAGE_TOO_BIG = 0x95, 1009


@pytest.fixture(scope="module", params=[16 * MIB, MIB], ids=["default", "1MiB"])
def limit(request):
    return request.param


@pytest.fixture(scope="module")
def ports(tmp_path_factory, limit):
    """The login deadline is far off, so that it cannot be what closes a connection."""
    settings = 'login_timeout = "600s"\n' + ('max_message_size = "1MiB"' if limit == MIB else "")
    with serving(tmp_path_factory.mktemp("warren"), settings) as warren:
        yield warren.ports


def websocket_header(size):
    """The start of a masked text frame."""
    return struct.pack(">BBQ4x", 0x81, 0xFF, size)


def assert_arrives(receiver, name, body):
    intact = receiver.next() == ([name], body)  # pytest would take minutes to show a difference
    assert intact


@pytest.mark.parametrize("protocol", ["amqp", "mqtt", "stomp", "stomp_ws", "json"])
def test_body_of_exactly_the_limit_passes(endpoint, name, limit, protocol):
    sender, receiver, body = endpoint(protocol), endpoint(protocol), os.urandom(limit)
    receiver.subscribe(name)
    sender.publish([name], body)
    assert_arrives(receiver, name, body)


def test_mqtt_payload_of_exactly_the_limit_passes_a_websocket(endpoint, raw_mqtt, name, limit):
    # paho needs a minute to send this much over a WebSocket.
    sender, receiver, body = raw_mqtt(ws=True).login(), endpoint("mqtt_ws"), os.urandom(limit)
    receiver.subscribe(name)
    sender.wire.write(sender.publish_packet(name, body))
    assert_arrives(receiver, name, body)


@TRANSPORTS
def test_amqp_frame_before_login(raw_amqp, ws):
    client = raw_amqp(ws).start()
    client.wire.write(struct.pack(">BHI", METHOD, 0, OVER_LOGIN_LIMIT))
    assert client.closed() == spec.FRAME_ERROR


@TRANSPORTS
def test_amqp_frame_over_frame_max(raw_amqp, ws):
    client = raw_amqp(ws, frame_max=8192).login()
    client.wire.write(publish_frames("q", 9000) + struct.pack(">BHI", BODY, 1, 9000))
    assert client.closed() == spec.FRAME_ERROR


@TRANSPORTS
def test_amqp_body(raw_amqp, limit, ws):
    for size in (limit + 1, 2**64 - 1):
        client = raw_amqp(ws).login()
        client.wire.write(publish_frames("q", size))
        close = client.expect(spec.Channel.Close, spec.Connection.Close)
        assert close.reply_code == spec.PRECONDITION_FAILED


@TRANSPORTS
def test_mqtt_packet_before_login(wire, ws):
    client = wire("mqtt", ws)
    client.write(fixed_header(CONNECT, OVER_LOGIN_LIMIT))
    assert client.read_to_end() == b""


@TRANSPORTS
def test_mqtt_packet(raw_mqtt, limit, ws):
    old, new = raw_mqtt(3, ws).login(), raw_mqtt(5, ws).login()
    for client in (old, new):
        client.wire.write(fixed_header(PUBLISH, limit + MIB))
    assert (old.wire.read_to_end(), new.closed()) == (b"", PACKET_TOO_LARGE)


def test_mqtt_payload_one_byte_over(raw_mqtt, name, limit):
    client = raw_mqtt(5).login()
    with suppress(ConnectionError):
        client.wire.write(client.publish_packet(name, bytes(limit + 1), qos=1))
    assert client.closed() == PACKET_TOO_LARGE


@TRANSPORTS
def test_stomp_content_length_before_login(raw_stomp, ws):
    client = raw_stomp(ws)
    client.wire.write(b"SEND\ndestination:/topic/t\ncontent-length:%d\n\n" % OVER_LOGIN_LIMIT)
    assert client.closed()


@TRANSPORTS
def test_stomp_content_length(raw_stomp, limit, ws):
    for size in (limit + 1, 10**30):
        client = raw_stomp(ws).login()
        client.wire.write(b"SEND\ndestination:/topic/t\ncontent-length:%d\n\n" % size)
        assert client.closed()


def test_stomp_frame_that_declares_no_size_and_never_ends(raw_stomp, limit):
    for client, data in [
        (raw_stomp(), b"CONNECT\nlogin:" + b"x" * OVER_LOGIN_LIMIT),
        (raw_stomp().login(), b"SEND\ndestination:/topic/t\n\n" + b"x" * (limit + MIB)),
    ]:
        with suppress(ConnectionError):
            client.wire.write(data)
        assert client.closed()


def test_json_body_one_byte_over(ws_json, name, limit):
    page = ws_json().login()
    page.send("publish", topic=name, text="x" * (limit + 1))
    assert page.answer()["code"] == "too_large"
    assert page.wire.read_to_end() == b""


@pytest.mark.parametrize(
    "offered", [None, ["amqp"], ["mqtt"], ["v12.stomp"], ["warren.json.v1"]], ids=str
)
def test_websocket_frame_before_login(ports, opened, offered):
    wire = opened(WebSocket(ports.stomp_ws, offered))
    wire.sock.sendall(websocket_header(OVER_LOGIN_LIMIT))
    wire.read_to_end()
    assert wire.close_code == MESSAGE_TOO_BIG


def test_websocket_frame(ws_json, raw_mqtt, limit):
    for client in (ws_json().login(), raw_mqtt(ws=True).login()):
        # JSON may spend six bytes on one of the body, so the limit on a frame is a loose one.
        client.wire.sock.sendall(websocket_header(8 * limit))
        client.wire.read_to_end()
        assert client.wire.close_code == MESSAGE_TOO_BIG


def test_limit_before_login_spares_a_publish_sent_right_behind_it(amqp, raw_mqtt, ws_json, name):
    queue, text = amqp.queue(bind=[("amq.topic", name)]), "x" * 2 * OVER_LOGIN_LIMIT
    device, page = raw_mqtt(), ws_json()
    device.wire.write(device.connect_packet() + device.publish_packet(name, text.encode()))
    device.expect(CONNACK)
    page.send("connect", user="guest", password="guest")
    page.send("publish", topic=name, text=text)
    assert [len(amqp.get(queue).body) for _ in range(2)] == [len(text)] * 2
