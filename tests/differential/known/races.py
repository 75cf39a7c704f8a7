"""The cases that have no single right answer."""

from case import Case, Pair
from model import Model
from steps import Step, Table

from .entry import Known, is_limited, is_same_message


def second_queue_on_channel(step: Step, model: Model) -> bool:
    queues = model.channels[step.channel].consumers.values()
    return step.method == "Basic.Consume" and any(queue != step.queue for queue in queues)


def racing_dead_letter(case: Case) -> bool:
    def came_from(event: Table) -> str | None:
        return event.get("headers", {}).get("x-last-death-queue")

    for pair in case.pairs():
        ours, theirs = pair.ours, pair.theirs
        if "body" in ours and "body" in theirs and came_from(ours) != came_from(theirs):
            queue = case.model.queues.get(pair.queue)
            is_delivery = pair.subject.startswith("delivered")
            is_burst_now = is_delivery and len(case.rabbitmq[pair.subject]) > 1
            if is_same_message(pair) or is_burst_now or (queue and queue.has_had_burst):
                return True
    return False


def delivery_while_closing(case: Case) -> bool:
    connection = case.step.channel[0]
    is_closing = case.step.method == "Connection.Close" or f"closed {connection}0" in case.rabbitmq
    differing = [it for it in case.differing() if not it.startswith("queue")]
    is_own = [it.startswith(f"delivered {connection}") for it in differing]
    return is_closing and any(is_own) and all(it.startswith("delivered") for it in differing)


def unseen_delivery_while_closing(pair: Pair, case: Case) -> None:
    queue = case.model.queues.get(pair.queue)
    if not (queue and queue.has_had_handover and is_same_message(pair)):
        return
    if pair.theirs["redelivered"] and not pair.ours["redelivered"]:
        pair.blank("redelivered")
    ours, theirs = (it.get("headers", {}) for it in (pair.ours, pair.theirs))
    if (theirs.get("x-delivery-count") or 0) > (ours.get("x-delivery-count") or 0) > 0:
        ours["x-delivery-count"] = theirs["x-delivery-count"] = None


def settled_before_published(case: Case) -> bool:
    """RabbitMQ sends the publishes first too, but its queue reads acks ahead of them."""
    channel = case.model.channels[case.step.channel]
    if case.step.method != "Tx.Commit" or not channel.has_uncommitted_publish:
        return False
    return any(
        pair.queue in channel.uncommitted_settles
        and pair.ours.get("messages", 0) < pair.theirs.get("messages", 0)
        and is_limited(case.model.arguments(pair.queue))
        for pair in case.pairs()
    )


def hashed_routing(step: Step, model: Model) -> bool:
    return step.method == "Basic.Publish" and bool(model.hashed)


KNOWN = [
    Known("deliveries from two queues interleave freely", avoids=second_queue_on_channel),
    Known("a dead letter races with another arrival of its step", explains=racing_dead_letter),
    Known("a connection's channels close in any order", explains=delivery_while_closing),
    Known("a closing channel may be sent a message unseen", masks=unseen_delivery_while_closing),
    Known("a commit's acks may make room for its publishes", explains=settled_before_published),
    Known("each broker hashes in its own way", avoids=hashed_routing),
]
