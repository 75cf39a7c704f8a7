"""Writes proto-fixtures: runs each scenario through a proxy that records the client's bytes."""

import argparse
import select
import socket
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import amqp_scenarios
import json_scenarios
import mqtt_scenarios
import stomp_scenarios

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parents[1] / "proto-fixtures"
WAIT = 20

Scenario = Callable[[int], None]


def relay(listener: socket.socket, broker_port: int) -> bytes:
    """Relays one connection until either side ends it, and returns the client's bytes."""
    sent = b""
    client, _ = listener.accept()
    with client, socket.create_connection(("127.0.0.1", broker_port)) as broker:
        while ready := select.select([client, broker], [], [], WAIT)[0]:
            source = ready[0]
            if not (data := source.recv(65536)):
                return sent
            if source is client:
                sent += data
            (broker if source is client else client).sendall(data)
    raise TimeoutError("the scenario left its connection open")


def record(scenario: Scenario, broker_port: int) -> bytes:
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(WAIT)
        recording = pool.submit(relay, listener, broker_port)
        scenario(listener.getsockname()[1])
        return recording.result()


def node(name: str) -> Scenario:
    def run(port: int) -> None:
        subprocess.run(["node", HERE / "scenarios.js", name, str(port)], check=True, timeout=WAIT)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--amqp", type=int, default=5672, help="RabbitMQ's AMQP port")
    parser.add_argument("--mqtt", type=int, default=1883, help="Mosquitto's port")
    parser.add_argument("--stomp", type=int, default=61613, help="RabbitMQ's STOMP port")
    ports = vars(parser.parse_args())

    for protocol, scenarios, node_names in [
        ("amqp", amqp_scenarios.ALL, ["amqplib-field-types"]),
        ("mqtt", mqtt_scenarios.ALL, ["mqttjs-v3-session", "mqttjs-v5-session"]),
        ("stomp", stomp_scenarios.ALL, ["stompjs-1.2-session"]),
    ]:
        for name, scenario in (scenarios | {name: node(name) for name in node_names}).items():
            (FIXTURES / protocol / f"{name}.bin").write_bytes(record(scenario, ports[protocol]))
    for name, messages in json_scenarios.record().items():
        lines = "".join(message + "\n" for message in messages)
        (FIXTURES / "ws-json" / f"chromium-{name}.jsonl").write_text(lines, "utf-8")


if __name__ == "__main__":
    main()
