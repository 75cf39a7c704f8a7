"""Federated exchanges and queues. What runs `either_way` is what RabbitMQ's do too."""

import pytest
from sites import OTHER, UPSTREAM, among_warrens, either_way

from helpers.api import pick
from helpers.common import eventually

pytestmark = pytest.mark.warren_only


def declare(kind, *sites):
    for site in sites:
        site.amqp.ch.exchange_declare("news", kind, durable=True)


def listen(site, *binding):
    return site.amqp.queue(bind=[("news", *binding)])


def bodies(site, queue, count):
    return [site.amqp.get(queue).body for _ in range(count)]


@either_way
def test_only_what_is_bound_crosses(here, there):
    declare("topic", here, there)
    queue = listen(here, "a.*")
    here.federate("^news$", there)
    here.amqp.ch.queue_bind(queue, "news", "b.#")
    twin = listen(here, "b.#")
    there.wants("news", "a.*", "b.#")
    for key in ("c", "a.1", "b.1.2"):
        there.amqp.publish("news", key, key.encode())
    assert bodies(here, queue, 2) == [b"a.1", b"b.1.2"]

    here.amqp.ch.queue_delete(twin)
    here.amqp.ch.queue_unbind(queue, "news", "a.*")
    there.wants("news", "b.#")
    assert [there.api.publish(there.vhost, "news", key) for key in ("a.1", "b")] == [False, True]


@either_way
@pytest.mark.parametrize("kind", ["direct", "fanout", "headers"])
def test_other_types_of_exchange(here, there, kind):
    declare(kind, here, there)
    queue = listen(here, "k", {"x-match": "all", "site": "north"})
    here.federate("^news$", there)
    there.wants("news", "k")
    there.amqp.publish("news", "other", b"other", headers={"site": "south"})
    there.amqp.publish("news", "k", b"wanted", headers={"site": "north"})
    expected = [b"other", b"wanted"] if kind == "fanout" else [b"wanted"]
    assert bodies(here, queue, len(expected)) == expected


@either_way
def test_a_message_says_where_it_came_from_and_the_link_has_a_status(here, there):
    declare("topic", here)
    queue = listen(here, "#")
    here.federate("^news$", there, exchange="amq.topic")
    there.wants("amq.topic", "#")
    there.amqp.publish("amq.topic", "k", user_id="guest", headers={"own": 1})
    got, shown = here.amqp.get(queue), there.uri().replace("guest:guest@", "")
    assert (got.method.exchange, got.props.user_id, got.props.headers["own"]) == ("news", None, 1)
    [stop] = got.props.headers["x-received-from"]
    assert stop == {
        "uri": shown,
        "exchange": "news",
        "redelivered": False,
        "cluster-name": there.api.get("cluster-name")["name"],
        "vhost": there.vhost,
    }
    [link] = here.api.get("federation-links", here.vhost)
    facts = pick(link, "type", "exchange", "upstream_exchange", "upstream", "vhost", "uri")
    assert facts == ["exchange", "news", "amq.topic", "up", here.vhost, shown]


def test_a_restart_of_a_link_loses_nothing(here, there):
    declare("fanout", here, there)
    queue = listen(here, "")
    here.federate("^news$", there)
    there.wants("news", "")
    [link], before = here.api.get("federation-links", here.vhost), here.link()["since"]
    here.api.delete("federation-links", "vhost", here.vhost, link["id"], link["node"], "restart")
    there.amqp.publish("news", "", b"meanwhile")
    assert bodies(here, queue, 1) == [b"meanwhile"]
    eventually(lambda: here.link()["since"] > before)


@either_way
def test_a_trusted_upstream_keeps_its_user_ids(here, there):
    declare("fanout", here, there)
    queue = listen(here, "")
    here.federate("^news$", there, trust_user_id=True)
    there.wants("news", "")
    there.amqp.publish("news", "", user_id="guest")
    assert here.amqp.get(queue).props.user_id == "guest"


def exchange_in_turn(sites, queues):
    """Each round ends before the next starts, so a copy too many shows in the next."""
    for sent in ([b"%d-%d" % (turn, place) for place in range(len(sites))] for turn in range(3)):
        for site, body in zip(sites, sent, strict=True):
            site.amqp.publish("news", "k", body)
        for site, queue in zip(sites, queues, strict=True):
            assert sorted(bodies(site, queue, len(sites))) == sent
    assert not any(site.amqp.depth(queue) for site, queue in zip(sites, queues, strict=True))


