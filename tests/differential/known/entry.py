"""What a known difference is, and the readings that several of them need."""

from collections.abc import Callable
from dataclasses import dataclass

from case import Case, Pair
from model import Model
from steps import Step, Table

MESSAGE_COUNTS = {"messages", "message_count"}
CONSUMER_COUNTS = {"consumers", "consumer_count"}


@dataclass(frozen=True)
class Known:
    name: str
    # Whether a step must be left out.
    avoids: Callable[[Step, Model], bool] | None = None
    # Blanks the part of two events that may differ.
    masks: Callable[[Pair, Case], None] | None = None
    # Whether this is the cause of a difference that has shown.
    explains: Callable[[Case], bool] | None = None


def declared(step: Step) -> Table:
    return step.arguments if step.method == "Queue.Declare" else {}


def is_limited(arguments: Table) -> bool:
    return "x-max-length" in arguments or "x-max-length-bytes" in arguments


def refuses(arguments: Table) -> bool:
    return is_limited(arguments) and str(arguments.get("x-overflow")).startswith("reject-publish")


def deaths(event: Table) -> list[Table]:
    """The latest first."""
    return event.get("headers", {}).get("x-death", [])


def shared_counts(pair: Pair, names: set[str]) -> list[str]:
    return [name for name in names if None not in (pair.ours.get(name), pair.theirs.get(name))]


def is_same_message(pair: Pair) -> bool:
    return "body" in pair.ours and pair.ours["body"] == pair.theirs.get("body")
