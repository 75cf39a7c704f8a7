"""warren pub and warren sub."""

import json
import subprocess
from subprocess import PIPE

import pytest
from command_line import (
    DENIED,
    ESCAPED,
    FAILED,
    HOSTILE,
    NOT_FOUND,
    NOT_ROUTED,
    PIPED,
    TIMED_OUT,
    UNREACHABLE,
    USAGE,
)

from helpers.common import BINARY, HOST, WAIT, eventually
from helpers.relay import Relay
from helpers.warren import PROGRAM

pytestmark = pytest.mark.warren_only


def numbered(count):
    return b"".join(b"%d\n" % number for number in range(count))


@pytest.fixture
def jobs(amqp):
    return amqp.queue(name="jobs")


def test_pub_takes_a_body_from_an_argument_a_file_or_stdin(cli, amqp, jobs, tmp_path):
    (tmp_path / "body").write_bytes(BINARY)
    assert cli.run("pub -q jobs -3.5") == (b"", "")
    cli(["pub", "-q", "jobs", b"\xff\n"])
    cli(f"pub -q jobs --file {tmp_path}/body")
    cli("pub -q jobs", stdin=BINARY)
    cli("pub -q jobs")
    assert amqp.drain(jobs) == [b"-3.5", b"\xff\n", BINARY, BINARY, b""]


def test_pub_to_a_topic_or_an_exchange(cli, amqp):
    queue = amqp.queue(bind=[("amq.topic", "a.*"), ("amq.direct", "k"), ("amq.fanout", "")])
    for place in ["--topic a/b", "--key a.b", "-e amq.direct -k k", "--exchange amq.fanout"]:
        cli(f"pub {place} x")
    assert [amqp.get(queue).method.routing_key for _ in range(4)] == ["a.b", "a.b", "k", ""]


def test_pub_sets_properties(cli, amqp, jobs):
    cli(
        "pub -q jobs x --persistent --ttl 1h --priority 4 --content-type text/plain --message-id m"
        """ --correlation-id c --reply-to r -H n=3 -H v=1.10 -H 's="3"' --header t=a=b"""
    )
    assert {name: it for name, it in vars(amqp.get(jobs).props).items() if it} == {
        "delivery_mode": 2,
        "expiration": "3600000",
        "priority": 4,
        "content_type": "text/plain",
        "message_id": "m",
        "correlation_id": "c",
        "reply_to": "r",
        "headers": {"n": 3, "v": "1.10", "s": "3", "t": "a=b"},
    }


def test_pub_sends_each_line_as_it_comes_and_shows_its_progress(start, amqp, jobs):
    pub = start("pub -q jobs --lines", stdin=PIPE)
    pub.process.stdin.write(b"one\r\ntw")
    assert amqp.get(jobs).body == b"one\r"
    pub.shows("1 message confirmed").process.stdin.write(b"o\n\nlast")
    pub.process.stdin.close()
    pub.ends()
    assert amqp.drain(jobs) == [b"two", b"", b"last"]


def test_many_lines_pass_in_order(cli, jobs):
    report = cli.json("pub -q jobs --lines --persistent", stdin=numbered(3000))
    assert report == {"sent": 3000, "confirmed": 3000, "unrouted": 0}
    assert cli.run("sub -q jobs --count 3000").output == numbered(3000)


def test_pub_has_a_code_for_what_is_not_routed(cli):
    assert "warren explain" in cli.complaint("pub -t nobody x", NOT_ROUTED)
    complaint = cli.complaint("pub -q typo -l", NOT_ROUTED, stdin=b"a\nb\n")
    assert "2 of 2 messages reached no queue; there is none named 'typo'" in complaint


def test_pub_fails_if_the_broker_goes_before_it_has_confirmed(
    cli, start, amqp, jobs, ports, opened
):
    relay = opened(Relay(ports.http))
    pub = start("pub -q jobs -l", cli.but(URL=f"http://{HOST}:{relay.port}"), stdin=PIPE)
    pub.process.stdin.write(b"arrives\n")
    amqp.get(jobs)
    relay.silence()
    pub.process.stdin.write(b"is lost\n")
    pub.process.stdin.close()
    relay.cut()
    pub.ends(UNREACHABLE)


def test_a_repeat_that_is_dropped_counts_as_routed(cli, amqp):
    amqp.queue({"x-message-deduplication": True}, "once")
    cli("pub -q once -l -H x-deduplication-header=k", stdin=b"1\n2\n")
    assert amqp.drain("once") == [b"1"]


def test_pub_says_which_line_was_refused(cli, amqp):
    amqp.queue({"x-max-length": 2, "x-overflow": "reject-publish"}, "small")
    complaint = cli.complaint("pub -q small -l", stdin=numbered(4))
    assert "line 3: the message was refused; 2 of the 4 sent were confirmed" in complaint


@pytest.mark.parametrize(
    ("line", "code", "text"),
    [
        ("pub -e missing x", NOT_FOUND, "missing"),
        ("pub -t a/+ x", FAILED, "wildcard"),
        ("pub -t a -f /no/such/file", FAILED, "cannot read /no/such/file"),
        ("pub -t a -f /", FAILED, "cannot read the input"),
        ("pub -t a -H bare x", FAILED, "NAME=VALUE"),
        ("pub -t $SYS/a x", DENIED, "$SYS"),
        ("pub -t a x --vhost missing", NOT_FOUND, "missing"),
        ("sub -q missing", NOT_FOUND, "missing"),
        ("sub -t a/#/b", FAILED, "filter"),
        ("sub -t a --timeout soon", FAILED, "--timeout"),
    ],
)
def test_a_mistake_gets_one_line(cli, line, code, text):
    assert text in cli.complaint(line, code)


