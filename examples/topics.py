"""Topics: a topic exchange matches the words of a key against each binding's pattern."""

import os
import sys
from queue import SimpleQueue

import pika
from pika.spec import Basic

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
EXCHANGE = "example.sensors"
# * stands for one word, and # for any number of them.
BINDINGS = {
    "example.heating": "*.*.temperature",
    "example.barn": "barn.#",
}
KEYS = ["house.attic.temperature", "barn.loft.temperature", "barn.door", "house.door"]

with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    # The queues go away with this connection, and the exchange with its last binding.
    channel.exchange_declare(EXCHANGE, "topic", auto_delete=True)
    for queue, pattern in BINDINGS.items():
        channel.queue_declare(queue, exclusive=True)
        channel.queue_bind(queue, EXCHANGE, routing_key=pattern)

    confirms = SimpleQueue()
    channel.confirm_delivery(confirms.put)
    for key in KEYS:
        channel.basic_publish(EXCHANGE, routing_key=key, body="a reading")
        if not isinstance(confirms.get(timeout=10).method, Basic.Ack):
            sys.exit("the broker refused a message")
        print(f"sent: a reading from {key}")

    # This takes only what is waiting. A service would consume, as in simple_queue.py.
    for queue in BINDINGS:
        while True:
            method, _properties, body = channel.basic_get(queue)
            if method is None:
                break
            print(f"{queue} received: {body.decode()} from {method.routing_key}")
            channel.basic_ack(method.delivery_tag)
