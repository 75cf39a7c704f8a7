"""The commands that answer where a message went."""

import json

import pytest
from command_line import (
    ALARM,
    DENIED,
    ESCAPED,
    FAILED,
    HOSTILE,
    NOT_FOUND,
    NOT_ROUTED,
    PIPED,
    TIMED_OUT,
    USAGE,
)

from helpers.amqp import dead_letter_to
from helpers.api import pick
from helpers.common import HOST, eventually

pytestmark = pytest.mark.warren_only


def test_status(cli, api, vhost, device):
    device()
    lines = [line.split() for line in cli("status").splitlines()]
    assert ["Alarms", "none"] in lines
    rows = {line[0]: line[1:] for line in lines if line}
    assert {"Memory", "AMQP", "STOMP", "JSON"} < rows.keys() and int(rows["MQTT"][0]) > 0
    assert cli.json("status")["product_name"] == "Warren"
    assert "Memory" not in cli.but(USER=api.user(vhost, "management"), PASSWORD="secret")("status")


def test_status_has_a_code_for_an_alarm(cli, broker):
    broker.restart(settings='min_free_disk = "1000 TiB"')
    eventually(lambda: broker.api().get("overview")["alarms"], ["disk"])
    assert "disk" in cli.complaint(f"status --url http://{HOST}:{broker.ports.http}", ALARM)


def test_explain(cli, amqp):
    amqp.queue(name="temps", bind=[("amq.topic", "plant.*.temp"), ("amq.headers", "", {"n": 3})])
    assert "Queues:\n  temps\n" in cli("explain --topic plant/7/temp")
    assert "Near misses:\n  queue 'temps': " in cli("explain --key Plant.7.temp", NOT_ROUTED)
    assert cli.json("explain -e amq.headers -H n=3")["queues"] == ["temps"]
    [miss] = cli.json("""explain -e amq.headers -H 'n="3"'""", NOT_ROUTED)["near_misses"]
    assert miss["cause"] == "header_type"
    assert amqp.depth("temps") == 0
    cli("explain", USAGE)


def test_explain_says_whether_a_user_may_publish(cli, api, vhost, amqp):
    user, _ = api.user(vhost), amqp.queue(bind=[("amq.topic", "#")])
    cli(f"permissions set-topics {user} --write ^{{client_id}}")
    assert f"User '{user}' may publish there." in cli(
        f"explain -t dev/a --as {user} --client-id dev"
    )
    assert user in cli(f"explain -t dev/a --as {user} --client-id other", DENIED)


def test_tap(start, amqp, device):
    amqp.queue(name="temps", bind=[("amq.topic", "plant.temp")])
    tap, sensor = start("tap -t plant/+ -n 2", **PIPED).shows("Watching"), device(client_id="s1")
    for topic, body in [("other", "0"), ("plant/temp", "21"), ("plant/Temp", HOSTILE)]:
        sensor.publish(topic, body)
    assert tap.line().decode().endswith("MQTT  s1  plant/temp -> temps  21\n")
    assert tap.line().decode().endswith(f"plant/Temp -> (unroutable)  {ESCAPED}\n")
    tap.ends()
    assert amqp.drain("temps") == [b"21"]


def test_tap_as_json_until_its_exchange_is_deleted(start, amqp):
    exchange = amqp.exchange("fanout")
    tap = start(f"tap -e {exchange} --json", **PIPED).shows("Watching")
    amqp.publish(exchange, "k", b"x" * 500)
    assert pick(json.loads(tap.line()), "routing_key", "payload") == ["k", "x" * 500]
    amqp.ch.exchange_delete(exchange)
    tap.ends(FAILED).shows("warren: ")


def test_tap_ends_with_its_time_or_its_reader(cli, start):
    cli("tap --timeout 10ms")
    cli.complaint("tap --timeout 10ms -n 1", TIMED_OUT)
    tap = start("tap", **PIPED).shows("Watching")
    tap.process.stdout.close()
    tap.ends()


def test_peek_leaves_the_messages_as_they_are(cli, amqp):
    bodies = [b"first", HOSTILE.encode(), b"\xff", b"x" * 500]
    amqp.fill(amqp.queue(name="jobs"), *bodies)
    shown = ["first", ESCAPED, "base64:/w==", "x" * 120 + "…"]
    assert cli.column("queues peek jobs", "PAYLOAD") == shown
    assert cli.column("queues peek jobs --offset 1 --count 2", "PAYLOAD") == shown[1:3]
    assert [it["payload"] for it in cli.json("queues peek jobs --offset 3")] == ["x" * 500]
    assert amqp.drain_with_flags("jobs") == [(body, False) for body in bodies]


