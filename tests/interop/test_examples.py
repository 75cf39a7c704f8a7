"""The programs in examples/, run as its README says."""

import os
import re
import signal
import subprocess
import sys
from itertools import count
from textwrap import dedent

import pytest
from playwright.sync_api import expect

from helpers.api import names
from helpers.browser import chromium, open_tab
from helpers.common import HOST, WAIT, eventually
from helpers.warren import PROCESS_WAIT, ROOT

EXAMPLES = ROOT / "examples"
GREENHOUSE = ["device.py", "service.py", "index.html", "page.css", "page.js"]
PATTERNS = {
    "simple_queue.py": """
        sent: water the ferns
        sent: order more pots
        sent: lock the shed
        received: water the ferns
        received: order more pots
        received: lock the shed
    """,
    "work_queue.py": """
        queued 3 jobs
        worker 1 takes: resize tulip.jpg
        worker 2 takes: resize fern.jpg
        worker 2 is done
        worker 2 takes: resize cactus.jpg
        worker 2 is done
        worker 1 quits without finishing
        worker 2 takes: resize tulip.jpg (redelivered)
        worker 2 is done
    """,
    "publish_subscribe.py": """
        sent: order 1 placed
        sent: order 2 placed
        example.billing received: order 1 placed
        example.billing received: order 2 placed
        example.shipping received: order 1 placed
        example.shipping received: order 2 placed
    """,
    "routing.py": """
        sent: seeds, with the key letter
        sent: pots, with the key box
        sent: a lemon tree, with the key crate
        sent: gravel, with the key barge
        returned: no queue is bound with barge
        example.bicycle received: seeds
        example.van received: pots
        example.van received: a lemon tree
        example.insurance received: a lemon tree
    """,
    "topics.py": """
        sent: a reading from house.attic.temperature
        sent: a reading from barn.loft.temperature
        sent: a reading from barn.door
        sent: a reading from house.door
        example.heating received: a reading from house.attic.temperature
        example.heating received: a reading from barn.loft.temperature
        example.barn received: a reading from barn.loft.temperature
        example.barn received: a reading from barn.door
    """,
    "headers.py": """
        sent: the pump has stopped, with {'urgent': True, 'plan': 'gold'}
        sent: a new address, with {'urgent': False, 'plan': 'gold'}
        sent: a kind word, with {'urgent': False, 'plan': 'free'}
        example.on-call received: the pump has stopped
        example.front-desk received: the pump has stopped
        example.front-desk received: a new address
    """,
    "rpc.py": """
        asked: fern
        asked: cactus
        asked: oak
        answered: fern is 4.50
        answered: cactus is 7.00
        answered: oak is not for sale
    """,
}


class Python:
    """A run of the interpreter in the repository's root. Its errors go with its output."""

    def __init__(self, output, *args, **variables):
        self._output = output
        with output.open("w") as file:
            self.process = subprocess.Popen(
                # A shell's background job ignores Ctrl-C, and so would its children.
                ["env", "--default-signal=INT", sys.executable, "-u", *args],
                cwd=ROOT,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self._output.read_text()

    def prints(self, text):
        eventually(lambda: text in self.output or self.output, timeout=PROCESS_WAIT)
        return self

    def finish(self):
        assert self.process.wait(PROCESS_WAIT) == 0, self.output
        return self.output

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.finish()

    def close(self):
        self.process.kill()
        self.process.wait(WAIT)


@pytest.fixture
def python(tmp_path, opened):
    outputs = (tmp_path / f"output-{number}" for number in count())
    return lambda *args, **variables: opened(Python(next(outputs), *args, **variables))


def test_every_example_has_a_test_and_is_in_the_readme():
    files = {path.relative_to(EXAMPLES) for path in EXAMPLES.rglob("*") if path.is_file()}
    found = {str(path) for path in files if not re.search(r"(^|/)(\.|__pycache__)", str(path))}
    tested = {*PATTERNS, *(f"greenhouse/{name}" for name in GREENHOUSE)}
    assert found == tested | {"README.md", "requirements.txt"}
    readme = (EXAMPLES / "README.md").read_text()
    assert [it for it in tested if it.endswith((".py", ".js")) and f"]({it})" not in readme] == []


def test_the_examples_ask_for_the_clients_that_are_tested():
    wanted, tested = (ROOT / folder / "requirements.txt" for folder in ("examples", "tests"))
    assert set(wanted.read_text().split()) <= set(tested.read_text().split())


@pytest.mark.parametrize("example", PATTERNS)
def test_a_pattern_prints_the_same_twice_and_leaves_nothing(ports, api, python, example):
    vhost = api.vhost()
    url = f"amqp://guest:guest@{HOST}:{ports.amqp}/{vhost}"

    def declared():
        return names(api.get("queues", vhost)) + names(api.get("exchanges", vhost))

    before = declared()
    for _ in range(2):
        output = python(f"examples/{example}", AMQP_URL=url).finish()
        assert output == dedent(PATTERNS[example]).lstrip()
        eventually(declared, before)


@pytest.mark.warren_only
def test_the_greenhouse(broker, python):
    ports = broker.ports
    variables = {
        "AMQP_URL": f"amqp://guest:guest@{HOST}:{ports.amqp}/%2F",
        "MQTT_URL": f"mqtt://guest:guest@{HOST}:{ports.mqtt}",
        "INTERVAL_SECONDS": "0.02",
    }
    site = python("-m", "http.server", "0", "--bind", HOST, "--directory", "examples/greenhouse")
    service = python("examples/greenhouse/service.py", **variables)
    service.prints("waiting for readings")
    broker.mqtt().publish("greenhouse/reading", b"nonsense")
    assert service.prints("rejected").interrupt() == "waiting for readings\nrejected: b'nonsense'\n"

    # It gets hot, and stays so, while the service is down.
    device = python("examples/greenhouse/device.py", **variables)
    device.prints("listening for commands").prints('sent: {"celsius": 32.0, "fan": false}')
    service = python("examples/greenhouse/service.py", **variables).prints("reading: 32.0")
    warming = [f"reading: {halves / 2}" for halves in range(49, 65)]
    assert service.output.splitlines()[:19] == [
        "waiting for readings",
        warming[0],
        "alert: none",
        *warming[1:9],
        "alert: too hot",
        *warming[9:],
    ]

    url = re.search(r"http://[\d.:]+", site.prints("...").output)[0]
    with chromium() as browser, open_tab(browser) as tab:
        tab.goto(f"{url}/?port={ports.stomp_ws}")
        expect(tab.get_by_role("status")).to_have_text("online")
        expect(tab.locator("#temperature")).to_have_text("32.0 °C")
        expect(tab.get_by_role("alert")).to_have_text("Too hot for the plants")

        tab.get_by_role("button", name="Turn the fan on").click()
        device.prints("command: on")
        expect(tab.locator("#temperature")).to_have_text("20.0 °C")
        expect(tab.locator("#alert")).to_be_empty()

        service.prints("reading: 20.0")
        device.close()
        # With the device gone, only the service's reply can fill the chart.
        tab.reload()
        expect(tab.locator("#chart")).to_have_attribute("points", re.compile(r"^0,.* \d+,140$"))
    service.interrupt()
