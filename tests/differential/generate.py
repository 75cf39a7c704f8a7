"""Turns a seed into steps. It never looks at a broker, so a seed always gives the same steps."""

from collections.abc import Callable
from random import Random
from typing import TypeVar

from steps import CHANNELS, EXCHANGES, HASHED, QUEUES, TRANSACTIONAL, Held, Step, Table

T = TypeVar("T")

LONG_MS = 3_600_000
KEYS = ["a", "a", "b", "a.b", "a.b.c", "", "a..b", "1"]
PATTERNS = [*KEYS, "#", "#", "*", "a.*", "a.#", "#.b", "*.*", "#.#", "a.#.c", "*.b.#"]
MATCH_MODES = ["all", "any", "all-with-x", "any-with-x"]
# No short positive time is here, because the outcome would depend on the clock.
ODD_VALUES = [-1, 0, LONG_MS, 2**40, "", "nonsense", True, 1.5, None, ["a"]]
QUEUE_ARGUMENTS = [
    "x-queue-type",
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-max-priority",
    "x-delivery-limit",
    "x-single-active-consumer",
    "x-max-age",
    "x-queue-mode",
    "x-queue-version",
    "x-unknown",
]


class Generator:
    def __init__(self, seed: int, has_hashed: bool) -> None:
        self.random = Random(seed)
        self.has_hashed = has_hashed
        self.messages = 0
        # An error closes a channel, so some seeds must make few of them to reach deep states.
        self.mischief = self.pick([0.0, 0.02, 0.05, 0.15])
        self.kinds = self.pick(
            [["classic"]] * 4 + [["classic", "quorum"]] * 2 + [["classic", "quorum", "stream"]]
        )
        self.channels = self.random.sample(CHANNELS, self.random.randint(2, len(CHANNELS)))
        self.queues = QUEUES[: self.random.randint(2, len(QUEUES))]
        # Most declarations repeat these, or hardly any would succeed.
        self.usual = {name: self.new_queue(name) for name in self.queues}
        self.usual |= {name: self.new_exchange(name) for name in EXCHANGES}

    def sequence(self, length: int) -> list[Step]:
        steps = [self.step("Exchange.Declare", **self.usual[name]) for name in EXCHANGES]
        steps += [self.step("Queue.Declare", **self.usual[name]) for name in self.queues]
        steps += [self.bind_queue() for _ in range(6)]
        if "stream" in self.kinds or self.chance(0.3):
            limit = {"prefetch_count": self.pick([1, 2, 3]), "global_qos": False}
            steps += [Step(channel, "Basic.Qos", limit) for channel in self.channels]
        moves: dict[Callable[[], Step], float] = {
            self.declare_exchange: 3,
            self.delete_exchange: 0.5,
            self.declare_queue: 6,
            self.delete_queue: 1,
            self.purge: 1,
            self.bind_queue: 5,
            self.bind_exchange: 3,
            self.unbind(steps): 2,
            self.get: 15,
            self.settle: 20,
            self.recover: 1,
            self.end_transaction: 5,
            self.close: 1,
            self.consume: 4,
            self.cancel: 2,
            self.qos: 3,
        }
        # Leaving some moves out of a seed lets the others build on each other.
        moves = {move: weight * self.pick([0, 1, 1, 2, 4]) for move, weight in moves.items()}
        moves[self.publish] = 30
        while len(steps) < length:
            steps.append(self.random.choices(list(moves), list(moves.values()))[0]())
        return steps[:length]

    def pick(self, options: list[T]) -> T:
        return self.random.choice(options)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def errs(self) -> bool:
        return self.chance(self.mischief)

    def some(self, probability: float, options: dict[str, list]) -> Table:
        return {name: self.pick(it) for name, it in options.items() if self.chance(probability)}

    def step(self, method: str, /, **fields: object) -> Step:
        return Step(self.pick(self.channels), method, fields)

    def queue(self) -> str:
        return "diff.missing" if self.errs() else self.pick(self.queues)

    def exchange(self) -> str:
        return self.pick(["", "diff.missing"] if self.errs() else EXCHANGES)

    def new_exchange(self, name: str) -> Table:
        return {
            "exchange": name,
            "type": self.pick(["direct", "fanout", "topic", "headers"]),
            "durable": self.chance(0.5),
            "auto_delete": self.chance(0.15),
            "internal": self.chance(0.08),
            "arguments": self.some(0.25, {"alternate-exchange": EXCHANGES}),
        }

    def new_queue(self, name: str) -> Table:
        kind = self.pick(self.kinds)
        is_classic = kind == "classic"
        arguments = {"x-queue-type": kind} if not is_classic or self.chance(0.1) else {}
        if kind == "stream":
            arguments |= self.some(0.2, {"x-max-age": ["1h", "7D"], "x-max-length-bytes": [10**9]})
        else:
            arguments |= self.work_queue_arguments(is_classic)
        return {
            "queue": name,
            "durable": not is_classic or self.chance(0.5),
            "exclusive": is_classic and self.chance(0.06),
            "auto_delete": is_classic and self.chance(0.12),
            "arguments": arguments,
        }

    def work_queue_arguments(self, is_classic: bool) -> Table:
        overflows = ["drop-head", "reject-publish", "reject-publish-dlx"]
        arguments = self.some(0.25, {"x-max-length": [0, 1, 2, 3, 5], "x-overflow": overflows})
        rarer = {
            "x-max-length-bytes": [0, 10, 30],
            "x-message-ttl": [0, LONG_MS],
            "x-single-active-consumer": [True, True, False],
        }
        arguments |= self.some(0.12, rarer)
        if is_classic:
            arguments |= self.some(0.25, {"x-max-priority": [0, 1, 3, 10]})
        else:
            arguments |= self.some(0.5, {"x-delivery-limit": [0, 1, 2, -1]})
        if self.chance(0.45):
            exchange = arguments["x-dead-letter-exchange"] = self.pick([*EXCHANGES, "", ""])
            keys = KEYS if exchange else self.queues
            arguments |= self.some(0.6, {"x-dead-letter-routing-key": keys})
        return arguments

    def varied(self, usual: Table, other: Table) -> Table:
        """Changes one thing: with two faults, either error would be right."""
        name = self.pick([*usual, "arguments"])
        if name != "arguments":
            return usual | {name: not usual[name] if isinstance(usual[name], bool) else other[name]}
        arguments = dict(usual[name])
        key = self.pick([*arguments, *other[name], "x-unknown"])
        if arguments.pop(key, None) is None:
            arguments[key] = other[name].get(key, 1)
        return usual | {name: arguments}

    def declare_exchange(self) -> Step:
        name = self.pick(EXCHANGES)
        fields = self.usual[name]
        if self.chance(0.2):
            fields = {"exchange": self.exchange(), "passive": True}
        elif self.chance(self.mischief * 3):
            fields = self.varied(fields, self.new_exchange(name))
        elif self.chance(self.mischief * 3):
            odd = [
                {"type": "nonsense"},
                {"type": HASHED if self.has_hashed else "nonsense"},
                {"exchange": self.pick(["", "amq.diff", "amq.direct"])},
                {"arguments": {"alternate-exchange": self.pick(ODD_VALUES)}},
            ]
            fields = fields | self.pick(odd)
        return self.step("Exchange.Declare", **fields)

    def declare_queue(self) -> Step:
        name = self.pick(self.queues)
        fields = self.usual[name]
        if self.chance(0.15):
            fields = {"queue": self.queue(), "passive": True}
        elif self.chance(self.mischief * 3):
            fields = self.varied(fields, self.new_queue(name))
        elif self.chance(self.mischief * 3):
            odd = {self.pick(QUEUE_ARGUMENTS): self.pick(ODD_VALUES)}
            # The last name is often free, so the value is judged and not only compared.
            name = self.pick([name, QUEUES[-1]])
            fields = fields | {"queue": name, "arguments": fields["arguments"] | odd}
        elif self.errs():
            fields = fields | {"queue": "amq.diff"}
        return self.step("Queue.Declare", **fields)

    def delete_exchange(self) -> Step:
        name = "amq.direct" if self.errs() else self.exchange()
        return self.step("Exchange.Delete", exchange=name, if_unused=self.chance(0.5))

    def delete_queue(self) -> Step:
        conditions = {"if_unused": self.chance(0.3), "if_empty": self.chance(0.3)}
        return self.step("Queue.Delete", queue=self.queue(), **conditions)

    def purge(self) -> Step:
        return self.step("Queue.Purge", queue=self.queue())

    def headers(self) -> Table:
        return self.some(0.35, {"h": [1, 2, "1"], "g": ["v", True, None], "x-h": [1, 2]})

    def binding(self) -> Table:
        arguments = self.headers() if self.chance(0.5) else {}
        arguments |= self.some(0.3, {"x-match": ["nonsense", 1] if self.errs() else MATCH_MODES})
        return {"routing_key": self.pick(PATTERNS), "arguments": arguments}

    def bind_queue(self) -> Step:
        ends = {"queue": self.queue(), "exchange": self.exchange()}
        return self.step("Queue.Bind", **ends, **self.binding())

    def bind_exchange(self) -> Step:
        ends = {"destination": self.exchange(), "source": self.exchange()}
        return self.step("Exchange.Bind", **ends, **self.binding())

    def unbind(self, earlier: list[Step]) -> Callable[[], Step]:
        def move() -> Step:
            binds = [step for step in earlier if step.method.endswith(".Bind")]
            bind = self.pick([*binds, self.bind_queue(), self.bind_exchange()])
            return self.step(bind.method.replace("Bind", "Unbind"), **bind.fields)

        return move

    def publish(self) -> Step:
        exchange = "" if self.chance(0.45) else self.exchange()
        keys = KEYS if exchange else [*self.queues, *self.queues, "a"]
        options = {
            "delivery_mode": [1, 2, 2],
            "priority": [0, 1, 2, 4, 5, 200],
            "expiration": ["0", str(LONG_MS)],
            "user_id": ["guest"],
            "message_id": ["id"],
        }
        properties = self.some(0.2, options)
        headers = self.headers() | self.some(0.1, {"CC": [[self.pick(keys)], []]})
        headers |= self.some(0.1, {"BCC": [[self.pick(keys), self.pick(keys)]]})
        if headers or self.chance(0.1):
            properties["headers"] = headers
        if self.errs():
            odd = [
                {"user_id": "other"},
                {"expiration": self.pick(["", "-1", "soon", "1.5", str(2**40)])},
                {"headers": {self.pick(["CC", "BCC"]): self.pick(["a", 1, [1], None])}},
            ]
            properties |= self.pick(odd)
        self.messages += 1
        fields = {"exchange": exchange, "routing_key": self.pick(keys)}
        fields["mandatory"] = self.chance(0.3)
        body = f"m{self.messages}" + "." * self.pick([0, 0, 3, 10])
        return Step(self.pick(self.channels), "Basic.Publish", fields, properties, body)

    def get(self) -> Step:
        return self.step("Basic.Get", queue=self.queue(), no_ack=self.chance(0.2))

    def settle(self) -> Step:
        method = self.pick(["Basic.Ack", "Basic.Nack", "Basic.Reject"])
        tag = self.pick([0, 1, 2, 99]) if self.errs() else Held(self.random.randrange(6))
        fields: Table = {"delivery_tag": tag}
        if method != "Basic.Reject":
            fields["multiple"] = self.chance(0.3)
        if method != "Basic.Ack":
            fields["requeue"] = self.chance(0.5)
        return self.step(method, **fields)

    def recover(self) -> Step:
        return self.step("Basic.Recover", requeue=not self.errs())

    def end_transaction(self) -> Step:
        if self.errs():
            return self.step(self.pick(["Tx.Select", "Tx.Commit", "Tx.Rollback", "Confirm.Select"]))
        return Step(TRANSACTIONAL, self.pick(["Tx.Commit"] * 3 + ["Tx.Rollback"]))

    def close(self) -> Step:
        channel = self.pick(self.channels)
        return closing(channel[0] + "0" if self.chance(0.2) else channel)

    def consume(self) -> Step:
        queue = self.queue()
        arguments = self.some(0.25, {"x-priority": ["high"] if self.errs() else [-1, 0, 5]})
        declared = self.usual.get(queue, {}).get("arguments", {})
        if declared.get("x-queue-type") == "stream" or self.errs():
            offsets = ["first", "first", "next", "last", 0, 2, 1000, "1h"]
            arguments |= self.some(0.8, {"x-stream-offset": ["odd"] if self.errs() else offsets})
        return self.step(
            "Basic.Consume",
            queue=queue,
            consumer_tag=f"c{self.random.randrange(6)}",
            no_ack=self.chance(0.15),
            exclusive=self.chance(0.1),
            arguments=arguments,
        )

    def cancel(self) -> Step:
        return self.step("Basic.Cancel", consumer_tag=f"c{self.random.randrange(6)}")

    def qos(self) -> Step:
        count = self.pick([0, 1, 1, 2, 5])
        return self.step("Basic.Qos", prefetch_count=count, global_qos=self.chance(0.15))


def closing(channel: str) -> Step:
    method = "Connection.Close" if channel[1] == "0" else "Channel.Close"
    return Step(channel, method, {"reply_code": 200, "class_id": 0, "method_id": 0})
