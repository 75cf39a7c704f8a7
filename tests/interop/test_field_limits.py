"""The fixed limits on topics, properties and ids: each at the limit, and one past it."""

import pytest

from helpers.raw_mqtt import CONNACK, PUBACK, PUBLISH, packet, prefixed, variable_integer

pytestmark = pytest.mark.warren_only
WORDS_MAX, ID_BYTES_MAX, PROPERTIES_BYTES_MAX = 1024, 1024, 256 * 1024
FILTER_INVALID, TOPIC_INVALID, PACKET_TOO_LARGE = 0x8F, 0x90, 0x95


def words(first, count, separator="/"):
    return separator.join([first] + ["w"] * (count - 1))


def padded(start, size):
    """Text of `size` bytes that has far fewer characters."""
    pairs, odd = divmod(size - len(start), 2)
    return start + "é" * pairs + "x" * odd


def test_words_in_an_mqtt_filter(mqtt, name):
    client, longest = mqtt(), words(name, WORDS_MAX)
    assert client.subscribe(longest + "/#") == FILTER_INVALID
    assert client.subscribe(longest) == 1
    client.publish(longest)
    assert client.next().topic == longest


@pytest.mark.parametrize("separator", ["/", "."], ids=["slashes", "dots"])
def test_words_in_an_mqtt_topic(mqtt, raw_mqtt, name, separator):
    """Dots count too, since they separate words for AMQP's bindings."""
    subscriber, publisher = mqtt(), raw_mqtt(5).login()
    subscriber.subscribe(f"{name}/#")
    longest = f"{name}/" + words("w", WORDS_MAX - 1, separator)
    for topic in (longest, longest + separator):
        publisher.wire.write(publisher.publish_packet(topic, b""))
    assert publisher.closed() == TOPIC_INVALID
    assert [m.topic for m in subscriber.collect(1)] == [longest]


def test_words_in_a_stomp_destination(raw_stomp, name):
    client, longest = raw_stomp().login(), "/topic/" + words(name, WORDS_MAX, ".")
    client.subscribe(longest)
    client.send(longest)
    assert client.next().headers["destination"] == longest
    for command, headers in [("SEND", {}), ("SUBSCRIBE", {"id": "1"})]:
        error = raw_stomp().login().refused(command, {"destination": longest + ".w", **headers})
        assert b"1025 words" in error.body


def test_words_in_a_json_topic(ws_json, name):
    page, longest = ws_json().login(), words(name, WORDS_MAX)
    for op, fields in [("subscribe", {}), ("publish", {"text": ""})]:
        error = page.error(op, topic=longest + "/w", **fields)
        assert error["code"] == "bad_request" and "1025 words" in error["message"]
        page.ok(op, topic=longest, **fields)
    assert page.next()["topic"] == longest


def test_properties(mqtt, raw_mqtt, name):
    """Only MQTT 5 can express this many."""
    subscriber, publisher = mqtt(), raw_mqtt(5).login()
    subscriber.subscribe(name)

    def publish(pairs):
        encoded = b"".join(b"\x26" + prefixed(key) + prefixed(value) for key, value in pairs)
        head = prefixed(name) + b"\0\1" + variable_integer(len(encoded))
        publisher.wire.write(packet(PUBLISH | 2, head + encoded))
        return len(encoded)

    value = "v" * (PROPERTIES_BYTES_MAX // 8 - 6)
    largest = [("k", value)] * 8
    assert publish(largest) == PROPERTIES_BYTES_MAX
    publisher.expect(PUBACK)
    assert publish([*largest[1:], ("k", value + "v")]) == PROPERTIES_BYTES_MAX + 1
    assert publisher.closed() == PACKET_TOO_LARGE
    intact = [m.properties.UserProperty for m in subscriber.collect(1)] == [largest]
    assert intact  # a difference is slow to show


def test_stomp_subscription_id(raw_stomp, amqp):
    queue, client, longest = amqp.queue(), raw_stomp().login(), padded("s", ID_BYTES_MAX)
    destination = f"/amq/queue/{queue}"
    client.subscribe(destination, headers={"id": longest})
    client.send(destination)
    assert client.next().headers["subscription"] == longest
    error = client.refused("SUBSCRIBE", {"destination": destination, "id": longest + "x"})
    assert b"1025 bytes" in error.body


@pytest.mark.parametrize("version, rejected", [(3, 0x02), (5, 0x85)], ids=["v311", "v5"])
def test_mqtt_client_id(mqtt, raw_mqtt, name, version, rejected):
    longest = padded(name, ID_BYTES_MAX)
    accepted, refused = mqtt(version, longest), raw_mqtt(version)
    refused.wire.write(refused.connect_packet(client_id=longest + "x"))
    assert refused.expect(CONNACK)[1] == rejected
    assert refused.wire.read_to_end() == b""
    accepted.subscribe(name)
    accepted.publish(name, b"x")
    assert accepted.next().payload == b"x"


def test_json_id(ws_json, name):
    """The limit is on the id as it is written, with its quotes."""
    page, longest = ws_json().login(), "i" * (ID_BYTES_MAX - 2)
    page.send("ping", id=longest + "i")
    error = page.answer()
    assert (error["op"], error["code"], error.get("id")) == ("error", "bad_request", None)
    page.subscribe(id=longest, topic=name)
    page.publish(topic=name, text="")
    assert page.next()["subscription"] == longest
