"""Keeps a broker under mixed traffic, faults and restarts. Fails if it loses anything, or grows."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from signal import SIGKILL, SIGTERM, signal

from helpers.broker import Broker
from helpers.common import eventually
from helpers.usage import Usage
from helpers.warren import PROGRAM

from . import gauges
from .bystanders import bystanders
from .receivers import STREAM, declare, receivers
from .senders import senders
from .worker import PATIENCE, Scene

SETTINGS = f'login_timeout = "{PATIENCE}s"'
# By the part of the run that has passed. The gap in the middle lets a leak show.
RESTARTS = [
    (0.05, SIGTERM),
    (0.10, SIGKILL),
    (0.15, SIGKILL),
    (0.20, SIGTERM),
    (0.25, SIGKILL),
    (0.85, SIGKILL),
    (0.90, SIGTERM),
    (0.95, SIGKILL),
]
# Each process takes about a minute to reach its level, which a shorter run would take for a rise.
JUDGED_SECONDS_MIN = 480
# Seconds without an arrival, after which what is still missing counts as lost.
DRAIN_PATIENCE = 30


class Soak:
    def __init__(self, broker, seconds, seed):
        self.broker, self.seconds, self.samples = broker, seconds, []
        self.scene = Scene(broker, beat=min(15, seconds / 10), seed=seed)
        self.ledger, self.receivers = self.scene.ledger, receivers(self.scene)
        self.others = senders(self.scene) + bystanders(self.scene)
        self.segments = set()

    def run(self):
        declare(self.broker.api())
        for receiver in self.receivers:
            receiver.start()
        eventually(lambda: all(it.is_subscribed.is_set() for it in self.receivers), True, PATIENCE)
        for worker in self.others:
            worker.start()
        self.keep_up()
        if not self.ledger.faults:
            self.drain()
            self.report()
            self.look_for_leftovers()

    def keep_up(self):
        """Ends early at the first fault."""
        start, restarts, shown = time.monotonic(), list(RESTARTS), 0
        interval = min(60, self.seconds / 4)
        print(gauges.HEADING, flush=True)
        for step in range(1, int(-(-self.seconds // interval)) + 1):
            while (now := time.monotonic() - start) < min(step * interval, self.seconds):
                if self.ledger.faults:
                    return
                if restarts and now >= restarts[0][0] * self.seconds:
                    self.restart(restarts.pop(0)[1])
                assert self.broker.warren.process.poll() is None, "the broker has ended by itself"
                self.samples.append(gauges.sample(self.broker, now, self.scene.restarts))
                self.segments.update(path.name for path in self.broker.segments())
                time.sleep(min(0.5, self.seconds / 100))
            if fresh := self.samples[shown:]:
                print(gauges.row(fresh, sum(self.ledger.acknowledged().values())), flush=True)
            shown = len(self.samples)

    def restart(self, how):
        # So that the signal meets messages at every stage.
        self.scene.is_hurried = True
        time.sleep(0.1)
        self.scene.go_down()
        self.broker.stop(how)
        self.scene.is_hurried = False
        self.assert_log_is_clean()
        self.broker.start(SETTINGS)
        self.scene.is_up.set()

    def assert_log_is_clean(self):
        for line in self.broker.warren.log.splitlines():
            assert " ERROR " not in line[:40] and "panicked" not in line, line

    def drain(self):
        self.scene.is_draining.set()
        for worker in self.others:
            worker.is_done.set()
        for worker in self.others:
            worker.join()
        got, deadline = None, 0
        while any(self.ledger.missing().values()):
            if got != (got := self.ledger.received()):
                deadline = time.monotonic() + DRAIN_PATIENCE
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)

    def report(self):
        ledger, acknowledged = self.ledger, self.ledger.acknowledged()
        print("\nacknowledged:", ", ".join(f"{n} from {name}" for name, n in acknowledged.items()))
        print(f"\n{'receiver':12}  received  duplicates  lost")
        received, missing = ledger.received(), ledger.missing()
        for name, lost in missing.items():
            print(f"{name:12}  {received[name]:8}  {ledger.duplicates[name]:10}  {len(lost):4}")
        if not ledger.faults:
            print("None of the duplicates went at QoS 2.")
        mishaps = sum((it.mishaps for it in self.receivers), Counter())
        print("\nmishaps:", ", ".join(f"{name} {n}" for name, n in sorted(mishaps.items())))
        left = len(self.broker.segments())
        print(f"segments: {len(self.segments)} made or rewritten, {left} left")
        for name, lost in missing.items():
            if lost:
                ledger.fault(f"{name} never got {len(lost)} messages, such as {lost[:5]}")
        if self.seconds < JUDGED_SECONDS_MIN:
            return print(
                f"Only a run of {JUDGED_SECONDS_MIN // 60} minutes tells whether it grows."
            )
        for name in (name for name, count in acknowledged.items() if count < self.seconds):
            ledger.fault(f"the {name} sender got fewer than one message a second through")
        for text, is_flat in gauges.verdicts(self.samples):
            (print if is_flat else ledger.fault)(text)

    def look_for_leftovers(self):
        api, usage = self.broker.api(), Usage(self.broker.warren.process.pid)

        def backlogs():
            queues = api.get("queues")
            return [it["name"] for it in queues if it["messages"] and it["name"] != STREAM]

        eventually(backlogs, [], DRAIN_PATIENCE)
        for receiver in self.receivers:
            receiver.interrupt()
        eventually(lambda: api.get("connections"), [], DRAIN_PATIENCE)
        eventually(lambda: [it["name"] for it in api.get("queues") if not it["durable"]], [])
        print(f"descriptors without clients: {usage.descriptors()}")
        self.broker.stop()
        self.assert_log_is_clean()
        checked = self.broker.check()
        assert checked.code == 0, checked


def main():
    parser = argparse.ArgumentParser("tests/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the mishaps")
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="warren-soak-"))
    print(f"{PROGRAM} for {options.minutes:g} minutes in {folder}, with seed {options.seed}")
    signal(SIGTERM, lambda *_: sys.exit("The soak was stopped."))
    broker = Broker(folder)
    soak = Soak(broker, options.minutes * 60, options.seed)
    try:
        broker.start(SETTINGS)
        soak.run()
    except (AssertionError, OSError) as error:
        soak.ledger.fault(f"{type(error).__name__}: {error}")
    finally:
        # Its ports may soon be another program's.
        soak.scene.go_down()
        if broker.warren:
            broker.warren.close()
    if soak.ledger.faults:
        sys.exit(f"FAILED. The broker's logs and data stay in {folder}.")
    shutil.rmtree(folder)
    print("PASSED")


main()
