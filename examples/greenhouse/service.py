"""The service, over AMQP: it misses no reading, raises an alert, and tells the recent history.

The MQTT topic a/b is the key a.b on the exchange amq.topic.
"""

import json
import os
import sys
from collections import deque
from contextlib import suppress
from queue import SimpleQueue

import pika
from pika.adapters.thread_safe_connection import Channel
from pika.spec import Basic, BasicProperties

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
READINGS = "greenhouse.readings"
CELSIUS_MAX = 28
JSON = "application/json"

history: deque[float] = deque(maxlen=60)


def on_reading(channel: Channel, method: Basic.Deliver, _: BasicProperties, body: bytes) -> None:
    try:
        celsius = float(json.loads(body)["celsius"])
    except (ValueError, KeyError, TypeError):
        print(f"rejected: {body!r}")
        # If it went back to the queue, it would fail again for ever.
        channel.basic_reject(method.delivery_tag, requeue=False)
        return

    print(f"reading: {celsius}")
    too_hot = celsius > CELSIUS_MAX
    if not history or too_hot != (history[-1] > CELSIUS_MAX):
        print("alert: too hot" if too_hot else "alert: none")
        # Retained, so that a page which opens later gets it too.
        retained = BasicProperties(content_type=JSON, headers={"x-retain": True})
        alert = json.dumps({"too_hot": too_hot})
        channel.basic_publish("amq.topic", "greenhouse.alert", alert, retained)
    history.append(celsius)
    channel.basic_ack(method.delivery_tag)


def on_request(channel: Channel, method: Basic.Deliver, request: BasicProperties, _: bytes) -> None:
    if request.reply_to:
        reply = BasicProperties(content_type=JSON, correlation_id=request.correlation_id)
        channel.basic_publish("", request.reply_to, json.dumps(list(history)), reply)
    channel.basic_ack(method.delivery_tag)


endings = SimpleQueue()
with pika.Connection(
    pika.URLParameters(URL), on_close_callback=lambda _, reason: endings.put(reason)
) as connection:
    channel = connection.channel()
    channel.basic_qos(prefetch_count=20)

    # Readings gather here while the service is down. After an hour without it, the queue goes.
    channel.queue_declare(READINGS, durable=True, arguments={"x-expires": 3_600_000})
    channel.queue_bind(READINGS, "amq.topic", "greenhouse.reading")

    # This one goes with the service, so that a request fails at once if nobody would answer.
    requests = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(requests, "amq.topic", "greenhouse.history")
    channel.basic_consume(requests, on_request)

    with suppress(KeyboardInterrupt):
        print("waiting for readings")
        channel.basic_consume(READINGS, on_reading)
        sys.exit(f"the connection has ended: {endings.get()}")
