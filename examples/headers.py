"""Headers: a headers exchange routes by a message's headers, and ignores its key."""

import os
import sys
from queue import SimpleQueue

import pika
from pika.spec import Basic

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
EXCHANGE = "example.tickets"
# x-match says whether all of the other pairs must be among the headers, or any one.
BINDINGS = {
    "example.on-call": {"x-match": "all", "urgent": True, "plan": "gold"},
    "example.front-desk": {"x-match": "any", "urgent": True, "plan": "gold"},
}
TICKETS = {
    "the pump has stopped": {"urgent": True, "plan": "gold"},
    "a new address": {"urgent": False, "plan": "gold"},
    "a kind word": {"urgent": False, "plan": "free"},
}

with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    # The queues go away with this connection, and the exchange with its last binding.
    channel.exchange_declare(EXCHANGE, "headers", auto_delete=True)
    for queue, arguments in BINDINGS.items():
        channel.queue_declare(queue, exclusive=True)
        channel.queue_bind(queue, EXCHANGE, arguments=arguments)

    confirms = SimpleQueue()
    channel.confirm_delivery(confirms.put)
    for ticket, headers in TICKETS.items():
        channel.basic_publish(EXCHANGE, "", ticket, pika.BasicProperties(headers=headers))
        if not isinstance(confirms.get(timeout=10).method, Basic.Ack):
            sys.exit("the broker refused a message")
        print(f"sent: {ticket}, with {headers}")

    # This takes only what is waiting. A service would consume, as in simple_queue.py.
    for queue in BINDINGS:
        while True:
            method, _properties, body = channel.basic_get(queue)
            if method is None:
                break
            print(f"{queue} received: {body.decode()}")
            channel.basic_ack(method.delivery_tag)
