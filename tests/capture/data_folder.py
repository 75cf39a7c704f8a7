"""Writes a small data folder with all that can be stored, for test_stored_formats.py to open.

    PYTHONPATH=tests/interop tests/.tools/venv/bin/python tests/capture/data_folder.py \
        tests/data-folders/format-N
"""

import argparse
import shutil
import tempfile
from contextlib import ExitStack, closing
from decimal import Decimal
from itertools import product
from pathlib import Path
from signal import SIGKILL, SIGTERM

import pika

from helpers.amqp import Amqp, dead_letter_to
from helpers.api import Api
from helpers.broker import Broker
from helpers.cluster import Cluster, Node
from helpers.common import eventually
from helpers.mqtt_device import Device
from helpers.wire import Wire

USER, PASSWORD = "ada", "stored secret"
ARGUMENTS = {"x-max-length": 1000, "x-own": {"l": [b"\xff", Decimal("1.5"), None]}}


def store(amqp: Amqp, queue: str, *bodies: str) -> None:
    for body in bodies:
        amqp.publish("", queue, body.encode(), delivery_mode=2)


def define(broker: Broker) -> None:
    amqp = broker.amqp()
    for kind in ("direct", "fanout", "topic", "headers"):
        amqp.ch.exchange_declare(kind, kind, durable=True)
    arguments = {"alternate-exchange": "spare"}
    amqp.ch.exchange_declare(
        "inner", "fanout", durable=True, auto_delete=True, internal=True, arguments=arguments
    )
    amqp.ch.exchange_bind("inner", "topic", "inner.#")
    match = {"x-match": "all", "site": "north", "floor": 3}
    bindings = [("direct", "k"), ("fanout", ""), ("topic", "*.temp"), ("headers", "", match)]
    amqp.queue(ARGUMENTS, "bound", [*bindings, ("inner", ""), ("direct", "unbound")])
    amqp.ch.queue_unbind("bound", "direct", "unbound")
    amqp.ch.queue_declare("auto-delete", durable=True, auto_delete=True)
    for name in ("encodings", "encodings-too"):
        amqp.queue(name=name, bind=[("amq.topic", "a.#")])
    north = broker.amqp("north")
    store(north, north.queue(name="bound"), "in the north")


def define_access(broker: Broker) -> None:
    """The vhost `south` has one of each thing that an operator can lay down."""
    api = Api(broker.ports.http)
    api.put("vhosts", "south", json={"description": "warm", "tags": ["a"]})
    api.put("vhost-limits", "south", "max-queues", json={"value": 9})
    api.put("users", "grace", json={"password": PASSWORD, "tags": "management,own"})
    api.put("user-limits", "grace", "max-channels", json={"value": 9})
    api.permit("south", "grace", configure="^g")
    topics = {"exchange": "amq.topic", "write": ".*", "read": "^(?!secret)"}
    api.put("topic-permissions", "south", "grace", json=topics)
    for kind, key in [("policies", "max-length"), ("operator-policies", "max-length-bytes")]:
        api.put(kind, "south", "cap", json={"pattern": "^g", "definition": {key: 7}})
    api.put("parameters", "federation-upstream", "south", "up", json={"value": {"uri": "amqp://"}})
    api.put("global-parameters", "site", json={"value": [1, {"a": None}]})
    broker.amqp("south", "grace", PASSWORD).queue(name="g", bind=[("amq.topic", "#")])
    properties = {"delivery_mode": 2, "headers": {"l": [1, "ñ"]}}
    message = {"routing_key": "k", "payload": "http", "payload_encoding": "string"}
    api.post(
        "exchanges", "south", "amq.topic", "publish", json=message | {"properties": properties}
    )


def define_links(broker: Broker) -> None:
    """The vhost `west` has a link of each kind, and a message that waits for the bridge."""
    api = Api(broker.ports.http)
    for vhost in ("east", "west"):
        api.put("vhosts", vhost)
    api.put("users", "hedy", json={"password": PASSWORD, "tags": "policymaker"})
    api.put("users", "linus", json={"password": PASSWORD, "tags": "policymaker"})
    for vhost, user in product(("east", "west"), ("hedy", "linus")):
        api.permit(vhost, user)
    linus, hedy = (Api(broker.ports.http, user, PASSWORD) for user in ("linus", "hedy"))
    federated = {"pattern": "^amq.direct$", "definition": {"federation-upstream": "east"}}
    linus.put("policies", "west", "federated", json=federated)
    shovel = {"src-uri": "amqp:///west", "src-queue": "in"}
    shovel |= {"dest-uri": "amqp:///west", "dest-queue": "out"}
    bridge = {"uri": "mqtt://127.0.0.1:1", "topics": [{"filter": "up/#", "direction": "out"}]}
    values = {"federation-upstream": {"uri": "amqp:///east"}, "shovel": shovel}
    for component, value in {**values, "mqtt-bridge": bridge}.items():
        hedy.put("parameters", component, "west", "east", json={"value": value})
    states = ["down", "running", "running"]
    eventually(lambda: sorted(it["state"] for it in api.get("links", "west")), states)
    broker.mqtt(user="west:hedy", password=PASSWORD).publish("up/1", b"waiting")


