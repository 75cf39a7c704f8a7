"""The commands that list, make and delete things."""

import json
from subprocess import PIPE

import pytest
from command_line import DENIED, ESCAPED, FAILED, HOSTILE, NOT_FOUND, USAGE

from helpers.api import names, pick
from helpers.common import eventually

pytestmark = pytest.mark.warren_only


def test_queues(cli, api, vhost, amqp):
    assert cli("queues") == ""
    cli("queues create jobs --type quorum --arg x-max-length=9")
    cli("queues create 'a/b c%' --transient")
    amqp.fill("jobs", b"1", b"2")
    jobs = cli.json("queues show jobs")
    assert pick(jobs, "type", "durable", "messages") == ["quorum", True, 2]
    assert ["arguments.x-max-length", "9"] in map(str.split, cli("queues show jobs").splitlines())
    assert [pick(it, "name", "durable") for it in cli.json("queues list B")] == [
        ["a/b c%", False],
        ["jobs", True],
    ]
    assert cli.column("queues list JO", "READY") == ["2"]
    assert cli.column("queues list --sort messages --reverse", "NAME") == ["jobs", "a/b c%"]

    assert "jobs" in cli.complaint("queues create jobs --type stream")
    assert "empty" in cli.complaint("queues delete jobs --if-empty")
    cli("queues purge jobs")
    cli("queues delete jobs --if-empty --if-unused")
    assert names(api.get("queues", vhost)) == ["a/b c%"]


def test_a_list_is_of_every_vhost_unless_one_is_chosen(cli, vhost, name):
    cli(f"queues create {name}")
    [row] = cli.but(VHOST="").table(f"queues list {name}")
    assert row["VHOST"] == vhost
    assert "VHOST" not in cli.but(VHOST="other")(f"queues --vhost {vhost} list")


def test_a_table_is_aligned_by_the_width_on_the_screen(cli, amqp):
    for name in ["abcdefg", "e\u0301", "注文"]:
        amqp.queue(name=name)
    assert [line[: line.index("classic")] for line in cli("queues").splitlines()[1:]] == [
        "abcdefg  ",
        "e\u0301        ",
        "注文     ",
    ]


def test_a_name_cannot_command_a_terminal(cli, amqp):
    amqp.queue(name=HOSTILE)
    assert cli.column("queues", "NAME") == [ESCAPED]
    assert ESCAPED in cli(["queues", "show", HOSTILE])
    assert ESCAPED in cli.complaint(["exchanges", "show", HOSTILE], NOT_FOUND)
    assert cli("queues --json").isascii() and names(cli.json("queues")) == [HOSTILE]
    assert cli("definitions export").isascii()


def test_a_long_list_is_whole_and_its_reader_may_leave(cli, start):
    queues = [{"name": f"q{number:04}", "durable": False} for number in range(2000)]
    cli("definitions import -", stdin=json.dumps({"queues": queues}).encode())
    assert cli.column("queues", "NAME") == names(queues)
    listing = start("queues", stdout=PIPE)
    listing.process.stdout.close()
    assert "warren:" not in listing.ends().screen


def test_exchanges(cli):
    cli("exchanges create orders --type topic --internal --arg alternate-exchange=rest")
    orders = cli.json("exchanges show orders")
    assert pick(orders, "durable", "internal") == [True, True]
    assert orders["arguments"] == {"alternate-exchange": "rest"}
    assert cli.column("exchanges list ord", "TYPE") == ["topic"]
    assert cli.column("exchanges", "NAME")[0] == "amq.default"
    assert cli.json("exchanges show ''")["name"] == ""
    assert "round" in cli.complaint("exchanges create other --type round")
    cli("exchanges delete orders --if-unused")
    assert cli.json("exchanges list ord") == []


def test_bindings(cli, amqp):
    amqp.queue(name="jobs")
    bindings = [
        "amq.topic jobs --key 'a/%.#'",
        "amq.headers jobs --arg n=1 --arg x-match=any",
        "amq.headers jobs --arg n=2",
        "amq.fanout amq.direct --to-exchange",
    ]
    for binding in bindings:
        cli(f"bindings create {binding}")
    assert cli.column("bindings list topic", "KEY") == ["a/%.#"]
    assert cli.column("bindings list fanout", "TO") == ["exchange"]
    assert "n=2" in cli.column("bindings list --queue jobs", "ARGUMENTS")
    assert "that key" in cli.complaint("bindings delete amq.headers jobs --arg n=3", NOT_FOUND)
    for left, binding in zip([4, 3, 2, 1], bindings, strict=True):
        cli(f"bindings delete {binding}")
        assert len(cli.json("bindings")) == left


def test_connections(cli, device):
    sensor = device(client_id="sensor-7")
    [row] = cli.table("connections list sensor")
    assert pick(row, "CLIENT", "USER", "STATE") == ["sensor-7", "guest", "running"]
    assert cli.json(["connections", "show", row["NAME"]])["protocol"] == row["PROTOCOL"]
    cli(["connections", "close", row["NAME"], "--reason", "été"])
    sensor.ended()
    eventually(lambda: ["été" in it for it in cli.column("disconnects", "REASON")], [True])
    assert cli.column("disconnects list sensor-7", "PEER") == row["NAME"].split()[:1]
    assert cli.json("disconnects list nobody") == []


