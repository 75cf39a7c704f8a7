import pytest

from helpers.api import Api


@pytest.fixture
def log_in(ports, opened):
    """Opens the API as a user whom `api.user` made."""
    return lambda user, password="secret": opened(Api(ports.http, user, password))


@pytest.fixture
def vhost(api):
    """An empty vhost in which guest may do anything."""
    return api.vhost()


@pytest.fixture
def device(mqtt, vhost):
    """Opens MQTT clients in `vhost`."""
    return lambda user="guest", **options: mqtt(user=f"{vhost}:{user}", **options)
