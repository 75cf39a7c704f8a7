"""Explain: where a message would go, and why not."""

import random

import pytest

from helpers.api import pick

pytestmark = pytest.mark.warren_only


def way(explained):
    """Each step, as its kind, where it is or leads, and its outcome."""
    return [
        (it["kind"], it.get("destination", it.get("exchange", it.get("queue"))), it.get("outcome"))
        for it in explained["steps"]
    ]


def misses(explained):
    return [(it["queue"], it["cause"]) for it in explained["near_misses"]]


def test_it_follows_exchanges_and_publishes_nothing(api, vhost):
    api.exchange(vhost, "in", "topic")
    api.exchange(vhost, "out", "fanout")
    api.bind(vhost, ("e", "out"), "in", "a.#")
    api.bind(vhost, ("e", "in"), "out")
    api.queue(vhost, "q", bind=[("out", "")])
    explained = api.explain(vhost, "in", routing_key="a.b")
    assert explained["queues"] == ["q"]
    assert way(explained) == [
        ("exchange", "in", "matched"),
        ("binding", "out", "followed"),
        ("exchange", "out", "matched"),
        ("binding", "in", "followed"),
        ("binding", "q", "followed"),
        ("queue", "q", "accepted"),
    ]
    assert explained["steps"][-1]["text"] == "Queue 'q' takes it, and has no consumer."
    assert api.get("queues", vhost, "q")["messages"] == 0
    assert "message_stats" not in api.get("exchanges", vhost, "in")
    assert api.get("undelivered", vhost) == []


def test_its_queues_are_those_that_a_publish_reaches(api, vhost):
    rng, exchanges = random.Random(8), [f"x{n}" for n in range(5)]
    kinds = ["topic", "topic", "direct", "headers", "fanout"]
    for name, kind in zip(exchanges, kinds, strict=True):
        api.exchange(vhost, name, kind, {"alternate-exchange": rng.choice(exchanges)})

    def key(words):
        return ".".join(rng.choices(words, k=rng.randint(1, 3)))

    for n in range(8):
        binding = (rng.choice(exchanges[:4]), key("ab*#"), {"h": rng.randint(0, 2)})
        api.queue(vhost, f"q{n}", bind=[binding])
    for _ in range(3):
        api.bind(vhost, ("e", rng.choice(exchanges)), rng.choice(exchanges[:2]), key("ab*"))
    expected, reaches = {f"q{n}": [] for n in range(8)}, set()
    for n in range(40):
        exchange, address, headers = rng.choice(exchanges), key("ab"), {"h": rng.randint(0, 2)}
        asked = api.explain(vhost, exchange, routing_key=address, properties={"headers": headers})
        assert api.publish(vhost, exchange, address, str(n), headers=headers) == bool(
            asked["queues"]
        )
        reaches.add(len(asked["queues"]))
        for queue in asked["queues"]:
            expected[queue].append(str(n))
    assert len(reaches) > 2
    assert {q: [it["payload"] for it in api.browse(vhost, q)] for q in expected} == expected


def test_near_misses_name_their_queue_and_reason(api, vhost):
    keys = {"star": "plant.*", "slash": "plant/7/temp", "case": "Plant.#", "far": "billing.#"}
    for queue, key in keys.items():
        api.queue(vhost, queue, bind=[("amq.topic", key)])
    api.queue(vhost, "reached", bind=[("amq.topic", "#.temp"), ("amq.topic", "PLANT.#")])
    explained = api.explain(vhost, "amq.topic", routing_key="plant.7.temp")
    assert explained["queues"] == ["reached"]
    assert [pick(it, "queue", "routing_key", "reason") for it in explained["near_misses"]] == [
        ["slash", "plant/7/temp", "'plant/7/temp' has '/' where the separator '.' belongs."],
        ["case", "Plant.#", "'Plant.#' and 'plant.7.temp' differ in letter case."],
        [
            "star",
            "plant.*",
            "'*' matches one word only, so 'plant.*' does not fit the 3 words of 'plant.7.temp'; "
            "'#' matches any number.",
        ],
    ]


def test_a_header_of_another_type_is_a_near_miss(api, vhost):
    api.queue(vhost, "q", bind=[("amq.headers", "", {"version": 2})])
    explained = api.explain(
        vhost, "amq.headers", routing_key="", properties={"headers": {"version": "2"}}
    )
    assert explained["queues"] == [] and misses(explained) == [("q", "header_type")]
    assert 'the string "2", and the binding wants the integer 2' in str(explained["near_misses"])


def test_a_topic_is_explained_in_mqtts_terms(api, vhost, device):
    client = device(client_id="c")
    client.subscribe("plant/+")
    queue = "mqtt-subscription-c"
    explained = api.explain(vhost, "amq.topic", topic="plant/v1.2")
    assert pick(explained, "queues", "routing_key") == [[queue], "plant.v1.2"]
    assert explained["steps"][1]["topic"] == "plant/+"
    assert misses(api.explain(vhost, "amq.topic", topic="plant/7/temp")) == [(queue, "one_word")]
    assert way(api.explain(vhost, "amq.topic", topic="$SYS/x")) == [
        ("exchange", "amq.topic", "reserved")
    ]


