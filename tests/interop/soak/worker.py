"""A client on a thread of its own, which connects anew after each restart of the broker."""

import base64
import json
import random
import socket
import struct
import traceback
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from threading import Event, Lock, Thread

from helpers.bulk import BulkAmqp, BulkWire
from helpers.common import HOST
from helpers.mqtt_device import Device
from helpers.raw_websocket import SUBPROTOCOLS
from helpers.stomp import RawStomp
from helpers.wire import WebSocket
from helpers.ws_json import Json

from .ledger import Ledger

# Seconds of silence that are a fault, however busy the machine is.
PATIENCE = 120
LOGIN = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}


class Scene:
    """What the workers share. `beat` is the usual time between a client's mishaps."""

    def __init__(self, broker, beat, seed):
        self.broker, self.beat, self.seed, self.ledger = broker, beat, seed, Ledger()
        self.restarts, self.is_hurried = 0, False
        self.is_up, self.is_draining, self.no_restart = Event(), Event(), Lock()
        self.is_up.set()

    def go_down(self):
        """Workers expect to be cut off, and do not connect until `is_up` is set."""
        with self.no_restart:
            self.is_up.clear()
            self.restarts += 1


class Worker(Thread):
    """`work` is one connection's life. Only a restart excuses an error in it."""

    def __init__(self, scene, name):
        super().__init__(name=name, daemon=True)
        self.scene, self.ledger = scene, scene.ledger
        self.random = random.Random(f"{scene.seed} {name}")
        self.is_done, self._wires, self._open = Event(), [], ExitStack()
        self._restarts = 0

    def run(self):
        while not self.is_done.is_set():
            self._restarts, self._wires = self.scene.restarts, []
            if not self.scene.is_up.wait(0.1) or self.was_restarted():
                continue
            with self._open:
                try:
                    self.work()
                except Exception:
                    if not self.was_restarted() and not self.is_done.is_set():
                        self.ledger.fault(f"{self.name} failed:\n{traceback.format_exc()}")
                        return

    def was_restarted(self):
        return self._restarts != self.scene.restarts

    def rests(self, seconds):
        """Returns whether to go on."""
        return not self.is_done.wait(seconds)

    def interrupt(self):
        self.is_done.set()
        for wire in self._wires:
            with suppress(OSError):
                wire.sock.shutdown(socket.SHUT_RDWR)

    def _ports(self):
        assert not self.was_restarted(), "these are the ports of a process that has ended"
        return self.scene.broker.ports

    def wire(self, protocol, ws=False):
        ports = self._ports()
        if ws:
            wire = WebSocket(ports.stomp_ws, [SUBPROTOCOLS[protocol]])
        else:
            wire = BulkWire(getattr(ports, protocol))
        self._wires.append(self._open.enter_context(closing(wire)))
        wire.sock.settimeout(PATIENCE)
        return wire

    def amqp(self, ws=False):
        return BulkAmqp(self.wire("amqp", ws)).login()

    def mqtt(self, version=5, ws=False, **options):
        return Device(self.wire("mqtt", ws), version).connect(**options)

    def stomp(self, ws=False):
        return RawStomp(self.wire("stomp", ws)).login()

    def json(self):
        return Json(self.wire("json", ws=True)).login()

    def http(self):
        """Returns a function that GETs a path, or POSTs to it."""
        connection = HTTPConnection(HOST, self._ports().http, timeout=PATIENCE)
        self._open.callback(connection.close)

        def call(path, body=None):
            connection.request("POST" if body else "GET", path, body and json.dumps(body), LOGIN)
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, (path, response.status, answer)
            return json.loads(answer) if path.startswith("/api/") else answer

        return call

    def die(self, last_bytes=b""):
        """Makes the end of this connection a reset, after these bytes."""
        sock = self._wires[-1].sock
        sock.sendall(last_bytes)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
