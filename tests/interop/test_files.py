"""Settings and definitions as people save them, `warren config`, and what a supervisor is told."""

import codecs
import json
import socket
import tomllib
from contextlib import closing

import pytest

from helpers.api import Api, names
from helpers.common import HOST, WAIT
from helpers.warren import PLAIN, Warren, listen

pytestmark = pytest.mark.warren_only
LISTENERS = listen(*PLAIN, "ws")
SAVED = {
    "clean": lambda text: text.encode(),
    "windows": lambda text: codecs.BOM_UTF8 + text.rstrip().replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
DEFINITIONS = """{
  "vhosts": [{"name": "café"}],
  "queues": [
    {"vhost": "café", "name": "工場", "durable": true},
    {
      "vhost": "café",
      "name": "Größe",
      "durable": true,
      "arguments": {"x-max-length": 5}
    }
  ]
}
"""


@pytest.fixture
def run(tmp_path, opened):
    def start(*args, files=None, **env):
        for name, content in (files or {}).items():
            (tmp_path / name).write_bytes(content)
        return opened(Warren(tmp_path, *args, env=env))

    return start


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_mean_the_same_however_they_are_saved(run, save):
    settings = (
        '# Größe\ndefinitions = "définitions.json"\ndata_dir = "données"\n'
        'admin_user = "zoë"\nadmin_password = "pw"\nmax_memory = "512MiB"\nlogin_timeout = "30s"\n'
    )
    files = {"réglages.toml": save(settings), "définitions.json": save(DEFINITIONS)}
    warren = run("--config", "réglages.toml", *LISTENERS, files=files)
    with closing(Api(warren.ports.http, "zoë".encode(), "pw")) as api:
        assert set(names(api.get("queues", "café"))) == {"工場", "Größe"}
        assert api.get("nodes")[0]["mem_limit"] == 512 << 20


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(
    "right, wrong, said",
    [
        ('true,\n      "arg', '"yes",\n      "arg', "line 8: queues[1] 'Größe': durable: "),
        (": 5}", ': "five"}', "line 5: queues[1] 'Größe': invalid arg 'x-max-length'"),
        ('"name": "工場", ', "", "line 4: queues[0]: it needs a string `name`"),
        ('[{"name": "café"}]', "{}", "line 2: vhosts must be a list"),
        ("true},", "true}", "at line 5 column 5"),
    ],
    ids=["type", "argument", "missing", "outline", "syntax"],
)
def test_a_mistake_in_definitions_names_its_file_line_and_key(run, save, right, wrong, said):
    files = {"all.json": save(DEFINITIONS.replace(right, wrong))}
    complaint = run("--definitions", "all.json", *LISTENERS, files=files).complaint()
    assert "all.json" in complaint and said in complaint


@pytest.mark.parametrize("flag, text", [("--config", "\n# é"), ("--definitions", '{\n"é": 1}')])
def test_a_file_in_a_legacy_encoding_is_named_with_its_line(run, flag, text):
    complaint = run(flag, "old", *LISTENERS, files={"old": text.encode("cp1252")}).complaint()
    assert "old" in complaint and "line 2: the text is not valid UTF-8" in complaint


def test_config_prints_what_is_in_effect_and_where_it_was_given(run, tmp_path):
    files = {"a.toml": b'stomp = "off"\nmax_channels = 5\nmax_memory = "1GiB"'}
    variables = {"WARREN_VHOSTS": "a,b", "WARREN_MAX_NESTING": "7"}
    config = run("config", "--config", "a.toml", "--bind", "::1", files=files, **variables)
    assert (config.exit_code(), config.log) == (0, "")
    shown = tomllib.loads(config.output)
    assert (shown["amqp"], shown["stomp"], shown["vhosts"]) == (["[::1]:5672"], ["off"], ["a", "b"])
    assert (shown["max_retained_size"], shown["login_timeout"]) == ("256MiB", "10s")
    lines = config.output.splitlines()
    assert "max_nesting = 7  # WARREN_MAX_NESTING" in lines
    assert "max_channels = 5  # a.toml, line 2" in lines and 'bind = "::1"  # --bind' in lines
    assert not (tmp_path / "warren-data").exists()


@pytest.mark.parametrize(
    "key, value",
    [("jwt_secret", "hidden" * 8), ("jwt_jwks_url", "https://a:hidden@login.example/?key=hidden")],
)
def test_config_shows_no_secret(run, key, value):
    files = {"a.toml": f"{key} = {json.dumps(value)}".encode()}
    login = {"WARREN_ADMIN_USER": "admin", "WARREN_ADMIN_PASSWORD": "hidden"}
    config = run("config", "--config", "a.toml", files=files, **login)
    assert config.exit_code() == 0 and "hidden" not in config.output + config.log
    assert f"# {key} is set, and not shown (a.toml, line 1)" in config.output
    assert "# admin_password is set, and not shown (WARREN_ADMIN_PASSWORD)" in config.output


def test_the_defaults_have_room_for_the_largest_workloads_of_the_yardstick(tmp_path, opened):
    config = opened(Warren(tmp_path, "config", under=("prlimit", "--nofile=2000")))
    assert config.exit_code() == 0
    shown = tomllib.loads(config.output)
    assert shown["max_connections"] >= 1900 and shown["max_subscriptions"] >= 1_000_000


def test_config_fails_as_the_broker_would(run):
    files = {"a.toml": b"\nmax_chanels = 5"}
    said = "warren: a.toml, line 2: max_chanels: there is no such key; did you mean max_channels?\n"
    for command in ("config", "serve"):
        assert run(command, "--config", "a.toml", files=files).complaint() == said


def test_systemd_hears_when_it_is_ready_and_when_it_stops(run, tmp_path, opened):
    manager = opened(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(str(tmp_path / "notify"))
    manager.settimeout(WAIT)
    warren = run(*LISTENERS, NOTIFY_SOCKET=str(tmp_path / "notify"))
    assert manager.recv(100) == b"READY=1\n" and "\nTry" in warren.output
    warren.process.terminate()
    assert (manager.recv(100), warren.exit_code()) == (b"STOPPING=1\n", 0)


def test_health_needs_no_login_and_fails_with_1(broker, run):
    url = f"http://{HOST}:{broker.ports.http}"
    health = run("health", "--ready", WARREN_URL=url, WARREN_USER="nobody")
    assert (health.exit_code(), health.output) == (0, "ok\n")
    broker.stop()
    health = run("health", "--url", url)
    assert health.exit_code() == 1 and "cannot reach" in health.log
