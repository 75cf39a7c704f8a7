"""MQTT bridges. `here` is the edge, and `there` the hub."""

from signal import SIGKILL, SIGTERM

import pytest
from sites import BRIDGE, HUB, OTHER, among_warrens, bridge, topic

from helpers.api import pick
from helpers.bulk import in_background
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


@pytest.mark.parametrize("way", ["out", "in"])
def test_a_wider_filter_misses_nothing_that_the_narrower_had(here, there, way):
    source, destination = (here, there) if way == "out" else (there, here)
    bridge(here, there, topic("t/+", way))
    since = here.link()["since"]
    sender, receiver, is_over = source.device(), destination.device("t/#", qos=1), []

    def publish():
        count = 0
        while not is_over:
            sender.publish("t/1", b"%d" % (count := count + 1))
        return count

    work = in_background(publish)
    bridge(here, there, topic("t/#", way))
    eventually(lambda: here.link()["since"] > since)
    is_over.append(True)
    missing = set(range(1, work.result() + 1))
    while missing:
        missing.discard(int(receiver.next().payload))


def test_a_backlog_that_no_topic_matches_any_more_is_counted_and_dead_lettered(here, there):
    grave = here.amqp.queue()
    here.policy("^bridge: ", {"dead-letter-exchange": "", "dead-letter-routing-key": grave})
    there.cut()
    bridge(here, there, topic("old", "out"))
    since = here.link("down")["since"]
    here.device().publish("old", b"1")
    bridge(here, there, topic("new", "out"))
    eventually(lambda: here.link("down")["since"] > since)
    there.mend()
    assert here.amqp.get(grave).body == b"1"
    eventually(lambda: here.link()["dropped"], 1)


@among_warrens
def test_a_new_client_id_ends_the_old_session(here, there):
    for client_id in ("old", "new"):
        bridge(here, there, topic("#", "in"), client_id=client_id)
        eventually(there.queues, [f"mqtt-subscription-{client_id}"])


def test_a_message_over_which_the_hub_hangs_up_holds_up_no_other(here, own):
    there = own(HUB, {"warren": "max_message_size = 1000", "mosquitto": ""}[HUB])
    bridge(here, there, topic("t/#", "out"))
    here.link()
    edge, hub = here.device(), there.device("t/#")
    for message in [("t/\t", bytes(1001)), ("t/fine", b"")]:
        edge.publish(*message)
    assert hub.next().topic == "t/fine"
    eventually(lambda: pick(here.link(), "forwarded", "dropped"), [1, 1])


def test_a_confirmed_message_of_another_protocol_crosses_with_a_confirm(here, there):
    bridge(here, there, topic("t", "out"))
    here.link()
    hub = there.device("t")
    here.amqp.publish("amq.topic", "t", delivery_mode=1)
    here.device().publish("t", qos=0)
    assert [hub.next().qos, hub.next().qos] == [1, 0]


def test_a_retained_message_does_not_return_by_a_later_subscription(here, there):
    edge = here.device()
    edge.publish("t/9", b"own", retain=True)
    edge.subscribe("t/#")
    hub = there.device("t/#")
    bridge(here, there, *(topic(f"t/{it}", "both") for it in range(10)))
    assert hub.payloads(1) == [b"own"]
    here.link()
    hub.publish("t/9", b"next")
    assert edge.payloads(2) == [b"own", b"next"]


def test_a_full_queue_here_stops_neither_qos_0_nor_what_goes_out(here, there):
    here.amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"}, bind=[("amq.topic", "in")])
    bridge(here, there, topic("in", "in"), topic("out", "out"), prefetch_count=2)
    here.link()
    edge, hub = here.device(), there.device("out")
    hub.publish("in", qos=0)
    eventually(lambda: here.link()["dropped"], 1)
    hub.publish("in")
    here.link("blocked")
    for _ in range(20):
        hub.publish("in", bytes(1 << 20), qos=0)
    eventually(lambda: here.link("blocked")["dropped"] > 1)
    for _ in range(10):
        edge.publish("out", b"1")
    assert hub.payloads(10) == 10 * [b"1"]
