"""The commands of docs/migrating.md as they stand there, with clients that move between them."""

import os
import re
import subprocess
from textwrap import dedent

import pytest
from sites import HUB, OTHER

from helpers.common import HOST, eventually
from helpers.warren import PROCESS_WAIT, PROGRAM, ROOT

pytestmark = pytest.mark.warren_only


class Guide:
    """The blocks of a section. The first names the old broker, so variables take its place."""

    def __init__(self, heading, new, folder, **variables):
        page = (ROOT / "docs/migrating.md").read_text()
        section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        first, *self.blocks = map(dedent, re.findall(r"```sh\n(.*?) *```", section, re.S))
        assert re.findall(r"(\w+)=", first) == list(variables)
        self._folder = folder
        (folder / "warren").symlink_to(PROGRAM)
        self._env = {"PATH": f"{folder}:{os.environ['PATH']}", **variables}
        self._env["WARREN_URL"] = f"http://{HOST}:{new.broker.ports.http}"

    def step(self, **secrets):
        """`secrets` are what would be asked for on a terminal."""
        command, env = ["bash", "-ec", self.blocks.pop(0)], self._env | secrets
        subprocess.run(command, cwd=self._folder, env=env, check=True, timeout=PROCESS_WAIT)


def test_from_rabbitmq(own, tmp_path):
    old, new = own(OTHER), own()
    user, address = old.api.user("/"), f"{HOST}:{old.broker.ports.amqp}"
    old.amqp.ch.exchange_declare("orders", "fanout", durable=True)
    for queue, kind in [("billing", "quorum"), ("archive", "classic")]:
        old.amqp.queue({"x-queue-type": kind}, queue, [("orders", "")])
    sent = []

    def publish(site):
        publisher = site.broker.amqp("/", user, "secret")
        for _ in range(10):
            sent.append(b"%02d" % len(sent))
            publisher.publish("orders", "", sent[-1], delivery_mode=2)

    publish(old)
    places = {"OLD_API": f"http://{HOST}:{old.broker.ports.http}", "OLD_USER": "guest"}
    guide = Guide("From RabbitMQ", new, tmp_path, **places, OLD=f"amqp://{user}:secret@{address}")
    guide.step(WARREN_PASSWORD="guest")
    guide.step()
    worker = new.broker.amqp("/", user, "secret").consume("billing", prefetch=5)
    publish(old)
    publish(new)
    for _ in sent:
        worker.ack(worker.next())
    assert sorted(worker.bodies) == sent

    guide.step()
    eventually(lambda: new.api.get("parameters", "shovel"), [])
    assert sorted(new.amqp.drain("archive")) == sent
    guide.step()
    eventually(lambda: new.api.get("links"), [])
    assert [old.amqp.depth(queue) for queue in ("billing", "archive")] == [0, 0]
    assert guide.blocks == []


def test_from_mosquitto(own, tmp_path):
    old, new = own(HUB), own()
    stayer = old.device()
    stayer.publish("plant/door", b"open", retain=True)
    stayer.subscribe("plant/pump-7/#")
    guide = Guide("From Mosquitto", new, tmp_path, OLD=old.mqtt_uri())
    guide.step(WARREN_NEW_PASSWORD="secret")
    guide.step()
    eventually(lambda: new.link()["received"], 1)

    mover = new.broker.mqtt(user="pump-7", password="secret")
    mover.subscribe("plant/door")
    stayer.publish("plant/door", b"shut")
    assert mover.payloads(2) == [b"open", b"shut"]
    assert [mover.publish(f"plant/pump-{it}/flow", b"%d" % it) for it in (8, 7)] == [0x87, 0]
    assert stayer.payloads(1) == [b"7"]

    guide.step()
    eventually(lambda: new.api.get("links"), [])
    assert guide.blocks == []
