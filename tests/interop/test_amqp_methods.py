"""The methods, forms and field types of AMQP that common clients seldom send."""

import struct

import pytest
from pika import spec

from helpers.amqp import dead_letter_to
from helpers.raw_amqp import HEADER, METHOD, frame, method_frame


def sized(data):
    return struct.pack(">I", len(data)) + data


def entry(name, value):
    return bytes([len(name)]) + name.encode() + value


EVERY_TYPE = b"".join(
    entry(f"type {tag}", tag.encode() + value)
    for tag, value in {
        "t": b"\1",
        "b": b"\xff",
        "B": b"\xff",
        "s": b"\xff\xfe",
        "u": b"\xff\xfe",
        "I": struct.pack(">i", -3),
        "i": struct.pack(">I", 2**32 - 1),
        "l": struct.pack(">q", -4),
        "f": struct.pack(">f", 1.5),
        "d": struct.pack(">d", -2.25),
        "D": b"\2" + struct.pack(">I", 314),
        "S": sized(b"\xff text"),
        "x": sized(b"\0\1"),
        "T": struct.pack(">Q", 1700000000),
        "A": sized(b"b\1V"),
        "F": sized(entry("z", b"s\0\1") + entry("a", b"V")),
        "V": b"",
    }.items()
)


def declare(client, queue, entries):
    """Declares a durable queue, with arguments that are already encoded."""
    client.wire.write(frame(METHOD, b"\0\x32\0\x0a\0\0" + entry(queue, b"\2" + sized(entries))))
    client.expect(spec.Queue.DeclareOk)


@pytest.mark.warren_only
def test_headers_keep_their_order_and_types_even_where_the_broker_adds_its_own(amqp, raw_amqp):
    plain, dead = amqp.queue(), amqp.queue()
    mortal, client = amqp.queue({"x-max-length": 0, **dead_letter_to(dead)}), raw_amqp().login()
    header = struct.pack(">HHQH", 60, 0, 0, 1 << 13) + sized(EVERY_TYPE)
    received = []
    for source, target in [(plain, plain), (mortal, dead)]:
        client.wire.write(
            method_frame(spec.Basic.Publish(routing_key=source)) + frame(HEADER, header)
        )
        client.send(spec.Basic.Get(queue=target, no_ack=True))
        client.expect(spec.Basic.GetOk)
        received.append(client.read_frame()[1])
    assert received[0] == header
    assert received[1][18:].startswith(EVERY_TYPE) and b"x-death" in received[1]


@pytest.mark.warren_only
def test_the_width_of_an_integer_makes_no_other_declaration(amqp, raw_amqp):
    """https://github.com/rabbitmq/rabbitmq-server/issues/1093"""
    queue, client = amqp.queue({"x-message-ttl": 100}), raw_amqp().login()
    for tag, width in zip("bBsuIilL", [1, 1, 2, 2, 4, 4, 8, 8], strict=True):
        declare(client, queue, entry("x-message-ttl", tag.encode() + (100).to_bytes(width)))


def test_no_wait_forms_take_effect_without_an_answer(amqp, raw_amqp, name):
    client, inner = raw_amqp().login(), f"{name}-inner"
    amqp.queues, amqp.exchanges = [name], [name, inner]
    for method in [
        spec.Exchange.Declare(exchange=name, type="fanout", nowait=True),
        spec.Exchange.Declare(exchange=inner, type="fanout", nowait=True),
        spec.Exchange.Bind(destination=inner, source=name, nowait=True),
        spec.Queue.Declare(queue=name, durable=True, nowait=True),
        spec.Queue.Bind(queue=name, exchange=inner, nowait=True),
        spec.Basic.Consume(queue=name, consumer_tag="c", nowait=True),
        spec.Basic.Cancel(consumer_tag="c", nowait=True),
        spec.Queue.Purge(queue=name, nowait=True),
        spec.Confirm.Select(nowait=True),
    ]:
        client.send(method)
    client.publish(name, b"confirmed")
    client.expect(spec.Basic.Ack)
    amqp.publish(name, "", b"routed")
    assert amqp.drain(name) == [b"confirmed", b"routed"]
    for method in [
        spec.Exchange.Unbind(destination=inner, source=name, nowait=True),
        spec.Exchange.Delete(exchange=name, if_unused=True, nowait=True),
        spec.Queue.Delete(queue=name, nowait=True),
        spec.Basic.Qos(),
    ]:
        client.send(method)
    client.expect(spec.Basic.QosOk)
    assert not amqp.exists(name) and not amqp.exists(name, "exchange")


def test_amqplain_login_and_update_secret(raw_amqp):
    client = raw_amqp().start()
    login = entry("LOGIN", b"S" + sized(b"guest")) + entry("PASSWORD", b"S" + sized(b"guest"))
    client.send(spec.Connection.StartOk({}, "AMQPLAIN", login), channel=0)
    tune = client.expect(spec.Connection.Tune)
    client.send(spec.Connection.TuneOk(tune.channel_max, tune.frame_max, 0), channel=0)
    client.send(spec.Connection.Open("/"), channel=0)
    client.expect(spec.Connection.OpenOk)
    client.send(spec.Connection.UpdateSecret("guest", "renewal"), channel=0)
    client.expect(spec.Connection.UpdateSecretOk)


def test_an_exclusive_queues_name_is_free_by_close_ok(raw_amqp, name):
    for client in [raw_amqp().login() for _ in range(30)]:
        client.send(spec.Queue.Declare(queue=name, exclusive=True))
        client.expect(spec.Queue.DeclareOk)
        client.send(spec.Connection.Close(200, "", 0, 0), channel=0)
        client.expect(spec.Connection.CloseOk)


def test_channel_max_limits_how_many_channels_are_open_and_not_their_numbers(raw_amqp):
    client = raw_amqp().start()
    client.send(spec.Connection.StartOk({}, "PLAIN", "\0guest\0guest"), channel=0)
    client.send(
        spec.Connection.TuneOk(2, client.expect(spec.Connection.Tune).frame_max, 0), channel=0
    )
    client.send(spec.Connection.Open("/"), channel=0)
    client.expect(spec.Connection.OpenOk)
    for number in (5, 65535):
        client.send(spec.Channel.Open(), number)
        client.expect(spec.Channel.OpenOk)
    client.send(spec.Channel.Open(), 1)
    assert client.closed() == 530
