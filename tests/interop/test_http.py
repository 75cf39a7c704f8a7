"""The HTTP listener."""

import json

import pytest

from helpers.wire import http_get

pytestmark = pytest.mark.warren_only


def test_health_needs_no_login(ports):
    status, body = http_get(ports.http, "/health")
    assert (status, json.loads(body)) == (200, {"status": "ok"})


def test_unknown_path_is_not_found(ports):
    assert http_get(ports.http, "/no-such-page")[0] == 404
