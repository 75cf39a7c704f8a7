"""What both brokers have agreed on so far. It predicts nothing."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import permutations

from steps import HASHED, TRANSACTIONAL, Answer, Held, Step, Table


@dataclass
class Queue:
    arguments: Table
    # The connection over which it can be counted, even if it is exclusive.
    connection: str
    messages: int = 0
    # Whether one step has added several messages, whose order may then be open.
    has_had_burst: bool = False
    has_been_bound: bool = False
    # Whether a closing connection may have passed its messages from one channel to another.
    has_had_handover: bool = False

    @property
    def kind(self) -> str:
        return kind_of(self.arguments)


@dataclass
class Channel:
    # The queue of each consumer tag, and of each unsettled delivery tag.
    consumers: dict[str, str] = field(default_factory=dict)
    held: dict[int, str] = field(default_factory=dict)
    # Of consumer tags.
    no_ack: set[str] = field(default_factory=set)
    exclusive: set[str] = field(default_factory=set)
    # The queue and the consumer tag, or None for a get, of each delivery tag that it has held.
    takers: dict[int, tuple[str, str | None]] = field(default_factory=dict)
    has_uncommitted_publish: bool = False
    # The queues whose deliveries it has settled since the last commit.
    uncommitted_settles: set[str] = field(default_factory=set)
    # The queues that have ended since its first uncommitted publish.
    outlived: set[str] = field(default_factory=set)
    prefetch: int = 0
    shared_prefetch: int = 0


class Model:
    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
        self.channels: dict[str, Channel] = defaultdict(Channel)
        # The exchanges that hash.
        self.hashed: set[str] = set()
        # The queues that have been asked for a message that needs an acknowledgement.
        self.got_from: set[str] = set()
        self.history: list[Step] = []

    def kind(self, queue: str | None) -> str | None:
        return self.queues[queue].kind if queue in self.queues else None

    def arguments(self, queue: str | None) -> Table:
        return self.queues[queue].arguments if queue in self.queues else {}

    def consumers_of(self, queue: str | None) -> list[tuple[Channel, str]]:
        return [
            (channel, tag)
            for channel in self.channels.values()
            for tag, consumed in channel.consumers.items()
            if consumed == queue
        ]

    def holders_on(self, name: str) -> set[tuple[str, str | None]]:
        """The takers that may hold a delivery. In a transaction, settling may not have counted."""
        channel = self.channels[name]
        tags = channel.takers if name == TRANSACTIONAL else channel.held
        return {channel.takers[tag] for tag in tags}

    def declarations_of(self, queue: str) -> list[Table]:
        """The arguments of each, since the queue that a dead letter names may be gone."""
        declarations = (it for it in self.history if it.method == "Queue.Declare")
        return [it.arguments for it in declarations if it.queue == queue]

    def within_reach(self, publish: Step) -> list[Queue]:
        """The queues that it may be routed to."""
        if publish.fields["exchange"]:
            return [queue for queue in self.queues.values() if queue.has_been_bound]
        headers, keys = publish.properties.get("headers", {}), [publish.fields["routing_key"]]
        for name in ("CC", "BCC"):
            keys += headers[name] if isinstance(headers.get(name), list) else []
        return [queue for name, queue in self.queues.items() if name in keys]

    def resolve(self, step: Step) -> Step | None:
        """With a real delivery tag, or None if the channel holds nothing."""
        tag = step.fields.get("delivery_tag")
        if not isinstance(tag, Held):
            return step
        held = list(self.channels[step.channel].held)
        if not held:
            return None
        return replace(step, fields=step.fields | {"delivery_tag": held[tag.place % len(held)]})

    def begin(self, step: Step) -> None:
        if step.method == "Basic.Get" and not step.fields["no_ack"]:
            self.got_from.add(step.queue)

    def to_count(self, step: Step) -> dict[str, str]:
        declared = {step.queue: step.channel[0]} if step.method == "Queue.Declare" else {}
        return declared | {name: queue.connection for name, queue in self.queues.items()}

    def learn(self, step: Step, answer: Answer) -> None:
        self.history.append(step)
        self._learn_request(step, answer.get("reply"))
        for subject, facts in answer.items():
            match subject.split():
                case ["queue", name] if "reply_code" in facts:
                    publisher = self.channels[TRANSACTIONAL]
                    if self.queues.pop(name, None) and publisher.has_uncommitted_publish:
                        publisher.outlived.add(name)
                case ["queue", name] if name in self.queues and facts["messages"] is not None:
                    queue = self.queues[name]
                    queue.has_had_burst |= facts["messages"] > queue.messages + 1
                    queue.messages = facts["messages"]
                case ["delivered", name]:
                    channel = self.channels[name]
                    for it in facts:
                        if it["consumer_tag"] not in channel.no_ack:
                            queue = channel.consumers.get(it["consumer_tag"], "")
                            channel.held[it["delivery_tag"]] = queue
                            channel.takers[it["delivery_tag"]] = queue, it["consumer_tag"]
                case ["cancelled", name]:
                    for it in facts:
                        self.channels[name].consumers.pop(it["consumer_tag"], None)
        closed = [subject.split()[1] for subject in answer if subject.startswith("closed")]
        if step.method.endswith(".Close"):
            closed.append(step.channel)
        for connection in (name[0] for name in closed if name[1] == "0"):
            self._learn_handovers([name for name in self.channels if name[0] == connection])
        for name in list(self.channels):
            if name in closed or name[0] + "0" in closed:
                del self.channels[name]

    def _learn_handovers(self, closing: list[str]) -> None:
        for giver, taker in permutations(closing, 2):
            for name, _ in self.holders_on(giver):
                if name in self.queues and name in self.channels[taker].consumers.values():
                    self.queues[name].has_had_handover = True

    def _learn_request(self, step: Step, reply: Table | None) -> None:
        channel, fields = self.channels[step.channel], step.fields
        match step.method:
            case "Queue.Declare" if reply:
                self.queues.setdefault(step.queue, Queue(step.arguments, step.channel[0]))
            case "Queue.Bind" if reply and step.queue in self.queues:
                self.queues[step.queue].has_been_bound = True
            case "Basic.Publish" if step.channel == TRANSACTIONAL:
                channel.has_uncommitted_publish = True
            case "Tx.Commit" | "Tx.Rollback":
                channel.has_uncommitted_publish = False
                channel.uncommitted_settles.clear()
                channel.outlived.clear()
            case "Exchange.Declare" if reply and fields.get("type") == HASHED:
                self.hashed.add(fields["exchange"])
            case "Exchange.Delete" if reply:
                self.hashed.discard(fields["exchange"])
            case "Basic.Get" if reply and "body" in reply and not fields["no_ack"]:
                channel.held[reply["delivery_tag"]] = step.queue
                channel.takers[reply["delivery_tag"]] = step.queue, None
            case "Basic.Consume" if reply:
                channel.consumers[fields["consumer_tag"]] = step.queue
                for flag, tags in (("no_ack", channel.no_ack), ("exclusive", channel.exclusive)):
                    tags.discard(fields["consumer_tag"])
                    if fields.get(flag):
                        tags.add(fields["consumer_tag"])
            case "Basic.Cancel":
                channel.consumers.pop(fields["consumer_tag"], None)
            case "Basic.Qos" if fields["global_qos"]:
                channel.shared_prefetch = fields["prefetch_count"]
            case "Basic.Qos":
                channel.prefetch = fields["prefetch_count"]
            case "Basic.Recover":
                channel.held.clear()
            case "Basic.Ack" | "Basic.Nack" | "Basic.Reject":
                for tag in self.settled_by(step):
                    channel.uncommitted_settles.add(channel.held.pop(tag))

    def settled_by(self, step: Step) -> list[int]:
        held, last = self.channels[step.channel].held, step.fields["delivery_tag"]
        if step.fields.get("multiple"):
            return [tag for tag in held if tag <= last or last == 0]
        return [last] if last in held else []


def kind_of(arguments: Table) -> str:
    return arguments.get("x-queue-type", "classic")
