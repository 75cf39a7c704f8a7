"""What is done through one node holds on the others."""

import json

import pika
import pytest

from helpers import mqtt_packets as packets
from helpers.amqp import dead_letter_to
from helpers.api import names, payloads, pick
from helpers.bulk import assert_same
from helpers.common import eventually, unique

pytestmark = pytest.mark.warren_only
LASTING = {"clean": False, "SessionExpiryInterval": 3600}


def test_a_device_reaches_a_service_and_a_browser_on_other_nodes(nodes, name):
    a, b, c = nodes
    service, browser = b.amqp(), c.raw_json()
    consumer = service.consume(service.queue(bind=[("amq.topic", f"{name}.#")]))
    browser.subscribe(topic=f"{name}/#")
    a.mqtt().publish(f"{name}/temp", b"21.5")
    assert (consumer.next().body, browser.next()["topic"]) == (b"21.5", f"{name}/temp")


def test_a_publish_anywhere_follows_a_binding_once_that_is_acknowledged(nodes):
    clients = [node.amqp() for node in nodes]
    queue = clients[0].queue()
    for number in range(60):
        binder, publisher, key = clients[number % 3], clients[(number + 1) % 3], unique()
        binder.ch.queue_bind(queue, "amq.direct", key)
        publisher.publish("amq.direct", key, mandatory=True)
        binder.ch.queue_unbind(queue, "amq.direct", key)
        with pytest.raises(pika.exceptions.UnroutableError):
            publisher.publish("amq.direct", key, mandatory=True)
    assert clients[2].depth(queue) == 60


def test_users_and_policies_are_the_same_everywhere(nodes):
    a, b, c = nodes
    vhost = a.api().vhost()
    user = b.api().user(vhost)
    a.api().put("policies", vhost, "one", json={"pattern": "", "definition": {"max-length": 1}})
    client = c.amqp(vhost, user, "secret")
    client.fill(client.queue(name="q"), b"1", b"2")
    assert client.drain("q") == [b"2"]
    a.api().delete("users", user)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        client.until(lambda: False)
    exports = [node.api().get("definitions") for node in nodes]
    assert exports[0] == exports[1] == exports[2]


def test_a_session_moves_with_its_client(nodes, name):
    a, b, c = nodes
    first = a.mqtt(5, name, manual_ack=True, **LASTING)
    first.subscribe(name, 2)
    c.mqtt().publish(name, b"unacknowledged")
    first.next()
    second = b.mqtt(5, name, **LASTING)
    assert first.ended() == "Session taken over" and second.session_present
    assert [(it.payload, it.dup) for it in second.collect(1)] == [(b"unacknowledged", True)]
    second.close()
    eventually(lambda: [it["client_id"] for it in c.api().get("sessions", name=name)], [name])
    a.mqtt().publish(name, b"while away", 2)
    assert [it.payload for it in c.mqtt(5, name, **LASTING).collect(1)] == [b"while away"]


def test_a_shared_subscription_gives_each_message_to_one_member(nodes, name):
    members = [node.mqtt() for node in nodes]
    for member in members:
        member.subscribe(f"$share/g/{name}")
    publisher = nodes[0].mqtt()
    for number in range(30):
        publisher.publish(name, str(number))
    eventually(lambda: sum(member.inbox.qsize() for member in members), 30)
    shares = [member.payloads(member.inbox.qsize()) for member in members]
    assert all(shares) and sorted(int(it) for share in shares for it in share) == list(range(30))


def test_retained_messages_and_wills(nodes, name):
    a, b, c = nodes
    a.mqtt().publish(name, b"state", retain=True)
    watcher = b.mqtt()
    watcher.subscribe(name)
    assert [(it.payload, it.retain) for it in watcher.collect(1)] == [(b"state", True)]
    c.mqtt(will=(name, b"gone", 1)).drop()
    assert [it.payload for it in watcher.collect(1)] == [b"gone"]


def test_the_later_of_a_sessions_retained_messages_stays(nodes, name):
    device, watcher = nodes[0].device(keep=True), nodes[1].device()
    for number in range(1, 11):
        old = packets.publish(5, f"{name}/{number}", b"old", 2, number, retain=True)
        device.send(old, packets.publish(5, f"{name}/{number}", b"new", 1, 99, retain=True))
        device.read(), device.read(), device.release(number)
    assert watcher.subscribe(f"{name}/#").payloads() == 10 * [b"new"]


