"""RPC: a request says where its reply should go, and carries an id that the reply repeats."""

import os
from queue import SimpleQueue
from uuid import uuid4

import pika
from pika.adapters.thread_safe_connection import Channel
from pika.spec import Basic, BasicProperties

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
QUEUE = "example.prices"
PRICES = {"fern": "4.50", "cactus": "7.00"}


def answer(channel: Channel, method: Basic.Deliver, request: BasicProperties, body: bytes) -> None:
    price = PRICES.get(body.decode(), "not for sale")
    reply = BasicProperties(correlation_id=request.correlation_id)
    channel.basic_publish("", request.reply_to, price, reply)
    channel.basic_ack(method.delivery_tag)


with (
    pika.Connection(pika.URLParameters(URL)) as server,
    pika.Connection(pika.URLParameters(URL)) as client,
):
    serving = server.channel()
    serving.queue_declare(QUEUE, exclusive=True)
    serving.basic_qos(prefetch_count=10)
    serving.basic_consume(QUEUE, answer)

    # With no name, the broker makes one up. One such queue serves all of a client's requests.
    asking = client.channel()
    reply_queue = asking.queue_declare("", exclusive=True).method.queue
    replies = SimpleQueue()
    asking.basic_consume(reply_queue, lambda *delivery: replies.put(delivery), auto_ack=True)

    # A request needs no confirm, since its reply is one. It expires when the client gives up.
    waiting = {}
    for plant in ["fern", "cactus", "oak"]:
        call_id = str(uuid4())
        waiting[call_id] = plant
        request = BasicProperties(reply_to=reply_queue, correlation_id=call_id, expiration="10000")
        asking.basic_publish("", QUEUE, plant, request)
        print(f"asked: {plant}")

    # With several servers, replies could come in any order, or twice.
    while waiting:
        _channel, _method, reply, body = replies.get(timeout=10)
        if plant := waiting.pop(reply.correlation_id, None):
            print(f"answered: {plant} is {body.decode()}")
