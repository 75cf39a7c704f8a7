"""The npm clients amqplib and MQTT.js."""

import json
import subprocess
from pathlib import Path

import pytest

from helpers.common import HOST

SCRIPT = Path(__file__).parent / "node/round_trip.js"


@pytest.mark.parametrize("level", ["4", "5"], ids=["v311", "v5"])
@pytest.mark.parametrize("ws", [False, True], ids=["tcp", "ws"])
def test_device_and_service_exchange_messages(ports, name, ws, level):
    mqtt_url = f"ws://{HOST}:{ports.mqtt_ws}/ws" if ws else f"mqtt://{HOST}:{ports.mqtt}"
    command = ["node", SCRIPT, f"amqp://{HOST}:{ports.amqp}", mqtt_url, level, name]
    received = json.loads(subprocess.check_output(command, timeout=60))
    assert received == {f"{name}.7.temp": "21.5", f"{name}/command": "cool"}
