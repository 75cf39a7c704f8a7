"""Cuts a sequence down to the steps and options that a difference needs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from play import Difference
from steps import Step

BUDGET_S = 60


def shrink(found: Difference, play: Callable[[list[Step]], Difference | None]) -> Difference:
    deadline = time.monotonic() + BUDGET_S

    def keeps(steps: list[Step]) -> bool:
        nonlocal found
        again = play(steps) if time.monotonic() < deadline else None
        if again is None or again.signature != found.signature:
            return False
        found = again
        return True

    size = len(found.steps)
    while size > 1:
        size = (min(size, len(found.steps)) + 1) // 2
        end = len(found.steps) - 1
        while end > 0:
            start = max(0, end - size)
            keeps(found.steps[:start] + found.steps[end:])
            end = min(start, len(found.steps) - 1)

    place = 0
    while place < len(found.steps):
        before, step, after = found.steps[:place], found.steps[place], found.steps[place + 1 :]
        if after and keeps(before + after):
            continue
        if not any(keeps([*before, plainer, *after]) for plainer in plainer_than(step)):
            place += 1
    return found


def plainer_than(step: Step) -> Iterator[Step]:
    for name in step.properties:
        yield replace(step, properties=without(step.properties, name))
    for name in step.arguments:
        yield replace(step, fields=step.fields | {"arguments": without(step.arguments, name)})


def without(table: dict[str, object], name: str) -> dict[str, object]:
    return {key: value for key, value in table.items() if key != name}