def publish_in_every_encoding(broker: Broker) -> None:
    broker.amqp().publish(
        "amq.topic",
        "a.amqp",
        bytes(range(256)),
        content_type="a/b",
        content_encoding="gzip",
        delivery_mode=2,
        priority=3,
        correlation_id="c1",
        reply_to="replies",
        message_id="m1",
        timestamp=1700000000,
        type="order",
        user_id="guest",
        app_id="shop",
        headers={"text": "añ", "raw": b"\xff\0", "deep": {"l": [-5, True, None]}},
    )
    broker.mqtt(3).publish("a/mqtt3", b"")
    broker.mqtt(5).publish(
        "a/mqtt5",
        b"mqtt 5",
        ContentType="text/plain",
        CorrelationData=b"c2",
        ResponseTopic="re/ply",
        UserProperty=[("site", "north")],
    )
    for version in ("1.0", "1.1", "1.2"):
        headers = {"persistent": "true", "content-type": "a/b", "odd": r"a\cb"}
        stomp = broker.raw_stomp({"accept-version": version}, verbatim=True)
        stomp.send("/topic/a.stomp", version.encode(), headers)
    broker.raw_json().publish(
        topic="a/json", json=[1], headers={"l": [1, "ñ"]}, message_id="m2", persistent=True
    )


def work(broker: Broker, run: str) -> None:
    """Leaves a queue in each state that a queue can be in, named after the run."""
    amqp = broker.amqp()
    states = ("waiting", "settled", "requeued", "held", "purged", "deleted", "redeclared")
    waiting, settled, requeued, held, purged, deleted, redeclared = queues = [
        amqp.queue(name=f"{run}-{state}") for state in states
    ]
    for queue in queues:
        store(amqp, queue, "1", "2", "3")
    amqp.publish("", waiting, b"transient")
    tags = [amqp.get(settled, auto_ack=False).method.delivery_tag for _ in range(3)]
    amqp.ch.basic_ack(tags[0])
    amqp.ch.basic_reject(tags[2], requeue=False)
    amqp.ch.basic_nack(amqp.get(requeued, auto_ack=False).method.delivery_tag)
    amqp.consume(held, prefetch=1).next()
    amqp.ch.queue_purge(purged)
    amqp.ch.queue_delete(deleted)
    amqp.ch.queue_delete(redeclared)
    store(amqp, amqp.queue(name=redeclared), "new")

    source, target = (amqp.queue(name=f"{run}-{end}") for end in ("source", "target"))
    store(amqp, source, "job")
    ch = amqp.conn.channel()
    ch.tx_select()
    ch.basic_ack(amqp.get(source, auto_ack=False, ch=ch).method.delivery_tag)
    ch.basic_publish("", target, b"result", pika.BasicProperties(delivery_mode=2))
    ch.tx_commit()
    publish_in_every_encoding(broker)
    use_queue_features(amqp, run)
    leave_sessions(broker, run)


def use_queue_features(amqp: Amqp, run: str) -> None:
    ranked = amqp.queue({"x-max-priority": 5}, f"{run}-ranked")
    for priority in (0, 5, 2):
        amqp.publish("", ranked, b"%d" % priority, delivery_mode=2, priority=priority)

    # Its dead letter waits for a queue that the test declares.
    arguments = {"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once"}
    mortal = amqp.queue({**arguments, **dead_letter_to(f"{run}-grave")}, f"{run}-mortal")
    store(amqp, mortal, "dead", "returned")
    amqp.ch.basic_reject(amqp.get(mortal, auto_ack=False).method.delivery_tag, requeue=False)
    amqp.ch.basic_reject(amqp.get(mortal, auto_ack=False).method.delivery_tag)
    dead = amqp.queue(name=f"{run}-dead")
    short = amqp.queue({"x-max-length": 0, **dead_letter_to(dead)}, f"{run}-short")
    store(amqp, short, "overflowed")

    stream = amqp.queue({"x-queue-type": "stream", "x-max-length-bytes": 2}, f"{run}-stream")
    store(amqp, stream, "0", "1", "2", "3")

    once = f"{run}-once"
    amqp.ch.exchange_declare(once, "x-message-deduplication", durable=True)
    amqp.queue(name=once, bind=[(once, "")])
    keyed = amqp.queue({"x-message-deduplication": True}, f"{run}-keyed")
    for address in [(once, ""), ("", keyed)]:
        amqp.publish(*address, b"first", delivery_mode=2, headers={"x-deduplication-header": "k"})


