"""What has lately reached nobody, and who has lately left."""

import pytest
import websocket

from helpers.amqp import dead_letter_to
from helpers.api import pick
from helpers.common import eventually

pytestmark = pytest.mark.warren_only


def causes(api, vhost, **params):
    return sorted(
        tuple(pick(it, "kind", "cause", "queue", "count"))
        for it in api.get("undelivered", vhost, **params)
    )


def test_unroutable_messages_to_one_address_share_an_entry(api, vhost, device):
    client = device(client_id="pump")
    for topic in ("a/v1.2", "a/v1.2", "b"):
        client.publish(topic, "é" * 1000)
    client.publish("kept", b"x", retain=True)
    assert causes(api, vhost) == [("unroutable", "no_route", None, n) for n in (1, 2)]
    [entry] = api.get("undelivered", vhost, name="a/v1")
    assert pick(entry, "exchange", "routing_key", "topic") == ["amq.topic", "a.v1.2", "a/v1.2"]
    assert pick(entry["message"], "payload", "payload_bytes") == ["é" * 512, 2000]
    assert pick(entry["sender"], "protocol", "client_id") == ["MQTT", "pump"]
    assert api.get("undelivered", vhost, kind="dropped") == []


DROPS = {
    "rejected": {},
    "delivery_limit": {"x-delivery-limit": 0},
    "expired": {"x-message-ttl": 0},
    "maxlen": {"x-max-length": 0},
    "dead_letter_unroutable": {"x-max-length": 0, "x-dead-letter-exchange": "gone"},
    "dead_letter_loop": {"x-max-length": 0, **dead_letter_to("q")},
    "purged": {},
    "queue_deleted": {},
}


@pytest.mark.parametrize("cause", DROPS)
def test_a_dropped_message_is_listed_with_its_cause(api, vhost, cause):
    api.queue(vhost, "q", DROPS[cause])
    for _ in range(2):
        api.publish(vhost, "amq.default", "q", "lost")
    if cause == "purged":
        api.delete("queues", vhost, "q", "contents")
    elif cause == "queue_deleted":
        api.delete("queues", vhost, "q")
    elif cause in ("rejected", "delivery_limit"):
        api.take(vhost, "q", 2, f"reject_requeue_{str(cause != 'rejected').lower()}")
    eventually(lambda: causes(api, vhost), [("dropped", cause, "q", 2)])
    [entry] = api.get("undelivered", vhost)
    example = entry["message"] and entry["message"]["payload"]
    assert example == (None if cause in ("purged", "queue_deleted") else "lost")


def test_a_duplicate_is_listed_and_a_dead_letter_that_arrives_is_not(api, vhost):
    api.queue(vhost, "dead")
    api.queue(vhost, "q", {"x-message-deduplication": True, **dead_letter_to("dead")})
    for _ in range(2):
        api.publish(vhost, "amq.default", "q", headers={"x-deduplication-header": "one"})
    api.take(vhost, "q", 1, "reject_requeue_false")
    assert causes(api, vhost) == [("dropped", "duplicate", "q", 1)]


def test_a_refused_message_is_listed_with_the_refusal(api, vhost, device, connect):
    api.queue(vhost, "q", {"x-max-length": 0, "x-overflow": "reject-publish"}, [("amq.topic", "a")])
    assert device().publish("a") == 0x83
    assert device(api.user(vhost, write="^$"), password="secret").publish("b") == 0x87
    with connect(vhost).channel_error(404) as channel:
        channel.basic_publish("gone", "c", b"")
    entries = {it["routing_key"]: it for it in api.get("undelivered", vhost, kind="refused")}
    assert pick(entries["a"], "cause", "queue") == ["queue_full", "q"]
    assert "write access to exchange 'amq.topic'" in entries["b"]["reason"]
    assert "no exchange 'gone'" in entries["c"]["reason"]
    assert entries["c"]["sender"]["protocol"] == "AMQP"


def test_a_user_sees_only_what_it_could_have_consumed(api, vhost, log_in):
    for queue in ("mine", "theirs"):
        api.queue(vhost, queue, {"x-max-length": 0})
        api.publish(vhost, "amq.default", queue)
    for exchange, key in [("amq.topic", "public"), ("amq.topic", "secret"), ("amq.direct", "k")]:
        api.publish(vhost, exchange, key)
    user = api.user(vhost, "management", read="^(mine|amq.topic)$")
    api.limit_topics(vhost, user, read="^public$")
    seen = log_in(user).get("undelivered")
    assert sorted(pick(it, "routing_key", "sender") for it in seen) == [
        ["mine", None],
        ["public", None],
    ]
    assert log_in(api.user(tags="monitoring")).get("undelivered") == []


