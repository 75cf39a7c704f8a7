"""Each protocol publishes numbered, persistent messages under `flow`, at a steady rate."""

from helpers import mqtt_packets as packets
from helpers.bulk import PUBLISHERS, numbered
from helpers.raw_mqtt import PUBACK, PUBCOMP, PUBREC, PUBREL
from helpers.ws_json import as_base64

from .ledger import SIZES
from .worker import Worker

BATCH, PAUSE, HURRIED_PAUSE = 6, 0.2, 0.01


class Sender(Worker):
    def __init__(self, scene, kind):
        super().__init__(scene, f"the {kind} sender")
        self.kind, self.size = kind, SIZES[kind]

    def batches(self):
        waited = 0
        while self.rests(step := HURRIED_PAUSE if self.scene.is_hurried else PAUSE / 4):
            if (waited := waited + step) >= PAUSE or self.scene.is_hurried:
                waited = 0
                yield self.ledger.issue(self.kind, BATCH)


class ConfirmedSender(Sender):
    """What a restart leaves unanswered is not sent again, so it may or may not arrive."""

    def work(self):
        key = "flow/json" if self.kind == "json" else f"flow.{self.kind}"
        client, first = getattr(self, self.kind)(), self.ledger.next_number(self.kind)
        publisher = PUBLISHERS[self.kind](client, key, size=self.size, first=first)
        for numbers in self.batches():
            publisher.send(len(numbers))
            try:
                publisher.wait()
            finally:
                self.ledger.acknowledge(range(numbers.start, publisher.confirmed))


class HttpSender(Sender):
    def work(self):
        call = self.http()
        for numbers in self.batches():
            for number in numbers:
                message = {"routing_key": "flow.http", "properties": {"delivery_mode": 2}}
                message["payload"] = as_base64(numbered(number, self.size))
                message["payload_encoding"] = "base64"
                assert call("/api/exchanges/%2F/amq.topic/publish", message)["routed"]
                self.ledger.acknowledge([number])


class MqttSender(Sender):
    """Keeps its session, and takes up its handshakes where they were cut off."""

    def __init__(self, scene, qos):
        super().__init__(scene, f"mqtt-{qos}")
        self.qos, self.unanswered, self.unreleased = qos, {}, set()

    def work(self):
        device = self.mqtt(5 if self.qos == 2 else 3, client_id=f"from-{self.kind}", keep=True)
        device.send(*(packets.acknowledgement(PUBREL, id) for id in self.unreleased))
        self.finish(device, dup=True)
        for numbers in self.batches():
            self.unanswered = {number % 65535 + 1: number for number in numbers}
            self.finish(device)

    def finish(self, device, dup=False):
        for id, number in self.unanswered.items():
            body = numbered(number, self.size)
            device.send(packets.publish(device.version, "flow/mqtt", body, self.qos, id, dup=dup))
        while self.unanswered or self.unreleased:
            answer = device.read()
            if answer.kind == PUBCOMP:
                self.unreleased.remove(answer.id)
                continue
            assert (answer.kind, answer.code) == (PUBREC if self.qos == 2 else PUBACK, 0), answer
            self.ledger.acknowledge([self.unanswered.pop(answer.id)])
            if self.qos == 2:
                self.unreleased.add(answer.id)
                device.send(packets.acknowledgement(PUBREL, answer.id))


def senders(scene):
    confirmed = [ConfirmedSender(scene, kind) for kind in ("amqp", "stomp", "json")]
    return [*confirmed, MqttSender(scene, 1), MqttSender(scene, 2), HttpSender(scene, "http")]
