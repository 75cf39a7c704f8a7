"""Browsing a queue, and returning its dead letters."""

import base64
from signal import SIGKILL

import pytest
import requests

from helpers.amqp import dead_letter_to
from helpers.api import payloads, pick
from helpers.bulk import assert_same, in_background, number_of
from helpers.common import eventually

pytestmark = pytest.mark.warren_only


def numbers(messages):
    return [number_of(base64.b64decode(it["payload"])) for it in messages]


def fill(api, vhost, queue, *bodies, **properties):
    for body in bodies:
        assert api.publish(vhost, "amq.default", queue, body, **properties)


def kill(api, vhost, queue, *bodies):
    fill(api, vhost, queue, *bodies)
    api.take(vhost, queue, len(bodies), "reject_requeue_false")


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_browse_shows_what_get_then_gives(api, vhost, kind):
    api.queue(vhost, "q", {"x-queue-type": kind, "x-delivery-limit": 1})
    fill(api, vhost, "q", "a", "b", "c", headers={"n": 1}, message_id="m")
    api.take(vhost, "q", 1, "reject_requeue_true")
    seen = api.browse(vhost, "q")
    assert [pick(it, "payload", "redelivered", "message_count") for it in seen] == [
        ["a", True, 2],
        ["b", False, 1],
        ["c", False, 0],
    ]
    assert api.browse(vhost, "q", offset=1, limit=1) == seen[1:2]
    assert api.browse(vhost, "q", offset=2**64 - 1) == api.browse(vhost, "q", limit=0) == []
    assert api.get("queues", vhost, "q")["message_stats"]["deliver_get"] == 1
    assert api.take(vhost, "q", 3) == seen


def test_browse_goes_by_priority_and_leaves_out_what_is_delivered(api, vhost, connect):
    api.queue(vhost, "q", {"x-max-priority": 5})
    for body, priority in [("low", 0), ("taken", 5), ("high", 5), ("mid", 2)]:
        fill(api, vhost, "q", body, priority=priority)
    assert connect(vhost).get("q", auto_ack=False).body == b"taken"
    assert payloads(api.browse(vhost, "q")) == ["high", "mid", "low"]


def test_a_stream_is_browsed_with_its_offsets(api, vhost):
    api.queue(vhost, "s", {"x-queue-type": "stream"})
    fill(api, vhost, "s", "a", "b", "c")
    seen = api.browse(vhost, "s", offset=1)
    assert payloads(seen) == ["b", "c"]
    assert [it["properties"]["headers"]["x-stream-offset"] for it in seen] == [1, 2]
    assert "stream" in api.refusal(400, "POST", "queues", vhost, "s", "redrive")


def test_a_cut_leaves_text_as_text(api, vhost):
    api.queue(vhost, "q")
    fill(api, vhost, "q", "été")
    fields = ["payload", "payload_encoding", "payload_bytes"]
    assert pick(api.browse(vhost, "q", truncate=4)[0], *fields) == ["ét", "string", 5]
    assert pick(api.browse(vhost, "q", truncate=1, encoding="base64")[0], *fields)[0] == "ww=="
    assert "limit" in api.refusal(400, "GET", "queues", vhost, "q", "messages", limit=10_001)


def test_a_backlog_on_disk_is_browsed_anywhere_and_stays_as_it_was(broker):
    count = 60_000
    broker.topic_queue("q")
    broker.publisher("amqp", "q", size=256).publish(count)
    for _ in ("with its head in memory", "all on disk"):
        api = broker.api()
        memory = api.get("queues", "/", "q")["memory"]
        for offset in (0, 2_000, 31_234, count - 500):
            page = api.browse("/", "q", offset=offset, limit=1000, encoding="base64")
            assert_same(numbers(page), range(offset, min(offset + 1000, count)))
            assert not any(it["redelivered"] for it in page)
        assert api.get("queues", "/", "q")["memory"] == memory
        broker.restart(SIGKILL)
    assert not broker.api().take("/", "q")[0]["redelivered"]
    assert_same(broker.drain("q"), range(1, count))


def test_browse_needs_what_consuming_needs(api, vhost, log_in, connect, device):
    api.queue(vhost, "mine")
    api.queue(vhost, "theirs")
    connect(vhost).ch.queue_declare("mine-alone", exclusive=True)
    device(client_id="mine").subscribe("#")
    user = api.user(vhost, "monitoring", read="mine")
    api.limit_topics(vhost, user, read="^public")
    theirs = log_in(user)
    assert theirs.browse(vhost, "mine") == []
    assert theirs.get("queues", vhost, "theirs")["may"]["read"] is False
    assert "read access" in theirs.refusal(401, "GET", "queues", vhost, "theirs", "messages")
    assert "topic" in theirs.refusal(
        401, "GET", "queues", vhost, "mqtt-subscription-mine", "messages"
    )
    assert "exclusive" in theirs.refusal(400, "GET", "queues", vhost, "mine-alone", "messages")
    assert api.browse(vhost, "mine-alone") == []
    watcher = log_in(api.user(tags="monitoring"))
    assert watcher.get("whoami", "vhosts") == [] and theirs.get("whoami", "vhosts") == [vhost]
    assert watcher.refusal(401, "GET", "queues", vhost, "mine", "messages")
    assert api.refusal(404, "GET", "queues", vhost, "none", "messages")


