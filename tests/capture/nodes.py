"""Records one frame of each shape that the nodes of a cluster send each other."""

import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests" / "interop"))

from helpers.cluster import Cluster  # noqa: E402
from helpers.relay import Relay  # noqa: E402

FRAME_BYTES_MAX = 4096


def frames(stream: bytes) -> Iterator[bytes]:
    while len(stream) >= (end := 4 + int.from_bytes(stream[:4])):
        yield stream[:end]
        stream = stream[end:]


def use(cluster: Cluster) -> None:
    """Has each client's queue on another node than the client."""
    here, there = cluster["a"], cluster["b"]
    queue, amqp = cluster.queue_on(there), here.amqp()
    device = cluster.session_on(there, here)
    device.subscribe(queue)
    amqp.publish("amq.topic", queue, b"body", delivery_mode=2, headers={"list": [1, "two"]})
    device.drain()
    amqp.consume(queue).next()
    here.api().get("queues")


def main() -> None:
    streams: dict[object, bytearray] = defaultdict(bytearray)
    Relay.note = lambda _, source, data: streams[source].extend(data)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Cluster(Path(folder), is_relayed=True)) as cluster,
    ):
        use(cluster.start())
    shapes = {
        frozenset(re.findall(rb"[A-Z][a-z]{3,}|[a-z_]{7,}", frame)): frame
        for stream in streams.values()
        for frame in frames(bytes(stream))
        if len(frame) <= FRAME_BYTES_MAX
    }
    (ROOT / "proto-fixtures" / "nodes" / "version-1.bin").write_bytes(b"".join(shapes.values()))


if __name__ == "__main__":
    main()
