import pytest
from command_line import Cli, Running

from helpers.common import HOST


@pytest.fixture
def vhost(api):
    return api.vhost()


@pytest.fixture
def cli(ports, vhost):
    """Runs commands as guest, in a vhost of the test's own."""
    return Cli(URL=f"http://{HOST}:{ports.http}", VHOST=vhost)


@pytest.fixture
def start(cli, opened):
    """Starts a command on a terminal."""
    return lambda line, cli=cli, **streams: opened(Running(cli, line, **streams))


@pytest.fixture
def amqp(connect, vhost):
    return connect(vhost)


@pytest.fixture
def device(mqtt, vhost):
    """Opens MQTT clients in the test's vhost."""
    return lambda **options: mqtt(user=f"{vhost}:guest", **options)
