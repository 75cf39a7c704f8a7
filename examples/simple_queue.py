"""A simple queue keeps messages, in order, until its consumer is ready for them."""

import os
import sys
from queue import SimpleQueue

import pika
from pika.spec import Basic

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
QUEUE = "example.notes"
NOTES = ["water the ferns", "order more pots", "lock the shed"]

with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    # An exclusive queue goes away with its connection. work_queue.py has one that lasts.
    channel.queue_declare(QUEUE, exclusive=True)

    # The broker answers each publish. Only an Ack says that it has taken the message.
    confirms = SimpleQueue()
    channel.confirm_delivery(confirms.put)
    for note in NOTES:
        # The exchange with no name routes to the queue that the key names.
        channel.basic_publish(exchange="", routing_key=QUEUE, body=note)
        if not isinstance(confirms.get(timeout=10).method, Basic.Ack):
            sys.exit("the broker refused a message")
        print(f"sent: {note}")

    # pika calls a consumer on another thread, which hands each delivery to this one.
    deliveries = SimpleQueue()
    channel.basic_qos(prefetch_count=10)
    channel.basic_consume(QUEUE, lambda *delivery: deliveries.put(delivery))
    for _ in NOTES:
        _channel, method, _properties, body = deliveries.get(timeout=10)
        print(f"received: {body.decode()}")
        # The broker keeps a message until this, so it comes after the work.
        channel.basic_ack(method.delivery_tag)
