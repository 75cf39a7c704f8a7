"""The Celery application that test_celery.py runs a worker for: celery_app.py QUEUE PORT."""

import sys
import time

from celery import Celery


def make_app(queue, port):
    app = Celery(queue, broker=f"amqp://guest:guest@127.0.0.1:{port}//", backend="rpc://")
    app.conf.update(
        task_default_queue=queue,
        control_exchange=queue,
        task_acks_late=True,
        result_expires=60,
        broker_transport_options={"confirm_publish": True},
    )

    @app.task(name="add")
    def add(a, b):
        return a + b

    @app.task(name="now")
    def now():
        return time.time()

    @app.task(name="flaky", bind=True)
    def flaky(self):
        if self.request.retries < 2:
            raise self.retry(countdown=0)
        return self.request.retries

    return app


if __name__ == "__main__":
    name, port = sys.argv[1:]
    make_app(name, port).worker_main(
        [
            "worker",
            "--pool=threads",
            "--concurrency=2",
            f"--queues={name},{name}-b,{name}-c",
            f"--hostname={name}@test",
            "--loglevel=info",
        ]
    )
