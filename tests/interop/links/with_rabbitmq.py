"""What only RabbitMQ can show. Only tests/other-brokers collects this file."""

from sites import UPSTREAM, shovel

from helpers.common import eventually


def test_a_routing_key_that_is_not_utf8(here, there):
    there.amqp.queue(name="in", bind=[("amq.fanout", "")])
    there.amqp.publish("amq.fanout", b"caf\xe9", b"1")
    queue = here.amqp.queue(bind=[("amq.fanout", "")])
    shovel(here, there, here, dest_queue=None)
    assert here.amqp.get(queue).method.routing_key == "caf\ufffd"


def test_an_upstream_without_the_federation_plugin(here, own):
    there = own("rabbitmq", "", ["mqtt"])
    queue = here.amqp.queue(bind=[("amq.direct", "k")])
    here.federate("^amq.direct$", there, reconnect_delay=1)
    there.wants("amq.direct", "k")
    there.amqp.publish("amq.direct", "k", b"1")
    assert here.amqp.get(queue).body == b"1"


def test_rabbitmq_imports_and_runs_the_links_of_an_export(own, there):
    warren, rabbit = own(), own("rabbitmq")
    user = warren.api.user("/", "policymaker")
    warren.api.http.auth = user, "secret"
    shovel(warren, warren, warren)
    warren.federate("^amq.direct$", there)
    export = warren.broker.api().get("definitions")
    assert {it["author"] for it in export["parameters"] + export["policies"]} == {user}
    rabbit.api.post("definitions", json={key: export[key] for key in ("parameters", "policies")})
    rabbit.federates()
    eventually(lambda: [it["state"] for it in rabbit.api.get("shovels")], ["running"])
    assert rabbit.api.get("parameters", UPSTREAM, "/", "up")["value"] == {"uri": there.uri()}
