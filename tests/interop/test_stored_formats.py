"""Every data folder that an earlier version wrote opens whole.

capture/data_folder.py wrote the folders. They never change, and neither does what they hold.
"""

import shutil

import pika
import pytest

from helpers.api import Api
from helpers.broker import Broker
from helpers.cluster import Cluster
from helpers.common import eventually
from helpers.mqtt_device import Device
from helpers.raw_mqtt import PUBREL
from helpers.warren import ROOT
from helpers.wire import Wire

pytestmark = pytest.mark.warren_only
FOLDERS = ROOT / "tests/data-folders"
LOGIN = "ada", "stored secret"
# The queues and messages in each folder.
COUNTS = {"format-1": (41, 78), "format-2": (50, 89), "format-3": (51, 90), "format-5": (55, 91)}
OF_NODES = ["format-3-in-a-cluster", "format-4"]
with_sessions = pytest.mark.parametrize("folder", ["format-2", "format-3", "format-5", *OF_NODES])
alone = pytest.mark.parametrize("folder", COUNTS)

# Each body, with whether it is marked redelivered.
QUEUES = {
    "compacted": [(b"1", False), (b"2", False)],
    "stopped-waiting": [(b"1", False), (b"2", False), (b"3", False)],
    "stopped-settled": [(b"2", True)],
    "stopped-requeued": [(b"1", True), (b"2", False), (b"3", False)],
    "stopped-held": [(b"1", True), (b"2", False), (b"3", False)],
    "stopped-purged": [],
    "stopped-redeclared": [(b"new", False)],
    "stopped-source": [],
    "stopped-target": [(b"result", False)],
    "killed-waiting": [(b"1", False), (b"2", False), (b"3", False)],
    "killed-settled": [(b"2", True)],
    "killed-requeued": [(b"1", True), (b"2", True), (b"3", True)],
    "killed-held": [(b"1", True), (b"2", True), (b"3", True)],
    "killed-purged": [],
    "killed-redeclared": [(b"new", False)],
    "killed-source": [],
    "killed-target": [(b"result", False)],
    "last": [(b"last", False)],
}
AMQP_PROPERTIES = {
    "content_type": "a/b",
    "content_encoding": "gzip",
    "priority": 3,
    "correlation_id": "c1",
    "reply_to": "replies",
    "message_id": "m1",
    "timestamp": 1700000000,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
    "headers": {"text": "añ", "raw": b"\xff\0", "deep": {"l": [-5, True, None]}},
}
MQTT_PROPERTIES = {
    "content_type": "text/plain",
    "correlation_id": "c2",
    "headers": {"site": "north", "x-reply-to-topic": "re.ply"},
}
JSON_PROPERTIES = {
    "content_type": "application/json",
    "message_id": "m2",
    "headers": {"l": [1, "ñ"]},
}
# As AMQP sees them. STOMP 1.0 has no escapes.
ENCODINGS = [
    ("a.amqp", bytes(range(256)), AMQP_PROPERTIES),
    ("a.mqtt3", b"", {}),
    ("a.mqtt5", b"mqtt 5", MQTT_PROPERTIES),
    ("a.stomp", b"1.0", {"content_type": "a/b", "headers": {"odd": r"a\cb"}}),
    ("a.stomp", b"1.1", {"content_type": "a/b", "headers": {"odd": "a:b"}}),
    ("a.stomp", b"1.2", {"content_type": "a/b", "headers": {"odd": "a:b"}}),
    ("a.json", b"[1]", JSON_PROPERTIES),
]


@pytest.fixture(params=[*COUNTS, *OF_NODES])
def folder(request):
    return request.param


@pytest.fixture
def stored(folder, tmp_path, opened):
    """A broker that has not started yet, on a copy of the folder."""
    broker = opened(Broker(tmp_path))
    shutil.copytree(FOLDERS / folder, broker.data)
    return broker


@pytest.fixture(params=["first-start", "second-start"])
def reopened(request, folder, tmp_path, opened):
    """The second start reads what this version has made of the folder."""
    if folder in COUNTS:
        broker = request.getfixturevalue("stored").start()
        if request.param == "second-start":
            broker.restart()
        return broker

    # Its second start is on another node, which has got everything from the first.
    cluster = opened(Cluster(tmp_path, "a"))
    cluster.login, first = LOGIN, cluster["a"]
    shutil.copytree(FOLDERS / folder.removesuffix("-in-a-cluster"), first.data)
    cluster.start()
    if request.param == "first-start":
        return first
    second = cluster.add("b")
    first.api(*LOGIN).put("cluster", "nodes", "b", json={"address": second.address})
    cluster.start()
    second.api(*LOGIN).delete("cluster", "nodes", "a")
    eventually(second.states, {"b": "serving"})
    first.kill()
    cluster.nodes.remove(first)
    return cluster.settle()["b"]


