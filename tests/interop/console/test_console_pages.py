"""The overview, and the pages of topology, clients and settings."""

import json
import re

import pytest
from playwright.sync_api import expect

from helpers.api import Api, names, pick
from helpers.common import eventually

pytestmark = pytest.mark.warren_only


def test_the_overview_charts_each_protocol(console, device):
    def with_samples(route):
        """Real ones take ten seconds to gather."""
        overview = route.fetch().json()
        mqtt = next(it for it in overview["protocols"] if it["name"] == "MQTT")
        samples = [{"sample": 600, "timestamp": 10_000}, {"sample": 100, "timestamp": 5000}]
        mqtt["message_stats"]["publish_details"]["samples"] = samples
        route.fulfill(json=overview)

    device()
    console.page.route(re.compile("overview.*msg_rates_age=305"), with_samples)
    console.open()
    expect(console.tile("Connections")).to_have_text("1")
    expect(console.row("MQTT").get_by_role("cell").nth(1)).to_have_text("1")
    console.shows("Message memory")
    console.fill({"Span of the charts": "Last 5 minutes"})
    published = console.page.locator(
        ".card", has=console.page.get_by_role("heading", name="Published")
    )
    expect(published).to_contain_text("MQTT 100/s")
    expect(published.locator("g.mqtt polyline")).to_be_attached()
    console.page.unroute_all(behavior="ignoreErrors")


def test_a_list_is_searched_sorted_and_paged_in_its_address(console, api, vhost):
    api.post("definitions", vhost, json={"queues": [{"name": f"q{it:03}"} for it in range(120)]})
    api.publish(vhost, "amq.default", "q042")
    console.open("queues")
    console.shows("120 queues")
    expect(console.rows).to_have_count(50)
    console.fill({"Search": "q0"})
    console.shows("100 queues")
    console.press("Ready")
    expect(console.column(1).first).to_have_text("q042")
    console.press("Name")
    console.press("Name")
    console.press("Next")
    expect(console.column(1).first).to_have_text("q049")
    console.page.reload()
    expect(console.column(1).first).to_have_text("q049")
    console.page.go_back()
    expect(console.column(1).first).to_have_text("q099")

    console.tolerate("status of 400")
    console.open("queues", page="9")
    expect(console.column(1).first).to_have_text("q100")
    console.fill({"Search": "none such"})
    console.shows("Nothing matches")


def test_purging_and_deleting_ask_first(console, api, vhost, amqp):
    amqp.fill(amqp.queue(name="jobs"), b"1", b"2")
    console.open_queue("jobs")
    console.press("Purge")
    console.page.keyboard.press("Enter")
    expect(console.dialog).to_have_count(0)
    assert amqp.depth("jobs") == 2
    console.press("Purge")
    console.submit("Purge")
    expect(console.tile("Ready")).to_have_text("0")

    consumer = amqp.consume("jobs")
    console.link("Consumers").click()
    expect(console.rows).to_contain_text([consumer.tag])
    console.press("Delete")
    console.submit("Delete")
    console.shows("No queues yet")
    console.tolerate("status of 404")
    console.page.go_back()
    expect(console.title).to_have_text("Not found")


def test_an_exchange_is_created_bound_unbound_and_deleted(console, api, vhost):
    console.open("exchanges")
    console.press("New exchange")
    console.fill({"Name": "orders", "Type": "x-delayed-message"})
    console.tolerate("status of 400")
    console.press("Create")
    expect(console.dialog.get_by_role("alert")).to_contain_text("x-delayed-type")
    console.add_pair("argument", "x-delayed-type", "topic")
    console.submit("Create")
    console.shows("No bindings")
    console.press("New binding")
    console.fill({"Leads to": "an exchange", "Destination": "amq.fan"})
    expect(console.dialog.locator("datalist option[value='amq.fanout']")).to_be_attached()
    console.fill({"Destination": "amq.fanout", "Binding key": "a b/#"})
    console.submit("Bind")
    console.link("amq.fanout").click()
    expect(console.title).to_have_text("amq.fanout")
    console.link("Sources").click()
    expect(console.row("orders")).to_contain_text("a b/#")
    console.press("Unbind")
    console.submit("Unbind")
    console.shows("No bindings")

    console.open_exchange("orders")
    console.press("Delete")
    console.submit("Delete")
    assert api.status("exchanges", vhost, "orders") == 404


