"""Virtual hosts share nothing, whatever the protocol."""

import pytest

from helpers.endpoints import PROTOCOLS
from helpers.warren import serving

pytestmark = pytest.mark.warren_only


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("warren"), 'vhosts = ["a"]') as warren:
        yield warren.ports


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_messages_stay_in_their_virtual_host(endpoint, name, protocol):
    tenant, default, witness = endpoint(protocol, "a"), endpoint(protocol), endpoint("amqp", "a")
    for side in (tenant, default, witness):
        side.subscribe(name)
    for side, body in [(tenant, b"tenant"), (default, b"default"), (tenant, b"tenant again")]:
        side.publish([name], body)
    assert default.next() == ([name], b"default")
    for side in (tenant, witness):
        assert [side.next(), side.next()] == [([name], b"tenant"), ([name], b"tenant again")]


def test_queues_and_exchanges_belong_to_one_virtual_host(amqp, connect, name):
    tenant = connect("a")
    for side in (amqp, tenant):
        side.queue(name=name, bind=[("amq.direct", name)])
    amqp.publish("amq.direct", name, b"default")
    tenant.publish("amq.direct", name, b"tenant")
    assert (amqp.drain(name), tenant.drain(name)) == ([b"default"], [b"tenant"])
    assert not tenant.exists(amqp.exchange("fanout"), "exchange")


def test_mqtt_client_ids_belong_to_one_virtual_host(mqtt, name):
    tenant, default = mqtt(client_id=name, user="a:guest"), mqtt(client_id=name)
    for client in (tenant, default):
        client.subscribe(name)
    for client, payload in ((tenant, b"tenant"), (default, b"default"), (tenant, b"tenant again")):
        client.publish(name, payload)
    assert (tenant.payloads(2), default.payloads(1)) == ([b"tenant", b"tenant again"], [b"default"])


def test_stomp_declares_its_queue_in_the_virtual_host_of_the_host_header(
    stomp, amqp, connect, name
):
    stomp("a").send(f"/queue/{name}", b"tenant")
    assert connect("a").get(name).body == b"tenant"
    assert not amqp.exists(name)


def test_mqtt_login_to_a_missing_virtual_host_is_refused(mqtt):
    assert mqtt(user="absent:guest", refused=True).reason.is_failure


def test_json_login_to_a_missing_virtual_host_is_refused(ws_json):
    page = ws_json()
    page.error("connect", user="guest", password="guest", vhost="absent")
    assert page.wire.read_to_end() == b""