def test_a_full_queue_refuses_exactly_once_messages_from_any_node(nodes, name):
    amqp = nodes[0].amqp()
    queue = amqp.queue(
        {"x-max-length": 2, "x-overflow": "reject-publish"}, bind=[("amq.topic", name)]
    )
    for device in [node.device() for node in nodes]:
        assert [device.offer(name, qos=2).code for _ in range(4)] == [0, 0, 0x83, 0x83]
        amqp.ch.queue_purge(queue)


def test_an_exclusive_queue_is_locked_everywhere_and_gets_replies(nodes):
    owner, other = nodes[0].amqp(), nodes[1].amqp()
    queue = owner.ch.queue_declare("", exclusive=True).method.queue
    with other.channel_error(405) as channel:
        channel.basic_get(queue)
    other.publish("", queue, b"reply", mandatory=True)
    assert owner.get(queue).body == b"reply"
    owner.conn.close()
    assert not other.exists(queue)


@pytest.mark.parametrize("length", [10, 400])
def test_a_reply_address_works_from_any_node(nodes, name, length):
    a, b, c = nodes
    service, device, topic = b.amqp(), a.mqtt(), name + "r" * length
    queue = service.queue(bind=[("amq.topic", name)])
    device.subscribe(topic)
    device.publish(name, ResponseTopic=topic)
    c.amqp().publish("", service.get(queue).props.reply_to, b"pong", mandatory=True)
    assert device.next().payload == b"pong"


def test_a_direct_reply_crosses_nodes(nodes):
    caller, service = nodes[0].amqp(), nodes[1].amqp()
    replies, queue = (
        caller.consume("amq.rabbitmq.reply-to", ch=caller.ch, auto_ack=True),
        service.queue(),
    )
    caller.publish("", queue, reply_to="amq.rabbitmq.reply-to")
    service.publish("", service.get(queue).props.reply_to, b"pong")
    assert replies.next().body == b"pong"


def test_a_transaction_spans_groups(nodes):
    amqp = nodes[0].amqp()
    source, *targets = [amqp.queue() for _ in range(4)]
    amqp.fill(source, b"job")
    channel = amqp.conn.channel()
    channel.tx_select()
    tag = amqp.get(source, auto_ack=False, ch=channel).method.delivery_tag
    for end, expected in [(channel.tx_rollback, []), (channel.tx_commit, [b"result"])]:
        channel.basic_ack(tag)
        for target in targets:
            channel.basic_publish("", target, b"result", pika.BasicProperties(delivery_mode=2))
        end()
        assert [nodes[1].amqp().drain(target) for target in targets] == 3 * [expected]
    channel.close()
    assert amqp.depth(source) == 0


def test_a_shared_prefetch_holds_for_queues_on_several_nodes_and_keeps_their_order(nodes):
    amqp, bodies = nodes[0].amqp(), [b"%02d" % number for number in range(12)]
    queues, channel = [amqp.queue() for _ in range(3)], amqp.conn.channel()
    channel.basic_qos(prefetch_count=2, global_qos=True)
    for queue in queues:
        amqp.fill(queue, *bodies)
    consumers = [amqp.consume(queue, ch=channel) for queue in queues]

    def taken():
        return sum(len(it.got) for it in consumers)

    for acked in range(36):
        amqp.until(taken, min(36, acked + 2))
        if acked < 4:
            amqp.until(lambda: sum(map(amqp.depth, queues)), 34 - acked)
        channel.basic_ack(acked + 1)
    assert [it.bodies for it in consumers] == 3 * [bodies]
    assert not any(got.method.redelivered for it in consumers for got in it.got)


def test_a_backlog_keeps_its_order_through_another_node(nodes, name):
    nodes[0].topic_queue(name)
    nodes[1].publisher("mqtt", name).publish(20_000)
    assert_same(nodes[2].drain(name), range(20_000))


def test_dead_letters_are_browsed_and_redriven_from_any_node(nodes):
    amqp = nodes[0].amqp()
    dead = amqp.queue()
    queue = amqp.queue({"x-max-length": 2, **dead_letter_to(dead)})
    amqp.fill(queue, b"1", b"2", b"3", b"4", b"5")
    eventually(lambda: amqp.depth(dead), 3)
    assert [payloads(node.api().browse("/", dead)) for node in nodes] == 3 * [["1", "2", "3"]]
    amqp.drain(queue)
    assert [node.api().redrive("/", dead)["redriven"] for node in nodes] == [2, 0, 0]
    assert (amqp.drain(queue), amqp.drain(dead)) == ([b"1", b"2"], [b"3"])


