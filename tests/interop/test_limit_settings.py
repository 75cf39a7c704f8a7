"""Each limit that has a setting: what is at it passes, and one more is refused in clear words."""

import json
from contextlib import closing
from signal import SIGKILL

import pika
import pytest
from pika import spec

from helpers import mqtt_packets as packets
from helpers.broker import Broker
from helpers.cluster import Cluster
from helpers.common import eventually
from helpers.mqtt_device import Device
from helpers.raw_amqp import BODY, RawAmqp, frame, method_frame, publish_frames
from helpers.stomp import RawStomp
from helpers.warren import serving
from helpers.wire import WebSocket, Wire
from helpers.ws_json import Json

pytestmark = pytest.mark.warren_only
LOW = """
max_header_size = "2KiB"
max_frame_size = "8KiB"
max_nesting = 3
max_topic_levels = 8
max_subscriptions = 3
max_channels = 2
max_transactions = 2
max_transaction_size = "20KiB"
max_retained_size = "20KiB"
max_request_size = "2KiB"
max_definitions_size = "4KiB"
"""
QUOTA_EXCEEDED, FILTER_INVALID = 0x97, 0x8F


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("warren"), LOW) as warren:
        yield warren.ports


@pytest.fixture
def device(wire):
    return lambda **options: Device(wire("mqtt")).connect(**options)


@pytest.fixture
def own(tmp_path, opened):
    return opened(Broker(tmp_path))


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


def refusal(amqp, action):
    """The text with which the broker closes a channel for what `action` does on it."""
    channel = amqp.conn.channel()
    channel.confirm_delivery()
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as raised:
        action(channel)
    assert raised.value.reply_code == 406
    return raised.value.reply_text


def publish_with(headers, key="k"):
    properties = pika.BasicProperties(headers=headers)
    return lambda channel: channel.basic_publish("amq.topic", key, b"", properties)


def test_header_size(amqp, raw_stomp, ws_json, device, api, name):
    within, over = {"a": "x" * 1900}, {"a": "x" * 2100}
    amqp.publish("amq.topic", name, headers=within)
    assert "limit of 2048" in refusal(amqp, publish_with(over))
    stomp = raw_stomp().login()
    stomp.send(f"/topic/{name}", headers=within)
    assert b"limit of 2048" in stomp.refused("SEND", {"destination": "/topic/a", **over}).body
    browser = ws_json().login()
    browser.publish(topic=name, text="", headers=within)
    assert browser.error("publish", topic=name, text="", headers=over)["code"] == "too_large"
    client = device()
    client.publish(name, content_type=within["a"])
    client.send(packets.publish(5, name, b"", content_type=over["a"]))
    assert "limit of 2048" in str(client.ends(0x95))


def test_nesting(amqp, ws_json, api, name):
    too_deep = "nest 4 deep, which is more than the limit of 3"
    queue = amqp.queue(nested(3))
    amqp.publish("amq.topic", name, headers=nested(3))
    for action in (
        publish_with(nested(4)),
        publish_with({"a": [[[]]]}),
        lambda channel: channel.queue_declare(name, arguments=nested(4)),
        lambda channel: channel.exchange_declare(name, arguments=nested(4)),
        lambda channel: channel.queue_bind(queue, "amq.headers", arguments=nested(4)),
        lambda channel: channel.basic_consume(queue, print, arguments=nested(4)),
    ):
        assert too_deep in refusal(amqp, action)
    browser = ws_json().login()
    browser.publish(topic=name, text="", headers=nested(3))
    assert too_deep in browser.error("publish", topic=name, text="", headers=nested(4))["message"]
    api.publish("/", "amq.topic", name, headers=nested(3))
    message = {"routing_key": name, "payload": "", "payload_encoding": "string"}
    message["properties"] = {"headers": nested(4)}
    answer = api.call("POST", "exchanges", "/", "amq.topic", "publish", json=message)
    assert answer.status_code == 400 and too_deep in answer.text


def test_topic_levels(amqp, device, raw_stomp):
    too_long = "9 words is longer than the limit of 8"
    queue = amqp.queue(bind=[("amq.topic", "1.2.3.4.a.b.c.d")])
    assert too_long in refusal(amqp, publish_with({}, "1.2.3.4.a.b.c.d.e"))
    assert too_long in refusal(
        amqp, lambda it: it.queue_bind(queue, "amq.topic", "1.2.3.4.a.b.c.d.e")
    )
    client = device()
    filters = [("1/2/3/4/a/b/c/+", 0), ("1/2/3/4/a/b/c/+/#", 0), ("$share/g/1/2/3/4/a/b/c/d/e", 0)]
    assert client.subscribe_all(filters).codes == [0, FILTER_INVALID, FILTER_INVALID]
    client.publish("1/2/3/4/a/b/c/d")
    assert client.topics() == ["1/2/3/4/a/b/c/d"]
    error = (
        raw_stomp()
        .login()
        .refused("SUBSCRIBE", {"id": 1, "destination": "/topic/1.2.3.4.a.b.c.d.e"})
    )
    assert too_long in str(error)


