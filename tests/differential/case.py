"""One step with both brokers' answers to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from model import Model
from steps import Answer, Step, Table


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

    def pairs(self) -> Iterator[tuple[str, Table, Table]]:
        """Each subject with an event of Warren's and of RabbitMQ's that differ, {} for none."""
        for subject in self.differing():
            sides = [answer.get(subject, []) for answer in (self.warren, self.rabbitmq)]
            sides = [side if isinstance(side, list) else [side] for side in sides]
            for ours, theirs in zip_longest(*sides, fillvalue={}):
                if ours != theirs:
                    yield subject, ours, theirs

    def queue_of(self, subject: str, event: Table) -> str | None:
        match subject.split():
            case ["queue", name]:
                return name
            case ["delivered", channel]:
                consumers = self.model.channels[channel].consumers
                return consumers.get(event.get("consumer_tag"), self.step.queue)
        return self.step.queue

    def mask(self, blank: Callable[[str | None, Table, Model], None]) -> bool:
        """Lets `blank` rewrite both sides of each pair. Returns whether it changed anything."""
        has_changed = False
        for subject, *events in list(self.pairs()):
            if all(events):
                before = repr(events)
                for event in events:
                    blank(self.queue_of(subject, event), event, self.model)
                has_changed |= repr(events) != before
        return has_changed
