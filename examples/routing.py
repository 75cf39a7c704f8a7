"""Routing: a direct exchange gives a message to the queues that are bound with exactly its key."""

import os
import sys
from queue import SimpleQueue

import pika
from pika.spec import Basic

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
EXCHANGE = "example.parcels"
BINDINGS = {
    "example.bicycle": ["letter"],
    "example.van": ["box", "crate"],
    "example.insurance": ["crate"],
}
PARCELS = [("letter", "seeds"), ("box", "pots"), ("crate", "a lemon tree"), ("barge", "gravel")]

with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    # The queues go away with this connection, and the exchange with its last binding.
    channel.exchange_declare(EXCHANGE, "direct", auto_delete=True)
    for queue, keys in BINDINGS.items():
        channel.queue_declare(queue, exclusive=True)
        for key in keys:
            channel.queue_bind(queue, EXCHANGE, routing_key=key)

    # What matches no binding is confirmed and dropped. If it is mandatory, it comes back first.
    returns = SimpleQueue()
    channel.add_on_return_callback(lambda _channel, method, *_content: returns.put(method))
    confirms = SimpleQueue()
    channel.confirm_delivery(confirms.put)
    for key, parcel in PARCELS:
        channel.basic_publish(EXCHANGE, routing_key=key, body=parcel, mandatory=True)
        if not isinstance(confirms.get(timeout=10).method, Basic.Ack):
            sys.exit("the broker refused a message")
        print(f"sent: {parcel}, with the key {key}")
        if not returns.empty():
            print(f"returned: no queue is bound with {returns.get().routing_key}")

    # This takes only what is waiting. A service would consume, as in simple_queue.py.
    for queue in BINDINGS:
        while True:
            method, _properties, body = channel.basic_get(queue)
            if method is None:
                break
            print(f"{queue} received: {body.decode()}")
            channel.basic_ack(method.delivery_tag)