def test_what_was_private_stays_so_when_its_queue_is_gone(api, vhost, log_in, connect, device):
    amqp = connect(vhost)
    amqp.ch.queue_declare("own", exclusive=True, arguments={"x-max-length": 0})
    inbox = amqp.ch.queue_declare("", exclusive=True).method.queue
    api.bind(vhost, ("e", "amq.topic"), "amq.fanout")
    client = device(client_id="c", MaximumPacketSize=200, SessionExpiryInterval=1)
    client.subscribe("secret")
    api.publish(vhost, "amq.default", "own")
    api.publish(vhost, "amq.fanout", "secret", "x" * 200)
    eventually(lambda: len(causes(api, vhost)), 2)
    amqp.ch.queue_delete("own")
    amqp.ch.queue_delete(inbox)
    client.close()
    eventually(lambda: api.get("queues", vhost), [])
    api.publish(vhost, "amq.default", inbox)
    user = api.user(vhost, "management")
    assert len(causes(api, vhost)) == 3
    assert [it[1] for it in causes(log_in(user), vhost)] == ["too_large_for_client"]
    api.limit_topics(vhost, user, read="^public$")
    assert causes(log_in(user), vhost) == []


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_a_message_too_large_for_its_subscriber_is_listed(api, vhost, device, qos):
    device(client_id="c", MaximumPacketSize=200).subscribe("a", qos=qos)
    device().publish("a", b"x" * 200, qos=qos)
    expected = [("dropped", "too_large_for_client", "mqtt-subscription-c", 1)]
    eventually(lambda: causes(api, vhost), expected)


def test_all_that_ends_with_a_queue_or_an_exchange_is_listed(api, vhost, connect):
    api.exchange(vhost, "later", "x-delayed-message", {"x-delayed-type": "direct"})
    api.publish(vhost, "later", "k", headers={"x-delay": 600_000})
    api.delete("exchanges", vhost, "later")
    [entry] = api.get("undelivered", vhost, name="later")
    assert pick(entry, "cause", "exchange", "queue", "count") == ["queue_deleted", "later", None, 1]

    api.queue(vhost, "q")
    api.publish(vhost, "amq.default", "q")
    amqp = connect(vhost)
    assert amqp.ch.basic_get("q")[0]
    api.delete("queues", vhost, "q")
    amqp.conn.close()
    eventually(lambda: causes(api, vhost, name="q"), [("dropped", "queue_deleted", "q", 1)])


def test_a_refusal_with_nowhere_to_dead_letter_is_listed_once(api, vhost, device):
    arguments = {"x-max-length": 0, "x-overflow": "reject-publish-dlx"}
    api.queue(vhost, "q", arguments, [("amq.topic", "a")])
    assert device().publish("a") == 0x83
    assert causes(api, vhost) == [("refused", "queue_full", "q", 1)]


def test_a_connection_that_never_got_to_its_protocol_is_listed(api, name):
    origin, url = f"http://{name}.example", api.url.replace("http", "ws", 1).replace("api/", "ws")
    with pytest.raises(websocket.WebSocketBadStatusException):
        websocket.create_connection(url, origin=origin)
    assert any(origin in it["reason"] for it in api.get("disconnects"))


def test_disconnects_are_listed_with_their_reasons(api, vhost, device, mqtt, log_in, name):
    device(client_id="polite").close()
    device(client_id="cut").drop()
    first = device(client_id="twice")
    device(client_id="twice")
    first.ended()
    mqtt(client_id=name, password="wrong", refused=True)

    def reasons():
        listed = api.get("disconnects", vhost)
        return sorted(pick(it, "client_id", "user", "expected", "reason") for it in listed)

    expected = [
        ["cut", "guest", False, "the client went away"],
        ["polite", "guest", True, "the client asked to close"],
        ["twice", "guest", False, "another connection took over this client's id"],
    ]
    eventually(reasons, expected)
    refused = [None, "login refused for user 'guest'"]
    eventually(lambda: refused in [pick(it, "vhost", "reason") for it in api.get("disconnects")])
    assert [it["protocol"] for it in api.get("disconnects", vhost, name="polite")] == ["MQTT"]
    assert log_in(api.user(vhost, "management")).get("disconnects") == []
