"""The first bytes of each protocol, on the port of each other one, are refused at once."""

import ssl
from contextlib import suppress

import pytest
from capped import PATIENT, Watched, capped_at, pour, protocol_of

from helpers import mqtt_packets
from helpers.bulk import MIB
from helpers.cluster import CLUSTER_PORT, Cluster
from helpers.raw_amqp import PROTOCOL_HEADER
from helpers.raw_websocket import upgrade_request
from helpers.wire import Wire
from helpers.ws_json import Json

pytestmark = pytest.mark.warren_only
PROTOCOL_ERROR, POLICY_VIOLATION = 1002, 1008
TLS_ALERT = b"\x15\x03"
CLUSTER_GREETING = b"warren cluster "


def tls_hello():
    sent = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, False, "a")
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


OPENINGS = {
    "amqp": PROTOCOL_HEADER,
    "amqp-1.0": b"AMQP\3\1\0\0",
    "mqtt": mqtt_packets.connect(3, "device"),
    "stomp": b"CONNECT\naccept-version:1.2\nhost:/\n\n\0",
    "json": b'{"op": "connect", "user": "guest", "password": "guest"}',
    "http": b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "http-2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "upgrade": upgrade_request("mqtt"),
    "tls": tls_hello(),
    "proxy": b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n",
    "cluster": b"\0\0\0\x11" + CLUSTER_GREETING + b"\1\x80",
}
# How each port's refusal starts, and the openings to which it could say nothing that they can read.
REFUSALS = {
    "amqp": (PROTOCOL_HEADER, {"tls", "proxy"}),
    "mqtt": (b"", set(OPENINGS)),
    "stomp": (b"ERROR\n", {"tls", "proxy"}),
    "http": (b"HTTP/1.1 40", {"http-2"}),
    "upgrade": (b"HTTP/1.1 40", {"http-2"}),
}


def foreign_to(*own):
    return {name: data for name, data in OPENINGS.items() if name not in own}


@pytest.mark.parametrize("protocol", REFUSALS)
def test_port_refuses_in_its_own_protocol_with_or_without_tls(capped, protocol):
    start, unanswered = REFUSALS[protocol]
    for carrier in ("tcp", "tls"):
        for name, opening in foreign_to(protocol).items():
            wire = capped.wire(f"{protocol}-{carrier}")
            wire.write(opening)
            answer = wire.read_to_end()
            assert answer.startswith(start) or (name in unanswered and not answer), (name, answer)
    capped.assert_unharmed()


def test_tls_port_answers_plain_text_with_an_alert(capped):
    for protocol in REFUSALS:
        for name, opening in foreign_to("tls").items():
            wire = capped.socket(f"{protocol}-tls")
            wire.write(opening)
            assert wire.read_to_end().startswith(TLS_ALERT), (protocol, name)
    capped.assert_unharmed()


@pytest.mark.parametrize("door", ["amqp-ws", "mqtt-ws", "stomp-ws"])
def test_websocket_refuses_what_is_not_its_subprotocol(capped, door):
    for name, opening in foreign_to(protocol_of(door)).items():
        wire = capped.wire(door)
        wire.write(opening)
        wire.read_to_end()
        assert wire.close_code in (PROTOCOL_ERROR, POLICY_VIOLATION), name
    capped.assert_unharmed()


@pytest.mark.parametrize("door", ["json-ws", "json-api"])
def test_json_websocket_answers_other_protocols_with_an_error(capped, door):
    for name, opening in foreign_to("json", "tls", "proxy").items():
        page = Json(capped.wire(door))
        page.wire.write(opening)
        assert page.answer()["code"] == "bad_request", name
    capped.assert_unharmed()


def test_cluster_port_closes_on_strangers(tmp_path, opened):
    cluster = opened(Cluster(tmp_path, "a"))
    node = cluster["a"].start(PATIENT, capped_at())
    cluster.settle()
    watched = Watched(node)
    silent = [opened(Wire(CLUSTER_PORT, node.host)) for _ in range(50)]
    declaring = [opened(Wire(CLUSTER_PORT, node.host, b"\x7f\xff\xff\xff")) for _ in range(50)]
    foreign = [opened(Wire(CLUSTER_PORT, node.host, it)) for it in OPENINGS.values()]
    endless = opened(Wire(CLUSTER_PORT, node.host))
    pour(endless, b"\0", 64 * MIB)
    for wire in (*silent, *declaring, *foreign):
        assert wire.read_to_end()[4:].startswith(CLUSTER_GREETING)
    endless.read_to_end()
    node.logs("does not speak the protocol of a cluster")
    watched.assert_unharmed()