def test_users(cli, name, tmp_path):
    def tags_with(password, code=0):
        as_user = cli.but(USER=name, PASSWORD=password)
        return as_user(f"users list {name}", code) and as_user.column(f"users list {name}", "TAGS")

    assert "WARREN_NEW_PASSWORD" in cli.complaint(f"users create {name}")
    cli.but(NEW_PASSWORD="first")(f"users create {name} --tag administrator")
    assert "exists already" in cli.complaint(f"users create {name} --no-password")
    cli(f"users set-tags {name} administrator impersonator")
    assert tags_with("first") == ["administrator,impersonator"]
    (tmp_path / "new").write_text("second\n")
    cli(f"users set-password {name} --new-password-file {tmp_path}/new")
    assert tags_with("second") == ["administrator,impersonator"]
    cli(f"users set-password {name} --no-password")
    tags_with("second", DENIED)
    cli(f"users delete {name}")
    assert cli.json(f"users list {name}") == []


def test_a_new_password_is_asked_for_twice(cli, start, api, name):
    for again, code in [("other", FAILED), ("s3cret", 0)]:
        asking = start(f"users create {name} --tag management").shows("New password")
        asking.type_secret("s3cret").shows("Once more").type_secret(again).ends(code)
        assert "s3cret" not in asking.screen
    cli.but(USER=name, PASSWORD="s3cret")("vhosts")
    api.delete("users", name)


def test_permissions(cli, api, amqp):
    user, _ = api.user(), amqp.queue(bind=[("amq.topic", "#")])
    as_user = cli.but(USER=user, PASSWORD="secret")
    cli(f"permissions set {user}", USAGE)
    cli(f"permissions set {user} --write '^amq\\.topic$'")
    [row] = cli.table(f"permissions list {user}")
    assert pick(row, "CONFIGURE", "WRITE", "READ") == ["-", r"^amq\.topic$", "-"]

    cli(f"permissions set-topics {user} --write ^own")
    assert cli.column("permissions list-topics", "EXCHANGE") == ["amq.topic"]
    as_user("pub -t own x")
    as_user.complaint("pub -t other x", DENIED)
    cli(f"permissions delete-topics {user}")
    as_user("pub -t other x")
    cli(f"permissions delete {user}")
    as_user.complaint("pub -t own x", DENIED)


def test_vhosts(cli, name):
    cli(f"vhosts create {name} --description 'For trials' --default-queue-type quorum")
    assert "exists already" in cli.complaint(f"vhosts create {name}")
    assert cli.column(f"vhosts list {name}", "DESCRIPTION") == ["For trials"]
    cli(f"queues create jobs --vhost {name}")
    assert cli.column(f"queues --vhost {name}", "TYPE") == ["quorum"]
    cli(f"vhosts delete {name}")
    assert cli.json(f"vhosts list {name}") == []


@pytest.mark.parametrize(("flag", "field"), [("", "policy"), ("--operator", "operator_policy")])
def test_policies(cli, amqp, flag, field):
    amqp.queue(name="jobs")
    cli(f"policies set short ^j max-length=5 --apply-to queues --priority -1 {flag}")
    [row] = cli.table(f"policies list {flag}")
    assert list(row.values()) == ["short", "^j", "queues", "-1", "max-length=5"]
    assert cli.json("queues show jobs")[field] == "short"
    assert "colour" in cli.complaint(f"policies set bad ^j colour=red {flag}")
    cli(f"policies delete short {flag}")
    assert cli.json(f"policies list {flag}") == []


def test_definitions(cli, api, vhost, amqp, tmp_path):
    amqp.queue(name="jobs")
    export, other = tmp_path / "export.json", api.vhost()
    export.write_text(cli("definitions export"))
    assert cli.json(f"definitions import {export} --vhost {other}") == {"warnings": []}
    assert names(api.get("queues", other)) == ["jobs"]
    assert vhost in names(cli.but(VHOST="").json("definitions export")["vhosts"])
    cli.complaint("definitions import -", stdin=b"{")
    assert "cannot read" in cli.complaint(f"definitions import {tmp_path}/missing")
    cli("definitions", USAGE)


@pytest.mark.parametrize(
    "line",
    [
        "queues show missing",
        "queues delete missing",
        "queues purge missing",
        "queues peek missing",
        "queues redrive missing",
        "queues --vhost missing",
        "queues create jobs --vhost missing",
        "exchanges delete missing",
        "bindings create amq.topic missing",
        "connections close missing",
        "users set-tags missing",
        "permissions set missing --read .",
        "vhosts delete missing",
        "policies delete missing",
        "sessions delete missing",
        "retained list -e missing",
        "delayed list -e missing",
        "tap -e missing",
    ],
)
def test_what_is_missing_is_named(cli, line):
    assert "missing'" in cli.complaint(line, NOT_FOUND)


def test_an_empty_name_is_not_taken_for_all(cli):
    assert "empty" in cli.complaint("delayed cancel ''")


@pytest.mark.parametrize(
    "line",
    [
        "queues delete x",
        "queues purge x",
        "queues redrive x",
        "exchanges delete x",
        "connections close x",
        "sessions delete x",
        "retained delete -t x",
        "delayed cancel 1",
        "delayed cancel --all",
        "users delete x",
        "permissions delete x",
        "permissions delete-topics x",
        "vhosts delete x",
        "policies delete x",
    ],
)
def test_a_destructive_verb_asks_on_a_terminal(start, line):
    start(line).shows("[y/N]").type("\n").ends(FAILED).shows("nothing was changed")


def test_consent_is_typed_or_given_as_a_flag(start, api, vhost, amqp):
    for name in "abc":
        amqp.queue(name=name)
    start("queues delete a").shows(f"Delete the queue 'a' in the vhost '{vhost}'?").type(
        "y\n"
    ).ends()
    start("queues delete b").shows("[y/N]").type("n\n").ends(FAILED)
    start("queues delete c --yes").ends()
    assert names(api.get("queues", vhost)) == ["b"]
