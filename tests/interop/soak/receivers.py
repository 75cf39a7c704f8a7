"""Each receiver is owed every message under `flow`, though it dawdles, stalls, leaves and dies."""

import base64
import time
from collections import Counter
from threading import Event

from pika import spec

from helpers import mqtt_packets as packets
from helpers.bulk import MIB
from helpers.raw_amqp import method_frame
from helpers.raw_mqtt import PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL
from helpers.raw_websocket import TEXT, ws_frame
from helpers.ws_json import body_of

from .worker import Worker

PREFETCH = 50
STREAM = "stream"
FLOW = [("amq.topic", "flow.#")]


def declare(api):
    api.queue("/", "quorum", {"x-queue-type": "quorum", "x-delivery-limit": -1}, FLOW)
    api.queue("/", "polled", bind=FLOW)
    api.queue("/", "dead-letters")
    to_dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead-letters"}
    api.queue("/", "expiring", {"x-message-ttl": 500, **to_dead_letters}, FLOW)
    # About 45 s of traffic.
    api.queue("/", STREAM, {"x-queue-type": "stream", "x-max-length-bytes": 32 * MIB}, FLOW)


class Receiver(Worker):
    def __init__(self, scene, name):
        super().__init__(scene, name)
        self.ledger.add_receiver(name)
        self.is_subscribed, self.mishaps = Event(), Counter()
        self._slow_until = self._away = 0
        self._plan()

    def _plan(self):
        self._next_mishap = time.monotonic() + self.scene.beat * self.random.uniform(1, 2)

    def work(self):
        away, self._away = self._away, 0
        self.scene.is_draining.wait(away)
        if not self.was_restarted():
            self.consume()

    def survives(self):
        """Asked before a message is noted, so that one which dies with it must get it again."""
        now, beat, is_draining = time.monotonic(), self.scene.beat, self.scene.is_draining
        if now < self._slow_until:
            is_draining.wait(0.03)
        if now < self._next_mishap or is_draining.is_set():
            return True
        self.mishaps[mishap := self.random.choice(["slow", "stall", "death", "absence"])] += 1
        if mishap == "slow":
            self._slow_until = now + beat / 2
        elif mishap == "stall":
            is_draining.wait(beat / 2)
        elif mishap == "absence":
            self._away = beat / 2
        self._plan()
        return mishap in ("slow", "stall")


class AmqpReceiver(Receiver):
    def __init__(self, scene, name, queue):
        super().__init__(scene, name)
        self.queue = queue

    def consume(self):
        client = self.amqp().subscribe(self.queue, PREFETCH)
        self.is_subscribed.set()
        while True:
            tag, body = client.expect(spec.Basic.Deliver).delivery_tag, client.content()
            ack = method_frame(spec.Basic.Ack(tag))
            if not self.survives():
                return self.die(ack[:-3])
            self.ledger.receive(self.name, body)
            client.wire.write(ack)


class MqttReceiver(Receiver):
    """Subscribes only once, since its session must last."""

    def __init__(self, scene, qos):
        super().__init__(scene, f"mqtt-{qos}")
        self.qos, self.unreleased = qos, set()

    def consume(self):
        device = self.mqtt(5 if self.qos == 2 else 3, client_id=f"to-{self.name}", keep=True)
        if not self.is_subscribed.is_set():
            device.subscribe("flow/#", self.qos)
            self.is_subscribed.set()
        elif not device.session_present:
            self.ledger.fault(f"{self.name} has lost its session")
        while True:
            got = device.read()
            if got.kind == PUBREL:
                self.unreleased.discard(got.id)
                device.answer(PUBCOMP, got)
                continue
            assert got.kind == PUBLISH and got.qos, got
            answer = packets.acknowledgement(PUBREC if got.qos == 2 else PUBACK, got.id)
            if not self.survives():
                return self.die(answer[:-1])
            if got.qos == 1 or got.id not in self.unreleased:
                self.ledger.receive(self.name, got.payload)
            if got.qos == 2:
                self.unreleased.add(got.id)
            device.send(answer)


class StompReceiver(Receiver):
    def consume(self):
        client = self.stomp()
        lasting = {"id": "s", "durable": "true", "auto-delete": "false", "prefetch-count": PREFETCH}
        client.subscribe("/topic/flow.#", "client-individual", lasting)
        self.is_subscribed.set()
        while True:
            message = client.next()
            if not self.survives():
                return self.die(b"ACK\nid:")
            self.ledger.receive(self.name, message.body)
            client.transmit("ACK", {"id": message.headers["ack"]})


class JsonReceiver(Receiver):
    def address(self):
        return {"topic": "flow/#", "durable": "soak"}

    def consume(self):
        page = self.json()
        page.subscribe(**self.address(), ack=True, prefetch=PREFETCH)
        self.is_subscribed.set()
        while True:
            message = page.next()
            if not self.survives():
                return self.die(ws_frame(TEXT, b'{"op": "ack"}')[:-3])
            self.note(message)
            page.send("ack", tag=message["tag"])

    def note(self, message):
        self.ledger.receive(self.name, body_of(message))


class StreamReader(JsonReceiver):
    offset = 0

    def address(self):
        return {"queue": STREAM, "offset": self.offset}

    def note(self, message):
        if message["offset"] != self.offset:
            self.ledger.fault(f"the stream went to offset {message['offset']}, not {self.offset}")
        self.offset = message["offset"] + 1
        super().note(message)


class Poller(Receiver):
    def consume(self):
        call = self.http()
        self.is_subscribed.set()
        wish = {"count": 500, "ackmode": "ack_requeue_false", "encoding": "base64"}
        while self.rests(0.25):
            # A get settles before it answers, so by design a kill in between would lose messages.
            with self.scene.no_restart:
                if self.was_restarted():
                    return
                messages = call("/api/queues/%2F/polled/get", wish)
            for message in messages:
                self.ledger.receive(self.name, base64.b64decode(message["payload"]))


def receivers(scene):
    return [
        AmqpReceiver(scene, "amqp", "quorum"),
        MqttReceiver(scene, 1),
        MqttReceiver(scene, 2),
        StompReceiver(scene, "stomp"),
        JsonReceiver(scene, "json"),
        Poller(scene, "http"),
        AmqpReceiver(scene, "dead letters", "dead-letters"),
        StreamReader(scene, "stream"),
    ]
