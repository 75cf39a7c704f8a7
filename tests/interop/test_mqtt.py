"""MQTT 3.1.1 and 5 as devices use them."""

import time

import pytest

from helpers.common import BINARY, unique
from helpers.raw_mqtt import CONNACK, DISCONNECT, PINGREQ, PUBCOMP, PUBREC, PUBREL, packet

VERSIONS = pytest.mark.parametrize("version", [3, 5], ids=["v311", "v5"])
KEEP = {"clean": False, "SessionExpiryInterval": 60}  # 3.1.1 leaves the property out


@VERSIONS
def test_delivery_is_at_the_lower_of_the_two_qos(mqtt, name, version):
    subscriber, publisher = mqtt(version), mqtt(version)
    for subscribed in (0, 1):
        topic = f"{name}/{subscribed}"
        assert subscriber.subscribe(topic, subscribed) == subscribed
        for published in (0, 1):
            publisher.publish(topic, BINARY, published)
            got = subscriber.next()
            assert (got.topic, got.payload, got.qos, got.retain) == (
                topic,
                BINARY,
                min(subscribed, published),
                False,
            )
    assert subscriber.subscribe(name, 2) in (1, 2)


def test_wildcards(mqtt, name):
    topics = ["", "/a", "/a/t", "/b/t", "/a/b/t", "//t", "/A/t", "/sótano 1/t"]
    expected = {
        "/#": topics,
        "/+": ["/a"],
        "/a/#": ["/a", "/a/t", "/a/b/t"],
        "/+/t": ["/a/t", "/b/t", "//t", "/A/t", "/sótano 1/t"],
        "/a/t": ["/a/t"],
    }
    subscribers, publisher, end = {pattern: mqtt(3) for pattern in expected}, mqtt(), unique()
    for pattern, subscriber in subscribers.items():
        subscriber.subscribe(name + pattern)
        subscriber.subscribe(end)
    for topic in [name + topic for topic in topics] + [end]:
        publisher.publish(topic)
    for pattern, subscriber in subscribers.items():
        received = list(iter(lambda client=subscriber: client.next().topic, end))
        assert received == [name + topic for topic in expected[pattern]], pattern


@VERSIONS
def test_unsubscribe(mqtt, name, version):
    client = mqtt(version)
    for topic in ("gone", "kept"):
        client.subscribe(f"{name}/{topic}")
    assert client.unsubscribe(f"{name}/gone") == ([0] if version == 5 else [])
    assert client.unsubscribe(f"{name}/never") == ([0x11] if version == 5 else [])
    for topic in ("gone", "kept"):
        client.publish(f"{name}/{topic}")
    assert client.next().topic == f"{name}/kept"


@VERSIONS
def test_will_is_published_only_after_an_unclean_end(mqtt, name, version):
    watcher = mqtt(version)
    watcher.subscribe(name + "/+")
    mqtt(version, will=(name + "/polite", b"offline", 1)).close()
    mqtt(version, will=(name + "/crashed", b"offline", 1)).drop()
    got = watcher.next()
    assert (got.topic, got.payload, got.qos) == (name + "/crashed", b"offline", 1)


def test_silent_client_is_dropped_after_its_keepalive(mqtt, raw_mqtt, name):
    watcher, device = mqtt(), raw_mqtt()
    watcher.subscribe(name)
    start = time.monotonic()
    device.wire.write(
        device.connect_packet(keepalive=1, will=(name, "timed out")) + packet(PINGREQ)
    )
    assert device.wire.read(6) == b"\x20\2\0\0" + b"\xd0\0"  # CONNACK, PINGRESP
    device.wire.read_to_end()
    assert time.monotonic() - start > 1
    assert watcher.next().payload == b"timed out"


@VERSIONS
def test_second_connection_takes_over_the_client_id(mqtt, name, version):
    old, new = mqtt(version, name), mqtt(version, name)
    assert old.ended().is_failure
    new.subscribe(name)
    new.publish(name, b"still here")
    assert new.next().payload == b"still here"


def test_wrong_password(mqtt):
    assert mqtt(3, password="wrong", refused=True).reason == "Bad user name or password"