@pytest.mark.parametrize("line", ["pub x", "pub -t a -q b x", "pub -t a --lines x", "sub"])
def test_wrong_usage(cli, line):
    cli(line, USAGE)


def test_a_retained_message_needs_no_subscriber(cli):
    cli("pub -t door/1 --retain open")
    assert cli("sub -t door/+ --retained -n 1") == "open\n"


@pytest.mark.parametrize("place", ["--topic a/+", "--key a.*", "--exchange amq.topic"])
def test_sub_prints_each_message_as_it_comes(start, device, place):
    sub, sender = start(f"sub {place} --count 2", **PIPED).shows("Waiting"), device()
    for body in [b"one", b"two"]:
        sender.publish("a/b", body)
        assert sub.line() == body + b"\n"
    sub.ends()


@pytest.mark.parametrize("body", [BINARY, HOSTILE.encode(), b' {"a": 1.10}\r\n', b"null", b""])
def test_a_piped_body_is_exact(cli, amqp, jobs, body):
    amqp.publish("", jobs, body, content_type="application/json")
    assert cli.run("sub -q jobs -n 1 --no-newline").output == body


def test_a_body_cannot_command_a_terminal(start, amqp, jobs):
    amqp.fill(jobs, HOSTILE.encode() + b"\xff\n")
    assert start("sub -q jobs -n 1").ends().screen.endswith(rf"{ESCAPED}\xff\n" + "\r\n")


def test_sub_as_json_has_a_line_for_each_message(cli, amqp, jobs):
    amqp.publish("", jobs, b'{\n"a": 1}', content_type="application/json")
    amqp.publish("", jobs, HOSTILE.encode(), headers={"n": 1})
    output = cli("sub -q jobs -n 2 --json")
    assert output.isascii()
    first, second = map(json.loads, output.splitlines())
    assert first["json"] == {"a": 1}
    address = {"exchange": "", "key": "jobs", "topic": "jobs", "redelivered": False}
    assert second == {"text": HOSTILE, "headers": {"n": 1}, **address}


@pytest.mark.parametrize("count", [1, 3, 450])
def test_count_takes_no_more_from_a_queue(cli, amqp, jobs, count):
    cli("pub -q jobs -l", stdin=numbered(count + 5))
    assert cli.run(f"sub -q jobs -n {count}").output == numbered(count)
    assert amqp.drain_with_flags(jobs) == [(b"%d" % (count + it), False) for it in range(5)]


def test_timeout_fails_only_short_of_a_count(cli, jobs):
    assert cli("sub -q jobs --timeout 10ms") == ""
    cli.complaint("sub -q jobs -n 1 --timeout 10ms", TIMED_OUT)


def test_what_cannot_be_written_stays_in_its_queue(cli, amqp, jobs):
    amqp.fill(jobs, b"precious")
    with open("/dev/full", "wb") as full:
        command = [PROGRAM, "sub", "-q", jobs]
        done = subprocess.run(command, env=cli.env, stdout=full, stderr=PIPE, timeout=WAIT)
    assert (done.returncode, b"cannot write" in done.stderr) == (FAILED, True)
    assert amqp.get(jobs).body == b"precious"


def test_sub_ends_quietly_when_its_reader_leaves(start, api, vhost, amqp, jobs):
    amqp.fill(jobs, b"first")
    sub = start("sub -q jobs", **PIPED)
    assert sub.line() == b"first\n"
    sub.process.stdout.close()
    assert "warren:" not in sub.ends().screen
    assert api.get("queues", vhost, jobs)["messages"] == 0


def test_sub_reads_a_stream_from_an_offset(cli, amqp):
    amqp.fill(amqp.queue({"x-queue-type": "stream"}, "events"), b"a", b"b", b"c")
    assert cli("sub -q events --offset first -n 2") == "a\nb\n"
    assert cli("sub -q events --offset 2 -n 1") == "c\n"


def test_sub_says_why_it_was_ended(start, api, vhost, jobs):
    sub = start("sub -q jobs").shows("Waiting")
    [connection] = [
        it for it in api.get("vhosts", vhost, "connections") if "JSON" in it["protocol"]
    ]
    api.call("DELETE", "connections", connection["name"], headers={"X-Reason": "maintenance"})
    sub.ends(UNREACHABLE).shows("maintenance")
    eventually(lambda: api.get("queues", vhost, jobs)["consumers"], 0)

    sub = start("sub -q jobs").shows("Waiting")
    api.delete("queues", vhost, jobs)
    sub.ends(NOT_FOUND).shows("the queue was deleted")


def test_the_default_exchange_goes_by_its_listed_name_and_retains_nothing(cli, jobs):
    cli("pub -e amq.default -k jobs x")
    cli("pub -e amq.default -k nope --retain x", NOT_ROUTED)
    cli("queues create later")
    assert cli.column("queues list --sort ready", "NAME") == ["later", "jobs"]
