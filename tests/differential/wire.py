"""A connection that sends any method and hides nothing. Only pika's codec is used."""

import socket
from dataclasses import dataclass

from pika import frame, spec
from pika.amqp_object import Method

Address = tuple[str, int]

TIMEOUT_S = 15
FRAME_MAX = 131072


@dataclass
class Incoming:
    channel: int
    method: Method
    properties: spec.BasicProperties | None = None
    body: bytes = b""


class Wire:
    def __init__(self, address: Address) -> None:
        self.socket = socket.create_connection(address, TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unread = b""
        self.socket.sendall(frame.ProtocolHeader().marshal())
        self.receive()
        client = {"capabilities": {"consumer_cancel_notify": True, "basic.nack": True}}
        self.send(0, spec.Connection.StartOk(client, "PLAIN", "\0guest\0guest"))
        self.receive()
        self.send(0, spec.Connection.TuneOk(16, FRAME_MAX, 0))
        self.send(0, spec.Connection.Open("/"))
        self.receive()

    def send(
        self,
        channel: int,
        method: Method,
        properties: spec.BasicProperties | None = None,
        body: bytes = b"",
    ) -> None:
        frames = [frame.Method(channel, method)]
        if properties is not None:
            frames.append(frame.Header(channel, len(body), properties))
        if body:
            frames.append(frame.Body(channel, body))
        self.socket.sendall(b"".join(part.marshal() for part in frames))

    def receive(self) -> Incoming:
        first = self._frame()
        incoming = Incoming(first.channel_number, first.method)
        if spec.has_content(first.method.INDEX):
            header = self._frame()
            incoming.properties = header.properties
            while len(incoming.body) < header.body_size:
                incoming.body += self._frame().fragment
        return incoming

    def _frame(self) -> frame.Frame:
        while True:
            size, decoded = frame.decode_frame(self.unread) if self.unread else (0, None)
            if decoded is not None:
                self.unread = self.unread[size:]
                return decoded
            received = self.socket.recv(FRAME_MAX)
            if not received:
                raise ConnectionResetError("the broker hung up without connection.close")
            self.unread += received
