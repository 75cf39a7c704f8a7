"""The traffic on the side: retained messages, fan-out, a dashboard, and clients that misbehave."""

import json
from itertools import count

from pika import spec

from helpers import mqtt_packets as packets
from helpers.bulk import KIB, number_of, numbered, publish_head
from helpers.raw_amqp import BODY, frame
from helpers.raw_websocket import TEXT, ws_frame
from helpers.ws_json import body_of

from .worker import Worker

PROTOCOLS = ["amqp", "mqtt", "stomp", "json"]


class Retainer(Worker):
    """Replaces retained messages in turn, and reads them all back on each connection."""

    TOPICS = 50

    def __init__(self, scene):
        super().__init__(scene, "the retainer")
        self.numbers, self.acknowledged = count(), {}

    def work(self):
        device = self.verified()
        while self.rests(0.2):
            number = next(self.numbers)
            # The first is never replaced, so that the log has to carry it along.
            topic = f"kept/{number % self.TOPICS}" if self.acknowledged else "kept/first"
            device.publish(topic, numbered(number, KIB), retain=True)
            self.acknowledged[topic] = number

    def verified(self):
        device = self.mqtt().subscribe("kept/#", 0)
        kept = {it.topic: it.payload for it in device.drain()}
        for topic, number in self.acknowledged.items():
            found = int(kept[topic][2:11]) if topic in kept else -1
            if found < number or kept[topic] != numbered(found, KIB):
                self.ledger.fault(f"the retained message {number} of {topic} is lost")
        device.unsubscribe("kept/#")
        return device

    def run(self):
        super().run()
        self._restarts = self.scene.restarts
        with self._open:
            try:
                self.verified()
            except Exception as error:
                self.ledger.fault(f"the retained messages cannot be read: {error!r}")


def subscribe(worker, protocol, word, ws=False):
    """Makes a private queue without acks. Returns a function that reads its next body."""
    if protocol == "amqp":
        client = worker.amqp()
        queue = client.call(spec.Queue.Declare(queue="", exclusive=True)).queue
        client.call(spec.Queue.Bind(queue=queue, exchange="amq.topic", routing_key=f"{word}.#"))
        client.subscribe(queue, no_ack=True)
        return lambda: client.expect(spec.Basic.Deliver) and client.content()
    if protocol == "mqtt":
        device = worker.mqtt(ws=ws).subscribe(f"{word}/#", 0)
        return lambda: device.next().payload
    if protocol == "stomp":
        client = worker.stomp(ws)
        client.subscribe(f"/topic/{word}.#")
        return lambda: client.next().body
    page = worker.json()
    page.subscribe(topic=f"{word}/#")
    return lambda: body_of(page.next())


class FanOut(Worker):
    """Transient messages reach every protocol in order, for as long as the broker runs."""

    def work(self):
        readers = [subscribe(self, protocol, "news", ws=True) for protocol in PROTOCOLS]
        device, numbers = self.mqtt(), range(10)
        while self.rests(0.2):
            device.send(*(packets.publish(5, f"news/{n}", numbered(n, 200)) for n in numbers))
            for read in readers:
                assert [number_of(read()) for _ in numbers] == list(numbers)
            numbers = range(numbers.stop, numbers.stop + len(numbers))


class Sleeper(Worker):
    """Subscribes to all the traffic, reads none of it, and dies."""

    def work(self):
        subscribe(self, self.random.choice(PROTOCOLS), "flow")
        self.rests(self.scene.beat)
        self.die()


class Casualty(Worker):
    """Dies within a publish. A receiver that got any of it would report that nobody sent it."""

    def work(self):
        protocol, body = self.random.choice(PROTOCOLS), b"x" * 20 * KIB
        getattr(self, protocol)()
        request = {"op": "publish", "topic": "flow/cut", "text": body.decode(), "persistent": True}
        data = {
            "amqp": publish_head("flow.cut", 2, len(body)) + frame(BODY, body),
            "mqtt": packets.publish(5, "flow/cut", body, qos=1),
            "stomp": b"SEND\ndestination:/topic/flow.cut\npersistent:true\n\n%s\0" % body,
            "json": ws_frame(TEXT, json.dumps(request).encode()),
        }[protocol]
        self.rests(0.25)
        self.die(data[: self.random.choice([1, 9, len(data) // 2, len(data) - 1])])


class Dashboard(Worker):
    def work(self):
        call = self.http()
        while self.rests(2):
            for path in ("/api/overview", "/api/queues", "/api/connections", "/metrics"):
                assert call(path)


def bystanders(scene):
    kinds = {"fan-out": FanOut, "sleeper": Sleeper, "casualty": Casualty, "dashboard": Dashboard}
    return [Retainer(scene), *(kind(scene, f"the {name}") for name, kind in kinds.items())]
