"""Retained messages, delayed messages and offline sessions."""

from signal import SIGKILL

import pytest

from helpers.api import payloads, pick
from helpers.common import eventually

pytestmark = pytest.mark.warren_only
TOPICS = ["/lead", "a", "a/b", "a/b/c", "a/v1.2", "a b", "b/x/y", "c/"]


def publish(api, vhost, topic, **headers):
    message = {"topic": topic, "payload": topic, "payload_encoding": "string"}
    message["properties"] = {"headers": headers, "delivery_mode": 2}
    api.post("exchanges", vhost, "amq.topic", "publish", json=message)


def retain(api, vhost, *topics):
    for topic in topics:
        publish(api, vhost, topic, **{"x-retain": True})


def of_topics(vhost, *rest):
    return ("exchanges", vhost, "amq.topic", *rest)


def deleted(api, *path, **params):
    return api.expect([200], "DELETE", *path, **params).json()["deleted"]


def test_retained_messages_are_listed_by_filter_and_page(api, vhost):
    retain(api, vhost, *TOPICS)
    path = of_topics(vhost, "retained")
    assert sorted(it["topic"] for it in api.get(*path)) == sorted(TOPICS)
    assert api.get(*path, offset=2, limit=3) == api.get(*path)[2:5]
    assert payloads(api.get(*path, topic="a/+")) == ["a/b", "a/v1.2"]
    assert payloads(api.get(*path, routing_key="a.*.#.2")) == ["a/v1.2"]
    assert api.get(*of_topics(vhost))["retained"] == len(TOPICS)
    assert "topic" in api.refusal(400, "GET", *path, topic="a/#/b")


def test_the_tree_gives_one_level_at_a_time(api, vhost):
    retain(api, vhost, *TOPICS)

    def level(**params):
        return sorted(
            (it["topic"], it["has_children"], it["message"] and it["message"]["payload"])
            for it in api.get(*of_topics(vhost, "retained", "tree"), **params)
        )

    assert level() == [
        ("", True, None),
        ("a", True, "a"),
        ("a b", False, "a b"),
        ("b", True, None),
        ("c", True, None),
    ]
    assert level(parent="a") == [("a/b", True, "a/b"), ("a/v1.2", False, "a/v1.2")]
    assert level(parent="") == [("/lead", False, "/lead")]
    assert level(parent="c") == [("c/", False, "c/")]
    assert level(parent="a/b/c") == level(parent="none") == []
    assert sorted(level(limit=2) + level(offset=2)) == level()


def test_deleting_retained_messages_lasts_and_tells_no_subscriber(broker):
    api, path = broker.api(), of_topics("/", "retained")
    retain(api, "/", *TOPICS)
    api.queue("/", "q", bind=[("amq.topic", "#")])
    assert "routing_key or topic" in api.refusal(400, "DELETE", *path)
    assert deleted(api, *path, topic="a/#") == 4
    assert api.browse("/", "q") == []
    broker.restart(SIGKILL)
    assert sorted(payloads(broker.api().get(*path))) == ["/lead", "a b", "b/x/y", "c/"]


def test_a_user_sees_and_removes_only_its_own_topics(api, vhost, log_in):
    topics = ["mine/1", "mine/2", "other/1", "other/deep/2", "shown/1"]
    retain(api, vhost, *topics)
    for topic in topics:
        publish(api, vhost, f"$delayed/600/{topic}")
    user = api.user(vhost, "management")
    api.limit_topics(vhost, user, write=r"^mine\.", read=r"^(mine|shown)\.")
    theirs = log_in(user)
    tree = theirs.get(*of_topics(vhost, "retained", "tree"))
    assert [it["name"] for it in tree] == ["mine", "shown"]
    last = api.get(*of_topics(vhost, "delayed"))[-1]
    assert theirs.refusal(404, "DELETE", *of_topics(vhost, "delayed", last["id"]))
    for kind, params in [("retained", {"topic": "#"}), ("delayed", {})]:
        path = of_topics(vhost, kind)
        assert [it["topic"] for it in theirs.get(*path, offset=1)] == ["mine/2", "shown/1"]
        assert deleted(theirs, *path, **params) == 2
        assert [it["topic"] for it in api.get(*path)] == topics[2:]
        nobody = log_in(api.user(vhost, "management", write="^$", read="^$"))
        assert nobody.refusal(401, "GET", *path) and nobody.refusal(401, "DELETE", *path, **params)