@pytest.mark.parametrize("hops", [1, 5])
def test_a_pair_delivers_each_message_once_at_each(here, there, hops):
    declare("topic", here, there)
    queues = [listen(site, "k") for site in (here, there)]
    here.federate("^news$", there, max_hops=hops)
    there.federate("^news$", here, max_hops=hops)
    for site in (here, there):
        site.wants("news", "k")
    exchange_in_turn([here, there], queues)


@pytest.fixture
def three(site):
    sites = [site("warren", 0), site(OTHER, int(OTHER == "warren")), site("warren", 2)]
    declare("topic", *sites)
    return sites


@pytest.mark.parametrize("hops", [2, 10])
def test_a_ring_of_three_delivers_each_message_once_at_each(three, hops):
    queues = [listen(site, "k") for site in three]
    for place, site in enumerate(three):
        site.federate("^news$", three[place - 1], max_hops=hops)
    for site in three:
        site.wants("news", "k", "k")
    exchange_in_turn(three, queues)


@pytest.mark.parametrize("hops", [1, 2])
def test_bindings_and_messages_go_no_further_than_max_hops(three, hops):
    first, middle, last = three
    queue, near = listen(last, "#"), listen(middle, "near")
    middle.federate("^news$", first, max_hops=hops)
    last.federate("^news$", middle, max_hops=hops)
    middle.wants("news", "#")
    first.wants("news", *["near", "#"][:hops])
    first.amqp.publish("news", "near", b"far")
    assert bodies(middle, near, 1) == [b"far"]
    middle.amqp.publish("news", "near", b"own")
    assert bodies(last, queue, hops) == [b"far", b"own"][-hops:]


@pytest.mark.parametrize(
    ("definition", "count"),
    [
        ({"federation-upstream-set": "all"}, 2),
        ({"federation-upstream-set": "one"}, 1),
        ({"federation-upstream-pattern": "^(up|nothing)$"}, 1),
    ],
    ids=["all", "set", "pattern"],
)
def test_several_upstreams(three, definition, count):
    site, *upstreams = three
    queue = listen(site, "k")
    for name, upstream in zip(("up", "second"), upstreams, strict=True):
        site.define(UPSTREAM, name, {"uri": upstream.uri()})
    site.define("federation-upstream-set", "one", [{"upstream": "up", "exchange": "news"}])
    site.policy("^news$", definition)
    site.federates(count)
    for upstream in upstreams[:count]:
        upstream.wants("news", "k")
        upstream.amqp.publish("news", "k", upstream.vhost.encode())
        assert bodies(site, queue, 1) == [upstream.vhost.encode()]


@either_way
def test_messages_wait_in_the_upstream_and_bindings_catch_up_after_a_break(here, there):
    declare("direct", here, there)
    queue = here.amqp.queue(bind=[("news", "kept"), ("news", "old")])
    here.federate("^news$", there, reconnect_delay=1)
    there.wants("news", "kept", "old")
    there.cut()
    here.amqp.ch.queue_unbind(queue, "news", "old")
    here.amqp.ch.queue_bind(queue, "news", "new")
    there.amqp.publish("news", "kept", b"waited")
    there.mend()
    there.wants("news", "kept", "new")
    assert bodies(here, queue, 1) == [b"waited"]


@either_way
def test_a_link_that_is_no_longer_wanted_leaves_nothing_behind(here, there):
    declare("direct", here, there)
    listen(here, "k")
    here.federate("^news$", there)
    there.wants("news", "k")
    here.forget(UPSTREAM, "up")
    here.federates(0)
    there.wants("news")
    eventually(there.queues, [])


def test_a_changed_upstream_keeps_what_waits(here, there):
    declare("direct", here, there)
    queue = listen(here, "k")
    here.federate("^news$", there, reconnect_delay=1)
    there.wants("news", "k")
    there.cut()
    here.link("down")
    there.amqp.publish("news", "k", b"waited")
    there.mend()
    here.federate("^news$", there, prefetch_count=5)
    assert bodies(here, queue, 1) == [b"waited"]


