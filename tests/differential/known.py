"""The differences that are intended, and the cases in which RabbitMQ is no guide."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from case import Case
from model import Model, kind_of
from steps import Step, Table

DEFAULTS = {
    "x-overflow": "drop-head",
    "x-max-priority": 0,
    "x-single-active-consumer": False,
    "x-dead-letter-strategy": "at-most-once",
}
OWN_WORDS = re.compile(r"((?:invalid|inequivalent) arg '[^']*' for \w+ '[^']*' in vhost '/').*")


@dataclass(frozen=True)
class Known:
    name: str
    # Whether a step must be left out.
    avoids: Callable[[Step, Model], bool] | None = None
    # Blanks the part of an event that may differ; it is given the event's queue.
    masks: Callable[[str | None, Table, Model], None] | None = None
    # Whether this is the cause of a difference that has shown.
    explains: Callable[[Case], bool] | None = None


def declared(step: Step) -> Table:
    return step.arguments if step.method == "Queue.Declare" else {}


def refuses(arguments: Table) -> bool:
    is_limited = "x-max-length" in arguments or "x-max-length-bytes" in arguments
    return is_limited and str(arguments.get("x-overflow")).startswith("reject-publish")


def unlimited_stream_reader(step: Step, model: Model) -> bool:
    if step.method != "Basic.Consume" or model.kind(step.queue) != "stream":
        return False
    return step.fields["no_ack"] or not model.channels[step.channel].prefetch


def global_prefetch(step: Step, model: Model) -> bool:
    channel = model.channels[step.channel]
    if step.method == "Basic.Consume" and channel.shared_prefetch:
        queues = [step.queue]
    else:
        queues = channel.consumers.values() if step.fields.get("global_qos") else []
    return any(model.kind(queue) in ("quorum", "stream") for queue in queues)


def argument_of_other_kind(step: Step, _: Model) -> bool:
    arguments = declared(step)
    if kind_of(arguments) == "quorum":
        return "x-max-priority" in arguments or arguments.get("x-overflow") == "reject-publish-dlx"
    for_quorum = {"x-delivery-limit", "x-dead-letter-strategy"}
    return kind_of(arguments) == "classic" and bool(for_quorum & arguments.keys())


def high_priority_in_quorum(step: Step, model: Model) -> bool:
    if step.properties.get("priority", 0) > 4:
        return any(queue.kind == "quorum" for queue in model.queues.values())
    return kind_of(declared(step)) == "quorum" and any(
        earlier.properties.get("priority", 0) > 4 for earlier in model.history
    )


def refusing_quorum(step: Step, _: Model) -> bool:
    return kind_of(declared(step)) == "quorum" and refuses(step.arguments)


def requeued_in_quorum(case: Case) -> bool:
    return any(
        case.model.kind(case.queue_of(subject, ours)) == "quorum"
        and ours.get("redelivered")
        and theirs.get("body") not in (None, ours["body"])
        for subject, ours, theirs in case.pairs()
    )


def waiting_dead_letter(case: Case) -> bool:
    if not any("x-dead-letter-exchange" in it.arguments for it in case.model.queues.values()):
        return False
    return any(
        refuses(case.model.arguments(case.queue_of(subject, ours)))
        and (
            ours.get("messages", 0) > theirs.get("messages", 0)
            or ("x-death" in ours.get("headers", {}) and ours["body"] != theirs.get("body"))
        )
        for subject, ours, theirs in case.pairs()
    )


def refused_transaction(case: Case) -> bool:
    close = case.warren.get(f"closed {case.step.channel}", {})
    return close.get("reply_text", "").endswith("so nothing was committed")


def names_a_default(step: Step, model: Model) -> bool:
    if step.method != "Queue.Declare" or step.queue not in model.queues:
        return False
    old, new = model.arguments(step.queue), step.arguments
    return any(
        (name in old) != (name in new) and old.get(name, default) == new.get(name, default)
        for name, default in DEFAULTS.items()
    )


def own_words(_queue: str | None, event: Table, _model: Model) -> None:
    if "reply_text" in event:
        event["reply_text"] = OWN_WORDS.sub(r"\1", event["reply_text"])


def priority_for_single_active(step: Step, model: Model) -> bool:
    is_single = model.arguments(step.queue).get("x-single-active-consumer") is True
    return is_single and model.kind(step.queue) == "quorum" and "x-priority" in step.arguments


def last_of_stream(step: Step, model: Model) -> bool:
    return model.kind(step.queue) == "stream" and step.arguments.get("x-stream-offset") == "last"


def second_queue_on_channel(step: Step, model: Model) -> bool:
    queues = model.channels[step.channel].consumers.values()
    return step.method == "Basic.Consume" and any(queue != step.queue for queue in queues)


def racing_dead_letter(case: Case) -> bool:
    def came_from(event: Table) -> str | None:
        return event.get("headers", {}).get("x-last-death-queue")

    for subject, ours, theirs in case.pairs():
        if "body" in ours and "body" in theirs and came_from(ours) != came_from(theirs):
            queue = case.model.queues.get(case.queue_of(subject, ours))
            is_burst_now = subject.startswith("delivered") and len(case.rabbitmq[subject]) > 1
            if ours["body"] == theirs["body"] or is_burst_now or (queue and queue.has_had_burst):
                return True
    return False


def delivery_while_closing(case: Case) -> bool:
    connection = case.step.channel[0]
    is_closing = case.step.method == "Connection.Close" or f"closed {connection}0" in case.rabbitmq
    differing = [it for it in case.differing() if not it.startswith("queue")]
    is_own = [it.startswith(f"delivered {connection}") for it in differing]
    return is_closing and any(is_own) and all(it.startswith("delivered") for it in differing)


def blind_copy_of_own_key(step: Step, _: Model) -> bool:
    headers = step.properties.get("headers", {})
    has_both = all(isinstance(headers.get(name), list) for name in ("CC", "BCC"))
    return has_both and step.fields["routing_key"] in headers["BCC"]


def malformed_offset(step: Step, model: Model) -> bool:
    return model.kind(step.queue) == "stream" and step.arguments.get("x-stream-offset") == "odd"


def hashed_routing(step: Step, model: Model) -> bool:
    return step.method == "Basic.Publish" and bool(model.hashed)


def stream_counts(queue: str | None, event: Table, model: Model) -> None:
    if model.kind(queue) == "stream":
        for count in event.keys() & {"messages", "message_count", "consumers", "consumer_count"}:
            event[count] = None


def getter_as_consumer(queue: str | None, event: Table, model: Model) -> None:
    if model.kind(queue) == "quorum" and queue in model.got_from:
        for count in event.keys() & {"consumers", "consumer_count"}:
            event[count] = None


KNOWN = [
    # Warren differs on purpose.
    Known("a stream is read with no-ack or no prefetch", avoids=unlimited_stream_reader),
    Known("global prefetch works on streams and quorum queues", avoids=global_prefetch),
    Known("classic and quorum queues take each other's arguments", avoids=argument_of_other_kind),
    Known("a quorum queue's priorities are strict", avoids=high_priority_in_quorum),
    Known("a quorum queue keeps its length limit exactly", avoids=refusing_quorum),
    Known("a requeued message regains its place in a quorum queue", explains=requeued_in_quorum),
    Known("a dead letter waits for room in its target", explains=waiting_dead_letter),
    Known("a transaction that a full queue refuses commits nothing", explains=refused_transaction),
    Known("naming a default does not change a declaration", avoids=names_a_default),
    Known("what is wrong with an argument is said in other words", masks=own_words),
    Known("a single active consumer is not pre-empted", avoids=priority_for_single_active),
    Known("'last' is a stream's last message, not its last chunk", avoids=last_of_stream),
    # There is no single right answer, or RabbitMQ's is wrong.
    Known("deliveries from two queues interleave freely", avoids=second_queue_on_channel),
    Known("a dead letter races with another arrival of its step", explains=racing_dead_letter),
    Known("a connection's channels close in any order", explains=delivery_while_closing),
    Known("each broker hashes in its own way", avoids=hashed_routing),
    Known("RabbitMQ samples a stream's counts every few seconds", masks=stream_counts),
    Known("RabbitMQ counts a quorum queue's getter as a consumer", masks=getter_as_consumer),
    Known("RabbitMQ answers a malformed stream offset with 541", avoids=malformed_offset),
    Known("RabbitMQ misorders x-death's keys if BCC has the key", avoids=blind_copy_of_own_key),
]
