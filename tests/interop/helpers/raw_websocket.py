"""The bytes of a WebSocket client. Its mask is zero, so that a payload goes as it is."""

import struct

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
SUBPROTOCOLS = {"amqp": "amqp", "mqtt": "mqtt", "stomp": "v12.stomp", "json": "warren.json.v1"}


def upgrade_request(protocol):
    return (
        "GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
        f"Sec-WebSocket-Protocol: {SUBPROTOCOLS[protocol]}\r\n\r\n"
    ).encode()


def ws_header(opcode, size, final=True):
    first = final << 7 | opcode
    if size < 126:
        return struct.pack(">BB4x", first, 0x80 | size)
    if size < 1 << 16:
        return struct.pack(">BBH4x", first, 0xFE, size)
    return struct.pack(">BBQ4x", first, 0xFF, size)


def ws_frame(opcode, payload=b"", final=True):
    return ws_header(opcode, len(payload), final) + payload
