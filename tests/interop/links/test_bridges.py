"""MQTT bridges. `here` is the edge, and `there` the hub."""

from signal import SIGKILL, SIGTERM

import pytest
from sites import BRIDGE, HUB, OTHER, among_warrens, bridge, topic

from helpers.api import pick
from helpers.common import BINARY, eventually

pytestmark = pytest.mark.warren_only
each_protocol = pytest.mark.parametrize("protocol", [None, "3.1.1-bridge", "3.1.1"])


@pytest.fixture
def makes():
    return "warren", HUB


def seen(device, count):
    return [(it.topic, it.payload) for it in (device.next() for _ in range(count))]


@each_protocol
def test_each_direction_with_its_prefixes(here, there, protocol):
    up = topic("#", "out", local_prefix="plant/", remote_prefix="sites/7/")
    bridge(here, there, up, topic("set/+", "in", remote_prefix="orders/7/"), protocol=protocol)
    here.link()
    edge, hub = here.device("set/#"), there.device("sites/#")
    for name in ("office/door", "plant/v1.2/temp"):
        edge.publish(name, BINARY)
    assert seen(hub, 1) == [("sites/7/v1.2/temp", BINARY)]
    for name in ("orders/8/set/speed", "orders/7/set/speed"):
        hub.publish(name, name.encode())
    assert seen(edge, 1) == [("set/speed", b"orders/7/set/speed")]
    eventually(lambda: pick(here.link(), "forwarded", "received"), [1, 1])


@each_protocol
@pytest.mark.parametrize("qos", [0, 1, 2])
def test_both_ways_without_an_echo(here, there, protocol, qos):
    bridge(here, there, topic("t/#", "both", qos=qos), protocol=protocol)
    here.link()
    edge, hub = here.device("t/#"), there.device("t/#")
    # An echo would come before the message that follows it the same way.
    for sender, payload in [(edge, b"1"), (hub, b"2"), (edge, b"1"), (hub, b"1"), (edge, b"3")]:
        sender.publish("t/1", payload, qos=2)
        got = [it.next() for it in (edge, hub)]
        assert [it.payload for it in got] == [payload, payload]
        assert sorted(it.qos for it in got) == [qos, 2]


def test_a_bridge_to_an_amqp_brokers_mqtt_port(site):
    here, there = site("warren", 0), site(OTHER, int(OTHER == "warren"))
    bridge(here, there, topic("t/#", "both"))
    here.link()
    edge, queue = here.device("t/#"), there.amqp.queue(bind=[("amq.topic", "t.#")])
    edge.publish("t/1", b"up")
    assert there.amqp.get(queue).body == b"up"
    there.amqp.publish("amq.topic", "t.2", b"down")
    assert seen(edge, 2) == [("t/1", b"up"), ("t/2", b"down")]


def test_properties_cross_and_so_do_messages_of_other_protocols(here, there):
    bridge(here, there, topic("t/#", "out"))
    here.link()
    hub, sent = there.device("t/#"), {"ContentType": "a/b", "UserProperty": [("k", "v")]}
    sent |= {"CorrelationData": b"c", "ResponseTopic": "re/1"}
    here.device().publish("t/1", **sent)
    got = hub.next()
    assert {name: getattr(got.properties, name) for name in sent} == sent
    here.amqp.publish("amq.topic", "t.2", b"amqp", content_type="c/d")
    got = hub.next()
    assert (got.topic, got.payload, got.properties.ContentType) == ("t/2", b"amqp", "c/d")


@pytest.mark.parametrize("protocol", [None, "3.1.1-bridge"])
@pytest.mark.parametrize("way", ["out", "in"])
def test_retained_messages_are_copied_changed_and_cleared(here, there, way, protocol):
    source, destination = (here, there) if way == "out" else (there, here)
    sender, watcher = source.device(), destination.device("t/#")
    sender.publish("t/old", b"before", retain=True)
    bridge(here, there, topic("t/#", way), protocol=protocol)
    assert seen(watcher, 1) == [("t/old", b"before")]
    assert [it.payload for it in destination.device("t/#").collect(1)] == [b"before"]
    sent = [("t/new", b"after"), ("t/old", b"")]
    for message in sent:
        sender.publish(*message, retain=True)
    assert seen(watcher, 2) == sent
    kept = destination.device("t/#").collect(1)
    assert [(it.topic, it.payload, it.retain) for it in kept] == [("t/new", b"after", True)]


def test_without_retain_nothing_is_kept(here, there):
    edge, hub = here.device(), there.device("t/#")
    edge.publish("t/old", b"before", retain=True)
    bridge(here, there, topic("t/#", "out", retain=False))
    here.link()
    edge.publish("t/new", b"after", retain=True)
    assert seen(hub, 1) == [("t/new", b"after")]
    assert there.device("t/#").collect(0) == []


@pytest.mark.parametrize("how", [SIGTERM, SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_an_edge_keeps_its_messages_on_disk_while_the_uplink_is_down(own, there, how):
    here = own()
    bridge(here, there, topic("up/#", "out"), topic("down/#", "in"))
    here.link()
    hub, sent = there.device("up/#"), [b"%d" % number for number in range(50)]
    there.cut()
    here.link("down")
    edge = here.device()
    for payload in sent:
        edge.publish("up/1", payload)
        hub.publish("down/1", payload)
    here.restart(how)
    edge = here.device("down/#")
    there.mend()
    assert hub.payloads(len(sent)) == edge.payloads(len(sent)) == sent


def test_a_change_or_a_deletion_takes_back_what_the_bridge_had_made(here, there):
    topics = [topic(f"{way}/{age}", way) for age in ("kept", "old") for way in ("in", "out")]
    bridge(here, there, *topics, client_id="edge")
    first = here.link()
    bridge(here, there, *topics[:2], client_id="edge")
    eventually(lambda: here.link()["since"] > first["since"])
    edge, hub = here.device("in/#"), there.device("out/#")
    for age in ("old", "kept"):
        edge.publish(f"out/{age}")
        hub.publish(f"in/{age}")
    assert [it.next().topic for it in (edge, hub)] == ["in/kept", "out/kept"]

    here.forget(BRIDGE, "uplink")
    eventually(lambda: "bridge: uplink" in here.queues(), False)
    if there.is_warren:
        eventually(lambda: "mqtt-subscription-edge" in there.queues(), False)


@among_warrens
def test_a_message_that_the_hub_forbids_holds_up_no_other(here, there):
    user = there.api.user(there.vhost)
    there.api.limit_topics(there.vhost, user, write=r"^t\.open")
    bridge(here, there, topic("t/#", "out"), uri=there.mqtt_uri(user, "secret"))
    here.link()
    edge, hub = here.device(), there.device("t/#")
    for name in ("t/secret", "t/open"):
        edge.publish(name)
    assert hub.next().topic == "t/open"
    eventually(lambda: pick(here.link(), "forwarded", "dropped"), [1, 1])
    assert "'t.secret'" in here.link()["last_error"]


@among_warrens
def test_a_refused_subscription_is_an_error(here, there):
    user = there.api.user(there.vhost)
    there.api.limit_topics(there.vhost, user, read="^open")
    bridge(here, there, topic("secret/#", "in"), uri=there.mqtt_uri(user, "secret"))
    here.fails_with("secret/#")