def leave_sessions(broker: Broker, run: str) -> None:
    """Leaves a session in the middle of each handshake, and retained messages."""
    device = Device(Wire(broker.ports.mqtt), 3).connect(run, keep=True)
    device.subscribe(f"{run}/own").subscribe(
        f"$share/g/{run}/shared", 1 if isinstance(broker, Node) else 2
    )
    publisher = broker.mqtt(5)
    for topic, qos in [("own", 2), ("own", 1), ("shared", 2)]:
        publisher.publish(f"{run}/{topic}", b"sent", qos)
    first, *_ = [device.next() for _ in range(3)]
    device.receive(first)
    device.offer(f"{run}/own", b"first", qos=2, id=7)
    device.next()
    device.disconnect()
    broker.mqtt(5, f"{run}-dead", SessionExpiryInterval=2**32 - 1, will=("wills", b"old", 1)).drop()
    publisher.publish(f"{run}/own", b"waiting", 2)
    for body in (b"replaced", b"retained"):
        publisher.publish(f"{run}/state", body, 2, retain=True, ResponseTopic="re/v1.2")


def leave_timers(broker: Broker) -> None:
    """They run out soon after the broker has stopped."""
    amqp, login = broker.amqp("/", USER, PASSWORD), {"user": USER, "password": PASSWORD}
    for name in ("later", "wills"):
        amqp.queue(name=name, bind=[("amq.topic", name)])
    will = {"will": ("wills", b"gone", 1), "will_props": {"WillDelayInterval": 3}}
    broker.mqtt(5, "mortal", SessionExpiryInterval=2**32 - 1, **will, **login).drop()
    broker.mqtt(5, **login).publish("$delayed/3/later", b"later")
    for name in ("released", "copied", "expired"):
        amqp.queue(name=name)
    amqp.ch.exchange_declare(
        "later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"}
    )
    amqp.ch.queue_bind("released", "later", "k")
    amqp.ch.queue_bind("copied", "later", "blind")
    amqp.publish(
        "later", "k", b"delayed", headers={"x-delay": 3000, "BCC": ["blind"]}, delivery_mode=2
    )
    brief = amqp.queue(dead_letter_to("expired"), "brief")
    amqp.publish("", brief, b"brief", delivery_mode=2, expiration="3000")


def leave_a_rewritten_segment(broker: Broker, filler_bytes: int) -> None:
    """Each large message seals a segment, of which only the small ones stay.

    A node gets small fillers, since its Raft log would keep them.
    """
    amqp = broker.amqp()
    kept, filler = amqp.queue(name="compacted"), amqp.queue(name="filler")
    for body in ("1", "2"):
        store(amqp, kept, body)
        store(amqp, filler, "x" * filler_bytes)
    amqp.ch.queue_delete(filler)
    eventually(lambda: broker.log_bytes() < 10_000)


def write(target: Path, is_node: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        broker = Cluster(Path(scratch), "a")["a"] if is_node else Broker(Path(scratch))
        stack.enter_context(closing(broker))
        define(broker.start('vhosts = ["north"]'))
        define_access(broker)
        define_links(broker)
        leave_a_rewritten_segment(broker, 1 if is_node else 9 << 20)
        work(broker, "stopped")
        broker.restart(SIGTERM)
        # The checkpoint has all of the above, and only the log has the rest.
        work(broker, "killed")
        broker.restart(SIGKILL, f'admin_user = "{USER}"\nadmin_password = "{PASSWORD}"')
        amqp = broker.amqp("/", USER, PASSWORD)
        store(amqp, amqp.queue(name="last"), "last")
        leave_timers(broker)
        broker.stop(SIGKILL)
        shutil.copytree(broker.data, target, ignore=shutil.ignore_patterns("reserve", "scratch"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--node", action="store_true", help="that of a cluster's only node")
    options = parser.parse_args()
    write(options.target, options.node)
