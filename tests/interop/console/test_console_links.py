"""The page of the links."""

import json

import pytest
from playwright.sync_api import expect

from helpers.common import HOST

pytestmark = pytest.mark.warren_only


def test_a_shovel_is_defined_watched_restarted_and_deleted(console, amqp, vhost):
    amqp.fill(amqp.queue(name="in"), b"1", b"2", b"3")
    console.open("links")
    console.shows("No link yet")
    console.link("a shovel").click()
    console.press("New shovel")
    value = {f"{side}-uri": f"amqp:///{vhost}" for side in ("src", "dest")} | {"src-queue": "in"}
    console.tolerate("400")
    console.fill({"Name": "<b>move</b>", "Definition": json.dumps(value | {"dest-quue": "out"})})
    console.press("Save")
    console.shows("dest-quue: there is no such field")
    console.fill({"Definition": json.dumps(value | {"dest-queue": "out"})})
    console.submit("Save")
    assert amqp.get("out").body == b"1"

    console.open("links", tab="state")
    row = console.row("<b>move</b>")
    expect(row).to_contain_text("running")
    expect(row.get_by_role("cell", name="3", exact=True)).to_be_visible()
    console.press("Restart", within=row)
    console.submit("Restart")
    expect(row.get_by_role("cell", name="3", exact=True)).to_have_count(0)

    console.open("links", tab="shovel")
    console.press("Delete", within=row)
    console.submit("Delete")
    console.shows("No shovel yet")


def test_the_last_error_is_shown_and_no_password(console, api, vhost):
    topics = [{"filter": "#", "direction": "out"}]
    value = {"uri": f"mqtt://ann:hunter2@{HOST}:1", "topics": topics}
    api.put("parameters", "mqtt-bridge", vhost, "uplink", json={"value": value})
    for tab, text in [("state", "Connection refused"), ("mqtt-bridge", f"mqtt://{HOST}:1")]:
        console.open("links", tab=tab)
        expect(console.row("uplink")).to_contain_text(text)
        expect(console.main).not_to_contain_text("hunter2")
