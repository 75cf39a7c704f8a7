"""MQTT packet by packet. As in the paho wrapper, version 3 is 3.1.1."""

from .common import unique

# The first byte of each packet.
CONNECT, CONNACK, PUBLISH, PUBREC, PUBREL, PUBCOMP = 0x10, 0x20, 0x30, 0x50, 0x62, 0x70
PUBACK, SUBSCRIBE, PINGREQ, DISCONNECT = 0x40, 0x82, 0xC0, 0xE0
SUBACK, PINGRESP = 0x90, 0xD0


def prefixed(text):
    return len(text.encode()).to_bytes(2) + text.encode()


def variable_integer(number):
    encoded = []
    while number > 127:
        number, low = divmod(number, 128)
        encoded.append(low | 128)
    return bytes([*encoded, number])


def fixed_header(first_byte, length):
    return bytes([first_byte]) + variable_integer(length)


def packet(first_byte, body=b""):
    return fixed_header(first_byte, len(body)) + body


class RawMqtt:
    """Methods ending in `_packet` only encode."""

    def __init__(self, wire, version=3):
        self.wire, self._level = wire, 5 if version == 5 else 4
        self._no_properties = b"\0" if version == 5 else b""

    def connect_packet(self, keepalive=60, will=None, client_id=None):
        """A CONNECT with a clean session; will is (topic, text)."""
        body = prefixed("MQTT") + bytes([self._level, 0xC6 if will else 0xC2, 0, keepalive])
        body += self._no_properties + prefixed(client_id or unique("c"))
        if will:
            body += self._no_properties + b"".join(map(prefixed, will))
        return packet(CONNECT, body + prefixed("guest") + prefixed("guest"))

    def publish_packet(self, topic, payload, qos=0, dup=False, packet_id=1):
        head = prefixed(topic) + (packet_id.to_bytes(2) if qos else b"") + self._no_properties
        return packet(PUBLISH | dup << 3 | qos << 1, head + payload)

    def login(self, **options):
        self.wire.write(self.connect_packet(**options))
        assert self.expect(CONNACK)[:2] == b"\0\0", "connection refused"
        return self

    def expect(self, first_byte):
        """Reads one packet and returns what follows its fixed header."""
        first, length, shift = self.wire.read(1)[0], 0, 0
        while (byte := self.wire.read(1)[0]) & 128:
            length, shift = length | (byte & 127) << shift, shift + 7
        body = self.wire.read(length | byte << shift)
        assert first == first_byte, f"expected {first_byte:#x}, got {first:#x} {body!r:.200}"
        return body

    def closed(self):
        """Waits for MQTT 5's DISCONNECT and the end, and returns the reason code."""
        code = self.expect(DISCONNECT)[0]
        assert self.wire.read_to_end() == b""
        return code
