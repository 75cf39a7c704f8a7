"""Logging cannot hold the broker up."""

import os
from contextlib import closing

import pytest

from helpers.stomp import RawStomp
from helpers.warren import Warren, listen
from helpers.wire import Wire

pytestmark = pytest.mark.warren_only
# The broker buffers 4096 lines, and a pipe holds about 110 of these.
REFUSALS = 4500


class PipedWarren(Warren):
    """Its stderr is a pipe that is read only when `log` is asked for."""

    def __init__(self, folder, *args):
        os.mkfifo(folder / "stderr")
        self._pipe = os.fdopen(os.open(folder / "stderr", os.O_RDONLY | os.O_NONBLOCK), "rb")
        super().__init__(folder, *args)

    @property
    def log(self):
        return (self._pipe.read() or b"").decode()

    def close(self):
        super().close()
        self._pipe.close()


def test_broker_serves_and_stops_while_nobody_reads_its_log(tmp_path, opened, name):
    warren = opened(PipedWarren(tmp_path, *listen("amqp", "mqtt", "stomp", "http", "ws", "ws")))
    port = warren.ports.stomp
    for _ in range(REFUSALS):
        with closing(Wire(port)) as wire:
            RawStomp(wire).login({"host": "x" * 1000}, refused=True)
    with closing(Wire(port)) as wire:
        client = RawStomp(wire).login()
        client.subscribe(f"/topic/{name}")
        client.send(f"/topic/{name}", b"served")
        assert client.next().body == b"served"
    warren.process.terminate()
    assert warren.exit_code() == 0
    log = warren.log
    assert 0 < log.count("Bad CONNECT") < REFUSALS, "the pipe never filled"
    assert "x" * 512 not in log, "what a client sent is quoted in full"
