"""Quorum queues, which in Warren follow the rules of classic ones."""

from case import Case, Pair
from model import Model, kind_of
from steps import Step

from .entry import (
    CONSUMER_COUNTS,
    Known,
    deaths,
    declared,
    is_same_message,
    refuses,
    shared_counts,
)

NORMAL_PRIORITY_MAX = 4


def is_single_active(queue: str | None, model: Model) -> bool:
    is_single = model.arguments(queue).get("x-single-active-consumer") is True
    return is_single and model.kind(queue) == "quorum"


def high_priority(step: Step, model: Model) -> bool:
    if step.properties.get("priority", 0) > NORMAL_PRIORITY_MAX:
        return any(queue.kind == "quorum" for queue in model.queues.values())
    return kind_of(declared(step)) == "quorum" and any(
        earlier.properties.get("priority", 0) > NORMAL_PRIORITY_MAX for earlier in model.history
    )


def refusing(step: Step, _: Model) -> bool:
    return kind_of(declared(step)) == "quorum" and refuses(step.arguments)


def conditional_delete(step: Step, model: Model) -> bool:
    is_conditional = step.fields.get("if_unused") or step.fields.get("if_empty")
    return bool(is_conditional) and model.kind(step.queue) == "quorum"


def exclusive_among_others(step: Step, model: Model) -> bool:
    if step.method != "Basic.Consume" or model.kind(step.queue) != "quorum":
        return False
    others = model.consumers_of(step.queue)
    if step.fields["exclusive"]:
        return bool(others) or is_single_active(step.queue, model)
    return any(tag in channel.exclusive for channel, tag in others)


def reused_tag(step: Step, model: Model) -> bool:
    if step.method != "Basic.Consume" or model.kind(step.queue) != "quorum":
        return False
    channel, tag = model.channels[step.channel], step.fields["consumer_tag"]
    is_limited = channel.prefetch > 0 and tag not in channel.consumers
    return is_limited and (step.queue, tag) in model.holders_on(step.channel)


def priority_for_single_active(step: Step, model: Model) -> bool:
    return is_single_active(step.queue, model) and "x-priority" in step.arguments


def get_from_single_active(step: Step, model: Model) -> bool:
    return step.method == "Basic.Get" and is_single_active(step.queue, model)


def standbys(pair: Pair, case: Case) -> None:
    if is_single_active(pair.queue, case.model):
        counts = shared_counts(pair, CONSUMER_COUNTS)
        pair.blank(*(it for it in counts if pair.ours[it] > pair.theirs[it] == 1))


def getter_as_consumer(pair: Pair, case: Case) -> None:
    if case.model.kind(pair.queue) == "quorum" and pair.queue in case.model.got_from:
        counts = shared_counts(pair, CONSUMER_COUNTS)
        pair.blank(*(it for it in counts if pair.ours[it] < pair.theirs[it]))


def cancelled_as_consumer(pair: Pair, case: Case) -> None:
    model, step = case.model, case.step
    if model.kind(pair.queue) != "quorum":
        return
    cancel = (step.channel, step.fields["consumer_tag"]) if step.method == "Basic.Cancel" else None
    cancelled = sum(
        channel.consumers.get(tag) != queue or (name, tag) == cancel
        for name, channel in model.channels.items()
        for queue, tag in model.holders_on(name)
        if queue == pair.queue and tag is not None
    )
    counts = shared_counts(pair, CONSUMER_COUNTS)
    pair.blank(*(it for it in counts if 0 < pair.theirs[it] - pair.ours[it] <= cancelled))


def inherited_delivery_count(pair: Pair, case: Case) -> None:
    if case.model.kind(pair.queue) != "quorum" or not is_same_message(pair):
        return
    was_in_quorum = any(
        kind_of(arguments) == "quorum"
        for death in deaths(pair.ours)
        for arguments in case.model.declarations_of(death["queue"])
    )
    ours, theirs = (it.get("headers", {}) for it in (pair.ours, pair.theirs))
    if was_in_quorum and theirs.get("x-delivery-count", -1) > ours.get("x-delivery-count", -1):
        ours["x-delivery-count"] = theirs["x-delivery-count"] = None
        pair.blank("redelivered")


def place_of_requeued(case: Case) -> bool:
    return any(
        case.model.kind(pair.queue) == "quorum"
        and pair.ours.get("redelivered")
        and pair.theirs.get("body") not in (None, pair.ours["body"])
        for pair in case.pairs()
    )


def consumer_of_requeued(case: Case) -> bool:
    """Both deliver the same messages, one of them again, but not to the same consumers."""
    pairs = list(case.pairs())
    if not all(
        pair.subject.startswith("delivered")
        and case.model.kind(pair.queue) == "quorum"
        and len(case.model.consumers_of(pair.queue)) > 1
        for pair in pairs
    ):
        return False
    ours = sorted(pair.ours["body"] for pair in pairs if pair.ours)
    theirs = sorted(pair.theirs["body"] for pair in pairs if pair.theirs)
    has_moved = any(it.ours.get("consumer_tag") != it.theirs.get("consumer_tag") for it in pairs)
    is_again = any(pair.ours.get("redelivered") or deaths(pair.ours) for pair in pairs)
    return ours == theirs and has_moved and is_again


KNOWN = [
    Known("a quorum queue's priorities are strict", avoids=high_priority),
    Known("a quorum queue keeps its length limit exactly", avoids=refusing),
    Known("a quorum queue honours if-unused and if-empty", avoids=conditional_delete),
    Known("a quorum queue honours an exclusive consumer", avoids=exclusive_among_others),
    Known("a new consumer with an old tag has all its prefetch", avoids=reused_tag),
    Known("a single active consumer is not pre-empted", avoids=priority_for_single_active),
    Known("a single active consumer does not forbid a get", avoids=get_from_single_active),
    Known("a quorum queue counts its standby consumers", masks=standbys),
    Known("RabbitMQ counts a quorum queue's getter as a consumer", masks=getter_as_consumer),
    Known("RabbitMQ counts a cancelled consumer until it settles", masks=cancelled_as_consumer),
    Known("a dead letter's delivery count starts again", masks=inherited_delivery_count),
    Known("a requeued message regains its place in a quorum queue", explains=place_of_requeued),
    Known("a quorum queue's requeue goes to the next consumer", explains=consumer_of_requeued),
]
