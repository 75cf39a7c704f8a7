"""SIGTERM and Ctrl-C close each client in its own protocol, and the broker exits with 0."""

import signal

import pytest
from pika import spec

from helpers.warren import serving

pytestmark = pytest.mark.warren_only
SERVER_SHUTTING_DOWN, GOING_AWAY = 0x8B, 1001


@pytest.fixture
def warren(tmp_path):
    with serving(tmp_path, 'login_timeout = "600s"') as warren:
        yield warren


@pytest.fixture
def ports(warren):
    return warren.ports


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_clients_are_told(warren, raw_amqp, raw_mqtt, raw_stomp, ws_json, how):
    tcp, ws = (
        [raw_amqp(ws).login(), raw_mqtt(5, ws).login(), raw_stomp(ws).login()]
        for ws in (False, True)
    )
    old_device, page = raw_mqtt(3).login(), ws_json().login()
    warren.process.send_signal(how)

    for service, device, legacy in (tcp, ws):
        assert service.closed() == spec.CONNECTION_FORCED
        assert device.closed() == SERVER_SHUTTING_DOWN
        assert legacy.closed()
    assert old_device.wire.read_to_end() == b""
    page.wire.read_to_end()
    assert [client.wire.close_code for client in (*ws, page)] == [GOING_AWAY] * 4
    for client in (*tcp, *ws, old_device, page):
        client.wire.close()
    assert warren.exit_code() == 0


def test_clients_that_never_answer_do_not_prevent_the_exit(warren, amqp, raw_amqp, wire):
    queue, deaf = amqp.queue(), raw_amqp().login()
    deaf.consume(queue)
    amqp.fill(queue, *[bytes(1 << 20)] * 16)  # more than the socket's buffers hold
    wire("mqtt")
    wire("json", ws=True)
    wire("http").write(b"GET /health HTTP/1.1\r\nHo")
    warren.process.terminate()
    assert warren.exit_code() == 0