def test_redrive_returns_each_letter_to_its_own_queue_alone(api, vhost):
    api.queue(vhost, "dead")
    for queue in "ab":
        api.queue(vhost, queue, dead_letter_to("dead"), [("amq.topic", f"{queue}.#")])
    api.queue(vhost, "bystander", bind=[("amq.topic", "#")])
    for body in ["a.1", "b.1", "a.2", "a.3"]:
        api.publish(vhost, "amq.topic", body, body, expiration="600000", headers={"mine": 1})
        api.take(vhost, body[0], 1, "reject_requeue_false")

    assert api.redrive(vhost, "dead", count=3) == {"redriven": 3, "remaining": 1, "skipped": []}
    first, second = api.browse(vhost, "a")
    assert pick(first, "exchange", "routing_key", "redelivered") == ["amq.topic", "a.1", False]
    assert "expiration" not in first["properties"] and first["properties"]["headers"]["mine"] == 1
    assert second["payload"] == "a.2" and payloads(api.browse(vhost, "b")) == ["b.1"]
    assert len(api.browse(vhost, "bystander")) == 4

    api.take(vhost, "b", 1, "reject_requeue_false")
    deaths = api.browse(vhost, "dead")[1]["properties"]["headers"]["x-death"]
    assert [pick(it, "queue", "count") for it in deaths] == [["b", 2]]
    assert api.expect([200], "POST", "queues", vhost, "dead", "redrive").json()["redriven"] == 2
    assert "cuont" in api.refusal(
        400, "POST", "queues", vhost, "dead", "redrive", json={"cuont": 1}
    )


def test_letters_that_cannot_go_stay_in_their_order(api, vhost, log_in):
    api.queue(vhost, "dead")
    for queue in ("open", "gone", "shut"):
        api.queue(vhost, queue, dead_letter_to("dead"))
    api.queue(vhost, "small", {"x-max-length": 2, **dead_letter_to("dead")})
    fill(api, vhost, "dead", "forged", headers={"x-death": [{"queue": "open"}]})
    for queue in ("gone", "small", "open", "shut", "small", "open"):
        kill(api, vhost, queue, queue)
    fill(api, vhost, "small", "waiting")
    api.delete("queues", vhost, "gone")

    done = log_in(api.user(vhost, "management", write="^(open|gone|small)$")).redrive(vhost, "dead")
    assert pick(done, "redriven", "remaining") == [3, 4]
    assert [pick(it, "cause", "queue", "count") for it in done["skipped"]] == [
        ["not_dead", None, 1],
        ["no_queue", "gone", 1],
        ["forbidden", "shut", 1],
        ["full", "small", 1],
    ]
    assert payloads(api.browse(vhost, "dead")) == ["forged", "gone", "shut", "small"]
    assert payloads(api.browse(vhost, "small")) == ["waiting", "small"]
    stranger = log_in(api.user(vhost, "management", read="^open$"))
    assert "read access" in stranger.refusal(401, "POST", "queues", vhost, "dead", "redrive")


def test_letters_that_die_again_at_once_are_returned_once(api, vhost):
    api.queue(vhost, "dead")
    api.queue(vhost, "q", {"x-message-ttl": 0, **dead_letter_to("dead")})
    fill(api, vhost, "q", "a", "b")
    eventually(lambda: len(api.browse(vhost, "dead")), 2)
    assert api.redrive(vhost, "dead")["redriven"] == 2
    eventually(lambda: payloads(api.browse(vhost, "dead")), ["a", "b"])


def test_a_crash_during_a_redrive_loses_and_doubles_nothing(broker):
    count, api = 40_000, broker.api()
    api.queue("/", "dead")
    api.queue("/", "q", bind=[("amq.topic", "q")])
    policy = {"max-length": 0, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    api.put("policies", "/", "p", json={"pattern": "^q$", "definition": policy})
    broker.publisher("amqp", "q", size=256).publish(count)
    eventually(lambda: api.get("queues", "/", "dead")["messages"], count)
    api.delete("policies", "/", "p")

    assert api.redrive("/", "dead", count=1000)["redriven"] == 1000
    rest = in_background(broker.api().redrive, "/", "dead")
    eventually(lambda: api.get("queues", "/", "q")["messages"] > 1000)
    broker.restart(SIGKILL)
    assert rest.exception() is None or isinstance(rest.exception(), requests.RequestException)
    api = broker.api()
    moved = api.get("queues", "/", "q")["messages"]
    assert moved >= 1000
    assert pick(api.redrive("/", "dead"), "redriven", "remaining") == [count - moved, 0]
    broker.restart(SIGKILL)
    assert_same(broker.drain("q"), range(count))
    assert broker.drain("dead") == []
