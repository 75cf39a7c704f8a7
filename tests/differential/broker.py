"""Plays steps against one broker and writes down all that comes back."""

import time
from operator import attrgetter

from pika import spec
from pika.amqp_object import Method
from steps import EXCHANGES, QUEUES, TRANSACTIONAL, Answer, Step, Table
from wire import TIMEOUT_S, Address, Incoming, Wire

# Counting has a channel of its own on each connection, because a missing queue closes it.
COUNTER = "9"
UNANSWERED = {"Basic.Publish", "Basic.Ack", "Basic.Nack", "Basic.Reject"}
CLOSES = (spec.Channel.Close, spec.Connection.Close)


class Broker:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.wires: dict[str, Wire] = {}
        # For each open channel, how many messages it has published and which await a confirm.
        self.published: dict[str, int] = {}
        self.unconfirmed: dict[str, set[int]] = {}
        self.answer: Answer = {}

    def play(self, step: Step) -> None:
        self.answer = {}
        channel = step.channel
        self._open(channel)
        method = attrgetter(step.method)(spec)(**step.fields)
        if step.method not in UNANSWERED:
            reply = self._call(channel, method)
            if reply and not isinstance(reply.method, CLOSES):
                self.answer["reply"] = describe(reply)
            return
        content = ()
        if step.method == "Basic.Publish":
            content = (spec.BasicProperties(**step.properties), step.body.encode())
            if channel != TRANSACTIONAL:
                self.published[channel] += 1
                self.unconfirmed[channel].add(self.published[channel])
        self.wires[channel[0]].send(int(channel[1]), method, *content)
        self._barrier(channel)
        deadline = time.monotonic() + TIMEOUT_S
        while self.unconfirmed.get(channel) and time.monotonic() < deadline:
            time.sleep(0.001)
            self._barrier(channel)

    def observe(self, queues: dict[str, str]) -> Answer:
        """Counts each queue over the connection given for it, and collects what has arrived."""
        for queue, connection in queues.items():
            self._open(connection + COUNTER)
            reply = self._call(connection + COUNTER, spec.Queue.Declare(queue=queue, passive=True))
            match reply.method:
                case spec.Queue.DeclareOk(message_count=messages, consumer_count=consumers):
                    self.answer[f"queue {queue}"] = {"messages": messages, "consumers": consumers}
                case refusal:
                    self.answer[f"queue {queue}"] = {"reply_code": refusal.reply_code}
        for channel in list(self.published):
            if channel[1] != COUNTER:
                self._barrier(channel)
        return self.answer

    def knows_exchange_type(self, kind: str) -> bool:
        self.play(Step("a1", "Exchange.Declare", {"exchange": EXCHANGES[0], "type": kind}))
        return "reply" in self.answer

    def clean(self) -> None:
        self.disconnect()
        for queue in QUEUES:
            # An exclusive queue stays locked for a moment after its connection has closed.
            for _ in range(100):
                self.play(Step("a1", "Queue.Delete", {"queue": queue}))
                if "reply" in self.answer:
                    break
                time.sleep(0.02)
        for exchange in EXCHANGES:
            self.play(Step("a1", "Exchange.Delete", {"exchange": exchange}))
        self.disconnect()

    def disconnect(self) -> None:
        for connection in list(self.wires):
            self._call(connection + "0", spec.Connection.Close(200, "", 0, 0))

    def _open(self, channel: str) -> None:
        if channel[0] not in self.wires:
            self.wires[channel[0]] = Wire(self.address)
        if channel not in self.published and channel[1] != "0":
            self.published[channel], self.unconfirmed[channel] = 0, set()
            self._call(channel, spec.Channel.Open())
            mode = spec.Tx.Select if channel == TRANSACTIONAL else spec.Confirm.Select
            self._call(channel, mode())

    def _barrier(self, channel: str) -> None:
        if channel in self.published:
            self._call(channel, spec.Exchange.Declare(exchange="amq.direct", passive=True))

    def _call(self, channel: str, method: Method) -> Incoming:
        """Returns the reply, or the close that came instead."""
        connection = channel[0]
        wire = self.wires[connection]
        wire.send(int(channel[1]), method)
        while True:
            incoming = wire.receive()
            source = f"{connection}{incoming.channel}"
            if not self._note(source, incoming):
                return incoming
            if isinstance(incoming.method, CLOSES) and source in (channel, connection + "0"):
                return incoming

    def _note(self, channel: str, incoming: Incoming) -> bool:
        """Whether the broker sent this of its own accord."""
        wire = self.wires[channel[0]]
        match method := incoming.method:
            case spec.Basic.Deliver() | spec.Basic.Cancel() | spec.Basic.Return():
                subject = {"Basic.Deliver": "delivered", "Basic.Cancel": "cancelled"}
                events = self.answer.setdefault(
                    f"{subject.get(method.NAME, 'returned')} {channel}", []
                )
                events.append(describe(incoming))
                if isinstance(method, spec.Basic.Cancel):
                    events.sort(key=lambda event: event["consumer_tag"])
            case spec.Basic.Ack() | spec.Basic.Nack():
                # One publish is in flight at a time, so `multiple` says nothing.
                self.unconfirmed[channel].discard(method.delivery_tag)
                confirm = {"method": method.NAME, "delivery_tag": method.delivery_tag}
                self.answer.setdefault(f"confirmed {channel}", []).append(confirm)
            case spec.Channel.Close() | spec.Connection.Close():
                ok = spec.Channel.CloseOk if incoming.channel else spec.Connection.CloseOk
                wire.send(incoming.channel, ok())
                if channel[1] != COUNTER:
                    self.answer[f"closed {channel}"] = describe(incoming)
                self._forget(channel)
            case spec.Channel.CloseOk() | spec.Connection.CloseOk():
                self._forget(channel)
                return False
            case _:
                return False
        return True

    def _forget(self, closed: str) -> None:
        if closed[1] == "0":
            closed = closed[0]
            self.wires.pop(closed).socket.close()
        for channel in [it for it in self.published if it.startswith(closed)]:
            del self.published[channel], self.unconfirmed[channel]


def describe(incoming: Incoming) -> Table:
    facts = {"method": incoming.method.NAME, **vars(incoming.method)}
    if incoming.properties is not None:
        facts["body"] = incoming.body.decode()
        facts |= {name: it for name, it in vars(incoming.properties).items() if it is not None}
        for death in facts.get("headers", {}).get("x-death", []):
            if "time" in death:
                death["time"] = type(death["time"]).__name__
    return facts
