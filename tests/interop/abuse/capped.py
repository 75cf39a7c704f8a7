"""A broker with every listener, which the kernel ends if it asks for too much memory."""

from contextlib import suppress
from http.client import HTTPResponse
from ssl import SSLEOFError

from helpers.broker import Broker
from helpers.bulk import MIB
from helpers.common import tool, unique
from helpers.raw_amqp import RawAmqp
from helpers.raw_mqtt import RawMqtt
from helpers.raw_websocket import SUBPROTOCOLS
from helpers.stomp import RawStomp
from helpers.usage import Usage
from helpers.warren import SECURE, listen
from helpers.wire import WebSocket, Wire
from helpers.ws_json import Json

# RLIMIT_DATA counts what is allocated, touched or not. mimalloc makes do with 128 MiB at a time.
MEMORY_CAP = 256 * MIB
# The first call of the API takes 13 MiB of this, and the program's own pages some more.
GROWTH_MAX = 32 * MIB
# So that the login deadline cannot be what closes a connection.
PATIENT = 'login_timeout = "600s"\n'

# A door is a protocol and what carries it. `api` is the WebSocket of the HTTP listener.
STREAMS = [f"{it}-{carrier}" for it in ("amqp", "mqtt", "stomp") for carrier in ("tcp", "tls")]
WEBSOCKETS = ["amqp-ws", "mqtt-ws", "stomp-ws", "json-ws", "json-wss", "json-api"]
FRAMED = [*STREAMS, "amqp-ws", "mqtt-ws", "stomp-ws"]
DOORS = STREAMS + WEBSOCKETS
HTTP_DOORS = ["http-tcp", "http-tls", "upgrade-tcp", "upgrade-tls"]
GUEST = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"

CLIENTS = {"amqp": RawAmqp, "mqtt": lambda it: RawMqtt(it, 5), "stomp": RawStomp, "json": Json}


def protocol_of(door):
    return door.partition("-")[0]


def capped_at(workers=2, descriptors=None):
    """The command to start a broker under. Each thread's stack counts, so their number is fixed."""
    limits = [f"--data={MEMORY_CAP}", "--core=0"]
    limits += [f"--nofile={descriptors}"] if descriptors else []
    return ["env", f"TOKIO_WORKER_THREADS={workers}", tool("prlimit", "util-linux"), *limits]


def pour(wire, block, size):
    """Repeats a block up to about this size, beneath any WebSocket, unless the broker hangs up."""
    batch = block * max(1, min(size, MIB) // len(block))
    with suppress(ConnectionError, SSLEOFError):
        for _ in range(-(-size // len(batch))):
            wire.sock.sendall(batch)


def http_status(wire):
    with HTTPResponse(wire.sock) as response:
        response.begin()
        response.read()
        return response.status


def close_code(wire):
    wire.read_to_end()
    return wire.close_code


class Watched:
    """A running broker, and what it took when it was new."""

    def __init__(self, broker):
        self.broker, self.usage = broker, Usage(broker.warren.process.pid)
        self.assert_serves()
        self.memory_at_first = self.usage.memory()

    def assert_serves(self):
        """A new client's message comes back to it."""
        client, topic = RawStomp(Wire(self.broker.ports.stomp)), f"/topic/{unique()}"
        try:
            client.login().subscribe(topic)
            client.send(topic, b"served")
            assert client.next().body == b"served"
        finally:
            client.wire.close()

    def assert_unharmed(self, growth_max=GROWTH_MAX):
        self.assert_serves()
        growth = self.usage.peak_memory() - self.memory_at_first
        assert growth < growth_max, f"its memory grew by {growth / MIB:.0f} MiB"


class Capped(Broker):
    def __init__(self, folder, certificate, trust):
        super().__init__(folder)
        self._certificate, self._trust = certificate, trust
        self.tls_ports = self.watched = None

    def flags(self):
        return ["--tls-certificate", self._certificate, *listen(*SECURE, "wss")]

    def start(self, settings=PATIENT, **limits):
        super().start(settings, capped_at(**limits))
        self.tls_ports, self.watched = self.warren.tls_ports, Watched(self)
        return self

    def assert_unharmed(self, growth_max=GROWTH_MAX):
        self.watched.assert_unharmed(growth_max)

    def port_of(self, door):
        protocol, carrier = door.split("-")
        ports = self.tls_ports if carrier in ("tls", "wss") else self.ports
        if carrier in ("ws", "wss") or protocol == "upgrade":
            return ports.stomp_ws
        return ports.http if carrier == "api" else getattr(ports, protocol)

    def socket(self, door):
        """A connection to a door's port, with no handshake of any kind."""
        return self._keep(Wire(self.port_of(door)))

    def wire(self, door):
        """A connection that is ready for the first byte of its protocol."""
        protocol, carrier = door.split("-")
        port, trust = self.port_of(door), self._trust if carrier in ("tls", "wss") else None
        if carrier in ("tcp", "tls"):
            return self._keep(Wire(port, trust=trust))
        offered = [SUBPROTOCOLS[protocol]] if protocol in SUBPROTOCOLS else None
        return self._keep(WebSocket(port, offered, trust=trust))

    def client(self, door):
        return CLIENTS[protocol_of(door)](self.wire(door))

    def close(self):
        # pytest shows it if the test has failed.
        print(self.warren.log[-2000:] if self.warren else "")
        super().close()
