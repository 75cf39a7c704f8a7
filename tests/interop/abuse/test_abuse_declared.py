"""A length that is declared, and whose bytes never come, costs no memory."""

import struct

import pytest
from capped import (
    FRAMED,
    GUEST,
    MEMORY_CAP,
    PATIENT,
    WEBSOCKETS,
    close_code,
    http_status,
    protocol_of,
)
from pika import spec

from helpers.bulk import KIB, MIB
from helpers.raw_amqp import BODY, METHOD, frame, method_frame, publish_frames
from helpers.raw_mqtt import CONNECT, PUBLISH, fixed_header, prefixed
from helpers.raw_websocket import BINARY, CONTINUATION, ws_frame, ws_header

pytestmark = pytest.mark.warren_only
BODY_MAX, LOGIN_MAX, MQTT_LENGTH_MAX = 16 * MIB, 63 * KIB, 2**28 - 1
PACKET_TOO_LARGE, MESSAGE_TOO_BIG = 0x95, 1009
CROWD = 200
PUBLISH_CALL = "POST /api/exchanges/%2F/amq.topic/publish"


def stomp_head(size):
    return b"SEND\ndestination:/topic/t\ncontent-length:%d\n\n" % size


def http_head(call, size, login=GUEST):
    return f"{call} HTTP/1.1\r\nHost: localhost\r\n{login}Content-Length: {size}\r\n\r\n".encode()


def declare_login(client, protocol, size):
    if protocol == "amqp":
        client.start().wire.write(struct.pack(">BHI", METHOD, 0, size))
    else:
        client.wire.write(fixed_header(CONNECT, size) if protocol == "mqtt" else stomp_head(size))


def declare_body(client, protocol, size):
    """Sends the body's first byte too, which is when a buffer for the rest might be made."""
    if protocol == "amqp":
        client.wire.write(publish_frames("q", size) + frame(BODY, b"x"))
    elif protocol == "mqtt":
        client.wire.write(fixed_header(PUBLISH, size) + prefixed("t") + b"\0x")
    else:
        client.wire.write(stomp_head(size) + b"x")


def assert_all_wait(capped, wires):
    """The broker has had its turn at each of them, and has refused none."""
    capped.assert_unharmed()
    for wire in wires:
        wire.sock.setblocking(False)
        with pytest.raises(OSError, match=r"temporarily unavailable|did not complete \(read\)"):
            wire.sock.recv(1)


