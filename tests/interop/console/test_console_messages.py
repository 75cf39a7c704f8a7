"""Following a message: through a queue, a tap and the topic tree, and where it was lost."""

import re

import pytest
from playwright.sync_api import expect

from helpers.amqp import dead_letter_to
from helpers.common import eventually

pytestmark = pytest.mark.warren_only


def test_a_new_queue_is_bound_and_an_mqtt_message_arrives_in_it(console, api, vhost, device):
    console.open("queues")
    console.shows("No queues yet")
    console.press("New queue")
    console.fill({"Name": "readings"})
    console.add_pair("argument", "x-max-length", "100")
    console.submit("Create")
    expect(console.title).to_have_text("readings")
    assert api.get("queues", vhost, "readings")["arguments"]["x-max-length"] == 100

    console.link("Bindings").click()
    console.press("New binding")
    console.fill({"From exchange": "amq.topic", "Binding key": "plant.*.temp"})
    console.submit("Bind")
    expect(console.row("amq.topic")).to_contain_text("plant.*.temp")

    console.link("Messages").click()
    console.shows("No message is waiting")
    device().publish("plant/7/temp", b'{"id":12345678901234567890,"at":[]}')
    expect(console.rows).to_contain_text(["plant.7.temp"])
    expect(console.tile("Ready")).to_have_text("1")
    console.rows.get_by_role("button").click()
    expect(console.dialog).to_contain_text("plant/7/temp")
    payload = console.dialog.locator("pre").text_content()
    assert payload == '{\n  "id": 12345678901234567890,\n  "at": []\n}'


def test_browsing_turns_pages_and_disturbs_nothing(console, amqp):
    bodies = [b"\0\xffAB", b"x" + "é".encode() * 10_000, *(b"job %d" % it for it in range(3, 31))]
    amqp.fill(amqp.queue(name="jobs"), *bodies)
    console.open_queue("jobs", tab="messages")
    console.shows("1 to 25 of 30")
    for row, text in enumerate(["00 ff 41 42", "the first 16 KiB of 19.5 KiBxéé"]):
        console.rows.nth(row).get_by_role("button").click()
        expect(console.dialog).to_contain_text(text)
        console.press("Close")
    console.press("Next")
    expect(console.column(3)).to_have_text([f"job {it}" for it in range(26, 31)])
    assert amqp.drain_with_flags("jobs") == [(body, False) for body in bodies]


def test_dead_letters_are_browsed_and_redriven(console, amqp):
    amqp.queue(name="failed")
    amqp.fill(amqp.queue(dead_letter_to("failed"), name="jobs"), b"a", b"b", b"c")
    for _ in range(3):
        amqp.ch.basic_reject(amqp.get("jobs", auto_ack=False).method.delivery_tag, requeue=False)
    eventually(lambda: amqp.depth("failed"), 3)
    amqp.fill("failed", b"never died")

    console.open_queue("failed", tab="messages")
    expect(console.row("rejected in jobs")).to_have_count(3)
    console.press("Redrive")
    console.fill({"How many": "1"})
    console.submit("Redrive")
    console.shows("Redrove 1 message.")
    assert amqp.drain("jobs") == [b"a"]

    console.press("Redrive")
    console.submit("Redrive")
    console.shows("Redrove 2 messages. 1 left.")
    console.shows("1 skipped")
    expect(console.column(3)).to_have_text(["never died"])
    assert amqp.drain("jobs") == [b"b", b"c"]


def test_publishing_sends_typed_headers_and_explains_a_miss(console, amqp):
    amqp.queue(name="temps", bind=[("amq.topic", "plant.*.temp")])
    console.open("publish")
    console.fill({"Address": "plant/7/temp", "Payload": "AP8=", "Base64": True})
    console.add_pair("header", "try", "three", "number")
    console.press("Publish")
    console.shows('The value of "try" must be a number.')
    console.fill({"Value of header": "3"})
    console.press("Publish")
    console.shows("it reached no queue")
    expect(console.page.get_by_role("list", name="Near misses")).to_contain_text("temps")

    console.page.get_by_text("Properties").click()
    console.fill({"Written as": "MQTT topic", "Correlation id": "c-1"})
    console.press("Publish")
    console.shows("Published and routed.")
    _, properties, body = amqp.get("temps")
    assert (body, properties.headers, properties.correlation_id) == (b"\0\xff", {"try": 3}, "c-1")