def test_v5_properties_reach_the_subscriber(mqtt, name):
    props = dict(
        ContentType="application/json",
        ResponseTopic="reply/here",
        CorrelationData=b"\xff\0",
        PayloadFormatIndicator=1,
        UserProperty=[("z", "1"), ("a", "2"), ("z", "3")],
    )
    new, old = mqtt(5), mqtt(3)
    new.subscribe(name, props={"SubscriptionIdentifier": 42})
    old.subscribe(name)
    mqtt().publish(name, b"{}", MessageExpiryInterval=100, **props)
    got = new.next().properties
    assert {key: getattr(got, key) for key in props} == props
    assert 90 <= got.MessageExpiryInterval <= 100 and got.SubscriptionIdentifier == [42]
    assert old.next().payload == b"{}"


def test_v5_server_assigns_a_client_id(mqtt):
    first, second = (mqtt(client_id="").connack.AssignedClientIdentifier for _ in range(2))
    assert first and first != second


def test_v5_puback_reports_that_nobody_listens(mqtt, name):
    client = mqtt()
    assert client.publish(name) == 0x10
    client.subscribe(name)
    assert client.publish(name) == 0


def test_v5_no_local(mqtt, name):
    bridge, other = mqtt(), mqtt()
    bridge.subscribe(name, noLocal=True)
    bridge.publish(name, b"own")
    other.publish(name, b"foreign")
    assert bridge.next().payload == b"foreign"


def test_v5_topic_alias(mqtt, name):
    subscriber, publisher = mqtt(), mqtt()
    assert publisher.connack.TopicAliasMaximum >= 1
    subscriber.subscribe(name)
    publisher.publish(name, b"1", TopicAlias=1)
    publisher.publish("", b"2", TopicAlias=1)
    assert [(m.topic, m.payload) for m in (subscriber.next(), subscriber.next())] == [
        (name, b"1"),
        (name, b"2"),
    ]


def test_v5_receive_maximum_limits_messages_in_flight(mqtt, name):
    slow, publisher = mqtt(manual_ack=True, ReceiveMaximum=2), mqtt()
    slow.subscribe(name)
    for payload in (b"1", b"2", b"3"):
        publisher.publish(name, payload)
    first, _ = slow.next(), slow.next()
    slow.subscribe(name + "/round-trip")
    assert slow.inbox.empty()
    slow.client.ack(first.mid, 1)
    assert slow.next().payload == b"3"


def test_v5_message_over_the_maximum_packet_size_is_not_sent(mqtt, name):
    small, publisher = mqtt(MaximumPacketSize=200), mqtt()
    small.subscribe(name)
    for payload in (b"x" * 200, b"fits"):
        publisher.publish(name, payload)
    assert small.next().payload == b"fits"


@pytest.mark.warren_only
def test_v5_connack_has_the_limits_and_calls_nothing_unavailable(mqtt):
    limits = {"ReceiveMaximum": 8192, "TopicAliasMaximum": 64, "MaximumPacketSize": 16705 << 10}
    assert mqtt().connack.json() == limits


def test_login_without_credentials_is_guest(mqtt, name):
    anonymous = mqtt(3, user=None, password=None)
    anonymous.subscribe(name)
    mqtt().publish(name, b"welcome")
    assert anonymous.next().payload == b"welcome"


def test_will_is_published_when_the_client_id_is_taken_over(mqtt, name):
    """https://github.com/emqx/emqx/issues/10551 [MQTT-3.1.2-8]"""
    watcher = mqtt(3)
    watcher.subscribe(name)
    mqtt(3, name, will=(name, b"first"))
    mqtt(3, name, will=(name, b"second"))
    assert [m.payload for m in watcher.collect(1)] == [b"first"]


@pytest.mark.warren_only
@VERSIONS
@pytest.mark.parametrize("goodbye", [True, False], ids=["disconnect", "no-disconnect"])
def test_takeover_first_handles_what_the_old_connection_sent(amqp, raw_mqtt, version, goodbye):
    # More than one TCP window, so some are still on their way when the CONNECT arrives.
    count = 20_000
    for _ in range(10):
        name = unique()
        readings, wills = (amqp.queue(bind=[("amq.topic", key)]) for key in (name, f"{name}.will"))
        new, old = raw_mqtt(version), raw_mqtt(version)
        old.login(client_id=name, will=(f"{name}/will", "gone"))
        hello = new.connect_packet(client_id=name)
        last = old.publish_packet(name, b"x") * count + (packet(DISCONNECT) if goodbye else b"")
        old.wire.write(last)
        new.wire.write(hello)
        assert new.expect(CONNACK)[:2] == b"\0\0"
        assert (amqp.depth(readings), amqp.drain(wills)) == (count, [] if goodbye else [b"gone"])


