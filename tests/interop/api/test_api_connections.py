"""Connections, channels and consumers."""

import time

import pika
import pytest

from helpers.api import names, pick
from helpers.common import eventually


def test_connections_are_listed_and_can_be_closed(api, connect, mqtt, stomp, name):
    user = api.user("/")
    login = {"user": user, "password": "secret"}
    service = connect(client_properties={"connection_name": name}, **login)
    device = mqtt(3, **login)
    stomp(**login)

    def listed():
        mine = [found for found in api.get("connections") if found.get("user") == user]
        return {found["protocol"].split()[0]: found for found in mine}

    eventually(lambda: set(listed()), {"AMQP", "MQTT", "STOMP"}, timeout=20)
    found = listed()
    assert pick(found["AMQP"], "vhost", "peer_host") == ["/", "127.0.0.1"]
    assert found["AMQP"]["client_properties"]["connection_name"] == name
    assert found["MQTT"]["client_properties"]["client_id"] == device.client_id
    for protocol in ("AMQP", "MQTT"):
        api.delete("connections", found[protocol]["name"])
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as caught:
        service.until(lambda: False)
    assert caught.value.reply_code == 320 and device.ended().is_failure
    eventually(lambda: api.status("connections", found["AMQP"]["name"]), 404, timeout=20)
    api.expect([404], "DELETE", "connections", name)


@pytest.mark.warren_only
@pytest.mark.parametrize(
    "protocol, listener, shown",
    [
        ("amqp", "amqp", "AMQP 0-9-1"),
        ("mqtt", "mqtt", "MQTT 3-1-1"),
        ("mqtt_ws", "mqtt_ws", "Web MQTT 5-0"),
        ("stomp", "stomp", "STOMP 1.2"),
        ("stomp_ws", "stomp_ws", "Web STOMP 1.2"),
        ("json", "stomp_ws", "Web JSON"),
    ],
)
def test_every_protocol_is_listed_at_once(api, endpoint, ports, vhost, protocol, listener, shown):
    endpoint(protocol, vhost).subscribe("word")
    [found] = api.get("vhosts", vhost, "connections")
    port = getattr(ports, listener)
    assert pick(found, "protocol", "port", "ssl", "state") == [shown, port, False, "running"]
    assert found["name"] == f"127.0.0.1:{found['peer_port']} -> 127.0.0.1:{port}"
    assert found["recv_oct"] > 0 and found["send_oct"] > 0
    assert api.get("connections", found["name"])["connected_at"] == found["connected_at"]
    [consumer] = api.get("consumers", vhost)
    assert consumer["channel_details"]["connection_name"] == found["name"]


def test_the_connections_of_a_user_are_closed_with_a_reason(api, amqp, connect):
    user = api.user("/")
    clients = [connect(user=user, password="secret") for _ in range(2)]
    eventually(lambda: len(api.get("connections", "username", user)), 2)
    api.expect([204], "DELETE", "connections", "username", user, headers={"X-Reason": "moving"})
    for client in clients:
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"320.*moving"):
            client.until(lambda: False)
    assert amqp.depth(amqp.queue()) == 0
    api.delete("connections", "username", "absent")


def test_channels_and_their_consumers_are_listed(api, connect, vhost):
    client = connect(vhost)
    queue = client.queue()
    client.fill(queue, b"1", b"2", b"3")
    consumer = client.consume(queue, prefetch=2, arguments={"x-priority": 1})
    consumer.next(), consumer.next()
    fields = ("number", "confirm", "consumer_count", "prefetch_count", "messages_unacknowledged")

    def channels():
        return [pick(found, *fields) for found in api.get("vhosts", vhost, "channels")]

    eventually(channels, [[1, True, 0, 0, 0], [2, False, 1, 2, 2]], timeout=20)
    [connection] = names(api.get("vhosts", vhost, "connections"))
    expected = [f"{connection} (1)", f"{connection} (2)"]
    assert names(api.get("connections", connection, "channels")) == expected
    assert set(names(api.get("channels"))) >= set(expected)
    [listed] = api.get("consumers", vhost)
    assert pick(listed, "arguments", "active", "exclusive") == [{"x-priority": 1}, True, False]
    assert listed["channel_details"]["name"] == expected[1]
    [details] = api.get("channels", expected[1])["consumer_details"]
    assert details["consumer_tag"] == consumer.tag
    assert api.status("channels", f"{connection} (3)") == 404


@pytest.mark.warren_only
def test_a_consumer_that_stands_by_is_not_active(api, connect, vhost):
    client = connect(vhost)
    queue = client.queue({"x-single-active-consumer": True})
    first, second = client.consume(queue), client.consume(queue)
    found = {it["consumer_tag"]: it["active"] for it in api.get("consumers", vhost)}
    assert found == {first.tag: True, second.tag: False}


@pytest.mark.warren_only
def test_a_connection_to_an_idle_broker_has_the_time_at_which_it_came(broker):
    time.sleep(0.05)
    before = int(time.time() * 1000)
    broker.amqp()
    assert broker.api().get("connections")[0]["connected_at"] >= before