@among_warrens
def test_a_binding_that_the_upstream_forbids_costs_no_waiting_message(here, there):
    user = there.api.user(there.vhost)
    there.api.limit_topics(there.vhost, user, read="^open$")
    queue, uri = here.amqp.queue(bind=[("amq.topic", "open")]), there.uri(f"{user}:secret")
    limit = {"pattern": "^federation: ", "definition": {"delivery-limit": 1}}
    there.api.put("policies", there.vhost, "limit", json=limit)
    here.federate(r"^amq\.topic$", there, uri=uri, queue_type="quorum", reconnect_delay=0.1)
    there.wants("amq.topic", "open")
    here.amqp.ch.queue_bind(queue, "amq.topic", "secret")
    here.fails_with("'secret'")
    there.amqp.publish("amq.topic", "open", b"waited")
    failures = here.link("down")["failures"]
    eventually(lambda: here.link("down")["failures"] > failures + 3)
    here.amqp.ch.queue_unbind(queue, "amq.topic", "secret")
    assert bodies(here, queue, 1) == [b"waited"]


def test_devices_on_both_brokers_meet(here, there):
    listener = here.device("plant/+/temp")
    here.federate(r"^amq\.topic$", there)
    there.wants("amq.topic", "plant.*.temp")
    there.device().publish("plant/7/temp", b"21")
    got = listener.next()
    assert (got.topic, got.payload) == ("plant/7/temp", b"21")
    listener.close()
    there.wants("amq.topic")


@either_way
def test_a_queue_pulls_only_for_its_consumers(here, there):
    sent = [b"%d" % number for number in range(60)]
    there.amqp.fill(there.amqp.queue(name="jobs"), *sent)
    here.amqp.queue(name="jobs")
    here.federate("^jobs$", there, prefetch_count=2)
    assert (there.amqp.depth("jobs"), there.amqp.consumers("jobs")) == (len(sent), 0)

    worker = here.amqp.consume("jobs", prefetch=1)
    first = worker.next()
    [stop] = first.props.headers["x-received-from"]
    assert pick(stop, "queue", "visit-count") == ["jobs", 1]
    assert first.props.headers["x-original-routing-key"] == "jobs"
    eventually(lambda: there.amqp.consumers("jobs"), 0)
    if here.is_warren:
        assert there.amqp.depth("jobs") > len(sent) // 2

    worker.ack(first)
    for _ in sent[1:]:
        worker.ack(worker.next())
    assert worker.bodies == sent
    worker.ch.close()
    eventually(lambda: there.amqp.consumers("jobs"), 0)


@pytest.mark.parametrize("mode", ["on-publish", "no-ack"])
def test_a_queue_pulls_again_without_acks_or_heartbeats_to_prompt_it(here, there, mode):
    here.amqp.queue(name="jobs")
    here.federate("^jobs$", there, uri=there.uri(heartbeat=0), ack_mode=mode)
    worker = here.amqp.consume("jobs", prefetch=1)
    for turn in range(5):
        for _ in range(10):
            there.amqp.publish("", "jobs", b"%d" % turn, delivery_mode=2)
        for _ in range(10):
            worker.ack(worker.next())
    assert worker.bodies == sorted(worker.bodies)


def test_queues_that_federate_each_other_move_messages_to_where_the_consumers_are(here, there):
    for site in (here, there):
        site.amqp.queue(name="jobs")
    for site, upstream in [(here, there), (there, here)]:
        site.federate("^jobs$", upstream)
    for site, other in [(here, there), (there, here)]:
        worker = site.amqp.consume("jobs", auto_ack=True)
        other.amqp.fill("jobs", b"far")
        assert worker.next().body == b"far"
        assert site.amqp.consumers("jobs") == 1
        worker.ch.close()
        eventually(lambda other=other: other.amqp.consumers("jobs"), 0)


@either_way
def test_the_upstreams_own_consumers_come_first(here, there):
    for site in (here, there):
        site.amqp.queue(name="jobs")
    here.federate("^jobs$", there)
    far, near = here.amqp.consume("jobs", auto_ack=True), there.amqp.consume("jobs", prefetch=2)
    eventually(lambda: there.amqp.consumers("jobs"), 2)
    there.amqp.fill("jobs", b"1", b"2", b"3")
    assert [it.next().body for it in (near, near, far)] == [b"1", b"2", b"3"]