def test_will_delay_ends_with_the_session(mqtt, name):
    """https://github.com/eclipse-mosquitto/mosquitto/issues/3505 [MQTT-3.1.2-8]

    With no Session Expiry Interval the session ends with the connection, so the will is due then.
    """
    watcher = mqtt(3)
    watcher.subscribe(name)
    mqtt(5, will=(name, b"gone"), will_props={"WillDelayInterval": 60}).drop()
    assert [m.payload for m in watcher.collect(1)] == [b"gone"]


@pytest.mark.warren_only
def test_dot_is_an_ordinary_character_in_a_topic(mqtt, name):
    """https://github.com/rabbitmq/rabbitmq-mqtt/issues/58"""
    one_level, two_levels, publisher = mqtt(3), mqtt(3), mqtt(3)
    one_level.subscribe(f"{name}/+")
    two_levels.subscribe(f"{name}/v1/0")
    publisher.publish(f"{name}/v1.0", b"x")
    assert [m.topic for m in one_level.collect(1)] == [f"{name}/v1.0"]
    assert two_levels.collect(0) == []


@pytest.mark.warren_only
def test_star_is_an_ordinary_character_in_a_filter(mqtt, name):
    client = mqtt()
    client.subscribe(f"{name}/*")
    for level in ("a", "*"):
        client.publish(f"{name}/{level}")
    assert client.next().topic == f"{name}/*"


def test_plus_matches_an_empty_level(mqtt, name):
    """https://github.com/moscajs/aedes/issues/373"""
    subscriber, publisher = mqtt(3), mqtt(3)
    for topic_filter in (f"{name}/+/c", f"{name}/+", f"+/{name}"):
        subscriber.subscribe(topic_filter)
    matching = [f"{name}//c", f"{name}/", f"/{name}"]
    for topic in (*matching, name, f"{name}//c/"):
        publisher.publish(topic, b"x")
    assert sorted(m.topic for m in subscriber.collect(3)) == sorted(matching)


@pytest.mark.warren_only
def test_leading_wildcard_does_not_match_dollar_topics(mqtt, name):
    """https://github.com/vernemq/vernemq/issues/14 [MQTT-4.7.2-1]"""
    subscribers, insider = [mqtt(3), mqtt(3)], mqtt(3)
    subscribers[0].subscribe("#")
    subscribers[1].subscribe(f"+/{name}")
    insider.subscribe("$private/+")
    insider.publish(f"$private/{name}", b"x")
    assert insider.next().topic == f"$private/{name}"
    mqtt(3).publish(f"public/{name}", b"x")
    for subscriber in subscribers:
        topics = [m.topic for m in subscriber.collect(1)]
        assert [t for t in topics if t.startswith("$") or name in t] == [f"public/{name}"]


@pytest.mark.warren_only
def test_overlapping_subscriptions_deliver_once_at_the_highest_qos(mqtt, name):
    """https://github.com/eclipse-mosquitto/mosquitto/issues/3319 [MQTT-3.3.5-1]"""
    for exact_qos, wildcard_qos in ((0, 1), (1, 0)):
        subscriber = mqtt(3)
        subscriber.subscribe(f"{name}/t", exact_qos)
        subscriber.subscribe(f"{name}/+", wildcard_qos)
        mqtt(3).publish(f"{name}/t", b"x")
        assert [m.qos for m in subscriber.collect(1)] == [1]


@pytest.mark.warren_only
def test_repeated_qos2_publish_is_acknowledged_each_time_and_delivered_once(mqtt, raw_mqtt, name):
    """https://github.com/eclipse-mosquitto/mosquitto/issues/3602 [MQTT-4.3.3-2]"""
    subscriber, publisher = mqtt(3), raw_mqtt().login()
    subscriber.subscribe(name)
    for dup in (False, True, True, True):
        publisher.wire.write(publisher.publish_packet(name, b"x", qos=2, dup=dup, packet_id=7))
        assert publisher.expect(PUBREC) == b"\0\7"
    publisher.wire.write(packet(PUBREL, b"\0\7"))
    assert publisher.expect(PUBCOMP) == b"\0\7"
    assert [m.payload for m in subscriber.collect(1)] == [b"x"]


