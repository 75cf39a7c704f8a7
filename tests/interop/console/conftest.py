"""One browser and one broker for the console's tests, and a vhost and a tab for each."""

from contextlib import closing

import pytest

from helpers.browser import chromium
from helpers.tokens import SECRET
from helpers.warren import serving

from .driver import Console


@pytest.fixture(scope="package")
def ports(tmp_path_factory):
    settings = f"jwt_secret = '{SECRET}'\npassword_hashing = 'sha256'"
    with serving(tmp_path_factory.mktemp("warren"), settings) as warren:
        yield warren.ports


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser.new_context(viewport={"width": 1400, "height": 900}, reduced_motion="reduce")


@pytest.fixture
def vhost(api):
    return api.vhost()


@pytest.fixture
def amqp(connect, vhost):
    return connect(vhost)


@pytest.fixture
def device(mqtt, vhost):
    """Connects MQTT clients to the test's vhost."""
    return lambda **options: mqtt(user=f"{vhost}:guest", **options)


@pytest.fixture
def console(browser, ports, vhost):
    with closing(browser.new_page()) as page:
        console = Console(page, ports.http, vhost)
        yield console
    assert console.errors == []
