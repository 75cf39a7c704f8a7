"""warren demo."""

import signal
import subprocess
from contextlib import closing

import pytest
from command_line import NOT_ROUTED, Cli

from helpers.api import Api
from helpers.common import HOST, eventually, tool
from helpers.warren import PROCESS_WAIT, PROGRAM, Warren

pytestmark = pytest.mark.warren_only
# Settings of a real broker, with which the demo could not start or would not be the guest's.
IGNORED = {"WARREN_CONFIG": "/no/such/file", "WARREN_BIND": "wrong", "WARREN_USER": "ann"}


def launch(folder):
    (folder / "tmp").mkdir()
    return Warren(folder, "demo", "--free-ports", env={"TMPDIR": str(folder / "tmp"), **IGNORED})


def http_port(demo):
    return demo.listeners["http"][0][1]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with closing(launch(tmp_path_factory.mktemp("demo"))) as demo:
        assert demo.started(), demo.log
        yield demo
        assert demo.log == ""


@pytest.fixture
def api(demo, opened):
    return opened(Api(http_port(demo)))


def test_all_four_protocols_move_and_there_is_something_to_find(demo, api):
    def moving():
        protocols = api.get("overview")["protocols"]
        stats = {it["name"]: it["message_stats"] for it in protocols}
        return {name for name, it in stats.items() if it["publish"] + it["deliver_get"]}

    assert {host for places in demo.listeners.values() for host, _ in places} == {HOST}
    assert f"http://{HOST}:{http_port(demo)}/#/map" in demo.output
    eventually(moving, {"AMQP", "MQTT", "STOMP", "JSON"})
    cli = Cli(URL=f"http://{HOST}:{http_port(demo)}")
    for line in [
        "retained",
        "sessions",
        "delayed list -e reminders",
        "queues peek payments.failed",
    ]:
        eventually(lambda line=line: bool(cli.json(line)))
    eventually(lambda: "Order.Created" in cli.column("undelivered", "KEY"))
    assert {it["effective_policy_definition"]["max-length"] for it in api.get("queues")} == {500}


def test_the_commands_work_as_printed(demo):
    lines = demo.output.split("terminal:\n")[1].split("\n\n")[0].splitlines()
    setup = [line for line in lines if str(PROGRAM) not in line]
    assert len(lines) - len(setup) > 3
    for command in lines[len(setup) :]:
        script = [tool("sh", "a shell"), "-c", "\n".join([*setup, command])]
        done = subprocess.run(script, env=IGNORED, capture_output=True, timeout=PROCESS_WAIT)
        assert (done.returncode, bool(done.stdout)) == (
            NOT_ROUTED * ("explain" in command),
            True,
        ), done


def test_clients_come_back_whatever_is_done_to_them(api):
    def consumers():
        return {it["name"]: it["consumers"] for it in api.get("queues")}

    before = consumers()
    for queue in ["payments", "shipping", "live-view"]:
        api.delete("queues", "/", queue)
    api.delete("connections", "username", "plant")
    eventually(consumers, before, timeout=PROCESS_WAIT)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_its_data_goes_with_it(tmp_path, opened, how):
    demo = opened(launch(tmp_path))
    assert demo.started() and list((tmp_path / "tmp").iterdir())
    demo.process.send_signal(how)
    assert demo.exit_code() == 0
    assert not list((tmp_path / "tmp").iterdir()) and not (tmp_path / "warren-data").exists()
