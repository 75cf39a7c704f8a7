"""Plays one sequence against both brokers in lockstep, up to the first difference."""

import time
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

from broker import Broker
from case import Case
from generate import closing
from known import KNOWN
from model import Model
from steps import CHANNELS, EXCHANGES, Answer, Step

# How long counts and deliveries may take to agree.
PATIENCE_S = 0.3
DRAINED_MAX = 1000


@dataclass
class Difference:
    # The steps that were sent, ending with the one whose answers differ.
    steps: list[Step]
    case: Case

    @property
    def signature(self) -> tuple[object, ...]:
        """What shrinking must keep, lest it drift to another difference."""
        subjects = {
            f"{it.subject.split()[0]} {it.ours.get('reply_code')} {it.theirs.get('reply_code')}"
            for it in self.case.pairs()
        }
        return self.case.step.method, *sorted(subjects)


class Game:
    def __init__(self, warren: Broker, rabbitmq: Broker, pause_s: float = 0) -> None:
        self.brokers = warren, rabbitmq
        # A wait after each step, for work that RabbitMQ does without changing a count.
        self.pause_s = pause_s
        self.model = Model()
        self.answers: Counter[str] = Counter()
        self.known: Counter[str] = Counter()
        self.has_ended_early = False
        self.last: Answer = {}

    def play(self, steps: list[Step], drain: bool) -> Difference | None:
        try:
            return self._play(steps, drain)
        finally:
            for broker in self.brokers:
                broker.clean()

    def _play(self, steps: list[Step], drain: bool) -> Difference | None:
        sent = []
        for planned in self._script(steps, drain):
            step = self.model.resolve(planned)
            if step is None or self._is_avoided(step):
                continue
            sent.append(planned)
            self.model.begin(step)
            case = self._compare(step)
            if case.differing():
                for known in KNOWN:
                    if known.explains and known.explains(case):
                        # The brokers' states may have parted, so the rest would prove nothing.
                        self.known[f"{known.name} (ended the seed)"] += 1
                        self.has_ended_early = True
                        return None
                return Difference(sent, case)
            self.last = case.rabbitmq
            self.model.learn(step, case.rabbitmq)
            self.answers.update(kinds_of(case.rabbitmq))
        return None

    def _script(self, steps: list[Step], drain: bool) -> Iterator[Step]:
        yield from steps
        if not drain:
            return
        yield from map(closing, CHANNELS)
        for name, queue in list(self.model.queues.items()):
            channel = queue.connection + "1"
            if queue.kind == "stream":
                reader = {"queue": name, "consumer_tag": "drain", "no_ack": False}
                yield Step(channel, "Basic.Qos", {"prefetch_count": 1000, "global_qos": False})
                reader["arguments"] = {"x-stream-offset": "first"}
                yield Step(channel, "Basic.Consume", reader)
                yield closing(channel)
                continue
            for _ in range(DRAINED_MAX):
                yield Step(channel, "Basic.Get", {"queue": name, "no_ack": True})
                if "body" not in self.last.get("reply", {}):
                    break
        for exchange in EXCHANGES:
            yield Step("a1", "Exchange.Declare", {"exchange": exchange, "passive": True})

    def _is_avoided(self, step: Step) -> bool:
        for known in KNOWN:
            if known.avoids and known.avoids(step, self.model):
                self.known[f"{known.name} (step left out)"] += 1
                return True
        return False

    def _compare(self, step: Step) -> Case:
        for broker in self.brokers:
            broker.play(step)
        time.sleep(self.pause_s)
        queues = self.model.to_count(step)
        deadline = time.monotonic() + PATIENCE_S + 30 * self.pause_s
        while True:
            answers = [deepcopy(broker.observe(queues)) for broker in self.brokers]
            case = Case(step, self.model, *answers)
            masked = [known.name for known in KNOWN if known.masks and case.mask(known.masks)]
            differing = case.differing()
            # No wait can change a reply.
            if not differing or "reply" in differing or time.monotonic() > deadline:
                self.known.update(f"{name} (masked)" for name in masked)
                return case
            time.sleep(0.003)


def kinds_of(answer: Answer) -> Iterator[str]:
    for subject, facts in answer.items():
        if not subject.startswith("queue"):
            for event in facts if isinstance(facts, list) else [facts]:
                yield f"{event['method']} {event.get('reply_code', '')}".strip()
                for death in event.get("headers", {}).get("x-death", [])[:1]:
                    yield f"dead letter, {death['reason']}"
