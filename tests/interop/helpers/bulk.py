"""Numbered, checksummed messages, and clients that move many of them quickly."""

import random
import socket
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pika
from pika import spec

from .common import WAIT, eventually
from .raw_amqp import BODY, PROTOCOL_HEADER, RawAmqp, frame, method_frame
from .raw_mqtt import PUBACK
from .wire import Wire
from .ws_json import as_base64

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
FILLER = random.Random(1).randbytes(256 * KIB)
SOCKET_WAIT = 3 * WAIT  # a held publisher hears nothing while the test does other things


def label(number):
    """What a numbered body starts with, by which it can be found in a file."""
    return b"<#%09d>" % number


def numbered(number, size):
    start = number % 4093
    body = label(number) + FILLER[start : start + size - 16]
    return body + zlib.crc32(body).to_bytes(4)


def number_of(body):
    assert body[-4:] == zlib.crc32(body[:-4]).to_bytes(4), f"corrupt body: {body!r:.60}"
    return int(body[2:11])


def assert_same(got, expected):
    """For long lists, of which pytest would take minutes to show the difference."""
    expected = list(expected)
    if got != expected:
        pairs = enumerate(zip(got, expected, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(got), len(expected)))
        raise AssertionError(
            f"got {len(got)} of {len(expected)}; "
            f"from place {at}: {got[at : at + 5]}, expected {expected[at : at + 5]}"
        )


class BulkWire(Wire):
    """Reads without copying its buffer each time, and raises ConnectionError at the end."""

    def __init__(self, port):
        super().__init__(port)
        self.sock.settimeout(SOCKET_WAIT)
        self._file = self.sock.makefile("rb", 64 * KIB)

    def receive(self):
        try:
            return self._file.read1() or None
        except ConnectionError:
            return None

    def read(self, count):
        if len(data := self._file.read(count)) < count:
            raise ConnectionError("the broker closed the connection")
        return data

    def read_to(self, mark):
        data = b""
        while not data.endswith(mark):
            data += self.read(1)
        return data.removesuffix(mark)

    def close(self):
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        self._file.close()
        super().close()


class BulkAmqp(RawAmqp):
    def login(self):
        """Also asks for connection.blocked."""
        self.wire.write(PROTOCOL_HEADER)
        self.expect(spec.Connection.Start)
        properties = {"capabilities": {"connection.blocked": True}}
        self.call(spec.Connection.StartOk(properties, "PLAIN", "\0guest\0guest"), channel=0)
        self.send(spec.Connection.TuneOk(1, self.frame_max, 0), channel=0)
        self.call(spec.Connection.Open("/"), channel=0)
        self.call(spec.Channel.Open())
        return self

    def call(self, method, channel=1):
        self.send(method, channel)
        answer = self.expect(object)
        assert not isinstance(answer, spec.Channel.Close | spec.Connection.Close), answer
        return answer

    def depth(self, queue):
        return self.call(spec.Queue.Declare(queue=queue, passive=True)).message_count

    def subscribe(self, queue, prefetch=0, no_ack=False):
        self.call(spec.Basic.Qos(prefetch_count=prefetch))
        self.call(spec.Basic.Consume(queue=queue, consumer_tag=queue, no_ack=no_ack))
        return self

    def content(self):
        """Reads the header and the body that follow a method, and returns the body."""
        size, parts = struct.unpack_from(">Q", self.read_frame()[1], 4)[0], []
        while size:
            parts.append(self.read_frame()[1])
            size -= len(parts[-1])
        return b"".join(parts)

    def next_numbered(self):
        """Returns the next delivery's method and number."""
        return self.expect(spec.Basic.Deliver), number_of(self.content())

    def get_numbered(self, queue):
        """Returns the number that one basic.get gives, or None."""
        answer = self.call(spec.Basic.Get(queue=queue, no_ack=True))
        return number_of(self.content()) if isinstance(answer, spec.Basic.GetOk) else None

    def take(self, count, ack=False):
        numbers = []
        for _ in range(count):
            method, number = self.next_numbered()
            numbers.append(number)
            if ack:
                self.send(spec.Basic.Ack(method.delivery_tag))
        return numbers

    def drain(self, queue):
        count = self.depth(queue)
        numbers = self.subscribe(queue, prefetch=500).take(count, ack=True)
        self.call(spec.Basic.Cancel(consumer_tag=queue))
        assert self.get_numbered(queue) is None, f"{queue} held more than it counted"
        return numbers


class Refused(Exception):
    """The broker answered a publish with something other than an acknowledgement."""


