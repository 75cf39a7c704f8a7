"""A page in Chromium, with nothing but the browser's own WebSocket."""

import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.common import HOST, WAIT

pytestmark = pytest.mark.warren_only


@pytest.fixture
def site():
    handler = partial(SimpleHTTPRequestHandler, directory=Path(__file__).with_name("page"))
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


@pytest.fixture
def tab():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH: tests/install installs it"
    expect.set_options(timeout=WAIT * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def test_device_reaches_services_and_a_page_which_answers(
    ports, site, tab, amqp, mqtt, stomp, name
):
    service, legacy, device = (
        amqp.consume(amqp.queue(bind=[("amq.topic", f"{name}.*.temp")])),
        stomp(),
        mqtt(3),
    )
    legacy.subscribe(f"/topic/{name}.*.temp")
    device.subscribe(f"{name}/command")
    tab.goto(f"{site}/?broker=ws://{HOST}:{ports.stomp_ws}/ws&plant={name}")
    expect(tab.get_by_role("status")).to_have_text("subscribed")

    reading = "21,5 °C"
    device.publish(f"{name}/7/temp", reading.encode())
    assert (service.next().body, legacy.next().body) == (reading.encode(), reading.encode())
    expect(tab.get_by_role("listitem")).to_have_text([f"{name}/7/temp: {reading}"])

    tab.get_by_label("Command").fill("cool ❄")
    tab.get_by_role("button", name="Send").click()
    got = device.next()
    assert (got.topic, json.loads(got.payload)) == (f"{name}/command", {"command": "cool ❄"})
