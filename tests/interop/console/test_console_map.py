"""The routing map, and explain on it."""

import re
from itertools import combinations

import pytest
from playwright.sync_api import expect

from helpers.amqp import dead_letter_to

pytestmark = pytest.mark.warren_only


def node(console, label):
    return console.page.get_by_role("link", name=re.compile(f"^{re.escape(label)},"))


def boxes(console):
    return console.page.locator(".node").evaluate_all(
        "all => all.map(it => it.getBoundingClientRect().toJSON())"
    )


def overlap(one, other):
    edges = [("left", "right"), ("top", "bottom")]
    return all(one[low] < other[high] and other[low] < one[high] for low, high in edges)


def test_explain_marks_a_near_miss_and_lights_a_path(console, api, vhost, amqp):
    amqp.queue(name="temps", bind=[("amq.topic", "plant.*.temp")])
    amqp.queue(name="other", bind=[("amq.topic", "invoices.#")])
    question = {"routing_key": "plant.7.oven.temp"}
    answer = api.post("exchanges", vhost, "amq.topic", "explain", json=question).json()
    console.open("map")
    console.fill({"Address": "plant.7.oven.temp"})
    console.press("Explain")
    console.shows("It would reach no queue.")
    console.shows(answer["near_misses"][0]["reason"])
    expect(node(console, "queue temps")).to_have_accessible_name(re.compile("near miss$"))
    expect(console.page.locator(".key.near")).to_have_text("plant.*.temp")

    console.fill({"Written as": "MQTT topic", "Address": "plant/7/temp"})
    console.press("More")
    console.fill({"As user": api.user(vhost, write="")})
    console.press("Explain")
    console.shows("It would reach 1 queue")
    console.page.reload()
    console.shows("may not publish there")
    expect(console.page.locator(".node.lit strong")).to_have_text(["amq.topic", "temps"])
    expect(console.page.locator(".edge.lit")).to_have_count(1)
    console.press("Clear")
    expect(console.page.locator(".sheet .lit")).to_have_count(0)


def test_explain_tells_a_header_of_another_type(console, amqp):
    amqp.queue(name="urgent", bind=[("amq.headers", "", {"level": 3})])
    console.open("map", exchange="amq.headers", routing_key="", headers='{"level":"3"}')
    expect(node(console, "queue urgent")).to_have_accessible_name(re.compile("near miss$"))
    console.fill({"Type of header": "number"})
    console.press("Explain")
    expect(node(console, "queue urgent")).to_have_accessible_name(re.compile("on the path$"))


def test_traffic_moves_on_a_map_that_stays_still(console, amqp, device):
    amqp.consume(amqp.queue(name="temps", bind=[("amq.topic", "plant.#")]), auto_ack=True)
    sensors = [device(client_id=f"sensor-{it}") for it in (1, 2)]
    for sensor in sensors:
        sensor.publish("plant/7/temp")
    console.page.emulate_media(reduced_motion="no-preference")
    console.open("map")
    chain = ["publisher sensor-*", "exchange amq.topic", "queue temps", "consumer guest"]
    expect(node(console, chain[0])).to_contain_text("MQTT \N{MULTIPLICATION SIGN} 2")
    before = boxes(console)
    lefts = [node(console, it).bounding_box()["x"] for it in chain]
    assert lefts == sorted(set(lefts))

    sensors[0].publish("plant/7/temp")
    console.refresh()
    expect(console.page.locator(".dots")).to_have_count(3)
    expect(node(console, "queue temps")).to_contain_text("/s")
    assert boxes(console) == before
    count_motions = "document.getAnimations().filter(it => it.animationName === 'flow').length"
    assert console.page.evaluate(count_motions) == 3
    console.page.emulate_media(reduced_motion="reduce")
    assert console.page.evaluate(count_motions) == 0

    node(console, "queue temps").press("Enter")
    expect(console.title).to_have_text("temps")


def test_cycles_alternates_and_dead_letters_are_drawn_without_overlap(console, api, vhost, amqp):
    amqp.ch.exchange_declare("rest", "fanout")
    amqp.ch.exchange_declare("orders", "topic", arguments={"alternate-exchange": "rest"})
    amqp.ch.exchange_bind("orders", "amq.topic", "order.#")
    amqp.ch.exchange_bind("amq.topic", "orders", "echo.#")
    amqp.queue(name="strays", bind=[("rest", "")])
    amqp.queue(dead_letter_to("strays"), "billing", [("orders", "order.paid")])
    amqp.queue({"x-dead-letter-exchange": "rest"}, "audit", [("amq.topic", "#"), ("orders", "#")])
    console.open("map")
    expect(console.page.locator(".edge.dead-letter")).to_have_count(2)
    expect(console.page.locator(".edge.alternate")).to_have_count(1)
    expect(console.page.locator(".edge.binding")).to_have_count(6)
    assert not any(overlap(*pair) for pair in combinations(boxes(console), 2))


def test_a_large_vhost_is_cut_down_and_explain_brings_in_what_it_needs(console, api, vhost):
    names = [f"q{it:02}" for it in range(40)]
    binding = {"source": "amq.direct", "destination_type": "queue"}
    definitions = {
        "queues": [{"name": it} for it in names],
        "bindings": [{**binding, "destination": it, "routing_key": it} for it in names],
    }
    api.post("definitions", vhost, json=definitions)
    console.open("map")
    queues = console.page.locator(".node.queue strong")
    console.shows("10 queues")
    expect(queues).to_have_count(30)
    left_out = min(set(names) - set(queues.all_text_contents()))
    console.fill({"Exchange": "amq.direct", "Address": left_out})
    console.press("Explain")
    expect(console.page.locator(".node.queue.lit strong")).to_have_text(left_out)
    console.press("Clear")
    console.fill({"Find queues": "q3"})
    expect(queues).to_have_text(names[30:])
