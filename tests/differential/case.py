"""One step with both brokers' answers to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from model import Model
from steps import Answer, Step, Table


@dataclass
class Pair:
    """An event of Warren's and one of RabbitMQ's that differ, with {} for none."""

    subject: str
    queue: str | None
    ours: Table
    theirs: Table

    def blank(self, *names: str) -> None:
        for name in names:
            self.ours[name] = self.theirs[name] = None


@dataclass
class Case:
    step: Step
    # As it was before the step.
    model: Model
    warren: Answer
    rabbitmq: Answer

    def differing(self) -> list[str]:
        subjects = sorted(self.warren.keys() | self.rabbitmq.keys())
        return [it for it in subjects if self.warren.get(it) != self.rabbitmq.get(it)]

    def pairs(self) -> Iterator[Pair]:
        for subject in self.differing():
            sides = [answer.get(subject, []) for answer in (self.warren, self.rabbitmq)]
            sides = [side if isinstance(side, list) else [side] for side in sides]
            for ours, theirs in zip_longest(*sides, fillvalue={}):
                if ours != theirs:
                    yield Pair(subject, self.queue_of(subject, ours or theirs), ours, theirs)

    def queue_of(self, subject: str, event: Table) -> str | None:
        match subject.split():
            case ["queue", name]:
                return name
            case ["delivered", channel]:
                consumers = self.model.channels[channel].consumers
                return consumers.get(event.get("consumer_tag"), self.step.queue)
        return self.step.queue

    def mask(self, blank: Callable[[Pair, "Case"], None]) -> bool:
        """Lets `blank` rewrite each pair that has two sides. Returns whether it changed any."""
        has_changed = False
        for pair in list(self.pairs()):
            if pair.ours and pair.theirs:
                before = repr(pair)
                blank(pair, self)
                has_changed |= repr(pair) != before
        return has_changed