def test_the_format_that_is_written_has_a_folder(broker):
    assert (FOLDERS / f"format-{int((broker.data / 'format').read_text())}").is_dir()


def test_the_format_that_a_node_writes_has_a_folder(tmp_path, opened):
    [node] = opened(Cluster(tmp_path, "a")).start()
    assert f"format-{int((node.data / 'format').read_text())}" in OF_NODES


@alone
def test_check_finds_it_whole(stored, folder):
    queues, messages = COUNTS[folder]
    assert stored.check()[:2] == (
        0,
        f"Queues: {queues}\nMessages: {messages}\nThe folder is whole.\n",
    )


@alone
def test_a_start_gives_it_the_newest_format(reopened):
    assert f"format-{int((reopened.data / 'format').read_text())}" == max(COUNTS)


def test_users_and_vhosts(reopened):
    assert reopened.amqp("north", *LOGIN).drain("bound") == [b"in the north"]
    for login in [("guest", "guest"), ("ada", "wrong")]:
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            reopened.amqp("/", *login)


def test_the_stored_user_manages_every_vhost(reopened, opened):
    api = opened(Api(reopened.ports.http, *LOGIN))
    assert api.get("whoami")["tags"] == ["administrator"]
    permitted = {it["vhost"]: it["write"] for it in api.get("users", "ada", "permissions")}
    assert permitted == {vhost["name"]: ".*" for vhost in api.get("vhosts")}


@pytest.mark.parametrize("folder", ["format-3", "format-5", *OF_NODES])
def test_access_policies_and_parameters(reopened, opened):
    api, grace = opened(Api(reopened.ports.http, *LOGIN)), reopened.amqp("south", "grace", LOGIN[1])
    user, vhost = api.get("users", "grace"), api.get("vhosts", "south")
    assert (user["tags"], user["limits"]) == (["management", "own"], {"max-channels": 9})
    assert (vhost["description"], vhost["tags"]) == ("warm", ["a"])
    assert api.get("vhost-limits", "south")[0]["value"] == {"max-queues": 9}
    assert api.get("parameters", "federation-upstream", "south", "up")["value"] == {
        "uri": "amqp://"
    }
    assert api.get("global-parameters", "site")["value"] == [1, {"a": None}]
    policies = api.get("queues", "south", "g")["effective_policy_definition"]
    assert policies == {"max-length": 7, "max-length-bytes": 7}

    got = grace.get("g")
    assert (got.body, got.props.headers) == (b"http", {"l": [1, "ñ"]})
    for key in ("secret", "open"):
        grace.publish("amq.topic", key, key.encode())
    assert grace.drain("g") == [b"open"]
    with grace.channel_error(403) as ch:
        ch.queue_declare("other", durable=True)


@pytest.mark.parametrize("folder", ["format-4", "format-5"])
def test_links_and_their_authors(reopened):
    api, west = reopened.api(*LOGIN), reopened.amqp("west", *LOGIN)

    def links():
        return {it["kind"]: (it["author"], it["state"]) for it in api.get("links", "west")}

    running = "hedy", "running"
    eventually(links, {"exchange": running, "shovel": running, "bridge": ("hedy", "down")})
    west.fill("in", b"moved")
    assert west.get("out").body == b"moved"
    eventually(lambda: west.drain("bridge: east"), [b"waiting"])
    api.permit("west", "linus", write="^$")
    eventually(lambda: links()["exchange"][1], "down")


@pytest.mark.parametrize("folder", ["format-3", "format-3-in-a-cluster"])
def test_an_upstream_without_an_author_rests_until_it_is_set_again(reopened):
    api, policy = reopened.api(*LOGIN), {"federation-upstream": "up"}
    api.put("policies", "south", "f", json={"pattern": "^amq.direct$", "definition": policy})
    eventually(lambda: ["set it again" in str(it["last_error"]) for it in api.get("links")], [True])
    api.put(
        "parameters", "federation-upstream", "south", "up", json={"value": {"uri": "amqp:///%2F"}}
    )
    eventually(lambda: [it["state"] for it in api.get("links")], ["running"])


def test_exchanges_queues_and_bindings(reopened):
    amqp = reopened.amqp("/", *LOGIN)
    routed = [("direct", "k"), ("fanout", "any"), ("topic", "7.temp"), ("topic", "inner.1")]
    for exchange, key in [*routed, ("direct", "unbound"), ("topic", "7.wind")]:
        amqp.publish(exchange, key, key.encode())
    amqp.publish("headers", "", b"both", headers={"site": "north", "floor": 3})
    amqp.publish("headers", "", b"one", headers={"site": "north"})
    assert amqp.drain("bound") == [b"k", b"any", b"7.temp", b"inner.1", b"both"]
    assert [amqp.exists(f"{run}-deleted") for run in ("stopped", "killed")] == [False, False]

    # A declaration that differs from the stored one is refused.
    amqp.queue({"x-max-length": 1000}, "bound")
    assert amqp.exists("auto-delete")
    amqp.ch.queue_declare("auto-delete", durable=True, auto_delete=True)
    arguments = {"alternate-exchange": "spare"}
    amqp.ch.exchange_declare(
        "inner", "fanout", durable=True, auto_delete=True, internal=True, arguments=arguments
    )


