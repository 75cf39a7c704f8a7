"""Samples of what the broker takes, and the verdict on whether that is flat."""

from collections import namedtuple
from contextlib import suppress
from statistics import median, quantiles

from helpers.bulk import MIB
from helpers.usage import Usage

Sample = namedtuple("Sample", "time restarts memory heap descriptors disk")
# How far each may rise, in its unit. The disk's is two segments.
MARGINS = {"heap": (6, MIB, " MiB"), "descriptors": (4, 1, ""), "disk": (16, MIB, " MiB")}
HEADING = "minute  restarts  RSS MiB  heap MiB  descriptors  disk MiB  acknowledged"


def sample(broker, time, restarts):
    usage, disk = Usage(broker.warren.process.pid), 0
    for path in broker.data.iterdir():
        with suppress(FileNotFoundError):
            disk += path.stat().st_size
    return Sample(time, restarts, usage.memory(), usage.heap(), usage.descriptors(), disk)


def row(samples, acknowledged):
    """The medians of some samples, under HEADING."""
    _, _, memory, heap, descriptors, disk = map(median, zip(*samples, strict=True))
    return (
        f"{samples[-1].time / 60:6.1f}  {samples[-1].restarts:8}  {memory / MIB:7.1f}  "
        f"{heap / MIB:8.1f}  {descriptors:11.0f}  {disk / MIB:8.1f}  {acknowledged:12}"
    )


def levels(samples, field):
    """Of the second quarter, which follows the warm-up, and of the last.

    A level is the lower quartile, since backlogs come and go while a leak raises the floor.
    """
    values, quarter = [getattr(it, field) for it in samples], len(samples) // 4
    return [quantiles(part)[0] for part in (values[quarter : 2 * quarter], values[-quarter:])]


def verdicts(samples):
    """Yields a text for each gauge, and whether it is flat.

    A restart frees memory and descriptors, so those go by the longest stretch without one.
    """
    lives = {}
    for it in samples:
        lives.setdefault(it.restarts, []).append(it)
    calm = max(lives.values(), key=len)
    for field, (margin, size, unit) in MARGINS.items():
        span = samples if field == "disk" else calm
        early, late = (level / size for level in levels(span, field))
        minutes = (span[-1].time - span[0].time) / 60
        text = f"{field}: from {early:.1f} to {late:.1f}{unit} within {minutes:.1f} minutes"
        yield f"{text}; it may rise by {margin}", late - early <= margin
