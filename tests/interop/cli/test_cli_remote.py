"""How the commands find a broker and log in, and the WebSocket on its HTTP listeners."""

import json
import socket
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest
import websocket
from command_line import DENIED, FAILED, UNREACHABLE, USAGE, Cli

from helpers.certificates import Authority
from helpers.common import HOST, WAIT, tool
from helpers.tokens import EVERYTHING, SECRET, token
from helpers.warren import serving
from helpers.wire import WebSocket, http_get
from helpers.ws_json import Json

pytestmark = pytest.mark.warren_only
either_way = pytest.mark.parametrize("line", ["exchanges", "pub -t a --retain x"])


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def warren(tmp_path_factory, authority):
    settings = f"jwt_secret = '{SECRET}'\nmax_message_size = '1KiB'"
    with serving(tmp_path_factory.mktemp("warren"), settings, authority.server().path) as warren:
        yield warren


@pytest.fixture(scope="module")
def ports(warren):
    return warren.ports


@pytest.fixture
def user(api, vhost):
    return api.user(vhost, "management")


class Stranger(ThreadingHTTPServer):
    """Not a broker. It answers every GET with `body`, and keeps a POST waiting."""

    def __init__(self, body):
        paths, closing = self.paths, self._closing = [], Event()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                paths.append(self.path)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(body.encode())

            def do_POST(self):
                closing.wait()

        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._closing.set()
        self.shutdown()
        self.server_close()


@either_way
def test_a_password_comes_from_a_variable_or_a_file(cli, user, tmp_path, line):
    cli.but(USER=user, PASSWORD="secret")(line)
    cli.but(USER=user, PASSWORD="wrong").complaint(line, DENIED)
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    overridden = cli.but(USER="other", PASSWORD="wrong", TOKEN="wrong")
    overridden(f"{line} --user {user} --password-file {tmp_path}/password")
    (tmp_path / "password").write_text("secret\r\n", "utf-16")
    overridden(f"{line} --user {user} --password-file {tmp_path}/password")


def test_a_password_is_asked_for_only_on_a_terminal(cli, start, user):
    asking = start(f"exchanges --user {user}").shows(f"Password of {user}").type_secret("secret")
    assert "secret" not in asking.ends().shows("amq.topic").screen
    assert "WARREN_PASSWORD" in cli.complaint(f"exchanges --user {user}", stdin=b"secret\n")


@either_way
def test_a_token_comes_from_a_variable_a_file_or_a_prompt(cli, start, tmp_path, line):
    good = token(scope=[*EVERYTHING, "warren.tag:management"])
    cli.but(TOKEN=good)(line)
    cli.but(TOKEN=token(seconds=-600)).complaint(line, DENIED)
    (tmp_path / "token").write_text(f"{good}\n")
    cli(f"{line} --token-file {tmp_path}/token")
    start(f"{line} --ask-token").shows("Token").type_secret(good).ends()


def test_no_flag_or_url_takes_a_secret(cli):
    for flag in ["--password", "--token"]:
        assert "s3cret" not in cli.run(f"status {flag} s3cret", USAGE).errors
    assert "s3cret" not in cli.complaint(f"status --url http://ann:s3cret@{HOST}")


@pytest.mark.parametrize("url", ["broker:15672", "amqp://broker", "http://broker:99999", "http://"])
def test_a_bad_url(cli, url):
    assert "http[s]://HOST" in cli.complaint(f"status --url {url}")


@pytest.mark.parametrize("file", ["/dev/null", "/no/such/file"])
def test_a_bad_password_file(cli, file):
    assert file in cli.complaint(f"status --password-file {file}")


@either_way
def test_tls(cli, warren, authority, tmp_path, line):
    secure = cli.but(URL=f"https://{HOST}:{warren.tls_ports.http}/")
    secure.but(CA=authority.path)(line)
    (tmp_path / "windows.pem").write_text(Path(authority.path).read_text(), "utf-16")
    secure(f"{line} --ca {tmp_path}/windows.pem")
    assert "certificate" in secure.complaint(f"{line} --ca {Authority(tmp_path).path}", UNREACHABLE)
    assert f"cannot use {tmp_path}/missing" in secure.complaint(f"{line} --ca {tmp_path}/missing")


@either_way
def test_no_broker(cli, opened, line):
    unlistening = opened(socket.socket())
    unlistening.bind((HOST, 0))
    url = f"http://{HOST}:{unlistening.getsockname()[1]}"
    assert f"cannot reach the broker at {url}" in cli.complaint(f"{line} --url {url}", UNREACHABLE)


def test_a_prefix_goes_before_every_path(cli, opened):
    stranger = opened(Stranger("<html>"))
    behind_proxy = cli.but(URL=f"{stranger.url}/mq/")
    assert "is the URL right?" in behind_proxy.complaint("users --json", FAILED)
    behind_proxy.complaint("sub -t a", UNREACHABLE)
    assert stranger.paths == ["/mq/api/users", "/mq/ws"]


def test_long_work_shows_its_progress(cli, start, opened):
    slow = cli.but(URL=opened(Stranger(json.dumps({"messages_ready": 7}))).url)
    redrive, explain = start("queues redrive failed --yes", slow), start("explain -t a", slow)
    redrive.shows("7 messages still in the queue")
    explain.shows("Waiting for the broker")


@pytest.mark.parametrize("size", [2000, 4 << 20])
def test_a_message_over_the_limit(cli, size):
    complaint = cli.complaint("pub -t a", stdin=bytes(size))
    assert "limit" in complaint or "max size" in complaint


def test_the_http_listener_upgrades_to_json_and_only_at_its_path(ports, opened):
    Json(opened(WebSocket(ports.http))).login().ok("ping")
    assert http_get(ports.http, "/ws")[0] == 404
    refusals = [
        ({"origin": "https://other.example"}, 403),
        ({"subprotocols": ["mqtt"]}, 400),
        ({"path": "/mqtt"}, 404),
    ]
    for options, status in refusals:
        with pytest.raises(websocket.WebSocketBadStatusException) as refused:
            WebSocket(ports.http, **options)
        assert refused.value.status_code == status


def test_an_upgraded_connection_must_log_in(broker, opened):
    broker.restart(settings='login_timeout = "500ms"')
    silent = Json(opened(WebSocket(broker.ports.http, ["warren.json.v1"])))
    assert silent.read()["code"] == "timeout"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_verbs_and_their_flags(shell):
    script = Cli()(f"completions {shell}")
    assert "redrive" in script and "if-empty" in script


def test_bash_completes_a_verb():
    script = Cli()("completions bash") + (
        '\nCOMP_WORDS=(warren queues pe); COMP_CWORD=2; _warren warren pe queues; echo "$COMPREPLY"'
    )
    done = subprocess.run(
        [tool("bash", "bash")], input=script, text=True, capture_output=True, timeout=WAIT
    )
    assert done.stdout == "peek\n", done