def test_messages_and_their_flags(reopened, folder):
    amqp, expected = reopened.amqp("/", *LOGIN), dict(QUEUES)
    if folder == "format-4":
        for queue in ("stopped-waiting", "killed-waiting"):
            expected[queue] = [*QUEUES[queue], (b"transient", False)]
    assert {queue: amqp.drain_with_flags(queue) for queue in QUEUES} == expected


def test_properties_from_every_protocol(reopened, folder):
    amqp = reopened.amqp("/", *LOGIN)
    for queue in ("encodings", "encodings-too"):
        assert amqp.depth(queue) == 2 * len(ENCODINGS)
        for key, body, properties in 2 * ENCODINGS:
            got = amqp.get(queue)
            assert (got.method.exchange, got.method.routing_key, got.body) == (
                "amq.topic",
                key,
                body,
            )
            seen = {name: value for name, value in vars(got.props).items() if value}
            if body == b"mqtt 5" and folder != "format-1":
                assert seen.pop("reply_to").startswith("amq.reply-to.")
            assert seen == {"delivery_mode": 2, **properties}


@pytest.mark.parametrize("run", ["stopped", "killed"])
def test_queue_features(reopened, run):
    amqp = reopened.amqp("/", *LOGIN)
    assert amqp.drain(f"{run}-ranked") == [b"5", b"2", b"0"]
    returned = amqp.get(f"{run}-mortal")
    assert (returned.body, returned.props.headers) == (b"returned", {"x-delivery-count": 1})
    amqp.queue(name=f"{run}-grave")
    for queue, body, reason in [("grave", b"dead", "rejected"), ("dead", b"overflowed", "maxlen")]:
        got = amqp.get(f"{run}-{queue}")
        assert (got.body, got.props.headers["x-death"][0]["reason"]) == (body, reason)
    first = amqp.consume(f"{run}-stream", arguments={"x-stream-offset": "first"}).next()
    assert (first.body, first.props.headers) == (b"2", {"x-stream-offset": 2})
    for address in [(f"{run}-once", ""), ("", f"{run}-keyed")]:
        amqp.publish(*address, b"repeat", headers={"x-deduplication-header": "k"})
    assert amqp.drain(f"{run}-once") == amqp.drain(f"{run}-keyed") == [b"first"]


def test_timers(reopened):
    amqp = reopened.amqp("/", *LOGIN)
    got = [amqp.get(queue).body for queue in ("released", "copied", "expired")]
    assert got == [b"delayed", b"delayed", b"brief"]


@with_sessions
@pytest.mark.parametrize("run", ["stopped", "killed"])
def test_sessions(reopened, folder, opened, run):
    device = Device(opened(Wire(reopened.ports.mqtt)), 3)
    assert device.connect(run, keep=True, user=LOGIN[0], password=LOGIN[1]).session_present
    device.expect(PUBREL, 1)
    device.offer(f"{run}/own", b"repeat", qos=2, id=7)
    if folder == "format-4":
        # There the third came from a shared queue at QoS 1, and so has gone back to that.
        got = [device.take() for _ in range(4)]
        assert [(it.id, it.qos, it.dup) for it in got[:2]] == [(2, 1, True), (4, 2, True)]
        assert sorted(it.payload for it in got) == [b"first", b"sent", b"sent", b"waiting"]
    else:
        assert [(it.id, it.qos, it.dup, it.payload) for it in device.drain()] == [
            (2, 1, True, b"sent"),
            (3, 2, True, b"sent"),
            (4, 2, True, b"first"),
            (5, 2, False, b"waiting"),
        ]
    device.publish(f"{run}/shared", b"still a member")
    assert device.next().payload == b"still a member"


@with_sessions
@pytest.mark.parametrize("run", ["stopped", "killed"])
def test_retained_messages_and_reply_addresses(reopened, run):
    device = reopened.mqtt(5, user=LOGIN[0], password=LOGIN[1])
    device.subscribe(f"{run}/state", 2)
    [got] = device.collect(1)
    assert (got.payload, got.qos, got.retain) == (b"retained", 2, True)
    device.subscribe("re/+")
    amqp = reopened.amqp("/", *LOGIN)
    queue = amqp.queue(bind=[("amq.topic", f"{run}.state", {"x-retained": True})])
    amqp.publish("", amqp.get(queue).props.reply_to)
    assert device.next().topic == "re/v1.2"


@with_sessions
def test_wills_and_delayed_topics(reopened):
    amqp = reopened.amqp("/", *LOGIN)
    assert [amqp.get(queue).body for queue in ("wills", "later")] == [b"gone", b"later"]
    assert amqp.drain("wills") == []
