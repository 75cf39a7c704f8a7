"""Two sites: `here` runs a test's link, and `there` is the broker that it calls."""

from contextlib import ExitStack, closing
from functools import cache

import pytest
from sites import MAKES, OTHER, Site

from helpers.peers import Mosquitto


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Returns the broker of a make and a number, which the tests share."""
    with ExitStack() as stack:

        @cache
        def start(make, _number):
            return stack.enter_context(closing(MAKES[make](tmp_path_factory.mktemp(make)))).start()

        yield start


@pytest.fixture
def own(tmp_path_factory, opened):
    """Makes a site on a broker that the test may restart."""

    def start(make="warren", *args):
        broker = opened(MAKES[make](tmp_path_factory.mktemp(make)))
        return opened(Site(broker.start(*args)))

    return start


@pytest.fixture
def site(shared, own, opened):
    """Makes a site in a new vhost of a shared broker."""
    with ExitStack() as stack:

        def make_site(make, number):
            if MAKES[make] is Mosquitto:
                return own(make)
            broker = shared(make, number)
            stack.callback(broker.hang_up)
            site = opened(Site(broker, stack.enter_context(closing(broker.api())).vhost()))
            stack.callback(site.api.close)
            return site

        yield make_site


@pytest.fixture
def makes():
    return "warren", OTHER


@pytest.fixture
def here(site, makes):
    return site(makes[0], 0)


@pytest.fixture
def there(site, makes):
    return site(makes[1], int(makes[0] == makes[1]))
