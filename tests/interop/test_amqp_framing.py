"""AMQP 0-9-1 below the client libraries: content frames, frame-max and heartbeats."""

import time

import pytest

from helpers.raw_amqp import HEARTBEAT, frame


def test_empty_body_travels_without_a_body_frame(amqp, raw_amqp):
    """https://github.com/wso2-attic/ballerina-message-broker/issues/433"""
    queue, client = amqp.queue(), raw_amqp().login()
    client.consume(queue)
    client.publish(queue, b"", headers={"status": "ok"})
    client.publish(queue, b"next")
    empty = client.next()
    assert (empty.body, empty.props.headers) == (b"", {"status": "ok"})
    assert client.next().body == b"next"


@pytest.mark.warren_only
def test_frame_max_of_4096_is_accepted(amqp, raw_amqp):
    """https://github.com/amqp-node/amqplib/issues/791

    4096 is the specification's frame-min-size, and the default of many deployed Node.js clients.
    """
    queue, body = amqp.queue(), bytes(range(256)) * 50
    client = raw_amqp(frame_max=4096).login()
    client.consume(queue)
    client.publish(queue, body)
    assert client.next().body == body


def test_body_is_cut_to_the_frame_max_of_its_consumer(amqp, raw_amqp):
    queue, body = amqp.queue(), bytes(range(256)) * 500
    client = raw_amqp(frame_max=8192).login()
    client.consume(queue)
    amqp.fill(queue, body)
    assert client.next().body == body


def test_silent_client_gets_heartbeats_and_is_dropped(raw_amqp):
    start = time.monotonic()
    client = raw_amqp().login(heartbeat=1)
    assert client.read_frame() == (HEARTBEAT, b"")
    client.wire.read_to_end()
    assert time.monotonic() - start > 1


def test_heartbeats_alone_keep_a_connection_open(amqp, raw_amqp):
    interval, queue = 2, amqp.queue()
    client = raw_amqp().login(heartbeat=interval)
    client.consume(queue)
    past_the_deadline = time.monotonic() + 3.5 * interval
    while time.monotonic() < past_the_deadline:
        client.wire.write(frame(HEARTBEAT, channel=0))
        assert client.read_frame() == (HEARTBEAT, b"")
    amqp.fill(queue, b"still here")
    assert client.next().body == b"still here"