def test_the_api_shows_the_whole_cluster_from_any_node(nodes):
    vhost = nodes[0].api().vhost()
    clients = [node.amqp(vhost) for node in nodes for _ in range(2)]
    queues = [client.queue() for client in clients]
    for client, queue in zip(clients, queues, strict=True):
        client.consume(queue, prefetch=1)
        client.fill(queue, b"1", b"2", b"3")
    views = []
    for api in [node.api() for node in nodes]:
        pages = [
            api.get("vhosts", vhost, "connections", page=page, page_size=4, sort="node")
            for page in (1, 2)
        ]
        connections = pages[0]["items"] + pages[1]["items"]
        assert [it["node"] for it in connections] == list("aabbcc") and pages[1]["total_count"] == 6
        views.append(names(connections))
        assert {it["channel_details"]["node"] for it in api.get("consumers", vhost)} == set("abc")
        assert [it["messages"] for it in api.get("queues", vhost)] == 6 * [3]
        for queue in queues:
            shown = api.get("queues", vhost, queue)
            assert (len(shown["consumer_details"]), sorted(shown["members"])) == (1, list("abc"))
        for channel in api.get("vhosts", vhost, "channels"):
            consumers = api.get("channels", channel["name"])["consumer_details"]
            assert len(consumers) == channel["consumer_count"]
        assert api.get("vhosts", vhost)["message_stats"]["publish"] == 18
        assert api.get("exchanges", vhost, "amq.default")["message_stats"]["publish_in"] == 18
        [crowd] = api.get("map", vhost)["consumers"]
        assert (crowd["connections"], sorted(crowd["queues"])) == (6, sorted(queues))
        assert [
            pick(api.get("nodes", it), "name", "running") for it in names(api.get("nodes"))
        ] == [[it, True] for it in "abc"]
        assert {it["node"] for it in api.get("overview")["listeners"]} == set("abc")
    assert views[0] == views[1] == views[2]

    nodes[0].api().delete("connections", views[0][-1])
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        clients[-1].until(lambda: False)
    eventually(lambda: names(nodes[1].api().get("disconnects", vhost)), views[0][-1:])


def test_another_node_tells_a_user_no_more_than_its_own(nodes):
    a, b, _ = nodes
    vhost = a.api().vhost()
    user = a.api().user(vhost, "management", read="^$")
    b.amqp(vhost, user, "secret")
    queues = [b.amqp(vhost).queue() for _ in range(3)]
    api = a.api(user, "secret")
    assert [it["user"] for it in api.get("connections")] == [user]
    assert {api.status("queues", vhost, queue, "messages") for queue in queues} == {401}
    assert api.status("cluster") == 401 and a.page("/part/tally").status_code == 404
    monitor = a.api(a.api().user(tags="monitoring"), "secret")
    assert monitor.status("cluster") == 200
    assert monitor.call("PUT", "cluster", "nodes", "b", "drain").status_code == 401


def test_a_tap_sees_what_is_published_on_any_node(nodes):
    api = nodes[0].api()
    vhost = api.vhost()
    with api.http.get(f"{api.url}exchanges/{vhost}/amq.direct/tap", stream=True) as response:
        events = map(json.loads, response.iter_lines(chunk_size=None))
        assert next(events) == {"event": "open"}
        for node in nodes:
            node.amqp(vhost).publish("amq.direct", node.name)
            assert next(it for it in events if it["event"] != "alive")["routing_key"] == node.name


def test_metrics_count_nodes_and_groups(nodes):
    texts = [node.page("/metrics").text.splitlines() for node in nodes]
    for lines in texts:
        assert 'warren_cluster_nodes{state="serving"} 3' in lines
        assert {"warren_cluster_ready 1", "warren_cluster_groups_without_leader 0"} <= set(lines)
    led = [it for lines in texts for it in lines if it.startswith("warren_cluster_groups_led ")]
    assert sum(int(it.split()[1]) for it in led) == 11


def test_a_message_crosses_once_however_many_wait_for_it(make, name):
    cluster = make(is_relayed=True).start()
    a, b, _ = cluster
    subscribers = [b.raw_json() for _ in range(20)]
    for subscriber in subscribers:
        subscriber.subscribe(topic=name)
    before, size = cluster.bytes_between(a, b), 1 << 20
    a.mqtt().publish(name, b"x" * size, 0)
    for subscriber in subscribers:
        assert subscriber.next()["topic"] == name
    assert size < cluster.bytes_between(a, b) - before < 2 * size
