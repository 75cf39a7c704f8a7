"""Times a shovel that moves a backlog from one broker to another of the same make.

PYTHONPATH=tests/interop tests/.tools/venv/bin/python tests/interop/links/benchmark.py warren
"""

import argparse
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from sites import MAKES, Site, shovel

from helpers.bulk import KIB, assert_same
from helpers.common import HOST

POLL_SECONDS = 0.01


def measure(make, count, queue_type):
    """Returns messages a second, from the shovel's definition until the last has arrived."""
    with ExitStack() as stack:
        sites = []
        for queue in ("in", "out"):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            broker = stack.enter_context(closing(MAKES[make](folder))).start()
            sites.append(stack.enter_context(closing(Site(broker))))
            sites[-1].amqp.queue({"x-queue-type": queue_type}, queue, [("amq.topic", queue)])
        source, destination = sites
        source.broker.publisher("amqp", "in", size=KIB).publish(count)
        start, direct = time.monotonic(), f"amqp://{HOST}:{destination.broker.ports.amqp}"
        shovel(source, source, destination, dest_uri=direct)
        while destination.amqp.depth("out") < count:
            time.sleep(POLL_SECONDS)
        seconds = time.monotonic() - start
        assert_same(destination.broker.drain("out"), range(count))
        return count / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("make", choices=["warren", "rabbitmq"])
    parser.add_argument("--messages", type=int, default=300_000)
    parser.add_argument("--queue-type", choices=["classic", "quorum"], default="classic")
    options = parser.parse_args()
    print(f"{measure(options.make, options.messages, options.queue_type):,.0f} a second")
