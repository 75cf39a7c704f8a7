"""Both brokers close the channel, and say why in different ways."""

import re
from itertools import permutations

from case import Case, Pair

from .entry import Known

RESOURCE = r"for \w+ '[^']*' in vhost '/'"
# Warren's words and RabbitMQ's for one fault. What the groups catch must be the same.
SYNONYMS = [
    (rf"((?:invalid|inequivalent) arg '[^']*' {RESOURCE})",) * 2,
    (r"(invalid expiration '[^']*'): ",) * 2,
    (
        r"invalid message: header '(B?CC)' is not an array",
        r'invalid message: \{unacceptable_type_in_header,"(B?CC)"',
    ),
    (r"invalid x-match value ", r"Invalid x-match field "),
    (r"the binding key must be an integer greater than 0", r"The binding key must be "),
    (
        r"invalid arg ('[^']*') for (\w+ '[^']*')",
        r"invalid type '\w+' for arg ('[^']*') in (\w+ '[^']*')",
    ),
]


def failed_precondition(words: str, text: str | None) -> re.Match[str] | None:
    return re.match(f"PRECONDITION_FAILED - {words}", text or "")


def says(pair: Pair, our_words: str, their_words: str) -> bool:
    ours = failed_precondition(our_words, pair.ours.get("reply_text"))
    theirs = failed_precondition(their_words, pair.theirs.get("reply_text"))
    return bool(ours and theirs and ours.groups() == theirs.groups())


def own_words(pair: Pair, _: Case) -> None:
    if any(says(pair, *words) for words in SYNONYMS):
        pair.blank("reply_text")


def invalid_before_inequivalent(pair: Pair, _: Case) -> None:
    if says(pair, f"invalid arg '[^']*' ({RESOURCE})", f"inequivalent arg '[^']*' ({RESOURCE})"):
        pair.blank("reply_text")


def two_invalid_arguments(pair: Pair, case: Case) -> None:
    if any(
        says(pair, f"invalid arg '{ours}' ({RESOURCE})", f"invalid arg '{theirs}' ({RESOURCE})")
        for ours, theirs in permutations(map(re.escape, case.step.arguments), 2)
    ):
        pair.blank("reply_text")


def two_inequivalent_arguments(pair: Pair, case: Case) -> None:
    old, new = case.model.arguments(case.step.queue), case.step.arguments
    changed = [re.escape(name) for name in old | new if old.get(name) != new.get(name)]
    words = [f"inequivalent arg '{name}' ({RESOURCE})" for name in changed]
    if any(says(pair, ours, theirs) for ours, theirs in permutations(words, 2)):
        pair.blank("reply_text")


def message_before_exchange(pair: Pair, case: Case) -> None:
    ours, theirs = pair.ours.get("reply_text"), pair.theirs.get("reply_text") or ""
    if (
        case.step.method == "Basic.Publish"
        and failed_precondition("invalid (expiration '|message: header 'B?CC')", ours)
        and re.match("NOT_FOUND - no exchange|ACCESS_REFUSED - cannot publish to internal", theirs)
    ):
        pair.blank("reply_code", "reply_text")


KNOWN = [
    Known("what is wrong with a value is said in other words", masks=own_words),
    Known("an argument is judged before it is compared", masks=invalid_before_inequivalent),
    Known("either of two invalid arguments may be named", masks=two_invalid_arguments),
    Known("either of two changed arguments may be named", masks=two_inequivalent_arguments),
    Known("a message is judged before its exchange", masks=message_before_exchange),
]
