"""A work queue gives each job to one worker, and to another if that one fails."""

import os
import sys
from queue import SimpleQueue

import pika
from pika.spec import Basic

URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
QUEUE = "example.jobs"
JOBS = ["resize tulip.jpg", "resize fern.jpg", "resize cactus.jpg"]


class Worker:
    """Has a connection of its own, as it would in a process of its own."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.deliveries = SimpleQueue()
        self.connection = pika.Connection(pika.URLParameters(URL))
        self.channel = self.connection.channel()
        # One job at a time, so that none waits for a busy worker while another is idle.
        self.channel.basic_qos(prefetch_count=1)
        self.channel.basic_consume(QUEUE, lambda *delivery: self.deliveries.put(delivery))

    def take(self) -> Basic.Deliver:
        _channel, job, _properties, body = self.deliveries.get(timeout=10)
        print(f"{self.name} takes: {body.decode()}" + (" (redelivered)" if job.redelivered else ""))
        return job

    def finish(self, job: Basic.Deliver) -> None:
        self.channel.basic_ack(job.delivery_tag)
        print(f"{self.name} is done")


with pika.Connection(pika.URLParameters(URL)) as connection:
    channel = connection.channel()
    # A persistent message in a durable queue is on disk before it is confirmed.
    channel.queue_declare(QUEUE, durable=True)
    persistent = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)
    try:
        confirms = SimpleQueue()
        channel.confirm_delivery(confirms.put)
        for job in JOBS:
            channel.basic_publish("", QUEUE, job, persistent)
            if not isinstance(confirms.get(timeout=10).method, Basic.Ack):
                sys.exit("the broker refused a message")
        print(f"queued {len(JOBS)} jobs")

        stuck = Worker("worker 1")
        stuck.take()
        steady = Worker("worker 2")
        steady.finish(steady.take())
        steady.finish(steady.take())

        print("worker 1 quits without finishing")
        stuck.connection.close()
        steady.finish(steady.take())
        steady.connection.close()
    finally:
        channel.queue_delete(QUEUE)
