"""Dynamic shovels. What runs `either_way` is what RabbitMQ's do too."""

import pytest
from sites import either_way, shovel

from helpers.api import names, pick
from helpers.bulk import MIB, numbered
from helpers.common import BINARY, HOST, eventually

pytestmark = pytest.mark.warren_only
BODIES = [b"%d" % number for number in range(20)]


def fill(site, bodies=BODIES, arguments=None):
    site.amqp.fill(site.amqp.queue(arguments, "in"), *bodies)


@either_way
@pytest.mark.parametrize("mode", ["on-confirm", "on-publish", "no-ack"])
@pytest.mark.parametrize("way", ["pull", "push"])
def test_a_queue_is_moved_in_order(here, there, way, mode):
    source, destination = (there, here) if way == "pull" else (here, there)
    fill(source)
    shovel(here, source, destination, ack_mode=mode, src_prefetch_count=3)
    destination.holds("out", len(BODIES))
    assert destination.amqp.drain("out") == BODIES
    here.forget("shovel", "move")
    eventually(lambda: source.amqp.consumers("in"), 0)
    assert source.amqp.depth("in") == 0


@either_way
@pytest.mark.parametrize("end", ["here", "there"])
def test_both_ends_may_be_on_one_broker(request, here, there, end):
    site = request.getfixturevalue(end)
    fill(site)
    shovel(here, site, site)
    site.holds("out", len(BODIES))


@either_way
@pytest.mark.parametrize("way", ["pull", "push"])
def test_bodies_and_properties_arrive_as_they_were(here, there, way):
    source, destination = (there, here) if way == "pull" else (here, there)
    sent = {"content_type": "a/b", "correlation_id": "c", "priority": 3, "delivery_mode": 2}
    sent |= {"expiration": "600000", "timestamp": 1700000000, "reply_to": "r", "type": "t"}
    sent["headers"] = {"text": "añ", "raw": b"\xff", "deep": {"l": [-5, True, None]}}
    bodies = [b"", BINARY, numbered(1, 200_000) * 16]
    assert len(bodies[2]) > 3 * MIB
    fill(source, [])
    for body in bodies:
        source.amqp.publish("", "in", body, **sent)
    shovel(here, source, destination)
    destination.holds("out", len(bodies))
    for body in bodies:
        got = destination.amqp.get("out")
        assert got.body == body
        assert {name: value for name, value in vars(got.props).items() if value} == sent


@either_way
@pytest.mark.parametrize(("given", "key"), [(None, "a.1"), ("fixed", "fixed")])
def test_from_an_exchange_to_an_exchange(here, there, given, key):
    queue = here.amqp.queue(bind=[("amq.fanout", "")])
    route = {"src_exchange": "amq.topic", "src_exchange_key": "a.*", "dest_exchange": "amq.fanout"}
    shovel(here, there, here, **route, dest_exchange_key=given)
    eventually(lambda: [it["state"] for it in here.api.get("shovels", here.vhost)], ["running"])
    for sent in ("b.1", "a.1"):
        there.amqp.publish("amq.topic", sent, sent.encode())
    got = here.amqp.get(queue)
    assert (got.body, got.method.routing_key) == (b"a.1", key)
    here.forget("shovel", "move")
    eventually(there.queues, [])


@either_way
def test_without_a_destination_a_message_keeps_its_exchange_and_key(here, there):
    there.amqp.queue(name="in", bind=[("amq.direct", "k")])
    there.amqp.publish("amq.direct", "k", b"1")
    queue = here.amqp.queue(bind=[("amq.direct", "k")])
    shovel(here, there, here, dest_queue=None)
    assert here.amqp.get(queue).body == b"1"


@either_way
def test_headers_and_properties_that_it_adds(here, there):
    fill(there, [])
    there.amqp.publish("", "in", app_id="old", message_id="kept", headers={"own": 1})
    additions = {"dest_add_forward_headers": True, "dest_add_timestamp_header": True}
    shovel(here, there, here, **additions, dest_publish_properties={"app_id": "new"})
    here.holds("out", 1)
    props = here.amqp.get("out").props
    assert (props.app_id, props.message_id, props.headers["own"]) == ("new", "kept", 1)
    assert props.headers["x-shovelled-timestamp"] > 1700000000
    [stop] = props.headers["x-shovelled"]
    facts = pick(stop, "shovel-name", "shovel-type", "shovel-vhost", "src-queue", "dest-queue")
    assert facts == ["move", "dynamic", here.vhost, "in", "out"]
    assert "guest" not in stop["src-uri"]


@either_way
@pytest.mark.parametrize(("after", "count"), [(7, 7), ("queue-length", len(BODIES))])
def test_it_deletes_itself_after(here, there, after, count):
    fill(there)
    shovel(here, there, here, src_delete_after=after)
    eventually(lambda: here.api.get("parameters", "shovel", here.vhost), [])
    here.holds("out", count)
    there.holds("in", len(BODIES) - count)
    assert here.amqp.drain("out") + there.amqp.drain("in") == BODIES


@pytest.mark.parametrize("mode", ["on-publish", "no-ack"])
def test_it_ends_even_if_no_ack_follows_its_last_confirm(here, mode):
    fill(here)
    stored = {"dest_publish_properties": {"delivery_mode": 2}}
    shovel(here, here, here, ack_mode=mode, src_delete_after="queue-length", **stored)
    eventually(lambda: here.api.get("parameters", "shovel", here.vhost), [])
    assert here.amqp.drain("out") == BODIES


def test_with_an_empty_queue_it_deletes_itself_at_once(here, there):
    fill(there, [])
    shovel(here, there, here, src_delete_after="queue-length")
    eventually(lambda: here.api.get("parameters", "shovel", here.vhost), [])