def test_a_client_is_disconnected_and_its_session_deleted(console, api, vhost, amqp, device):
    pump = device(client_id="pump-7", clean=False, SessionExpiryInterval=7200)
    pump.subscribe("commands/#")
    console.open("connections")
    console.row("AMQP").get_by_role("link").click()
    console.shows("Pika")
    console.page.go_back()
    console.fill({"Search": "pump"})
    expect(console.column(1)).to_have_text(["pump-7"])
    console.link("pump-7").click()
    console.press("Disconnect")
    console.submit("Disconnect")
    assert pump.ended().is_failure
    eventually(lambda: len(api.get("disconnects", vhost) + api.get("sessions", vhost)), 2)

    console.link("Disconnects").click()
    expect(console.row("pump-7")).to_contain_text("Closed in the console")
    amqp.publish("amq.topic", "commands.stop", delivery_mode=2)
    console.link("Offline sessions").click()
    expect(console.row("pump-7")).to_contain_text("in 2 h")
    console.press("Delete")
    expect(console.dialog).to_contain_text("1 waiting message")
    console.submit("Delete")
    console.shows("No offline sessions")
    assert api.get("queues", vhost) == []


@pytest.mark.parametrize("tab, noun", [("ordinary", "policy"), ("operator", "operator policy")])
def test_a_policy_is_added_edited_and_deleted(console, api, vhost, tab, noun):
    def effect():
        return api.get("queues", vhost, "jobs")["effective_policy_definition"]

    api.put("queues", vhost, "jobs")
    console.open("policies", tab=tab)
    console.press(f"New {noun}")
    console.fill({"Name": "short", "Pattern": "^jobs$"})
    console.fill({"Name of key": "max-length", "Value of key": "5"})
    console.submit("Save")
    assert effect() == {"max-length": 5}
    console.press("Edit")
    console.fill({"Value of key": "7"})
    console.submit("Save")
    assert effect() == {"max-length": 7}
    console.press("Delete")
    console.submit("Delete")
    assert effect() == {}


def test_a_user_is_managed_with_its_permissions(console, api, ports, vhost, name, opened):
    console.open("users")
    console.press("New user")
    console.fill({"Name": "guest", "Password": "secret"})
    console.press("Create")
    console.shows('"guest" exists already.')
    console.fill({"Name": name})
    console.submit("Create")
    console.press("Edit")
    console.fill({"monitoring": True})
    console.submit("Save")
    assert opened(Api(ports.http, name, "secret")).get("whoami")["tags"] == ["monitoring"]
    console.press("Limits")
    console.fill({"Most connections": "3"})
    console.submit("Save")
    assert api.get("users", name)["limits"] == {"max-connections": 3}

    for tab, path in (("Permissions", "permissions"), ("Topic permissions", "topic-permissions")):
        console.link(tab).click()
        console.press(f"Set {tab.lower()[:-1]}")
        console.fill({"Write": "^dev"})
        console.submit("Save")
        [permission] = api.get("users", name, path)
        assert pick(permission, "vhost", "write", "read") == [vhost, "^dev", ".*"]
        console.press("Revoke")
        console.submit("Revoke")
        assert api.get("users", name, path) == []
    console.press("Delete")
    console.submit("Delete")
    assert api.status("users", name) == 404


def test_a_vhost_is_managed_and_chosen(console, api, name):
    console.open("vhosts")
    console.press("New virtual host")
    console.fill({"Name": name, "Description": "Staging", "Protected from deletion": True})
    console.submit("Create")
    expect(console.column(1)).to_have_text(["guest"])
    console.press("Limits")
    console.fill({"Most queues": "9"})
    console.submit("Save")
    console.press("Edit", console.main.locator("header"))
    console.fill({"Protected from deletion": False})
    console.submit("Save")
    settings = pick(api.get("vhosts", name), "description", "limits", "protected_from_deletion")
    assert settings == ["Staging", {"max-queues": 9}, False]

    api.put("queues", name, "staged")
    console.link("Queues").click()
    console.shows("No queues yet")
    console.fill({"Virtual host": name})
    expect(console.column(1)).to_have_text(["staged"])
    console.link("Virtual hosts").click()
    console.link(name).click()
    console.press("Delete")
    console.submit("Delete")
    assert name not in names(api.get("vhosts"))


def test_definitions_are_exported_and_imported(console, api, vhost, tmp_path):
    api.put("queues", vhost, "jobs")
    copy, file = api.vhost(), tmp_path / "definitions.json"
    console.open("definitions")
    console.fill({"Export from": f"The virtual host {vhost}"})
    with console.page.expect_download() as download:
        console.press("Download")
    download.value.save_as(file)
    assert names(json.loads(file.read_text())["queues"]) == ["jobs"]

    console.fill({"Import into": f"The virtual host {copy}"})
    console.field("File").set_input_files(file)
    console.press("Import")
    console.submit("Import")
    console.shows("Imported.")
    assert names(api.get("queues", copy)) == ["jobs"]