def test_the_default_exchange_goes_by_the_names_of_queues(api, vhost):
    api.queue(vhost, "invoices")
    assert api.explain(vhost, "amq.default", routing_key="invoices")["queues"] == ["invoices"]
    explained = api.explain(vhost, "amq.default", routing_key="invoice")
    assert way(explained) == [("exchange", "", "unmatched")]
    assert misses(explained) == [("invoices", "spelling")]


def test_an_alternate_exchange_is_a_step_even_if_it_is_missing(api, vhost):
    api.exchange(vhost, "x", "direct", {"alternate-exchange": "gone"})
    assert way(api.explain(vhost, "x", routing_key="k")) == [
        ("exchange", "x", "unmatched"),
        ("alternate", "gone", None),
        ("exchange", "gone", "missing"),
    ]


def test_a_delay_is_followed_to_its_end(api, vhost):
    api.exchange(vhost, "later", "x-delayed-message", {"x-delayed-type": "direct"})
    api.queue(vhost, "q", bind=[("later", "k"), ("amq.topic", "a.b")])
    explained = api.explain(vhost, "later", routing_key="k", properties={"headers": {"x-delay": 9}})
    assert explained["queues"] == ["q"]
    assert explained["steps"][0]["text"] == "Exchange 'later' keeps it for 9 ms first."
    explained = api.explain(vhost, "amq.topic", topic="$delayed/5/a/b")
    assert pick(explained, "queues", "topic") == [["q"], "a/b"]
    assert api.get("exchanges", vhost, "later")["delayed"] == 0


def test_queues_that_would_not_take_it_say_so(api, vhost):
    arguments = {
        "drops": {"x-max-length": 1},
        "full": {"x-max-length": 1, "x-overflow": "reject-publish"},
        "seen": {"x-message-deduplication": True},
    }
    for queue, given in arguments.items():
        api.queue(vhost, queue, given, [("amq.fanout", "")])
    headers = {"x-deduplication-header": "one"}
    api.publish(vhost, "amq.fanout", "", headers=headers)
    explained = api.explain(vhost, "amq.fanout", routing_key="", properties={"headers": headers})
    assert explained["queues"] == ["drops"]
    assert [it[2] for it in way(explained)[-3:]] == ["displaces", "full", "duplicate"]


@pytest.mark.parametrize("argument", ["x-max-length", "x-message-ttl"])
def test_a_queue_that_keeps_nothing_says_so(api, vhost, argument):
    api.queue(vhost, "q", {argument: 0})
    explained = api.explain(vhost, "amq.default", routing_key="q")
    assert explained["queues"] == ["q"] and way(explained)[-1] == ("queue", "q", "fleeting")


@pytest.mark.parametrize(
    "properties", [{"user_id": "guest"}, {"reply_to": "/exchange/amq.fanout/k"}, {"reply_to": "q"}]
)
def test_a_users_permit_agrees_with_its_publish(api, vhost, log_in, properties):
    user = api.user(vhost, "management", write="^amq.direct$")
    question = {"routing_key": "k", "properties": properties}
    permit = api.explain(vhost, "amq.direct", user=user, **question)["user"]
    message = {**question, "payload": "", "payload_encoding": "string"}
    published = log_in(user).call("POST", "exchanges", vhost, "amq.direct", "publish", json=message)
    assert permit["may_publish"] == published.ok == (properties == {"reply_to": "q"})
    assert permit["reason"] == published.json().get("reason")


def test_it_says_whether_a_user_may_publish(api, vhost, log_in):
    api.exchange(vhost, "inner", "topic", internal=True)
    user, outsider = api.user(vhost, "management", write="^(amq.topic|inner)$"), api.user()
    api.limit_topics(vhost, user, write=r"^dev\.{client_id}$")

    def refusal(exchange, key, who=user, asker=api, **more):
        permit = asker.explain(vhost, exchange, routing_key=key, user=who, **more)["user"]
        assert permit["may_publish"] == (permit["reason"] is None) and permit["name"] == who
        return permit["reason"]

    assert refusal("amq.topic", "dev.7", client_id="7") is None
    assert "write access to topic 'dev.8'" in refusal("amq.topic", "dev.8", client_id="7")
    assert "write access to exchange 'amq.direct'" in refusal("amq.direct", "k")
    assert "internal" in refusal("inner", "k")
    assert "access to vhost" in refusal("amq.topic", "k", outsider)
    assert refusal("amq.topic", "k", "nobody") == "no user 'nobody'"
    assert "write access" in refusal("amq.direct", "k", asker=log_in(user))
    path, question = ("exchanges", vhost, "amq.topic", "explain"), {"routing_key": "k"}
    assert log_in(user).refusal(401, "POST", *path, json={**question, "user": "guest"})
    assert log_in(api.user(tags="management")).refusal(401, "POST", *path, json=question)


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ({}, "either routing_key or topic"),
        ({"routing_key": "a", "topic": "a"}, "either routing_key or topic"),
        ({"topic": "a/#"}, "topic:"),
        ({"routing_key": "a." * 2000}, "longer than the limit"),
        ({"routing_key": "a", "properties": {"priority": "high"}}, "priority"),
    ],
)
def test_a_bad_question_is_refused_with_its_fault(api, question, reason):
    path = ("exchanges", "/", "amq.topic", "explain")
    assert reason in api.refusal(400, "POST", *path, json=question)


def test_a_missing_exchange_is_not_found(api, name):
    path = ("exchanges", "/", name, "explain")
    assert f"no exchange '{name}'" in api.refusal(404, "POST", *path, json={"routing_key": ""})