@either_way
def test_its_status(here, there):
    fill(there)
    shovel(here, there, here)
    here.holds("out", len(BODIES))
    eventually(lambda: [it["state"] for it in here.api.get("shovels", here.vhost)], ["running"])
    [status] = here.api.get("shovels", here.vhost)
    facts = pick(status, "name", "vhost", "type", "src_protocol", "src_queue", "dest_queue")
    assert facts == ["move", here.vhost, "dynamic", "amqp091", "in", "out"]
    assert status["src_uri"] == there.uri().replace("guest:guest@", "")
    assert status["blocked_status"] == "running"
    shown = here.api.get("shovels", "vhost", here.vhost, "move")["value"]
    assert shown["src-queue"] == "in"
    assert shown["src-uri"] == (status["src_uri"] if here.is_warren else there.uri())

    here.api.delete("shovels", "vhost", here.vhost, "move", "restart")
    there.amqp.fill("in", b"after")
    here.holds("out", len(BODIES) + 1)
    here.api.delete("shovels", "vhost", here.vhost, "move")
    eventually(lambda: names(here.api.get("shovels", here.vhost)), [])


@pytest.mark.parametrize("way", ["pull", "push"])
def test_what_a_full_queue_refuses_is_tried_again(here, there, way):
    source, destination = (there, here) if way == "pull" else (here, there)
    # A delivery limit would drop a message that kept going back.
    fill(source, arguments={"x-queue-type": "quorum", "x-delivery-limit": 1})
    destination.amqp.queue({"x-max-length": 5, "x-overflow": "reject-publish"}, "out")
    shovel(here, source, destination)
    assert "refused" in here.link("blocked")["last_error"]
    consumer = destination.amqp.consume("out", auto_ack=True)
    assert [consumer.next().body for _ in BODIES] == BODIES
    eventually(lambda: pick(here.link(), "forwarded", "in_flight"), [len(BODIES), 0])


def test_a_retry_reaches_no_queue_here_that_has_room(here):
    full = here.amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    roomy = here.amqp.queue(bind=[("amq.fanout", "")])
    here.amqp.ch.queue_bind(full, "amq.fanout")
    fill(here, [b"1"])
    shovel(here, here, here, dest_exchange="amq.fanout")

    def tries():
        return here.api.get("vhosts", here.vhost).get("message_stats", {}).get("publish", 0) - 1

    eventually(lambda: tries() >= 3)
    assert here.amqp.drain(roomy) == [b"1"]


@pytest.mark.parametrize("way", ["local", "push"])
def test_what_no_amqp_publisher_may_say_holds_up_nothing(here, there, way):
    destination = here if way == "local" else there
    fill(here, [])
    sender = here.broker.raw_stomp({"host": here.vhost})
    for headers in [{"CC": "bob"}, {"BCC": "eve"}, {"reply-to": "amq.rabbitmq.reply-to"}, {}]:
        sender.transmit("SEND", {"destination": "/amq/queue/in", "own": "kept", **headers}, b"")
    here.holds("in", 4)
    shovel(here, here, destination)
    destination.holds("out", 4)
    for _ in range(4):
        props = destination.amqp.get("out").props
        assert (props.headers, props.reply_to) == ({"own": "kept"}, None)
    assert here.link()["failures"] == 0


def test_the_length_is_taken_when_both_ends_are_open(here, there):
    fill(here, [])
    there.cut()
    shovel(here, here, there, src_delete_after="queue-length")
    here.link("down")
    here.amqp.fill("in", *BODIES)
    failures = here.link("down")["failures"]
    eventually(lambda: here.link("down")["failures"] > failures)
    there.mend()
    there.holds("out", len(BODIES))


@pytest.mark.parametrize("way", ["pull", "push"])
def test_a_deleted_queue_is_declared_again_and_costs_no_message(here, there, way):
    source, destination = (there, here) if way == "pull" else (here, there)
    shovel(here, source, destination)
    here.link()
    for site, queue in [(destination, "out"), (source, "in")]:
        site.amqp.ch.queue_delete(queue)
        eventually(lambda: source.amqp.exists("in"))
        source.amqp.fill("in", *BODIES)
        destination.holds("out", len(BODIES))
        assert destination.amqp.drain("out") == BODIES


@pytest.mark.parametrize(
    "fields", [{"dest_predeclared": True}, {"dest_exchange": "out"}], ids=["queue", "exchange"]
)
def test_it_waits_for_a_destination_that_it_may_not_declare(here, there, fields):
    fill(here)
    shovel(here, here, there, **fields)
    here.fails_with("'out'")
    assert here.amqp.depth("in") == len(BODIES)
    there.cut()
    there.amqp.ch.exchange_declare("out", "fanout")
    there.amqp.queue(name="out", bind=[("out", "")])
    there.mend()
    there.holds("out", len(BODIES))


def test_the_next_address_is_tried(here, there):
    fill(there)
    shovel(here, there, here, src_uri=[f"amqp://{HOST}:1", there.uri()])
    here.holds("out", len(BODIES))
    assert here.link()["source"]["uri"] == there.uri().replace("guest:guest@", "")


def test_with_a_delay_of_0_it_does_not_reconnect_until_it_is_restarted(here, there):
    shovel(here, there, here, reconnect_delay=0)
    here.link()
    there.cut()
    link = here.link("down")
    there.mend()
    there.amqp.fill("in", b"1")
    assert here.link("down")["failures"] == 1
    here.api.post("links", here.vhost, link["id"], "restart", json={})
    here.holds("out", 1)
