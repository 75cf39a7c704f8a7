"""The differences that are intended, and the cases in which RabbitMQ is no guide.

Each has its row in docs/compatibility.md.
"""

from . import arguments, channels, dead_letters, quorum, races, streams, wording

KNOWN = [
    known
    for module in (arguments, channels, dead_letters, quorum, streams, wording, races)
    for known in module.KNOWN
]
