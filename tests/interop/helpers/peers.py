"""RabbitMQ and Mosquitto from the PATH, on loopback, to be used as a Broker is."""

import getpass
import os
import socket
import subprocess
from contextlib import ExitStack, suppress
from signal import SIGKILL, SIGTERM

import requests

from .broker import Broker
from .common import HOST, eventually, tool
from .warren import Ports

START_WAIT = 120
PLUGINS = ["federation_management", "shovel_management", "mqtt"]


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


class Peer(Broker):
    """It keeps its ports over a restart."""

    def __init__(self, folder):
        super().__init__(folder)
        self.data.mkdir(parents=True)
        self.ports, self._process = Ports(*free_ports(len(Ports._fields))), None

    def _spawn(self, command, is_ready, **variables):
        log = self.folder / "log"
        with log.open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
            self._process = subprocess.Popen(command, env=env, start_new_session=True, **streams)

        def probe():
            assert self._process.poll() is None, log.read_text()
            with suppress(OSError):
                return is_ready()

        eventually(probe, timeout=START_WAIT)
        return self

    def stop(self, how=SIGTERM):
        (os.killpg if how == SIGKILL else os.kill)(self._process.pid, how)
        self.hang_up()
        self._process.wait(START_WAIT)

    def close(self):
        if self._process and self._process.poll() is None:
            self.stop(SIGKILL)
        super().close()


class RabbitMq(Peer):
    def __init__(self, folder):
        super().__init__(folder)
        self._erlang_port, self._mapper_port = free_ports(2)
        # Otherwise Erlang starts one that stays.
        mapper = [tool("epmd", "Erlang"), "-address", HOST, "-port", str(self._mapper_port)]
        self._mapper = subprocess.Popen(mapper)

    def start(self, settings="", plugins=PLUGINS):
        config, enabled = self.folder / "rabbitmq.conf", self.folder / "plugins"
        config.write_text(
            f"listeners.tcp.1 = {HOST}:{self.ports.amqp}\n"
            f"mqtt.listeners.tcp.1 = {HOST}:{self.ports.mqtt}\n"
            f"management.tcp.ip = {HOST}\nmanagement.tcp.port = {self.ports.http}\n"
            f"distribution.listener.interface = {HOST}\n{settings}\n"
        )
        enabled.write_text(f"[{','.join(f'rabbitmq_{it}' for it in ['management', *plugins])}].")
        return self._spawn(
            [tool("rabbitmq-server", "RabbitMQ")],
            self._is_ready,
            HOME=self.folder,
            LANG="C.UTF-8",
            ERL_EPMD_ADDRESS=HOST,
            ERL_EPMD_PORT=self._mapper_port,
            RABBITMQ_DIST_PORT=self._erlang_port,
            RABBITMQ_NODENAME=f"peer{self.ports.amqp}@localhost",
            RABBITMQ_CONFIG_FILE=config,
            RABBITMQ_ENABLED_PLUGINS_FILE=enabled,
            RABBITMQ_MNESIA_BASE=self.data,
            RABBITMQ_LOG_BASE=self.folder,
        )

    def _is_ready(self):
        socket.create_connection((HOST, self.ports.amqp)).close()
        return self.api().status("health", "checks", "is-in-service") == requests.codes.ok

    def close(self):
        super().close()
        self._mapper.kill()
        self._mapper.wait()


class Mosquitto(Peer):
    """It takes any login, and stores its sessions when it is stopped by SIGTERM."""

    def start(self, settings=""):
        config = self.folder / "mosquitto.conf"
        config.write_text(
            f"listener {self.ports.mqtt} {HOST}\nallow_anonymous true\nuser {getpass.getuser()}\n"
            f"persistence true\npersistence_location {self.data}/\n"
            f"max_queued_messages 0\nset_tcp_nodelay true\n{settings}\n"
        )
        return self._spawn(
            [tool("mosquitto", "Mosquitto"), "-c", config],
            lambda: socket.create_connection((HOST, self.ports.mqtt)).close() is None,
        )
