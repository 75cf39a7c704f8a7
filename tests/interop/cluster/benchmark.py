"""Measures three nodes for docs/cluster.md: idling, a change of leader, and lasting sessions.

PYTHONPATH=tests/interop tests/.tools/venv/bin/python tests/interop/cluster/benchmark.py
"""

import socket
import struct
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

from helpers import mqtt_packets as packets
from helpers.cluster import Cluster
from helpers.common import HOST
from helpers.usage import Usage

IDLE_SECONDS, SESSIONS, AT_ONCE = 20, 115_000, 500
CONNACK_BYTES, SUBACK_BYTES = 4, 5


def usages(cluster):
    return {node.name: Usage(node.warren.process.pid) for node in cluster}


@contextmanager
def counted(cluster, totals):
    """Adds the time on the clock, and the CPU time of each node."""
    clocks = {"wall": time.monotonic} | {k: it.cpu_seconds for k, it in usages(cluster).items()}
    before = {name: clock() for name, clock in clocks.items()}
    yield totals
    totals.update({name: clock() - before[name] for name, clock in clocks.items()})


def failover(cluster):
    """Seconds from a kill of a queue's leader until the next confirm."""
    leader = cluster["a"]
    queue, amqp = cluster.queue_on(leader), cluster["b"].amqp()
    amqp.publish("", queue, delivery_mode=2)
    start = time.monotonic()
    leader.warren.process.kill()
    amqp.publish("", queue, delivery_mode=2)
    seconds = time.monotonic() - start
    leader.kill()
    cluster.start()
    return f"{seconds:.2f}"


def connect(node, numbers, subscribes):
    sockets = []
    for number in numbers:
        hello = packets.connect(3, f"device-{number}", clean=False)
        hello += packets.subscribe(3, [(f"devices/{number}/in", 1)]) if subscribes else b""
        sockets.append(socket.create_connection((HOST, node.ports.mqtt)))
        # A reset leaves no port waiting.
        sockets[-1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sockets[-1].sendall(hello)
    for each in sockets:
        answer = each.recv(CONNACK_BYTES + SUBACK_BYTES * subscribes, socket.MSG_WAITALL)
        assert answer[2:4] == bytes([not subscribes, 0]), answer
    return sockets


def sessions(cluster):
    node = cluster["a"]
    costs = {"new": Counter(), "resumed": Counter(), "left": Counter()}
    for kind in ("new", "resumed"):
        for first in range(0, SESSIONS, AT_ONCE):
            with counted(cluster, costs[kind]):
                sockets = connect(node, range(first, first + AT_ONCE), kind == "new")
            with counted(cluster, costs["left"] if kind == "new" else Counter()):
                for each in sockets[:-1]:
                    each.close()
                # It is closed once the cluster has heard of its leaving, and so of the others'.
                with sockets[-1] as last:
                    last.sendall(packets.disconnect())
                    assert last.recv(1) == b""
    for kind, cost in costs.items():
        each = {name: round(cost[name] / SESSIONS * 1e6) for name in "abc"}
        print(f"{kind}: {SESSIONS / cost['wall']:,.0f} a second; µs of CPU time {each}")
    print("MiB resident", [it.memory() >> 20 for it in usages(cluster).values()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder))) as cluster:
        with counted(cluster.start(), Counter()) as idle:
            time.sleep(IDLE_SECONDS)
        print("idle, % of a core", [round(idle[name] / IDLE_SECONDS * 100, 1) for name in "abc"])
        print("failover, s", *(failover(cluster) for _ in range(6)))
        sessions(cluster)
        print("failover with the sessions, s", *(failover(cluster) for _ in range(3)))
