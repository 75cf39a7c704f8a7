"""STOMP connections made by stomp.py."""

import time
from functools import partial
from queue import Queue

import stomp
from stomp.utils import Frame


class Inbox(stomp.ConnectionListener):
    def __init__(self) -> None:
        self.messages: Queue[Frame] = Queue()

    def on_message(self, frame: Frame) -> None:
        self.messages.put(frame)


def session(version: str, port: int) -> None:
    address, inbox = [("127.0.0.1", port)], Inbox()
    if version == "1.0":
        client = stomp.Connection10(address, auto_decode=False, auto_content_length=False)
    else:
        kind = stomp.Connection11 if version == "1.1" else stomp.Connection12
        client = kind(address, vhost="/", heartbeats=(1000, 0), auto_decode=False)
    client.set_listener("inbox", inbox)
    client.connect("guest", "guest", wait=True)

    def next_ack() -> list[str]:
        headers = inbox.messages.get(timeout=10).headers
        names = {"1.0": ["message-id"], "1.1": ["message-id", "subscription"], "1.2": ["ack"]}
        return [headers[name] for name in names[version]]

    client.subscribe("/topic/plant.#", id="s1", ack="client", headers={"prefetch-count": 5})
    headers = {"persistent": "true", "note": "a:b ñ" if version == "1.0" else "a:b\\c\nd ñ"}
    client.send("/topic/plant.7", "21,5 °C", "text/plain", headers, receipt="r1")
    client.ack(*next_ack())
    client.send("/topic/other", "", headers={"reply-to": "/temp-queue/answers", "empty": ""})
    if version != "1.0":
        client.send("/topic/plant.raw", bytes(range(256)))
        client.nack(*next_ack(), requeue="false")
        time.sleep(2.5)  # long enough for a heart-beat
    for name, finish in (("t1", client.commit), ("t2", client.abort)):
        client.begin(name)
        client.send("/exchange/amq.direct/key", "in a transaction", transaction=name)
        finish(name)
    client.unsubscribe(id="s1")
    client.disconnect(receipt="bye")


ALL = {f"stomppy-{v}-session": partial(session, v) for v in ("1.0", "1.1", "1.2")}
