"""MQTT connections made by paho and Mosquitto's command-line clients."""

import subprocess
import time
from functools import partial

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

USER = {"UserProperty": [("z", "1"), ("a", "ñ"), ("z", "3")]}
MESSAGE = {
    "PayloadFormatIndicator": 1,
    "MessageExpiryInterval": 60,
    "ContentType": "text/plain",
    "ResponseTopic": "reply/here",
    "CorrelationData": b"\xff\0",
    **USER,
}


def paho_session(version: paho.MQTTProtocolVersion, port: int) -> None:
    v5 = version == paho.MQTTv5

    def properties(packet: int, **values: object) -> Properties | None:
        result = Properties(packet)
        for name, value in values.items():
            setattr(result, name, value)
        return result if v5 else None

    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "sensor-7", protocol=version)
    client.username_pw_set("guest", "guest")
    will = properties(PacketTypes.WILLMESSAGE, WillDelayInterval=5, **MESSAGE)
    client.will_set("status/7", b"offline", 1, True, will)
    hello = properties(
        PacketTypes.CONNECT,
        SessionExpiryInterval=30,
        ReceiveMaximum=20,
        MaximumPacketSize=65536,
        TopicAliasMaximum=4,
        RequestResponseInformation=1,
        RequestProblemInformation=0,
        **USER,
    )
    client.connect("127.0.0.1", port, keepalive=2, properties=hello)
    client.loop_start()
    options = paho.SubscribeOptions(1, noLocal=True, retainAsPublished=True, retainHandling=2)
    client.subscribe(
        [("plant/+/temp", paho.SubscribeOptions(2)), ("sótano/#", options)]
        if v5
        else [("plant/+/temp", 2), ("sótano/#", 1)],
        properties=properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=300, **USER),
    )
    for qos in range(3):
        sent = properties(PacketTypes.PUBLISH, TopicAlias=1, **MESSAGE)
        client.publish("" if v5 and qos else "plant/7/temp", b"21.5", qos, properties=sent)
    client.publish("raw", bytes(range(256)))
    client.publish("status/7", b"", retain=True)
    time.sleep(3.5)  # long enough for a PINGREQ
    client.unsubscribe(["plant/+/temp", "never"], properties(PacketTypes.UNSUBSCRIBE, **USER))
    time.sleep(0.2)
    client.disconnect(
        ReasonCode(PacketTypes.DISCONNECT, identifier=4) if v5 else None,
        properties(PacketTypes.DISCONNECT, SessionExpiryInterval=0, ReasonString="bye", **USER),
    )
    client.loop_stop()


def command(line: str, port: int) -> None:
    subprocess.run([*line.split(), "-h", "127.0.0.1", "-p", str(port)], check=True, timeout=20)


ALL = {
    "paho-v3-session": partial(paho_session, paho.MQTTv311),
    "paho-v5-session": partial(paho_session, paho.MQTTv5),
    "mosquitto-v3-pub": partial(command, "mosquitto_pub -V 311 -t a/v1.2 -m on -q 2"),
    "mosquitto-v5-pub": partial(command, "mosquitto_pub -V 5 -t a//b -n -q 1"),
    "mosquitto-v5-sub": partial(command, "mosquitto_sub -V 5 -i log -c -x 1 -t # -t $SYS/x -E"),
}
