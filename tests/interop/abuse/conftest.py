"""Each test has a broker of its own, so that no other's freed memory can hide what it takes."""

import pytest
from capped import Capped

from helpers.certificates import Authority


class SharedTrust:
    """Makes its context once, for hundreds of connections."""

    def __init__(self, trust):
        self._context = trust.context()

    def context(self):
        return self._context


@pytest.fixture(scope="session")
def tls_files(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("ca"))
    return authority.server().path, SharedTrust(authority.trust())


@pytest.fixture
def unstarted(tmp_path, opened, tls_files):
    return opened(Capped(tmp_path, *tls_files))


@pytest.fixture
def capped(unstarted):
    return unstarted.start()