def test_peek_goes_on_past_one_page(cli, amqp):
    amqp.queue(name="jobs")
    cli("pub -q jobs -l", stdin=b"\n" * 10_001 + b"last\n")
    assert cli.column("queues peek jobs -n 99999", "PAYLOAD")[10_000:] == ["-", "last"]


def test_peek_goes_on_past_a_page_that_large_messages_end(cli, amqp):
    amqp.fill(amqp.queue(name="jobs"), *[bytes(16 << 20)] * 4, b"last")
    assert cli.column("queues peek jobs", "PAYLOAD")[4:] == ["last"]


def test_disconnects_tell_a_goodbye_from_a_loss(cli, start):
    cli("pub -t a --retain x")
    eventually(lambda: [it["expected"] for it in cli.json("disconnects")], [True])
    start("sub -t a").shows("Waiting").process.kill()
    eventually(lambda: [it["expected"] for it in cli.json("disconnects")], [False, True])


def test_redrive(cli, amqp):
    jobs = amqp.queue(dead_letter_to(amqp.queue(name="failed")), "jobs")
    amqp.fill(jobs, b"1", b"2", b"3")
    for _ in range(3):
        amqp.ch.basic_reject(amqp.get(jobs, auto_ack=False).method.delivery_tag, requeue=False)
    eventually(lambda: amqp.depth("failed"), 3)
    assert cli.column("queues peek failed", "DIED") == ["rejected in jobs"] * 3
    assert cli("queues redrive failed --count 1") == "Returned 1 message; 2 left.\n"
    assert cli.json("queues redrive failed")["redriven"] == 2
    assert amqp.drain(jobs) == [b"1", b"2", b"3"]
    amqp.fill("failed", b"never died")
    assert "Skipped 1 message: " in cli("queues redrive failed", NOT_ROUTED)


def test_retained(cli, device):
    sensor = device()
    for topic in ["a/1", "a/2", "b"]:
        sensor.publish(topic, topic.upper(), retain=True)
    assert cli.column("retained", "PAYLOAD") == ["A/1", "A/2", "B"]
    assert cli.column("retained list -k a.* --offset 1", "TOPIC") == ["a/2"]
    cli("retained delete", USAGE)
    assert cli("retained delete -t a/+") == "Deleted 2 retained messages.\n"
    assert cli.json("retained delete -t '#'") == {"deleted": 1}


def test_sessions(cli, device):
    sleeper = device(client_id="sensor-7", clean=False, SessionExpiryInterval=600)
    sleeper.subscribe("news")
    sleeper.close()
    eventually(lambda: cli.column("sessions", "CLIENT"), ["sensor-7"])
    cli("pub -t news --persistent x")
    [row] = cli.table("sessions list sensor")
    assert pick(row, "MESSAGES", "SUBSCRIPTIONS") == ["1", "1"] and row["EXPIRES"] > row["OFFLINE"]
    cli("sessions delete sensor-7")
    assert cli.json("sessions") == []


def test_delayed(cli):
    cli("exchanges create later --type x-delayed-message --arg x-delayed-type=direct")
    for hours in [3, 1, 2]:
        cli(f"pub -e later -H x-delay={hours * 3_600_000} {hours}")
    cli("pub -t $delayed/600/a topic")
    assert cli.column("delayed", "PAYLOAD") == ["topic"]
    assert "3 in the exchange 'later'" in cli.run("delayed").errors
    rows = cli.table("delayed list -e later")
    assert [row["PAYLOAD"] for row in rows] == ["1", "2", "3"]
    cli(f"delayed cancel -e later {rows[0]['ID']}")
    cli.complaint(f"delayed cancel -e later {rows[0]['ID']}", NOT_FOUND)
    assert cli("delayed cancel -e later --all") == "Cancelled 2 delayed messages.\n"


def test_undelivered(cli, amqp):
    amqp.queue({"x-max-length": 0, "x-overflow": "reject-publish"}, "full")
    amqp.queue({"x-max-length": 1}, "short")
    cli("pub -k lost -l", NOT_ROUTED, stdin=b"1\n2\n")
    cli("pub -q full x", FAILED)
    cli("pub -q short -l", stdin=b"1\n2\n")
    eventually(
        lambda: sorted(cli.column("undelivered", "KIND")), ["dropped", "refused", "unroutable"]
    )
    [row] = cli.table("undelivered list --kind unroutable")
    assert pick(row, "COUNT", "EXCHANGE", "KEY") == ["2", "amq.topic", "lost"]
    assert [it["kind"] for it in cli.json("undelivered list short")] == ["dropped"]
