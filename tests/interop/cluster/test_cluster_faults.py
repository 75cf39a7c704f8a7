"""Faults that a seed chooses, on real processes under numbered traffic.

FAULT_SEEDS=100..120 tries others and more.
"""

import os
import random
import shutil
import time
from contextlib import ExitStack, closing, suppress
from signal import SIGKILL, SIGTERM
from threading import Event

import pytest

from helpers.bulk import AmqpPublisher, BulkAmqp, BulkWire, Refused, in_background
from helpers.common import eventually
from helpers.warren import PROCESS_WAIT

pytestmark = [pytest.mark.warren_only, pytest.mark.timeout(300)]
SEEDS = range(*map(int, os.environ.get("FAULT_SEEDS", "0..1").split("..")))
NUMBERS_PER_PUBLISHER = 100_000
QUEUES = ["one", "two", "three"]


class Traffic:
    """A publisher on each node, and a new one with numbers of its own after each failure."""

    def __init__(self, cluster):
        self.cluster, self.publishers, self._ending = cluster, [], Event()
        self._firsts = iter(range(0, 10**9, NUMBERS_PER_PUBLISHER))
        self._work = [in_background(self._keep_publishing, place) for place in range(3)]

    def _keep_publishing(self, place):
        while not self._ending.wait(0.1):
            ports = self.cluster.nodes[place].ports
            # The raw client asserts that it gets the answers of a broker that serves.
            with ExitStack() as stack, suppress(OSError, Refused, AssertionError):
                if ports:
                    self._publish(BulkAmqp(stack.enter_context(closing(BulkWire(ports.amqp)))))

    def _publish(self, client):
        publisher = AmqpPublisher(client.login(), "all", size=100, first=next(self._firsts))
        self.publishers.append(publisher)
        while not self._ending.wait(0.02):
            publisher.send(5)
            publisher.wait(unconfirmed=10)
        publisher.wait()

    def await_confirms(self):
        def confirmed():
            return sum(it.confirmed - it.first for it in self.publishers)

        enough = confirmed() + 100
        eventually(lambda: confirmed() > enough, timeout=PROCESS_WAIT)

    def close(self):
        self._ending.set()
        for work in self._work:
            work.result(2 * PROCESS_WAIT)

    def check(self, numbers):
        for it in self.publishers:
            own = [number for number in numbers if 0 <= number - it.first < NUMBERS_PER_PUBLISHER]
            assert own == sorted(set(own)), "doubled or out of order"
            assert own[: it.confirmed - it.first] == list(range(it.first, it.confirmed)), "lost"
            assert all(number < it.sent for number in own), "invented"
        firsts = {it.first for it in self.publishers}
        assert {number - number % NUMBERS_PER_PUBLISHER for number in numbers} <= firsts, "invented"


def kill(cluster, node, wait):
    node.kill()
    wait()


def restart(cluster, node, wait):
    node.restart(SIGTERM)


def pause(cluster, node, wait):
    with node.paused():
        wait()


def isolate(cluster, node, wait):
    cluster.isolate(node)
    wait()


def cut_one_way(cluster, node, wait):
    for other in cluster.without(node):
        cluster.cut(other, node)
    wait()


def kill_all(cluster, node, wait):
    for each in cluster:
        each.warren.process.kill()
    for each in cluster:
        each.ended(SIGKILL)


def empty_disk(cluster, node, wait):
    node.kill()
    shutil.rmtree(node.data)


def replace(cluster, node, wait):
    api, new = cluster.without(node)[0].api(), cluster.add("d")
    api.put("cluster", "nodes", new.name, json={"address": new.address})
    new.start()
    wait()
    api.delete("cluster", "nodes", node.name)
    eventually(lambda: node.name in new.states(), False, timeout=PROCESS_WAIT)
    cluster.nodes.remove(node)
    node.stop()
    # So that they call the new one through relays.
    for old in cluster.without(new):
        cluster.settle()
        old.restart()


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_confirmed_is_lost_invented_or_reordered(make, seed):
    rng, cluster = random.Random(seed), make(is_relayed=True).start()
    for queue in QUEUES:
        cluster["a"].topic_queue(queue, "all")
    faults = [kill, restart, pause, isolate, cut_one_way, kill_all, empty_disk, replace]
    with closing(Traffic(cluster)) as traffic:
        for fault in rng.sample(faults, len(faults)):
            traffic.await_confirms()
            print(fault.__name__, (node := rng.choice(cluster.nodes)).name)
            fault(cluster, node, lambda: time.sleep(rng.uniform(0.2, 5)))
            cluster.mend()
            cluster.start()
        traffic.await_confirms()
    for queue in QUEUES:
        traffic.check(cluster.nodes[0].drain(queue))