def test_a_cancelled_message_never_comes_even_after_a_crash(broker):
    api, path = broker.api(), ("exchanges", "/", "later", "delayed")
    api.exchange("/", "later", "x-delayed-message", {"x-delayed-type": "fanout"})
    for body, delay in [("third", 900_000), ("first", 300_000), ("second", 600_000)]:
        api.publish("/", "later", "", body, headers={"x-delay": delay})
    listed = api.get(*path)
    assert payloads(listed) == ["first", "second", "third"]
    assert listed[0]["due_at"] - listed[0]["arrived_at"] == 300_001
    api.delete(*path, listed[1]["id"])
    assert api.refusal(404, "DELETE", *path, listed[1]["id"])
    broker.restart(SIGKILL)
    api = broker.api()
    assert api.get(*path) == [listed[0], listed[2]]
    assert api.get(*path[:3])["delayed"] == 2 and deleted(api, *path) == 2
    broker.restart(SIGKILL)
    assert broker.api().get(*path) == []


def test_cancelling_a_message_that_is_held_up_lets_the_next_one_go(api, vhost):
    api.exchange(vhost, "later", "x-delayed-message", {"x-delayed-type": "direct"})
    api.queue(vhost, "full", {"x-max-length": 1, "x-overflow": "reject-publish"}, [("later", "a")])
    api.queue(vhost, "free", bind=[("later", "b")])
    for key in "aab":
        api.publish(vhost, "later", key, key, headers={"x-delay": 1})
    path = ("exchanges", vhost, "later", "delayed")
    eventually(lambda: payloads(api.browse(vhost, "full")), ["a"])

    def cancel_first():
        held = [it for it in api.get(*path) if it["payload"] == "a"]
        return any(api.call("DELETE", *path, it["id"]).ok for it in held)

    eventually(cancel_first)
    eventually(lambda: payloads(api.browse(vhost, "free")), ["b"])


def test_an_offline_session_is_listed_and_ended_with_its_will(api, vhost, device, log_in):
    api.queue(vhost, "wills", bind=[("amq.topic", "will")])
    lasting = {"clean": False, "SessionExpiryInterval": 600}
    client = device(
        client_id="a/1", will=("will", b"bye", 1), will_props={"WillDelayInterval": 600}, **lasting
    )
    client.subscribe("x")
    client.subscribe("$share/g/y")
    assert api.get("sessions", vhost) == []
    assert "in use" in api.refusal(400, "DELETE", "sessions", vhost, "a/1")
    client.drop()
    eventually(lambda: len(api.get("sessions", vhost)), 1)
    publish(api, vhost, "x")

    [session] = api.get("sessions", vhost)
    fields = ["client_id", "user", "messages", "subscriptions", "has_will"]
    assert pick(session, *fields) == ["a/1", "guest", 1, 2, True]
    assert session["expires_at"] - session["disconnected_at"] == 600_001
    other = log_in(api.user(vhost, "management", configure="^$"))
    assert other.get("sessions") == []
    assert other.refusal(401, "DELETE", "sessions", vhost, "a/1")

    api.delete("sessions", vhost, session["name"])
    assert [it["name"] for it in api.get("queues", vhost)] == ["wills"]
    assert payloads(api.browse(vhost, "wills")) == ["bye"]
    assert api.refusal(404, "DELETE", "sessions", vhost, "a/1")
    assert not device(client_id="a/1", **lasting).session_present
