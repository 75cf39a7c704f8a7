"""A data folder, the processes that serve it one after another, and their clients."""

import re
import shutil
from collections import namedtuple
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from signal import SIGKILL, SIGTERM

import pika
import pytest

from .amqp import Amqp
from .api import Api
from .bulk import PUBLISHERS, BulkAmqp, BulkWire
from .common import eventually
from .mqtt import Mqtt
from .raw_mqtt import RawMqtt
from .stomp import RawStomp
from .warren import Warren, listen
from .wire import WebSocket
from .ws_json import Json

Checked = namedtuple("Checked", "code output log")

either_stop = pytest.mark.parametrize("how", [SIGTERM, SIGKILL], ids=["SIGTERM", "SIGKILL"])


class Broker:
    """Clients last until the process that they are connected to is stopped."""

    def __init__(self, folder, data=None):
        self.folder, self.data = folder, data or folder / "data"
        self.warren = self.ports = None
        self._runs, self._clients = [], ExitStack()

    def _run(self, *args, under=()):
        home = self.folder / f"run-{len(self._runs)}"
        home.mkdir()
        self._runs.append(Warren(home, *args, "--data-dir", self.data, under=under))
        return self._runs[-1]

    def launch(self, settings="", under=()):
        """Returns a process that may yet refuse to start."""
        config = self.folder / "settings.toml"
        config.write_text(settings)
        listeners = listen("amqp", "mqtt", "stomp", "http", "ws", "ws")
        return self._run("serve", "--config", config, *listeners, *self.flags(), under=under)

    def flags(self):
        return []

    def start(self, settings="", under=()):
        self.warren = self.launch(settings, under)
        self.ports = self.warren.ports
        return self

    def stop(self, how=SIGTERM):
        self.warren.process.send_signal(how)
        self.ended(how)

    def ended(self, how):
        """Waits for the end that a signal was sent for."""
        if how == SIGKILL:
            self.warren.exit_code()
        else:
            self.logs("shutting down")
        self.hang_up()
        assert self.warren.exit_code() == (-SIGKILL if how == SIGKILL else 0), self.warren.log

    def restart(self, how=SIGTERM, settings=""):
        self.stop(how)
        self.start(settings)

    def check(self, *flags):
        run = self._run("check", *flags)
        return Checked(run.exit_code(), run.output, run.log)

    def logs(self, text):
        """Waits for the running process to log this."""
        eventually(lambda: text in self.warren.log or self.warren.log)

    def hang_up(self):
        self._clients.close()

    def close(self):
        for run in self._runs:
            run.close()
        self.hang_up()
        # pytest keeps the folders of its last runs, and these can hold gibibytes.
        shutil.rmtree(self.data, ignore_errors=True)
        for run in self._runs:
            assert "panicked" not in run.log, run.log

    def segments(self):
        return sorted(self.data.glob("*.log"))

    def log_bytes(self):
        total = 0
        for segment in self.segments():
            with suppress(FileNotFoundError):
                total += segment.stat().st_size
        return total

    def files(self):
        """The contents of the data folder, by name."""
        return {path.name: path.read_bytes() for path in self.data.iterdir()}

    def peak_memory(self):
        status = Path(f"/proc/{self.warren.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) << 10

    def _keep(self, client):
        return self._clients.enter_context(closing(client))

    def amqp(self, *args, **options):
        """A pika connection that leaves what it declared behind."""
        client = Amqp(self.ports.amqp, *args, **options)

        @self._clients.callback
        def close():
            with suppress(pika.exceptions.AMQPError):
                client.conn.close()

        return client

    def api(self, *args):
        """A client of the management API that leaves what it created behind."""
        client = Api(self.ports.http, *args)
        self._keep(client.http)
        return client

    def mqtt(self, *args, **options):
        return self._keep(Mqtt(self.ports, *args, **options))

    def raw_amqp(self):
        return BulkAmqp(self._keep(BulkWire(self.ports.amqp))).login()

    def raw_mqtt(self, version=3):
        return RawMqtt(self._keep(BulkWire(self.ports.mqtt)), version).login()

    def raw_stomp(self, headers=None, **options):
        return RawStomp(self._keep(BulkWire(self.ports.stomp)), **options).login(headers)

    def raw_json(self):
        return Json(self._keep(WebSocket(self.ports.stomp_ws, ["warren.json.v1"]))).login()

    def publisher(self, protocol, key, **options):
        return PUBLISHERS[protocol](getattr(self, f"raw_{protocol}")(), key, **options)

    def topic_queue(self, name, key=None):
        """Declares a durable queue for what a publisher sends with `key`, or with its name."""
        return self.amqp().queue(name=name, bind=[("amq.topic", key or name)])

    def drain(self, queue):
        """Empties a queue of numbered messages, and returns their numbers."""
        return self.raw_amqp().drain(queue)