def test_frame_size_and_channels(raw_amqp, connect):
    client = raw_amqp(frame_max=8192).start()
    client.send(spec.Connection.StartOk({}, "PLAIN", "\0guest\0guest"), channel=0)
    tune = client.expect(spec.Connection.Tune)
    assert (tune.frame_max, tune.channel_max) == (8192, 2)
    client.send(spec.Connection.TuneOk(2, 8193, 0), channel=0)
    assert client.closed() == 530

    client = raw_amqp(frame_max=8192).login()
    client.send(spec.Channel.Open(), channel=2)
    client.expect(spec.Channel.OpenOk)
    client.send(spec.Channel.Open(), channel=3)
    assert client.closed() == 530

    amqp = connect()
    amqp.fill(queue := amqp.queue(), b"x" * 50_000)
    assert amqp.drain(queue) == [b"x" * 50_000]


def test_consumers_of_a_connection(amqp, raw_stomp, ws_json, name):
    queue, too_many = amqp.queue(), "no more than 3 subscriptions"
    tags = [amqp.ch.basic_consume(queue, print) for _ in range(3)]
    assert too_many in refusal(amqp, lambda channel: channel.basic_consume(queue, print))
    amqp.ch.basic_cancel(tags[0])
    amqp.ch.basic_consume(queue, print)

    stomp, browser = raw_stomp().login(), ws_json().login()
    for _ in range(3):
        stomp.subscribe(f"/topic/{name}")
        browser.subscribe(topic=name)
    assert too_many in str(stomp.refused("SUBSCRIBE", {"id": 4, "destination": "/topic/a"}))
    assert too_many in browser.error("subscribe", topic=name)["message"]


def check_filters_of_a_session(connect, name):
    client = connect(keep=True)
    filters = [f"{name}/1", f"$share/g/{name}", f"{name}/2", f"{name}/3", f"$share/h/{name}"]
    codes = client.subscribe_all([(it, 1) for it in filters]).codes
    assert codes == [1, 1, 1, QUOTA_EXCEEDED, QUOTA_EXCEEDED]
    client.drop()
    client = connect(client_id=client.client_id, keep=True)
    assert client.subscribe_all([(it, 0) for it in filters[:4]]).codes == [0, 0, 0, QUOTA_EXCEEDED]
    client.unsubscribe(filters[0])
    assert client.subscribe_all([(it, 1) for it in filters[3:]]).codes == [1, QUOTA_EXCEEDED]


def test_filters_of_a_session(device, name):
    check_filters_of_a_session(device, name)


def test_filters_of_a_session_in_a_cluster(tmp_path, name):
    with closing(Cluster(tmp_path, "ab")) as cluster:
        check_filters_of_a_session(cluster.start("max_subscriptions = 3")["a"].device, name)


def test_transactions(raw_stomp, name):
    stomp = raw_stomp().login()
    for transaction in ("a", "b"):
        stomp.command("BEGIN", {"transaction": transaction})
    assert "2 open transactions" in str(stomp.refused("BEGIN", {"transaction": "c"}))

    stomp, send = raw_stomp().login(), {"destination": f"/topic/{name}", "transaction": "a"}
    stomp.command("BEGIN", {"transaction": "a"})
    stomp.transmit("SEND", send, b"x" * 15_000)
    stomp.command("BEGIN", {"transaction": "b"})
    assert "limit of 20480 bytes" in str(stomp.refused("SEND", send, b"x" * 15_000))


def test_retained_store(device, name):
    client = device()
    client.publish(f"{name}/1", b"x" * 15_000, retain=True)
    refused = client.offer(f"{name}/2", b"x" * 15_000, retain=True)
    assert (refused.code, refused.props) == (
        0x83,
        {"reason": "the broker has no room for the message"},
    )
    client.publish(f"{name}/1", b"", retain=True)
    client.publish(f"{name}/2", b"x" * 15_000, retain=True)


@pytest.mark.parametrize(
    "method, path, limit", [("PUT", ("queues", "/", "q"), 2048), ("POST", ("definitions",), 4096)]
)
def test_request_body(api, method, path, limit):
    assert api.call(method, *path, data="{}".ljust(limit)).ok
    for body in ("{}".ljust(limit + 1), iter([b"{}".ljust(limit), b" "])):
        answer = api.call(method, *path, data=body)
        assert (answer.status_code, f"limit of {limit} bytes" in answer.text) == (413, True)


