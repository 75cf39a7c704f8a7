"""The JSON protocol."""

import base64
import json

from websocket import ABNF

from .common import unique


def body_of(message):
    """The bytes of a message that was delivered as `text` or `base64`."""
    return message["text"].encode() if "text" in message else base64.b64decode(message["base64"])


def as_base64(body):
    return base64.b64encode(body).decode()


class Json:
    """Keyword arguments are the fields of a request."""

    def __init__(self, wire):
        self.wire, self.events = wire, []

    def login(self, **fields):
        self.ok("connect", **{"user": "guest", "password": "guest", **fields})
        return self

    def send(self, op, **fields):
        self.wire.write(json.dumps({"op": op, **fields}))

    def read(self):
        data = self.wire.receive()
        assert data is not None, f"connection closed with {self.wire.close_code}"
        assert self.wire.opcode == ABNF.OPCODE_TEXT
        return json.loads(data.decode())

    def answer(self):
        """Returns the next `ok` or `error`, keeping what comes before it in `events`."""
        while (got := self.read())["op"] not in ("ok", "error"):
            self.events.append(got)
        return got

    def _call(self, outcome, op, fields):
        fields = {"id": unique("r"), **fields}
        self.send(op, **fields)
        got = self.answer()
        assert (got["op"], got["id"]) == (outcome, fields["id"]), got
        return got

    def ok(self, op, **fields):
        return self._call("ok", op, fields)

    def error(self, op, **fields):
        got = self._call("error", op, fields)
        assert got["message"], got
        return got

    def publish(self, **fields):
        """Returns whether the message was routed."""
        return self.ok("publish", **fields)["routed"]

    def subscribe(self, **fields):
        return self.ok("subscribe", **fields)["id"]

    def next(self, op="message"):
        got = self.events.pop(0) if self.events else self.read()
        assert got["op"] == op, got
        return got
