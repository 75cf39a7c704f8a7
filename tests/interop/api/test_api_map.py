"""The routing map, and the other figures that the console draws."""

import pytest
import requests

from helpers.api import names, pick
from helpers.common import WAIT, eventually

pytestmark = pytest.mark.warren_only


def test_the_map_joins_publishers_to_consumers(api, vhost, device, connect):
    api.exchange(vhost, "dlx", "fanout")
    api.exchange(vhost, "inner", "fanout", {"alternate-exchange": "amq.direct"})
    api.bind(vhost, ("e", "inner"), "amq.topic", "plant.#")
    api.queue(vhost, "q", {"x-dead-letter-exchange": "dlx"}, [("inner", "")])
    consumer = connect(vhost, client_properties={"connection_name": "historian"}).consume("q")
    for n in range(3):
        device(client_id=f"sensor-{n}").publish(f"plant/{n}")
        consumer.next()

    def clients():
        drawn = api.get("map", vhost)
        fields = ["protocol", "name", "connections"]
        return [pick(it, *fields, "exchanges") for it in drawn["publishers"]] + [
            pick(it, *fields, "queues", "delivered") for it in drawn["consumers"]
        ]

    published = [{"name": "amq.topic", "published": 3}]
    eventually(clients, [["MQTT", "sensor-*", 3, published], ["AMQP", "historian", 1, ["q"], 3]])
    drawn = api.get("map", vhost)
    assert sorted(names(drawn["exchanges"])) == ["amq.direct", "amq.topic", "dlx", "inner"]
    assert sorted(pick(it, "source", "destination") for it in drawn["bindings"]) == [
        ["amq.topic", "inner"],
        ["inner", "q"],
    ]
    assert pick(drawn["queues"][0], "published", "delivered", "dead_letter_exchange") == [
        3,
        3,
        "dlx",
    ]
    assert [it["user"] for it in api.get("vhosts", vhost, "connections", search="HISTOR")] == [
        "guest"
    ]
    assert [it["source"] for it in api.get("bindings", vhost, search="plant")] == ["amq.topic"]

    protocols = {it["name"]: it for it in api.get("overview")["protocols"]}
    assert list(protocols) == ["AMQP", "MQTT", "STOMP", "JSON", "HTTP"]


def test_the_map_keeps_to_its_limit_and_says_what_it_left_out(api, vhost):
    for n in range(6):
        api.queue(vhost, f"q{n}", bind=[("amq.direct", f"k{n}")])
    api.publish(vhost, "amq.direct", "k4")
    drawn = api.get("map", vhost, limit=2)
    assert names(drawn["queues"]) == ["q4", "q0"] and drawn["omitted"]["queues"] == 4
    drawn = api.get("map", vhost, limit=1, name="Q1", queue=["q5", "none"], exchange="amq.match")
    assert names(drawn["queues"]) == ["q5", "q1"]
    assert names(drawn["exchanges"]) == ["amq.match", "amq.direct"]
    assert "200" in api.refusal(400, "GET", "map", vhost, limit=201)


def test_the_overview_counts_by_protocol(api, vhost, device, connect, log_in):
    user = api.user(vhost, "management")
    api.queue(vhost, "q", bind=[("amq.topic", "a")])
    device(user, password="secret").publish("a")
    api.publish(vhost, "amq.topic", "b")
    connect(vhost).get("q")
    theirs = log_in(user)

    def counts():
        return {
            it["name"]: [it["connections"], *pick(it["message_stats"], "publish", "deliver_get")]
            for it in theirs.get("overview")["protocols"]
        }

    idle = {"STOMP": [0, 0, 0], "JSON": [0, 0, 0]}
    eventually(counts, {"AMQP": [0, 0, 1], "MQTT": [1, 1, 0], "HTTP": [0, 1, 0], **idle})
    assert theirs.get("overview")["alarms"] == []


def test_the_console_is_served_without_a_login_under_a_strict_policy(api, opened):
    http, root = opened(requests.Session()), api.url.removesuffix("api/")
    http.trust_env = False
    page = http.get(root, timeout=WAIT)
    assert page.status_code == 200 and page.headers["content-type"].startswith("text/html")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    known = {"if-none-match": page.headers["etag"]}
    assert http.get(root, headers=known, timeout=WAIT).status_code == 304
    for name in ("none.js", "..%2FCargo.toml"):
        assert http.get(f"{root}console/{name}", timeout=WAIT).status_code == 404
