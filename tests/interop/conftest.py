"""Fixtures that start the broker, open clients, and close them after the test."""

import os
from contextlib import ExitStack, closing

import pytest

from helpers.amqp import Amqp
from helpers.api import Api
from helpers.broker import Broker
from helpers.cluster import Cluster
from helpers.common import unique
from helpers.endpoints import AmqpEndpoint, HttpEndpoint, JsonEndpoint, MqttEndpoint, StompEndpoint
from helpers.mqtt import Mqtt
from helpers.raw_amqp import RawAmqp
from helpers.raw_mqtt import RawMqtt
from helpers.stomp import RawStomp, Stomp
from helpers.warren import Ports, serving
from helpers.wire import WebSocket, Wire
from helpers.ws_json import Json


@pytest.fixture(scope="session")
def ports(tmp_path_factory):
    """The broker that clients connect to. A module that needs other settings overrides this."""
    if base := os.environ.get("BROKER_BASE_PORT"):
        yield Ports(*range(int(base), int(base) + len(Ports._fields)))
    elif count := os.environ.get("WARREN_NODES"):
        with closing(Cluster(tmp_path_factory.mktemp("cluster"), "abcde"[: int(count)])) as cluster:
            yield cluster.start().ports
    else:
        with serving(tmp_path_factory.mktemp("warren")) as warren:
            yield warren.ports


@pytest.fixture
def opened():
    """Registers something to be closed after the test, last opened first."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def broker(tmp_path, opened):
    """A running broker of the test's own, for restarts. Its clients come from its methods."""
    return opened(Broker(tmp_path)).start()


@pytest.fixture
def name():
    return unique()


@pytest.fixture
def connect(ports, opened):
    """Opens pika connections."""
    return lambda *args, **options: opened(Amqp(ports.amqp, *args, **options))


@pytest.fixture
def amqp(connect):
    """A pika connection to the default virtual host."""
    return connect()


@pytest.fixture
def api(ports, opened):
    """The management API, as guest."""
    return opened(Api(ports.http))


@pytest.fixture
def mqtt(ports, opened):
    return lambda *args, **options: opened(Mqtt(ports, *args, **options))


@pytest.fixture
def stomp(ports, opened):
    return lambda *args, **options: opened(Stomp(ports.stomp, *args, **options))


@pytest.fixture
def wire(ports, opened):
    """Opens a byte stream for a protocol, over TCP or over a WebSocket with its subprotocol."""
    websockets = {
        "amqp": (ports.stomp_ws, ["amqp"]),
        "mqtt": (ports.mqtt_ws, ["mqtt"]),
        "stomp": (ports.stomp_ws, ["v12.stomp", "v11.stomp", "v10.stomp"]),
        "json": (ports.stomp_ws, ["warren.json.v1"]),
    }
    return lambda protocol, ws=False: opened(
        WebSocket(*websockets[protocol]) if ws else Wire(getattr(ports, protocol))
    )


# The next four give connected clients, which log in when the test calls their login().


@pytest.fixture
def raw_amqp(wire):
    return lambda ws=False, **options: RawAmqp(wire("amqp", ws), **options)


@pytest.fixture
def raw_mqtt(wire):
    return lambda version=3, ws=False: RawMqtt(wire("mqtt", ws), version)


@pytest.fixture
def raw_stomp(wire):
    return lambda ws=False, **options: RawStomp(wire("stomp", ws), **options)


@pytest.fixture
def ws_json(wire):
    return lambda: Json(wire("json", ws=True))


@pytest.fixture
def endpoint(api, connect, mqtt, stomp, raw_stomp, ws_json):
    """Opens an endpoint for one of helpers.endpoints.PROTOCOLS."""

    def open_endpoint(protocol, vhost="/"):
        mqtt_user = "guest" if vhost == "/" else f"{vhost}:guest"
        return {
            "amqp": lambda: AmqpEndpoint(connect(vhost)),
            "mqtt": lambda: MqttEndpoint(mqtt(3, user=mqtt_user)),
            "mqtt_ws": lambda: MqttEndpoint(mqtt(5, ws=True, user=mqtt_user)),
            "stomp": lambda: StompEndpoint(stomp(vhost)),
            "stomp_ws": lambda: StompEndpoint(raw_stomp(ws=True).login({"host": vhost})),
            "http": lambda: HttpEndpoint(api, connect(vhost), vhost),
            "json": lambda: JsonEndpoint(ws_json().login(vhost=vhost)),
        }[protocol]()

    return open_endpoint
