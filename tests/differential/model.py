"""What both brokers have agreed on so far. It predicts nothing."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from steps import HASHED, Answer, Held, Step, Table


@dataclass
class Queue:
    arguments: Table
    # The connection over which it can be counted, even if it is exclusive.
    connection: str
    messages: int = 0
    # Whether one step has added several messages, whose order may then be open.
    has_had_burst: bool = False

    @property
    def kind(self) -> str:
        return kind_of(self.arguments)


@dataclass
class Channel:
    # The queue of each consumer tag, and of each unsettled delivery tag.
    consumers: dict[str, str] = field(default_factory=dict)
    held: dict[int, str] = field(default_factory=dict)
    no_ack: set[str] = field(default_factory=set)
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
                    self.queues.pop(name, None)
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
                case ["cancelled", name]:
                    for it in facts:
                        self.channels[name].consumers.pop(it["consumer_tag"], None)
        closed = [subject.split()[1] for subject in answer if subject.startswith("closed")]
        if step.method.endswith(".Close"):
            closed.append(step.channel)
        for name in list(self.channels):
            if name in closed or name[0] + "0" in closed:
                del self.channels[name]

    def _learn_request(self, step: Step, reply: Table | None) -> None:
        channel, fields = self.channels[step.channel], step.fields
        match step.method:
            case "Queue.Declare" if reply:
                self.queues.setdefault(step.queue, Queue(step.arguments, step.channel[0]))
            case "Exchange.Declare" if reply and fields.get("type") == HASHED:
                self.hashed.add(fields["exchange"])
            case "Exchange.Delete" if reply:
                self.hashed.discard(fields["exchange"])
            case "Basic.Get" if reply and "body" in reply and not fields["no_ack"]:
                channel.held[reply["delivery_tag"]] = step.queue
            case "Basic.Consume" if reply:
                channel.consumers[fields["consumer_tag"]] = step.queue
                channel.no_ack.discard(fields["consumer_tag"])
                if fields["no_ack"]:
                    channel.no_ack.add(fields["consumer_tag"])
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
                    del channel.held[tag]

    def settled_by(self, step: Step) -> list[int]:
        held, last = self.channels[step.channel].held, step.fields["delivery_tag"]
        if step.fields.get("multiple"):
            return [tag for tag in held if tag <= last or last == 0]
        return [last] if last in held else []


def kind_of(arguments: Table) -> str:
    return arguments.get("x-queue-type", "classic")