@VERSIONS
def test_retained_message_is_replaced_and_cleared(mqtt, name, version):
    publisher, live, late, later = (mqtt(version) for _ in range(4))
    live.subscribe(name)
    for payload in (b"old", b"new"):
        publisher.publish(name, payload, retain=True)
        got = live.next()
        assert (got.payload, got.retain) == (payload, False)
    late.subscribe(name)
    got = late.next()
    assert (got.payload, got.retain, got.qos) == (b"new", True, 1)
    publisher.publish(name, b"", retain=True)
    later.subscribe(name)
    publisher.publish(name, b"live")
    assert later.next().payload == b"live"


@VERSIONS
def test_session_keeps_subscriptions_and_messages_until_a_clean_start(mqtt, name, version):
    publisher, device = mqtt(), mqtt(version, name, **KEEP)
    assert not device.session_present
    device.subscribe(name)
    device.close()
    for payload in (b"1", b"2", b"3"):
        publisher.publish(name, payload)
    device = mqtt(version, name, **KEEP)
    assert device.session_present
    assert device.payloads(3) == [b"1", b"2", b"3"]
    device.close()
    publisher.publish(name, b"discarded")
    device = mqtt(version, name)
    assert not device.session_present
    device.subscribe(name + "/end")
    publisher.publish(name, b"no longer subscribed")
    publisher.publish(name + "/end", b"end")
    assert device.next().payload == b"end"


def test_unacknowledged_message_is_sent_again_as_duplicate(mqtt, name):
    device = mqtt(5, name, manual_ack=True, **KEEP)
    device.subscribe(name)
    mqtt().publish(name, b"command")
    assert not device.next().dup
    device.drop()
    again = mqtt(5, name, **KEEP).next()
    assert (again.payload, again.dup) == (b"command", True)


def test_user_name_prefix_selects_the_virtual_host(api, mqtt, name):
    vhost = api.vhost()
    tenant, default = mqtt(client_id=name, user=f"{vhost}:guest"), mqtt(client_id=name)
    for client in (tenant, default):
        client.subscribe(name)
    for client, payload in ((tenant, b"tenant"), (default, b"default"), (tenant, b"tenant again")):
        client.publish(name, payload)
    assert (tenant.payloads(2), default.payloads(1)) == ([b"tenant", b"tenant again"], [b"default"])


def test_v5_no_local_and_retain_as_published(mqtt, name):
    bridge, other = mqtt(), mqtt()
    bridge.subscribe(name, noLocal=True, retainAsPublished=True)
    bridge.publish(name, b"own")
    other.publish(name, b"foreign", retain=True, MessageExpiryInterval=60)
    got = bridge.next()
    assert (got.payload, got.retain) == (b"foreign", True)


@pytest.mark.warren_only
def test_wildcard_subscription_gets_retained_messages(mqtt, name):
    """https://github.com/rabbitmq/rabbitmq-server/issues/8824"""
    topics = [name, f"{name}/a", f"{name}/a/b"]
    for topic in topics:
        mqtt().publish(topic, b"x", retain=True)
    for topic_filter, matched in ((f"{name}/+", topics[1:2]), (f"{name}/#", topics)):
        subscriber = mqtt()
        subscriber.subscribe(topic_filter)
        messages = subscriber.collect(len(matched))
        assert sorted((m.topic, m.retain) for m in messages) == [(t, True) for t in matched]


def test_clearing_a_retained_message_reaches_current_subscribers(mqtt, name):
    """https://github.com/vernemq/vernemq/issues/156 [MQTT-3.3.1-10]"""
    publisher, subscriber, latecomer = mqtt(), mqtt(), mqtt()
    subscriber.subscribe(name)
    for payload in (b"on", b""):
        publisher.publish(name, payload, retain=True)
    assert [(m.payload, m.retain) for m in subscriber.collect(2)] == [(b"on", False), (b"", False)]
    latecomer.subscribe(name)
    assert latecomer.collect(0) == []
