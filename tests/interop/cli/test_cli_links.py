"""`warren links`."""

import json

import pytest
from command_line import NOT_FOUND

from helpers.api import pick
from helpers.common import HOST, eventually

pytestmark = pytest.mark.warren_only


def test_a_shovel_from_its_definition_to_its_deletion(cli, vhost, amqp):
    assert cli("links") == ""
    amqp.fill(amqp.queue(name="in"), b"1", b"2")
    here = f"amqp:///{vhost}"
    route = f"src-uri={here} src-queue=in dest-uri={here} dest-queue=out"
    assert "ack-mode" in cli.complaint(f"links set shovel move {route} ack-mode=never")
    cli(f"links set shovel move {route} src-prefetch-count=5")
    eventually(lambda: [it["forwarded"] for it in cli.json("links list")], [2])
    assert cli("links").splitlines()[1].split()[:8] == [
        *("shovel", "move", "running", here, "in", here, "out", "2")
    ]
    assert json.loads(cli("links show shovel move"))["src-prefetch-count"] == 5

    cli("links restart move")
    eventually(lambda: [it["forwarded"] for it in cli.json("links list")], [0])
    assert "'other'" in cli.complaint("links restart other", NOT_FOUND)
    cli("links delete shovel move")
    eventually(lambda: cli("links"), "")
    cli.complaint("links show shovel move", NOT_FOUND)


def test_definitions_from_a_file_and_passwords_in_no_list(cli, amqp, tmp_path):
    upstream = {"uri": f"amqp://ann:hunter2@{HOST}:1", "queue": "añ"}
    saved = tmp_path / "upstream.json"
    saved.write_text(
        json.dumps(upstream, indent=1, ensure_ascii=False), "utf-8-sig", newline="\r\n"
    )
    cli(f"links set upstream north max-hops=2 --file {saved}")
    cli("links set upstream-set both --file -", stdin=b'[{"upstream": "north"}]')
    amqp.queue(name="jobs")
    cli("policies set federated ^jobs$ federation-upstream-set=both")
    eventually(lambda: [it["state"] for it in cli.json("links list")], ["down"])
    assert "refused" in cli("links")
    assert "hunter2" not in cli("links") + cli("links upstreams")
    [listed] = cli.json("links upstreams")
    assert pick(listed["value"], "queue", "max-hops") == ["añ", 2]

    saved.write_text("{")
    assert str(saved) in cli.complaint(f"links set bridge uplink --file {saved}")
