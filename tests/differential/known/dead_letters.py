"""Expiry and dead letters."""

from case import Case, Pair
from model import Model, Queue
from steps import TRANSACTIONAL, Step, Table

from .entry import MESSAGE_COUNTS, Known, deaths, is_same_message, refuses, shared_counts


def waiting_dead_letter(case: Case) -> bool:
    if not any("x-dead-letter-exchange" in it.arguments for it in case.model.queues.values()):
        return False
    return any(
        refuses(case.model.arguments(pair.queue))
        and (
            pair.ours.get("messages", 0) > pair.theirs.get("messages", 0)
            or (deaths(pair.ours) and not is_same_message(pair))
        )
        for pair in case.pairs()
    )


def retry_after_delivery_limit(case: Case) -> bool:
    """RabbitMQ drops a letter that comes back to a queue, unless it has been `rejected`."""
    model = case.model
    held_from = {queue for it in model.channels.values() for queue in it.held.values()}
    may_return = case.step.method not in ("Basic.Publish", "Basic.Get") or any(
        subject.startswith("closed") for subject in case.rabbitmq
    )
    for pair in case.pairs():
        reasons = {death["reason"] for death in deaths(pair.ours)}
        if "delivery_limit" in reasons and "rejected" not in reasons and not is_same_message(pair):
            if any(death["queue"] == pair.queue for death in deaths(pair.ours)):
                return True
        elif may_return and pair.queue in held_from and model.kind(pair.queue) == "quorum":
            arguments = model.arguments(pair.queue)
            is_limited = arguments.get("x-delivery-limit", -1) >= 0
            has_more = pair.ours.get("messages", 0) > pair.theirs.get("messages", 0)
            if is_limited and has_more and "x-dead-letter-exchange" in arguments:
                return True
    return False


def nack_across_consumers(step: Step, model: Model) -> bool:
    """RabbitMQ takes the gets first, and then one consumer after another, sorted by tag."""
    if step.method != "Basic.Nack":
        return False
    takers = [model.channels[step.channel].takers[tag] for tag in model.settled_by(step)]
    for queue in {queue for queue, _ in takers}:
        tags = [tag or "" for source, tag in takers if source == queue]
        if step.fields["requeue"]:
            is_order_seen = bool(model.consumers_of(queue))
        else:
            is_order_seen = "x-dead-letter-exchange" in model.arguments(queue)
        if tags != sorted(tags) and is_order_seen:
            return True
    return False


def expired_and_too_long(pair: Pair, case: Case) -> None:
    def is_both(death: Table, arguments: Table) -> bool:
        size = len(pair.ours["body"])
        has_no_time = death.get("original-expiration") == "0" or arguments.get("x-message-ttl") == 0
        bytes_max = arguments.get("x-max-length-bytes")
        is_too_large = isinstance(bytes_max, int) and size > bytes_max
        return has_no_time and (arguments.get("x-max-length") == 0 or is_too_large)

    for ours, theirs in zip(deaths(pair.ours), deaths(pair.theirs), strict=False):
        declarations = case.model.declarations_of(ours["queue"])
        reasons = ours["reason"], theirs["reason"]
        if reasons == ("expired", "maxlen") and any(is_both(ours, it) for it in declarations):
            theirs["reason"] = "expired"
            headers = pair.theirs["headers"]
            for prefix in ("x-first-death", "x-last-death"):
                named = headers[f"{prefix}-queue"], headers[f"{prefix}-reason"]
                if named == (ours["queue"], "maxlen"):
                    headers[f"{prefix}-reason"] = "expired"


def has_levels(queue: Queue) -> bool:
    return queue.kind == "quorum" or bool(queue.arguments.get("x-max-priority"))


def expired_beside_live(step: Step, model: Model) -> bool:
    if step.properties.get("expiration") != "0":
        return False
    return any(
        has_levels(queue)
        # What the queue will hold at the commit is not known yet.
        and (queue.messages > 0 or step.channel == TRANSACTIONAL)
        for queue in model.within_reach(step)
    )


def expired_behind_returned(case: Case) -> bool:
    """The same, where a message with no time to live was delivered at once and came back."""
    model = case.model
    expired = sum(step.properties.get("expiration") == "0" for step in model.history)
    return any(
        0 < pair.theirs[count] - pair.ours[count] <= expired
        for pair in case.pairs()
        if pair.queue in model.queues and has_levels(model.queues[pair.queue])
        if pair.ours.get("redelivered") or model.consumers_of(pair.queue)
        for count in shared_counts(pair, MESSAGE_COUNTS)
    )


def blind_copy_of_own_key(step: Step, _: Model) -> bool:
    headers = step.properties.get("headers", {})
    has_both = all(isinstance(headers.get(name), list) for name in ("CC", "BCC"))
    return has_both and step.fields["routing_key"] in headers["BCC"]


KNOWN = [
    Known("a dead letter waits for room in its target", explains=waiting_dead_letter),
    Known("a letter past its delivery limit is no cycle", explains=retry_after_delivery_limit),
    Known("one nack's messages keep the order of delivery", avoids=nack_across_consumers),
    Known("expiry is judged before the length limit", masks=expired_and_too_long),
    Known("an expired message leaves once it is first of its priority", avoids=expired_beside_live),
    Known("a returned message that has expired is not counted", explains=expired_behind_returned),
    Known("RabbitMQ misorders x-death's keys if BCC has the key", avoids=blind_copy_of_own_key),
]
