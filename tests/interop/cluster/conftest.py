"""Clusters of real processes."""

from contextlib import closing

import pytest

from helpers.cluster import Cluster


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster.start()


@pytest.fixture
def nodes(_shared):
    """Three that the module's tests share, and so must leave running."""
    yield _shared.nodes
    for node in _shared:
        node.hang_up()


@pytest.fixture
def make(tmp_path, opened):
    """Makes a cluster of the test's own, and starts none of its nodes."""
    return lambda *args, **options: opened(Cluster(tmp_path, *args, **options))


@pytest.fixture
def cluster(make):
    return make().start()
