"""Publish and subscribe: a fanout exchange gives every subscriber's queue a copy."""

import os
import sys
from queue import SimpleQueue

import pika
from pika.spec import Basic

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
EXCHANGE = "example.orders"
QUEUES = ["example.billing", "example.shipping"]
EVENTS = ["order 1 placed", "order 2 placed"]

with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    # The queues go away with this connection, and the exchange with its last binding.
    channel.exchange_declare(EXCHANGE, "fanout", auto_delete=True)
    for queue in QUEUES:
        channel.queue_declare(queue, exclusive=True)
        channel.queue_bind(queue, EXCHANGE)

    confirms = SimpleQueue()
    channel.confirm_delivery(confirms.put)
    for event in EVENTS:
        # The publisher names no subscriber, and a fanout ignores the key.
        channel.basic_publish(EXCHANGE, routing_key="", body=event)
        if not isinstance(confirms.get(timeout=10).method, Basic.Ack):
            sys.exit("the broker refused a message")
        print(f"sent: {event}")

    # This takes only what is waiting. A service would consume, as in simple_queue.py.
    for queue in QUEUES:
        while True:
            method, _properties, body = channel.basic_get(queue)
            if method is None:
                break
            print(f"{queue} received: {body.decode()}")
            channel.basic_ack(method.delivery_tag)
