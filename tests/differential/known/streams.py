"""Streams."""

from case import Case, Pair
from model import Model
from steps import Step

from .entry import (
    CONSUMER_COUNTS,
    MESSAGE_COUNTS,
    Known,
    deaths,
    is_same_message,
    shared_counts,
)


def unlimited_reader(step: Step, model: Model) -> bool:
    if step.method != "Basic.Consume" or model.kind(step.queue) != "stream":
        return False
    return step.fields["no_ack"] or not model.channels[step.channel].prefetch


def reader_with_priority(step: Step, model: Model) -> bool:
    return model.kind(step.queue) == "stream" and "x-priority" in step.arguments


def last_offset(step: Step, model: Model) -> bool:
    return model.kind(step.queue) == "stream" and step.arguments.get("x-stream-offset") == "last"


def malformed_offset(step: Step, model: Model) -> bool:
    return model.kind(step.queue) == "stream" and step.arguments.get("x-stream-offset") == "odd"


def conditional_delete(step: Step, model: Model) -> bool:
    # RabbitMQ's count comes too late to tell whether the stream is empty.
    is_used = step.fields.get("if_unused") and model.consumers_of(step.queue)
    return model.kind(step.queue) == "stream" and bool(is_used or step.fields.get("if_empty"))


def sampled_counts(pair: Pair, case: Case) -> None:
    if case.model.kind(pair.queue) == "stream":
        pair.blank(*shared_counts(pair, MESSAGE_COUNTS | CONSUMER_COUNTS))


def converted_message(pair: Pair, case: Case) -> None:
    if case.model.kind(pair.queue) != "stream" or not is_same_message(pair):
        return
    ours, theirs = pair.ours, pair.theirs
    if "delivery_mode" not in ours and theirs.get("delivery_mode") == 1:
        del theirs["delivery_mode"]
    had = [death.get("original-expiration") for death in deaths(ours)]
    if "expiration" not in ours and "expiration" in theirs and theirs["expiration"] in had:
        del theirs["expiration"]
    for name, value in list(ours.get("headers", {}).items()):
        is_nested = isinstance(value, list | dict) and not name.startswith("x-")
        if is_nested and name not in theirs.get("headers", {}):
            del ours["headers"][name]


KNOWN = [
    Known("a stream is read with no-ack or no prefetch", avoids=unlimited_reader),
    Known("a stream's reader may name a priority", avoids=reader_with_priority),
    Known("'last' is a stream's last message, not its last chunk", avoids=last_offset),
    Known("RabbitMQ answers a malformed stream offset with 541", avoids=malformed_offset),
    Known("a stream honours if-unused and if-empty", avoids=conditional_delete),
    Known("RabbitMQ samples a stream's counts every few seconds", masks=sampled_counts),
    Known("a stream gives a message as it was published", masks=converted_message),
]