def test_the_cap_ends_a_broker_that_needs_more(unstarted):
    """Or all the other tests here might prove nothing."""
    capped = unstarted.start('max_message_size = "512MiB"')
    wire = capped.client("stomp-tcp").login().wire
    wire.write(stomp_head(2 * MEMORY_CAP))
    with pytest.raises(ConnectionError):
        for _ in range(2 * MEMORY_CAP // MIB):
            wire.write(bytes(MIB))
    assert capped.warren.exit_code() != 0
    assert "memory allocation of" in capped.warren.log


@pytest.mark.parametrize("door", FRAMED)
def test_huge_length_is_refused_before_and_after_login(capped, door):
    protocol = protocol_of(door)
    huge = {"amqp": 2**32 - 1, "mqtt": MQTT_LENGTH_MAX, "stomp": 2**63 - 1}[protocol]
    strangers, member = [capped.client(door), capped.client(door)], capped.client(door).login()
    declare_login(strangers[0], protocol, BODY_MAX)
    declare_login(strangers[1], protocol, huge)
    declare_body(member, protocol, huge)
    if protocol == "amqp":
        assert [it.closed() for it in strangers] == [spec.FRAME_ERROR] * 2
        assert member.expect(spec.Channel.Close).reply_code == spec.PRECONDITION_FAILED
        member.wire.write(struct.pack(">BHI", METHOD, 0, huge))
        assert member.closed() == spec.FRAME_ERROR
    elif protocol == "mqtt":
        # The form of a CONNACK depends on a version that these have not named yet.
        assert [it.wire.read_to_end() for it in strangers] == [b""] * 2
        assert member.closed() == PACKET_TOO_LARGE
    else:
        assert [it.closed() for it in (*strangers, member)] == ["precondition_failed"] * 3
    capped.assert_unharmed()


def test_huge_length_inside_a_small_amqp_frame_is_refused(capped):
    stranger, member = capped.client("amqp-tcp").start(), capped.client("amqp-tcp").login()
    start_ok, declare = struct.pack(">HH", 10, 11), struct.pack(">HHH", 50, 10, 0) + b"\1q\0"
    stranger.wire.write(frame(METHOD, start_ok + b"\0\0\0\0\5PLAIN\xff\xff\xff\xff", channel=0))
    member.wire.write(frame(METHOD, declare + b"\0\0\0\7\1kA\xff\xff\xff\xff"))
    assert {stranger.closed(), member.closed()} <= {spec.FRAME_ERROR, spec.SYNTAX_ERROR}
    capped.assert_unharmed()


@pytest.mark.parametrize("door", WEBSOCKETS)
def test_huge_websocket_frame_is_refused_before_and_after_login(capped, door):
    for size in (MEMORY_CAP, 2**63 - 1):
        first = ws_header(BINARY, size)
        later = ws_frame(BINARY, b" ", final=False) + ws_header(CONTINUATION, size)
        for data in (first, later):
            for wire in (capped.wire(door), capped.client(door).login().wire):
                wire.sock.sendall(data)
                assert close_code(wire) == MESSAGE_TOO_BIG
    capped.assert_unharmed()


@pytest.mark.parametrize("door", ["http-tcp", "http-tls"])
@pytest.mark.parametrize(("login", "status"), [("", 401), (GUEST, 413)], ids=["stranger", "guest"])
def test_huge_http_body_is_refused(capped, door, login, status):
    for call in ("PUT /api/queues/%2F/q", PUBLISH_CALL, "POST /api/definitions"):
        wire = capped.wire(door)
        wire.write(http_head(call, 2**40, login))
        assert http_status(wire) == status, call
    capped.assert_unharmed()


def test_huge_http_body_is_refused_by_a_websocket_listener(capped):
    wire = capped.wire("upgrade-tcp")
    wire.write(http_head("POST /ws", 2**40))
    assert http_status(wire) == 400
    capped.assert_unharmed()


def test_huge_tls_handshake_is_refused(capped):
    hello = b"\x01\xff\xff\xff"
    for record in (b"\x16\x03\x01\xff\xff", b"\x16\x03\x01\0\4" + hello):
        wire = capped.socket("mqtt-tls")
        wire.write(record)
        wire.read_to_end()
        capped.warren.logged(f":{wire.sock.getsockname()[1]} ", "TLS")
    capped.assert_unharmed()


@pytest.mark.parametrize("door", [it for it in FRAMED if not it.endswith("tls")] + ["mqtt-tls"])
def test_crowd_declares_the_longest_login_and_the_longest_body(capped, door):
    strangers = [capped.client(door) for _ in range(CROWD // 2)]
    members = [capped.client(door).login() for _ in range(CROWD // 2)]
    for stranger, member in zip(strangers, members, strict=True):
        declare_login(stranger, protocol_of(door), LOGIN_MAX)
        declare_body(member, protocol_of(door), BODY_MAX)
    assert_all_wait(capped, [it.wire for it in strangers + members])


def test_every_channel_of_a_connection_declares_the_longest_body(unstarted):
    # A part of max_memory limits what one connection may declare.
    capped = unstarted.start(PATIENT + 'max_memory = "16GiB"')
    client, channels = capped.client("amqp-tcp").login(), range(2, 2 + CROWD)
    for channel in channels:
        header = struct.pack(">HHQH", 60, 0, BODY_MAX, 0)
        client.wire.write(
            method_frame(spec.Channel.Open(), channel)
            + method_frame(spec.Basic.Publish(routing_key="q"), channel)
            + frame(spec.FRAME_HEADER, header, channel)
            + frame(BODY, b"x", channel)
        )
        client.expect(spec.Channel.OpenOk)
    client.send(spec.Basic.Qos())
    client.expect(spec.Basic.QosOk)
    capped.assert_unharmed()


@pytest.mark.parametrize("door", ["mqtt-ws", "json-ws", "json-api"])
def test_crowd_declares_the_longest_websocket_frame(capped, door):
    wires = [capped.client(door).login().wire for _ in range(CROWD)]
    for wire in wires:
        wire.sock.sendall(ws_header(BINARY, BODY_MAX) + b" ")
    assert_all_wait(capped, wires)


@pytest.mark.parametrize("door", ["mqtt-ws", "any-ws"])
def test_crowd_of_strangers_declares_a_websocket_frame_that_needs_a_login(capped, door):
    wires = [capped.wire(door) for _ in range(CROWD)]
    for wire in wires:
        wire.sock.sendall(ws_header(BINARY, BODY_MAX))
    assert {close_code(wire) for wire in wires} == {MESSAGE_TOO_BIG}
    capped.assert_unharmed()


def test_crowd_declares_the_longest_http_body(capped):
    wires = [capped.wire("http-tcp") for _ in range(CROWD)]
    for place, wire in enumerate(wires):
        wire.write(http_head(PUBLISH_CALL if place % 2 else "POST /api/definitions", BODY_MAX))
        wire.write(b"{")
    assert_all_wait(capped, wires)
