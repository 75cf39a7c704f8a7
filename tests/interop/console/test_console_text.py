"""What clients choose is shown as text, and names any thing that it can name."""

import pytest
from playwright.sync_api import expect

from helpers.api import names

pytestmark = pytest.mark.warren_only

HTML = '<img src=x onerror="alert(1)"><i>it'


def test_a_name_a_header_and_a_payload_of_html_stay_text(console, amqp, device):
    def assert_text(locator):
        expect(locator).to_contain_text(HTML)
        expect(console.page.locator("img[src=x], i:not(.pulse)")).to_have_count(0)

    amqp.queue(name=HTML, bind=[("amq.topic", HTML)])
    amqp.publish("amq.topic", HTML, HTML.encode(), headers={HTML: "<i>value", "x-retain": True})
    device(client_id=HTML).publish(HTML + "!", HTML.encode())

    console.open("queues")
    console.link(HTML).click()
    assert_text(console.title)
    console.link("Messages").click()
    console.press(HTML)
    assert_text(console.dialog.locator("pre"))
    assert_text(console.dialog.get_by_role("listitem").filter(has_text="<i>value"))
    console.press("Close")
    console.press("Purge")
    assert_text(console.dialog)

    console.open("map", routing_key=HTML)
    for part in (".node.queue", ".node.publisher.mqtt", ".key", ".notice"):
        assert_text(console.main.locator(part))
    for section in ("Topics", "Undelivered", "Connections"):
        console.link(section).click()
        expect(console.title).to_have_text(section)
        assert_text(console.row(HTML))


def test_odd_names_have_pages_of_their_own(console, api, vhost):
    shown = {"a/b?c=d&e#f": None, "100%25 +": None, "é" * 127: None}
    shown["txt.\N{RIGHT-TO-LEFT OVERRIDE}exe"] = r"txt.\u{202e}exe"
    for name in shown:
        api.put("queues", vhost, name)
    console.open("queues")
    for name, text in shown.items():
        console.link(text or name).click()
        expect(console.title).to_have_text(text or name)
        console.press("Delete")
        console.submit("Delete")
        assert name not in names(api.get("queues", vhost))


def test_a_name_of_dots_is_refused_instead_of_leading_elsewhere(console, api, vhost, amqp):
    amqp.queue(name="..")
    amqp.queue(name="plain", bind=[("amq.direct", "..")])
    changes = []
    console.page.on("request", lambda it: it.method != "GET" and changes.append(it.url))
    console.open("queues")
    console.press("New queue")
    console.fill({"Name": "."})
    console.press("Create")
    console.shows('A browser cannot address the name "."')
    console.press("Cancel")
    console.link("..").click()
    console.shows('A browser cannot address the name ".."')
    assert changes == []

    console.open_queue("plain", tab="bindings")
    console.press("Unbind")
    console.submit("Unbind")
    assert [it["source"] for it in api.get("queues", vhost, "plain", "bindings")] == [""]


def test_an_integer_of_64_bits_keeps_its_digits(console, amqp):
    amqp.queue(name="q")
    amqp.publish("", "q", b"big", headers={"id": 2**53 + 1})
    console.open_queue("q", tab="messages")
    console.press("big")
    expect(console.dialog).to_contain_text("9007199254740993")
