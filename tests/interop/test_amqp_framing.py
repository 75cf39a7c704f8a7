"""AMQP 0-9-1 below the client libraries: content frames, frame-max, heartbeats and closing."""

import select
import time

import pytest
from pika import spec

from helpers.common import WAIT, eventually
from helpers.raw_amqp import BODY, HEARTBEAT, frame, method_frame, publish_frames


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


@pytest.mark.warren_only
def test_frames_behind_channel_close_in_the_same_write_are_dropped(amqp, raw_amqp):
    queue, client = amqp.queue(), raw_amqp().login()
    before, behind, reopened = (
        publish_frames(queue, len(body)) + frame(BODY, body)
        for body in (b"before", b"behind", b"reopened")
    )
    close, qos = method_frame(spec.Channel.Close(200, "", 0, 0)), method_frame(spec.Basic.Qos())
    reopen = method_frame(spec.Channel.Open())
    client.wire.write(before + close + behind + qos + close + reopen + reopened + qos)
    for reply in (
        spec.Channel.CloseOk,
        spec.Channel.CloseOk,
        spec.Channel.OpenOk,
        spec.Basic.QosOk,
    ):
        client.expect(reply)
    assert amqp.drain(queue) == [b"before", b"reopened"]


@pytest.mark.warren_only
def test_frame_in_a_later_write_than_channel_close_is_an_error(raw_amqp):
    client = raw_amqp().login()
    client.send(spec.Channel.Close(200, "", 0, 0))
    client.expect(spec.Channel.CloseOk)
    client.send(spec.Basic.Qos())
    assert client.closed() == spec.CHANNEL_ERROR


def takes_writes(client):
    """The first write to a closed socket succeeds, and brings the reset that fails the next."""
    try:
        for _ in range(3):
            client.wire.write(frame(HEARTBEAT, channel=0))
    except ConnectionError:
        return False
    return True


@pytest.mark.warren_only
def test_logged_in_client_can_write_after_a_connection_error_and_then_read_it(raw_amqp):
    """A blocking client that is busy elsewhere writes before it looks at its socket."""
    busy, stranger = raw_amqp().login(), raw_amqp().start()
    busy.send(spec.Basic.Qos(), channel=7)
    assert select.select([busy.wire.sock], [], [], WAIT)[0]
    # A client that has not logged in gets only the ordinary time to close, which this waits out.
    stranger.wire.write(frame(9))
    eventually(lambda: takes_writes(stranger), False)
    assert takes_writes(busy)
    assert busy.closed() == spec.CHANNEL_ERROR