class Publisher:
    """Sends numbered, persistent messages to amq.topic, and reads their acknowledgements.

    Numbers from `first` up to `confirmed` are acknowledged, and those up to `sent` may have gone.
    """

    def __init__(self, client, key, size=KIB, first=0):
        self.client, self.key, self.size = client, key, size
        self.first = self.sent = self.confirmed = first

    def send(self, count=1):
        numbers = range(self.sent, self.sent + count)
        self.sent += count
        self.write(numbers)

    def wait(self, unconfirmed=0):
        while self.sent - self.confirmed > unconfirmed:
            self.read_answer()

    def publish(self, count):
        """Keeps two batches on their way, and returns when all is acknowledged."""
        batch, end = max(1, min(200, 512 * KIB // self.size)), self.sent + count
        while self.sent < end:
            self.send(min(batch, end - self.sent))
            self.wait(unconfirmed=batch)
        self.wait()
        return self

    def body(self, number):
        return numbered(number, self.size)


class AmqpPublisher(Publisher):
    """`route` gives a number's routing key and delivery mode."""

    def __init__(self, client, key, route=None, **options):
        super().__init__(client, key, **options)
        self.notices, self._heads, self._early = [], {}, set()
        self._route = route or (lambda _: (key, 2))
        client.call(spec.Confirm.Select())

    def write(self, numbers):
        parts = []
        for number in numbers:
            if (route := self._route(number)) not in self._heads:
                self._heads[route] = publish_head(*route, self.size)
            parts += self._heads[route], frame(BODY, self.body(number))
        self.client.wire.write(b"".join(parts))

    def read_answer(self):
        match answer := self.client.expect(object):
            case spec.Basic.Ack(delivery_tag=tag, multiple=multiple):
                number = self.first + tag - 1
                self._early.update(range(self.confirmed if multiple else number, number + 1))
                while self.confirmed in self._early:
                    self._early.remove(self.confirmed)
                    self.confirmed += 1
            case spec.Connection.Blocked(reason=reason):
                self.notices.append(reason)
            case spec.Connection.Unblocked():
                self.notices.append("unblocked")
            case _:
                raise Refused(answer)


def publish_head(key, mode, size):
    """The method and the content header of a publish to amq.topic."""
    header = pika.frame.Header(1, size, pika.BasicProperties(delivery_mode=mode)).marshal()
    return method_frame(spec.Basic.Publish(exchange="amq.topic", routing_key=key)) + header


class MqttPublisher(Publisher):
    def write(self, numbers):
        encode = self.client.publish_packet
        packets = (encode(self.key, self.body(n), 1, packet_id=n % 65535 + 1) for n in numbers)
        self.client.wire.write(b"".join(packets))

    def read_answer(self):
        assert self.client.expect(PUBACK) == (self.confirmed % 65535 + 1).to_bytes(2)
        self.confirmed += 1


class StompPublisher(Publisher):
    def write(self, numbers):
        for number in numbers:
            headers = {"destination": f"/topic/{self.key}", "persistent": "true", "receipt": number}
            self.client.transmit("SEND", headers, self.body(number))

    def read_answer(self):
        if (answer := self.client.frame()).command != "RECEIPT":
            raise Refused(answer)
        assert answer.headers["receipt-id"] == str(self.confirmed)
        self.confirmed += 1


class JsonPublisher(Publisher):
    def write(self, numbers):
        for number in numbers:
            body = as_base64(self.body(number))
            self.client.send("publish", id=number, topic=self.key, base64=body, persistent=True)

    def read_answer(self):
        if (answer := self.client.read())["op"] != "ok":
            raise Refused(answer)
        assert (answer["id"], answer["routed"]) == (self.confirmed, True)
        self.confirmed += 1


PUBLISHERS = {
    "amqp": AmqpPublisher,
    "mqtt": MqttPublisher,
    "stomp": StompPublisher,
    "json": JsonPublisher,
}


def in_background(work, *args):
    """Returns a future. The work must end when its connection does."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work, *args)
    pool.shutdown(wait=False)
    return future


def until_cut_off(work, *args):
    """Like in_background, for work that is meant to be ended by the broker's own end."""

    def run():
        # A file that was closed under its reader raises ValueError.
        with suppress(OSError, ValueError, Refused):
            work(*args)

    return in_background(run)


def wait_while_running(futures, probe):
    """Waits for probe(), and fails at once with the error of work that has failed."""
    eventually(
        lambda: ([it.result() for it in futures if it.done()], probe())[1], timeout=SOCKET_WAIT
    )
