"""Which arguments a declaration may have, and what they mean."""

from model import Model, kind_of
from steps import Step

from .entry import Known, declared

DEFAULTS = {
    "x-overflow": "drop-head",
    "x-max-priority": 0,
    "x-single-active-consumer": False,
    "x-dead-letter-strategy": "at-most-once",
}
NOT_FOR_STREAMS = {
    *DEFAULTS,
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-delivery-limit",
}


def argument_of_other_kind(step: Step, _: Model) -> bool:
    arguments = declared(step)
    if kind_of(arguments) == "quorum":
        return "x-max-priority" in arguments or arguments.get("x-overflow") == "reject-publish-dlx"
    for_quorum = {"x-delivery-limit", "x-dead-letter-strategy"}
    return kind_of(arguments) == "classic" and bool(for_quorum & arguments.keys())


def redeclared_with_other_kind(step: Step, model: Model) -> bool:
    arguments, kind = declared(step), model.kind(step.queue)
    foreign = NOT_FOR_STREAMS if kind == "stream" else {"x-max-age"}
    return kind == kind_of(arguments) and bool(foreign & arguments.keys())


def names_a_default(step: Step, model: Model) -> bool:
    if step.method != "Queue.Declare" or step.queue not in model.queues:
        return False
    old, new = model.arguments(step.queue), step.arguments
    return any(
        (name in old) != (name in new) and old.get(name, default) == new.get(name, default)
        for name, default in DEFAULTS.items()
    )


def storage_argument(step: Step, _: Model) -> bool:
    return bool({"x-queue-mode", "x-queue-version"} & declared(step).keys())


def malformed_delivery_limit(step: Step, _: Model) -> bool:
    arguments = declared(step)
    is_integer = type(arguments.get("x-delivery-limit", 0)) is int
    return kind_of(arguments) == "quorum" and not is_integer


def priority_above_a_maximum_of_zero(step: Step, model: Model) -> bool:
    if step.properties.get("priority"):
        return any(queue.arguments.get("x-max-priority") == 0 for queue in model.queues.values())
    is_new = declared(step).get("x-max-priority") == 0 and step.queue not in model.queues
    return is_new and any(earlier.properties.get("priority") for earlier in model.history)


KNOWN = [
    Known("classic and quorum queues take each other's arguments", avoids=argument_of_other_kind),
    Known("a second declaration must suit the type too", avoids=redeclared_with_other_kind),
    Known("naming a default does not change a declaration", avoids=names_a_default),
    Known("x-queue-mode and x-queue-version are ignored", avoids=storage_argument),
    Known("x-delivery-limit must be an integer", avoids=malformed_delivery_limit),
    Known("x-max-priority 0 means no priorities", avoids=priority_above_a_maximum_of_zero),
]
