"""Clients that connect, declare and go leave nothing behind.

CHURN_CYCLES sets the cycles of each protocol; with `-s` the figures are shown.
"""

import json
import os
import socket
import struct
import time

import pytest
from pika import spec

from helpers import mqtt_packets as mqtt
from helpers.api import names
from helpers.bulk import KIB, MIB
from helpers.common import HOST, WAIT, eventually
from helpers.raw_amqp import BODY, PROTOCOL_HEADER, frame, method_frame, publish_frames
from helpers.raw_websocket import CLOSE, TEXT, upgrade_request, ws_frame

pytestmark = pytest.mark.warren_only
CYCLES = int(os.environ.get("CHURN_CYCLES", 5000))
WARM_UP, AT_ONCE = 1000, 20
# The allocator settles within about 1 MiB. A leak of 150 bytes a cycle would show.
GROWTH_MAX = 5 * MIB // 2
# Stands for a cycle's number, so that no name is used twice.
NUMBER = "########"
NAME, PROOF = f"name{NUMBER}", "it-came-back"
RESET = struct.pack("ii", 1, 0)


def json_frames(*requests):
    return b"".join(ws_frame(TEXT, json.dumps(it).encode()) for it in requests)


def amqp_frames(*methods, channel=1):
    return b"".join(method_frame(it, channel) for it in methods)


# Each logs in, declares, subscribes, and sends itself a message that it never acknowledges.
OPENINGS = {
    "amqp": PROTOCOL_HEADER
    + amqp_frames(
        spec.Connection.StartOk({}, "PLAIN", "\0guest\0guest"),
        spec.Connection.TuneOk(8, 131072, 60),
        spec.Connection.Open("/"),
        channel=0,
    )
    + amqp_frames(
        spec.Channel.Open(),
        spec.Exchange.Declare(exchange=NAME, auto_delete=True),
        spec.Queue.Declare(queue=f"own-{NAME}", exclusive=True, arguments={"x-expires": 3600_000}),
        spec.Queue.Bind(queue=f"own-{NAME}", exchange=NAME, routing_key=NAME),
        spec.Queue.Declare(queue=NAME, auto_delete=True),
        spec.Queue.Bind(queue=NAME, exchange="amq.topic", routing_key=f"{NAME}.*.#"),
        spec.Basic.Consume(queue=NAME),
    )
    + publish_frames(NAME, len(PROOF))
    + frame(BODY, PROOF.encode()),
    "mqtt": mqtt.connect(5, NAME, keep_alive=60, will=mqtt.Will("wills"))
    + mqtt.subscribe(5, [(f"{NAME}/+/#", 1), (f"$share/{NAME}/{NAME}", 1)])
    + mqtt.publish(5, f"{NAME}/x", PROOF.encode(), qos=1),
    "stomp": (
        "CONNECT\naccept-version:1.2\nheart-beat:60000,60000\n\n\0"
        f"SUBSCRIBE\nid:1\ndestination:/topic/{NAME}.*\nack:client\n\n\0"
        "BEGIN\ntransaction:t\n\n\0"
        f"SEND\ndestination:/topic/{NAME}.x\nreply-to:/temp-queue/r\n\n{PROOF}\0"
    ).encode(),
    "json": upgrade_request("json")
    + json_frames(
        {"op": "connect", "user": "guest", "password": "guest"},
        {"op": "subscribe", "id": 1, "topic": f"{NAME}/+", "ack": True},
        {"op": "request", "id": 2, "topic": f"{NAME}/x", "text": PROOF, "timeout_ms": 3600_000},
    ),
}
GOODBYES = {
    "amqp": amqp_frames(spec.Connection.Close(200, "", 0, 0), channel=0),
    "mqtt": mqtt.disconnect(),
    "stomp": b"DISCONNECT\n\n\0",
    "json": ws_frame(CLOSE, (1000).to_bytes(2)),
}


def read_to(sock, mark):
    data = b""
    while mark not in data:
        more = sock.recv(64 * KIB)
        assert more, f"closed after {data!r}"
        data += more


def leave(sock, goodbye, way):
    """In turn: with a goodbye, without one, with a reset, and with a reset in mid-frame."""
    if way == 0:
        sock.sendall(goodbye)
        sock.shutdown(socket.SHUT_WR)
        while sock.recv(64 * KIB):
            pass
    elif way > 1:
        sock.sendall(goodbye[:-1] if way == 3 else b"")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET)
    sock.close()


def churn(port, protocol, numbers):
    for start in range(0, len(numbers), AT_ONCE):
        socks = []
        for number in numbers[start : start + AT_ONCE]:
            socks.append(sock := socket.socket())
            sock.settimeout(WAIT)
            sock.connect((HOST, port))
            sock.sendall(OPENINGS[protocol].replace(NUMBER.encode(), b"%08d" % number))
        for place, sock in enumerate(socks):
            read_to(sock, PROOF.encode())
            leave(sock, GOODBYES[protocol], place % 4)


def test_churn_leaves_nothing_behind(capped):
    usage = capped.watched.usage
    descriptors = usage.descriptors()

    def churn_all(numbers):
        """Returns the heap's size afterwards."""
        for protocol in OPENINGS:
            door, start = "json-ws" if protocol == "json" else f"{protocol}-tcp", time.monotonic()
            churn(capped.port_of(door), protocol, numbers)
            eventually(lambda: usage.descriptors() <= descriptors)
            took = time.monotonic() - start
            print(f"{protocol}: {len(numbers)} cycles, {took:.1f} s, heap {usage.heap() >> 10} KiB")
        return usage.heap()

    warm = churn_all(range(WARM_UP))
    growth = churn_all(range(WARM_UP, WARM_UP + CYCLES)) - warm

    # Only now, since the API's first call frees memory in which a leak could hide.
    api = capped.api()
    for kind in ("queues", "bindings", "connections", "channels", "consumers", "sessions"):
        eventually(lambda kind=kind: api.get(kind), [])
    assert [it for it in names(api.get("exchanges")) if it.startswith("name")] == []
    assert growth < GROWTH_MAX
    capped.watched.assert_serves()
