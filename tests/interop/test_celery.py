"""An unmodified Celery worker, with its start-up handshake, events and remote control left on."""

import subprocess
import sys
import time

import pytest

import celery_app
from helpers.amqp import Amqp
from helpers.common import WAIT, eventually, unique


@pytest.fixture(scope="module")
def app(ports, tmp_path_factory):
    name, log = unique("celery"), tmp_path_factory.mktemp("celery") / "worker.log"
    with log.open("w") as output:
        worker = subprocess.Popen(
            [sys.executable, celery_app.__file__, name, str(ports.amqp)],
            stdout=output,
            stderr=output,
            cwd=log.parent,
        )
    try:
        eventually(lambda: worker.poll() is not None or " ready." in log.read_text(), timeout=30)
        assert worker.poll() is None
        with celery_app.make_app(name, ports.amqp) as app:
            yield app
    finally:
        worker.kill()
        worker.wait()
        print(log.read_text())
        cleaner = Amqp(ports.amqp)
        cleaner.queues = [name, f"{name}-b", f"{name}-c"]
        cleaner.exchanges = [*cleaner.queues, f"{name}.pidbox", f"reply.{name}.pidbox"]
        cleaner.close()


def test_tasks_return_results(app):
    results = [app.send_task("add", (i, i)) for i in range(20)]
    assert [result.get(WAIT) for result in results] == list(range(0, 40, 2))


def test_failure_and_retry(app):
    with pytest.raises(TypeError):
        app.send_task("add", (1, "one")).get(WAIT)
    assert app.send_task("flaky").get(WAIT) == 2


def test_countdown_task_waits_without_blocking_others(app):
    start = time.time()
    late, prompt = app.send_task("now", countdown=1.5), app.send_task("now")
    ran_promptly, ran_late = prompt.get(WAIT), late.get(WAIT)
    assert ran_promptly < ran_late and ran_late >= start + 1.4


def test_countdown_tasks_far_past_the_prefetch_limit_block_no_queue(app):
    queues = [app.main, f"{app.main}-b", f"{app.main}-c"]
    for queue in queues * 40:
        app.send_task("now", countdown=3600, queue=queue)
    results = [app.send_task("add", (1, 2), queue=queue) for queue in queues]
    assert [result.get(WAIT) for result in results] == [3, 3, 3]


def test_remote_control(app):
    assert app.control.ping(timeout=WAIT, limit=1) == [{f"{app.main}@test": {"ok": "pong"}}]
