"""The device, over MQTT: a thermometer in the sun, and a fan that takes commands."""

import json
import os
import time
from contextlib import suppress
from threading import Event
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.properties import PacketTypes, Properties
from paho.mqtt.reasoncodes import ReasonCode

URL = urlsplit(os.environ.get("MQTT_URL", "mqtt://guest:guest@127.0.0.1:1883"))
INTERVAL_SECONDS = float(os.environ.get("INTERVAL_SECONDS", "1"))

fan = Event()


def on_connect(
    client: mqtt.Client, _data: None, _flags: mqtt.ConnectFlags, reason: ReasonCode, _: Properties
) -> None:
    print(f"connecting: {reason}")
    # Here, so that it is done again after a reconnection.
    client.subscribe("greenhouse/fan", qos=1)


def on_command(_client: mqtt.Client, _data: None, message: mqtt.MQTTMessage) -> None:
    print(f"command: {message.payload.decode(errors='replace')}")
    if message.payload == b"on":
        fan.set()
    elif message.payload == b"off":
        fan.clear()


client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
client.username_pw_set(unquote(URL.username or ""), unquote(URL.password or ""))
client.on_connect = on_connect
client.on_subscribe = lambda *_: print("listening for commands")
client.on_message = on_command
client.connect(URL.hostname, URL.port or 1883)
client.loop_start()

# With this content type, the page gets the body already parsed.
as_json = Properties(PacketTypes.PUBLISH)
as_json.ContentType = "application/json"

celsius = 24.0
with suppress(KeyboardInterrupt):
    while True:
        time.sleep(INTERVAL_SECONDS)
        fan_is_on = fan.is_set()
        celsius = max(celsius - 0.5, 20.0) if fan_is_on else min(celsius + 0.5, 32.0)
        reading = json.dumps({"celsius": celsius, "fan": fan_is_on})
        # QoS 1 makes it persistent: the service's queue has it on disk before it is acknowledged.
        client.publish("greenhouse/reading", reading, qos=1, properties=as_json)
        print(f"sent: {reading}")

client.disconnect()
client.loop_stop()
