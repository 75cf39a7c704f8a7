"""Prefetch and transactions."""

from case import Case
from model import Model
from steps import Step

from .entry import Known


def global_prefetch(step: Step, model: Model) -> bool:
    channel = model.channels[step.channel]
    if step.method == "Basic.Consume" and channel.shared_prefetch:
        queues = [step.queue]
    else:
        queues = channel.consumers.values() if step.fields.get("global_qos") else []
    return any(model.kind(queue) in ("quorum", "stream") for queue in queues)


def sets_global_limit(step: Step) -> bool:
    return bool(step.fields.get("global_qos") and step.fields["prefetch_count"])


def global_prefetch_after_get(step: Step, model: Model) -> bool:
    return sets_global_limit(step) and any(tag is None for _, tag in model.holders_on(step.channel))


def global_prefetch_with_no_ack(step: Step, model: Model) -> bool:
    channel = model.channels[step.channel]
    if step.method == "Basic.Consume":
        return step.fields["no_ack"] and channel.shared_prefetch > 0
    return sets_global_limit(step) and bool(channel.no_ack & channel.consumers.keys())


def refused_transaction(case: Case) -> bool:
    ours, theirs = (
        it.get(f"closed {case.step.channel}", {}) for it in (case.warren, case.rabbitmq)
    )
    is_refused = ours.get("reply_text", "").endswith("so nothing was committed")
    return is_refused and theirs.get("reply_text", "").endswith("partial tx completion")


def commit_to_deleted_queue(case: Case) -> bool:
    channel = case.step.channel
    outlived = case.model.channels[channel].outlived
    if case.step.method != "Tx.Commit" or not outlived:
        return False
    close = case.rabbitmq.get(f"closed {channel[0]}0") or case.rabbitmq.get(f"closed {channel}", {})
    text = close.get("reply_text", "")
    if close.get("reply_code") == 506:
        return any(name in text for name in outlived)
    # The name has been declared again, for a classic queue.
    return text.endswith("partial tx completion") and bool(outlived & case.model.queues.keys())


def commit_to_replaced_queue(step: Step, model: Model) -> bool:
    kinds = {model.kind(name) for name in model.channels[step.channel].outlived}
    return step.method == "Tx.Commit" and bool(kinds & {"quorum", "stream"})


KNOWN = [
    Known("global prefetch works on streams and quorum queues", avoids=global_prefetch),
    Known("global prefetch does not count gets", avoids=global_prefetch_after_get),
    Known("global prefetch does not hold back no-ack", avoids=global_prefetch_with_no_ack),
    Known("a transaction that a full queue refuses commits nothing", explains=refused_transaction),
    Known("a commit succeeds though its queue is gone", explains=commit_to_deleted_queue),
    Known("a commit does not reach a new queue of the name", avoids=commit_to_replaced_queue),
]
