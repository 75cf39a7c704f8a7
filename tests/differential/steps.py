"""What a sequence is made of, and the names that it may use."""

from dataclasses import dataclass, field
from typing import Any

QUEUES = [f"diff.q{number}" for number in range(4)]
EXCHANGES = [f"diff.x{number}" for number in range(4)]
# The letter is the connection. The last channel is transactional, and the others use confirms.
CHANNELS = ["a1", "a2", "b1", "b2", "b3"]
TRANSACTIONAL = CHANNELS[-1]
HASHED = "x-consistent-hash"

Table = dict[str, Any]
# Everything that one step caused, by subject: "reply", "closed a1", "queue diff.q0" and so on.
Answer = dict[str, Any]


@dataclass(frozen=True)
class Held:
    """Stands for the tag of an unsettled delivery, so a step stays valid when others are cut."""

    place: int


@dataclass(frozen=True)
class Step:
    channel: str
    # As pika.spec names it, such as "Queue.Declare".
    method: str
    fields: Table = field(default_factory=dict)
    properties: Table = field(default_factory=dict)
    body: str = ""

    @property
    def queue(self) -> str | None:
        return self.fields.get("queue")

    @property
    def arguments(self) -> Table:
        return self.fields.get("arguments", {})

    def __str__(self) -> str:
        fields = [f"{name}={value!r}" for name, value in self.fields.items() if is_set(value)]
        content = [repr(part) for part in (self.body, self.properties) if part]
        return " ".join([self.channel, self.method, *fields, *content])


def is_set(value: object) -> bool:
    return value is not False and value != {}
