"""The places that links join, and which brokers they are on."""

import os
from urllib.parse import quote, urlencode

import pytest

from helpers.broker import Broker
from helpers.common import HOST, eventually
from helpers.peers import Mosquitto, RabbitMq
from helpers.relay import Relay

HAS_PEERS = bool(os.environ.get("LINK_PEERS"))
MAKES = {"warren": Broker, "rabbitmq": RabbitMq, "mosquitto": Mosquitto}
OTHER, HUB = ("rabbitmq", "mosquitto") if HAS_PEERS else ("warren", "warren")
# The make of the broker that runs a link, and that of the one it calls.
PAIRS = sorted({("warren", OTHER), (OTHER, "warren")})
UPSTREAM, BRIDGE = "federation-upstream", "mqtt-bridge"
LINK_WAIT = 30

either_way = pytest.mark.parametrize("makes", PAIRS, ids="-calls-".join)
to_a_hub = pytest.mark.parametrize("makes", [("warren", HUB)], ids="-calls-".join)
among_warrens = pytest.mark.parametrize("makes", [("warren", "warren")], ids="-calls-".join)


class Site:
    """A vhost, which links reach through a line that a test can break."""

    def __init__(self, broker, vhost="/"):
        self.broker, self.vhost = broker, vhost
        self.is_warren = not isinstance(broker, RabbitMq | Mosquitto)
        self._lines = {name: Relay(getattr(broker.ports, name)) for name in ("amqp", "mqtt")}
        self._api = self._amqp = None

    @property
    def api(self):
        self._api = self._api or self.broker.api()
        return self._api

    @property
    def amqp(self):
        self._amqp = self._amqp or self.broker.amqp(self.vhost)
        return self._amqp

    @property
    def local_uri(self):
        return f"amqp:///{quote(self.vhost, safe='')}"

    def uri(self, login="guest:guest", **options):
        query = f"?{urlencode(options)}" if options else ""
        port = self._lines["amqp"].port
        return f"amqp://{login}@{HOST}:{port}/{quote(self.vhost, safe='')}{query}"

    def mqtt_uri(self, user="guest", password="guest"):
        login = f"{quote(self._mqtt_user(user), safe='')}:{password}"
        return f"mqtt://{login}@{HOST}:{self._lines['mqtt'].port}"

    def _mqtt_user(self, user):
        return user if self.vhost == "/" else f"{self.vhost}:{user}"

    def device(self, *filters, qos=2, **options):
        device = self.broker.mqtt(user=self._mqtt_user("guest"), **options)
        for it in filters:
            device.subscribe(it, qos, retainAsPublished=True)
        return device

    def cut(self):
        for line in self._lines.values():
            line.cut()

    def silence(self):
        for line in self._lines.values():
            line.silence()

    def mend(self):
        for name, line in self._lines.items():
            line.mend(getattr(self.broker.ports, name))

    def restart(self, how, settings=""):
        self.cut()
        self.broker.restart(how, settings)
        self._api = self._amqp = None
        self.mend()

    def define(self, component, name, value):
        self.api.put("parameters", component, self.vhost, name, json={"value": value})

    def forget(self, component, name):
        self.api.delete("parameters", component, self.vhost, name)

    def policy(self, pattern, definition):
        policy = {"pattern": pattern, "definition": definition, "apply-to": "all"}
        self.api.put("policies", self.vhost, "federated", json=policy)

    def federate(self, pattern, upstream, **fields):
        self.define(UPSTREAM, "up", {"uri": upstream.uri(), **dashed(fields)})
        self.policy(pattern, {UPSTREAM: "up"})
        self.federates()

    def federates(self, count=1):
        def states():
            return [it["status"] for it in self.api.get("federation-links", self.vhost)]

        eventually(states, count * ["running"], LINK_WAIT)

    def wants(self, exchange, *keys):
        """Waits until these are the keys of the bindings that links have made here."""

        def bound():
            bindings = self.api.get("exchanges", self.vhost, exchange, "bindings", "source")
            of_links = (it for it in bindings if it["destination"].startswith("federation: "))
            return sorted(it["routing_key"] for it in of_links)

        eventually(bound, sorted(keys), LINK_WAIT)

    def link(self, state="running"):
        """Waits until the only link of a Warren is in this state."""
        seen = []

        def states():
            seen[:] = self.api.get("links", self.vhost)
            return [it["state"] for it in seen] == [state] or seen

        eventually(states, timeout=LINK_WAIT)
        return seen[0]

    def fails_with(self, text):
        eventually(lambda: text in (error := self.link("down")["last_error"]) or error)

    def queues(self):
        return sorted(it["name"] for it in self.api.get("queues", self.vhost))

    def holds(self, queue, count):
        eventually(lambda: self.amqp.exists(queue) and self.amqp.depth(queue), count, LINK_WAIT)

    def close(self):
        for line in self._lines.values():
            line.close()


def dashed(fields):
    """Keywords as the names of a definition's fields. None leaves one out."""
    return {name.replace("_", "-"): value for name, value in fields.items() if value is not None}


def shovel(runner, source, destination, **fields):
    """By default from the queue `in` to the queue `out`."""
    uris = (it.local_uri if it is runner else it.uri() for it in (source, destination))
    value = dict(zip(("src_uri", "dest_uri"), uris, strict=True))
    for side, queue in [("src", "in"), ("dest", "out")]:
        if f"{side}_exchange" not in fields:
            value[f"{side}_queue"] = queue
    runner.define("shovel", "move", dashed({"reconnect_delay": 1, **value, **fields}))


def bridge(edge, hub, *topics, **fields):
    value = {"uri": hub.mqtt_uri(), "topics": list(topics), "reconnect_delay": 1, **fields}
    edge.define(BRIDGE, "uplink", dashed(value))


def topic(filter, direction, **fields):
    return dashed({"filter": filter, "direction": direction, **fields})