def test_a_tap_shows_what_matches_and_where_it_went(console, amqp, device):
    amqp.queue(name="temps", bind=[("amq.topic", "plant.*.temp")])
    console.open("tap")
    console.fill({"Written as": "MQTT topic", "Address": "plant/#"})
    console.press("Start")
    console.shows("Listening")
    sensor = device(client_id="sensor-7")
    for topic in ("plant/7/temp", "office/door", "plant/7/rpm"):
        sensor.publish(topic, b"21")
    expect(console.column(3)).to_have_text(["plant/7/rpm", "plant/7/temp"])
    expect(console.column(5)).to_have_text(["unroutable", "temps"])
    expect(console.rows.first).to_contain_text("sensor-7")

    console.press("Pause")
    sensor.publish("plant/8/temp", b"22")
    console.shows("3 messages")
    expect(console.rows).to_have_count(2)
    console.press("Resume")
    expect(console.rows).to_have_count(3)
    assert amqp.drain("temps") == [b"21", b"22"]


def test_the_topic_tree_merges_retained_and_live_values(console, api, vhost, device):
    sensor = device()
    sensor.publish("plant/10/state", b"running", retain=True)
    console.open("topics")
    expect(console.row("state")).to_contain_text("running")
    expect(console.main.get_by_text("live", exact=True)).to_be_visible()
    sensor.publish("plant/9/temp", b"21")
    sensor.publish("plant/9/temp", b"22")
    expect(console.column(1)).to_have_text(["plant", "9", "temp", "10", "state"])
    expect(console.column(2)).to_have_text(["", "", "22", "", "running"])

    console.press("Delete", console.row("state"))
    console.submit("Delete")
    expect(console.column(1)).to_have_text(["plant", "9", "temp"])
    assert api.get("exchanges", vhost, "amq.topic", "retained") == []
    console.press("plant")
    expect(console.column(1)).to_have_text(["plant"])

    sensor.publish("plant/9/state", b"idle", retain=True)
    console.fill({"Start below": "plant/9"})
    console.press("Show")
    expect(console.column(1)).to_have_text(["state"])


def test_retained_messages_are_filtered_and_deleted(console, api, vhost, device):
    sensor = device()
    for topic in ("door/1", "door/2", "lamp/1"):
        sensor.publish(topic, b"on", retain=True)
    console.open_exchange("amq.topic", tab="retained")
    expect(console.rows).to_have_count(3)
    console.fill({"Topic filter": "door/+"})
    console.press("Filter")
    expect(console.column(1)).to_have_text(["door/1", "door/2"])
    console.press("Delete matching")
    console.submit("Delete")
    console.shows("Deleted 2 retained messages")
    assert [it["topic"] for it in api.get("exchanges", vhost, "amq.topic", "retained")] == [
        "lamp/1"
    ]


def test_delayed_messages_are_cancelled(console, api, vhost, device):
    sensor = device()
    for hours in (3, 2, 4):
        sensor.publish(f"$delayed/{hours * 3600}/lamp/{hours}", b"off")
    console.open_exchange("amq.topic", tab="delayed")
    expect(console.column(1)).to_have_text(["in 2 h", "in 3 h", "in 4 h"])
    console.press("Cancel", console.row("lamp.3"))
    console.submit("Drop")
    expect(console.column(2)).to_have_text(["lamp.2", "lamp.4"])
    console.press("Cancel all")
    console.submit("Drop")
    console.shows("No delayed messages")
    assert api.get("exchanges", vhost, "amq.topic", "delayed") == []


def test_undelivered_messages_have_reasons_and_lead_to_the_map(console, api, vhost, amqp, device):
    amqp.fill(amqp.queue({"x-max-length": 1}, name="short"), b"old", b"new")
    amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"}, "full", [("amq.topic", "full")])
    sensor = device()
    sensor.publish("full", b"no room")
    sensor.publish("nobody/listens", b"hello")
    console.open("undelivered")
    expect(console.column(1)).to_have_text(["unroutable", "refused", "dropped"])
    expect(console.rows).to_contain_text([it["reason"] for it in api.get("undelivered", vhost)])
    console.fill({"Kind": "Unroutable"})
    expect(console.rows).to_have_text([re.compile("nobody.listens")])
    console.link("Explain").click()
    console.shows("It would reach no queue.")
    expect(console.field("Address")).to_have_value("nobody/listens")
