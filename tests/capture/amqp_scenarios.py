"""AMQP 0-9-1 connections made by pika and py-amqp."""

from datetime import UTC, datetime
from decimal import Decimal

import amqp
import pika

HEADERS = {
    "text": "añ☃",
    "bytes": b"\xff\0",
    "int": -7,
    "long": 2**40,
    "bool": True,
    "void": None,
    "float": 1.5,
    "decimal": Decimal("3.14"),
    "time": datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC),
    "array": [1, "two", {"three": 3}, []],
    "table": {"in": {"side": False}, "empty": {}},
}
PROPERTIES = {
    "content_type": "text/plain",
    "content_encoding": "utf-8",
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "call-1",
    "reply_to": "replies",
    "expiration": "60000",
    "message_id": "m-1",
    "timestamp": 1700000000,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
    "cluster_id": "east",
}


def connect(port: int, **options: int) -> pika.BlockingConnection:
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, **options))


def pika_topology(port: int) -> None:
    with connect(port) as connection:
        ch = connection.channel()
        ch.exchange_declare("front", "topic", durable=True, arguments={"alternate-exchange": "ae"})
        ch.exchange_declare("inner", "headers", auto_delete=True, internal=True)
        ch.exchange_declare("amq.direct", passive=True)
        ch.exchange_bind("inner", "front", "eu.#")
        ch.queue_declare("orders", durable=True, arguments={"x-message-ttl": 60000})
        ch.queue_declare("orders", passive=True)
        ch.queue_declare("", exclusive=True, auto_delete=True)
        ch.queue_bind("orders", "inner", "", {"x-match": "any", "level": 3})
        ch.exchange_unbind("inner", "front", "eu.#")
        ch.queue_unbind("orders", "inner", "", {"x-match": "any", "level": 3})
        ch.queue_purge("orders")
        ch.queue_delete("orders", if_unused=True, if_empty=True)
        ch.exchange_delete("front", if_unused=True)
        try:
            ch.queue_declare("missing", passive=True)
        except pika.exceptions.ChannelClosedByBroker:
            connection.channel().flow(True)


def pika_messages(port: int) -> None:
    with connect(port) as connection:
        ch = connection.channel()
        ch.confirm_delivery()
        ch.queue_declare("work", exclusive=True)
        ch.basic_publish("", "work", b"all", pika.BasicProperties(headers=HEADERS, **PROPERTIES))
        ch.basic_publish("", "work", b"", mandatory=True)
        ch.basic_publish("", "work", bytes(range(256)))
        ch.basic_reject(ch.basic_get("work")[0].delivery_tag, requeue=True)
        ch.basic_nack(ch.basic_get("work")[0].delivery_tag, multiple=True, requeue=False)
        ch.basic_recover(requeue=True)
        ch.basic_qos(prefetch_count=10)
        method, _, _ = next(ch.consume("work", exclusive=True, arguments={"x-priority": 5}))
        ch.basic_ack(method.delivery_tag, multiple=True)
        ch.cancel()

        tx = connection.channel()
        tx.tx_select()
        for finish in (tx.tx_rollback, tx.tx_commit):
            tx.basic_publish("amq.topic", "plant.7.temp", b"21.5")
            finish()


def pika_frames(port: int) -> None:
    with connect(port, frame_max=8192, heartbeat=1) as connection:
        connection.channel().basic_publish("amq.fanout", "", b"0123456789" * 850)
        connection.sleep(1.2)


def pyamqp_session(port: int) -> None:
    with amqp.Connection(f"127.0.0.1:{port}", login_method="AMQPLAIN") as connection:
        ch = connection.channel()
        ch.exchange_declare("tasks", "direct", nowait=True)
        ch.queue_declare("tasks", exclusive=True, nowait=True)
        ch.queue_bind("tasks", "tasks", "add", nowait=True)
        ch.basic_qos(0, 4, True)
        ch.confirm_select(nowait=True)
        message = amqp.Message("[1, 2]", application_headers=HEADERS, **PROPERTIES)
        ch.basic_publish(message, "tasks", "add")
        ch.basic_get("tasks", no_ack=True)
        ch.basic_consume("tasks", "worker", no_local=True, no_ack=True, callback=print)
        ch.basic_recover_async(requeue=True)
        connection.send_heartbeat()
        ch.basic_cancel("worker")
        ch.queue_purge("tasks", nowait=True)
        ch.queue_delete("tasks", nowait=True)
        ch.close()


ALL = {
    "pika-topology": pika_topology,
    "pika-messages": pika_messages,
    "pika-frames": pika_frames,
    "pyamqp-session": pyamqp_session,
}