def test_connections(own, opened):
    ports, full = own.start("max_connections = 2").ports, "connection limit (2) of the broker"
    first, _second = own.raw_stomp(), own.raw_mqtt()
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="530"):
        own.amqp()
    device = Device(opened(Wire(ports.mqtt)))
    device.send(packets.connect(5, "third"))
    assert full in str(device.is_refused(QUOTA_EXCEEDED))
    assert full in str(RawStomp(opened(Wire(ports.stomp))).login(refused=True).connected)
    browser = Json(opened(WebSocket(ports.stomp_ws, ["warren.json.v1"])))
    assert full in browser.error("connect", user="guest", password="guest")["message"]

    api = own.api()
    api.queue("/", "operators still get in")
    first.command("DISCONNECT")
    eventually(lambda: len(api.get("connections")), 1)
    own.amqp()


def test_connections_are_refused_in_words_before_descriptors_run_out(own, opened):
    own.start(under=("prlimit", "--nofile=512"))
    for _ in range(448):
        own.raw_stomp()
    refused = RawStomp(opened(Wire(own.ports.stomp))).login(refused=True)
    assert "connection limit (448)" in str(refused.connected)


def test_unfinished_messages_on_many_channels(own, opened):
    own.start('max_memory = "4MiB"\nmax_message_size = "256KiB"\nmax_header_size = "1KiB"')
    client = RawAmqp(opened(Wire(own.ports.amqp))).login()
    for channel in range(2, 7):
        client.send(spec.Channel.Open(), channel)
        client.expect(spec.Channel.OpenOk)
        header = pika.frame.Header(channel, 256 << 10, pika.BasicProperties()).marshal()
        publish = method_frame(spec.Basic.Publish(routing_key="q"), channel)
        client.wire.write(publish + header + frame(BODY, b"x", channel))
    assert client.closed() == 506


def test_higher_limits_carry_more_and_lower_ones_lose_nothing_stored(own, opened):
    own.start(
        'max_header_size = "4MiB"\nmax_frame_size = "8MiB"\nmax_nesting = 120\n'
        "max_topic_levels = 4096"
    )
    topic, headers = "/" * 4095, {"wide": "x" * (3 << 20), **nested(120)}
    device = Device(opened(Wire(own.ports.mqtt))).connect(keep=True)
    device.subscribe("+/" * 4095 + "#", 1).drop()
    browser = own.raw_json()
    own.api().queue("/", "kept", nested(120), bind=[("amq.topic", "#")])
    assert browser.publish(topic=topic, text="x", headers=headers, persistent=True, retain=True)
    amqp = RawAmqp(opened(Wire(own.ports.amqp)), frame_max=8 << 20).login()
    amqp.publish("kept", b"", headers={"wide": headers["wide"]}, delivery_mode=2)
    amqp.send(spec.Queue.Declare(queue="kept", passive=True))
    assert amqp.expect(spec.Queue.DeclareOk).message_count == 2
    exported = json.dumps(own.api().get("definitions"))
    assert own.api().call("POST", "definitions", data=exported).ok

    own.restart(SIGKILL, LOW)
    device = Device(opened(Wire(own.ports.mqtt))).connect(device.client_id, keep=True)
    assert device.topics() == [topic]
    assert Device(opened(Wire(own.ports.mqtt))).connect().subscribe("#").topics() == [topic]
    browser = own.raw_json()
    browser.subscribe(queue="kept")
    received = [browser.next()["headers"] for _ in range(2)]
    assert received == [headers, {"wide": headers["wide"]}]


def test_what_a_session_keeps_of_a_frame_is_short(raw_stomp, ws_json):
    for header in ("receipt", "transaction"):
        client = raw_stomp().login()
        client.transmit("BEGIN", {"transaction": "t", "receipt": "r"} | {header: "x" * 1024})
        assert client.control().command == "RECEIPT"
        error = client.refused("BEGIN", {"transaction": "t"} | {header: "x" * 1025})
        assert f"{header} of 1025 bytes is longer than the limit of 1024" in str(error)
    browser = ws_json().login()
    assert "longer than 1024" in browser.error("subscribe", queue="q", offset=[0] * 600)["message"]
    browser.send("ping", **{str(number): 0 for number in range(64)})
    assert "more than 64 fields" in browser.answer()["message"]


def test_amqp_headers_are_refused_before_their_body_comes(raw_amqp):
    client = raw_amqp(frame_max=8192).login()
    client.wire.write(publish_frames("q", 1, headers={"a": "x" * 2100}))
    assert "limit of 2048" in client.expect(spec.Channel.Close).reply_text
