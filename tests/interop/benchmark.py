"""Runs `warren bench` for the table of other messages and transports in docs/performance.md.

PYTHONPATH=tests/interop tests/.tools/venv/bin/python tests/interop/benchmark.py
"""

import json
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from helpers.api import Api
from helpers.certificates import Authority
from helpers.common import HOST
from helpers.warren import PROGRAM, serving

ROWS = [
    ("One topic", "", "--mqtt5"),
    ("A new topic for each message", "", "--mqtt5 --topics 1000"),
    ("Headers, or user properties", "", "--mqtt5 --headers 5"),
    ("A user with patterns and topic permissions", "limited:pw@", ""),
    ("The same, with a new topic for each", "limited:pw@", "--topics 1000"),
    ("TLS", None, ""),
    ("One message in each write", "", "--batch 1"),
    ("64 KiB", "", "--size 64KiB"),
    ("1 MiB", "", "--size 1MiB"),
]


def start(*args, core=("taskset", "-c", "1")):
    command = [*core, PROGRAM, "bench", *args, "--duration", "2s", "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def rate(*runs):
    reports = [json.loads(run.communicate()[0]) for run in runs]
    assert all(run.returncode == 0 for run in runs), reports
    return f"{sum(report['delivered_per_s'] for report in reports):,.0f}"


def add_limited_user(api):
    api.put("users", "limited", json={"password": "pw", "tags": ""})
    api.permit("/", "limited", *[r"^(amq\.|mqtt-|warren-bench).*"] * 3)
    api.limit_topics("/", "limited", *[r"^warren-bench\.[^.]+\..*"] * 2)


def measure(warren, authority):
    def url(scheme, login=""):
        listener = "ws" if "ws" in scheme else scheme
        return f"{scheme}://{login}{HOST}:{warren.listeners[listener][0][1]}"

    def unpinned():
        return start(url("amqp"), "--headers", "10", core=())

    print("Nothing pinned, one and two at once", rate(unpinned()), rate(unpinned(), unpinned()))
    pin = ["taskset", "--all-tasks", "--pid", "--cpu-list", "0", str(warren.process.pid)]
    subprocess.run(pin, check=True, capture_output=True)
    for case, login, flags in ROWS:
        schemes = ("amqps", "mqtts") if login is None else ("amqp", "mqtt")
        flags = [*flags.split(), "--ca", authority.path]
        print(case, *(rate(start(url(scheme, login or ""), *flags)) for scheme in schemes))
    print("WebSocket", *(rate(start(url(scheme))) for scheme in ("mqtt+ws", "stomp+ws", "ws")))
    print(
        "Translated", rate(start(url("mqtt"), "--consume", url("amqp"), "--mqtt5", "--headers=5"))
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        authority = Authority(Path(folder))
        with serving(Path(folder), certificate=authority.server().path) as warren:
            with closing(Api(warren.ports.http)) as api:
                add_limited_user(api)
            measure(warren, authority)
