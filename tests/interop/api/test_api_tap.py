"""Watching an exchange."""

import json
from urllib.parse import quote

import pytest

from helpers.amqp import dead_letter_to
from helpers.api import Api, pick
from helpers.bulk import KIB
from helpers.common import WAIT, eventually

pytestmark = pytest.mark.warren_only


class Tap:
    def __init__(self, api, vhost, exchange, **params):
        url = f"{api.url}exchanges/{quote(vhost, safe='')}/{exchange}/tap"
        self.response = api.http.get(url, params=params, stream=True, timeout=WAIT)
        assert self.response.status_code == 200, self.response.text
        self._lines = self.response.iter_lines(None)
        assert self.next() == {"event": "open"}

    def next(self):
        return next(it for it in map(json.loads, self._lines) if it["event"] != "alive")

    def close(self):
        self.response.close()


def has_room_for_tap(api):
    with api.http.get(api.url + "exchanges/%2F/amq.topic/tap", stream=True) as response:
        return response.ok


@pytest.fixture
def tap(opened):
    return lambda *args, **params: opened(Tap(*args, **params))


def test_it_shows_what_becomes_of_each_message_and_changes_no_verdict(api, vhost, tap, device):
    api.queue(vhost, "q", {"x-max-length": 1, "x-overflow": "reject-publish"}, [("amq.topic", "a")])
    seen, client = tap(api, vhost, "amq.topic"), device(client_id="pump")
    assert [client.publish(topic, b"x") for topic in ("a", "a", "b/v1.2")] == [0, 0x83, 0x10]
    client.publish("kept", b"x", retain=True)
    client.publish("$delayed/99/a", b"x", qos=2)
    events = [seen.next() for _ in range(5)]
    assert [pick(it, "topic", "outcome", "queues") for it in events] == [
        ["a", "routed", ["q"]],
        ["a", "refused", ["q"]],
        ["b/v1.2", "unroutable", []],
        ["kept", "retained", []],
        ["a", "delayed", []],
    ]
    assert pick(events[0]["sender"], "protocol", "user", "client_id") == ["MQTT", "guest", "pump"]
    assert api.get("queues", vhost)[0]["name"] == "q" and len(api.get("queues", vhost)) == 1
    assert len(api.get("exchanges", vhost, "amq.topic", "bindings", "source")) == 1


@pytest.mark.parametrize("sought", [{"topic": "a/+"}, {"routing_key": "a.*"}])
def test_a_filter_chooses_among_the_messages(api, vhost, tap, sought):
    seen = tap(api, vhost, "amq.direct", truncate=2, **sought)
    for key in ("b.1", "a.1", "a.1.2", "a.2"):
        assert not api.publish(vhost, "amq.direct", key, "long")
    assert [pick(seen.next(), "routing_key", "payload") for _ in range(2)] == [
        ["a.1", "lo"],
        ["a.2", "lo"],
    ]


def test_it_sees_dead_letters_other_exchanges_and_only_committed_messages(api, vhost, tap, connect):
    api.queue(vhost, "q", {"x-dead-letter-exchange": "amq.direct"})
    api.bind(vhost, ("e", "amq.direct"), "amq.fanout")
    seen, channel = tap(api, vhost, "amq.direct"), connect(vhost).conn.channel()
    channel.tx_select()
    for body, end in [(b"rolled back", channel.tx_rollback), (b"committed", channel.tx_commit)]:
        channel.basic_publish("amq.fanout", "", body)
        end()
    api.publish(vhost, "amq.default", "q", "dead")
    api.take(vhost, "q", 1, "reject_requeue_false")
    assert pick(seen.next(), "payload", "exchange") == ["committed", "amq.fanout"]
    assert pick(seen.next(), "payload", "sender") == ["dead", None]


def test_a_viewer_that_does_not_read_holds_nobody_up_and_is_told_what_it_missed(broker, tap):
    count = 50_000
    broker.topic_queue("q")
    seen = tap(broker.api(), "/", "amq.topic")
    broker.publisher("amqp", "q", size=KIB).publish(count)
    shown = skipped = 0
    while shown + skipped < count:
        event = seen.next()
        shown, skipped = shown + (event["event"] == "message"), skipped + event.get("count", 0)
    assert shown + skipped == count and shown > 0 and skipped > 0
    assert broker.raw_amqp().depth("q") == count


def test_it_shows_only_what_its_user_may_read(api, vhost, tap, log_in):
    user = api.user(vhost, "management", read="^(amq.topic|amq.default|mine)$")
    api.limit_topics(vhost, user, read=r"^public\.")
    theirs = log_in(user)
    assert "read access" in theirs.refusal(401, "GET", "exchanges", vhost, "amq.direct", "tap")
    api.queue(vhost, "mine", dead_letter_to("secret"))
    topics, queues = tap(theirs, vhost, "amq.topic"), tap(theirs, vhost, "amq.default")
    for exchange, key in [
        ("amq.topic", "secret.1"),
        ("amq.topic", "public.1"),
        ("amq.default", "secret"),
        ("amq.default", "mine"),
    ]:
        api.publish(vhost, exchange, key)
    assert pick(topics.next(), "routing_key", "sender") == ["public.1", None]
    assert queues.next()["routing_key"] == "mine"


@pytest.mark.parametrize(
    ("doomed", "reason"),
    [("exchange", "was deleted"), ("permission", "read access"), ("user", "user is gone")],
)
def test_it_ends_with_what_it_rests_on(api, vhost, tap, log_in, doomed, reason):
    api.exchange(vhost, "x", "fanout")
    user = api.user(vhost, "management")
    seen = tap(log_in(user), vhost, "x")
    paths = {
        "exchange": ("exchanges", vhost, "x"),
        "permission": ("permissions", vhost, user),
        "user": ("users", user),
    }
    api.delete(*paths[doomed])
    api.exchange(vhost, "x", "fanout")
    api.publish(vhost, "x", "too late")
    last = seen.next()
    assert last["event"] == "end" and reason in last["reason"]


def test_taps_are_limited_and_end_with_their_viewers_or_the_broker(broker, tap):
    api, path = broker.api(), ("exchanges", "/", "amq.topic", "tap")
    taps = [tap(api, "/", "amq.topic") for _ in range(32)]
    assert "tap limit (32)" in api.refusal(400, "GET", *path)
    taps.pop().close()
    eventually(lambda: has_room_for_tap(api), True)
    broker.warren.process.terminate()
    assert "shutting down" in taps[0].next()["reason"]
    assert broker.warren.exit_code() == 0


def test_viewers_that_do_not_read_lose_their_taps_with_their_user(broker, tap, opened):
    api, path = broker.api(), ("exchanges", "/", "amq.fanout", "tap")
    user = api.user("/", "management")
    theirs = opened(Api(broker.warren.ports.http, user, "secret"))
    for _ in range(8):
        tap(theirs, "/", "amq.fanout")
    assert "tap limit (8)" in theirs.refusal(400, "GET", *path)
    taps = [tap(api, "/", "amq.fanout" if it == 0 else "amq.topic") for it in range(24)]
    # Each is 1.5 MiB as JSON, which soon fills a socket.
    for _ in range(10):
        api.publish("/", "amq.fanout", "", "\0" * 300 * KIB)
        event = taps[0].next()
        assert (len(event["payload"]), event["payload_bytes"]) == (256 * KIB, 300 * KIB)
    api.delete("users", user)
    eventually(lambda: has_room_for_tap(api), True)
