"""Several brokers that are one cluster, and the network between them."""

import random
from contextlib import closing, contextmanager
from itertools import permutations
from signal import SIGCONT, SIGKILL, SIGSTOP

import requests

from .api import Api
from .broker import Broker
from .common import HOST, WAIT, eventually
from .mqtt_device import Device
from .relay import Relay
from .warren import PROCESS_WAIT, Ports
from .wire import Wire

CLUSTER_PORT = 7001
SECRET = "a secret of this test's cluster"


class Node(Broker):
    """Its peers are the cluster's other members at the time of its start."""

    def __init__(self, cluster, name, host, folder):
        folder.mkdir()
        super().__init__(folder)
        self.cluster, self.name, self.host = cluster, name, host
        self.address, self.more_flags = f"{host}:{CLUSTER_PORT}", []
        self.secret_file = self.folder / "secret"
        self.secret_file.write_text(SECRET + "\n")

    def flags(self):
        peers = [it for it in self.cluster.nodes if it is not self]
        return [
            *("--node", self.name, "--cluster", self.address),
            *("--cluster-secret-file", self.secret_file),
            *(f"--peer={it.name}={self.cluster.route(self, it)}" for it in peers),
            *self.more_flags,
        ]

    @property
    def is_running(self):
        return self.warren is not None and self.warren.process.poll() is None

    def page(self, path):
        with requests.Session() as http:
            http.trust_env = False
            return http.get(f"http://{HOST}:{self.ports.http}{path}", timeout=WAIT)

    def hindrance(self):
        """Why it is not ready, if it is not."""
        assert self.is_running, self.warren.log
        return self.page("/ready").json().get("reason")

    def status(self):
        with closing(Api(self.ports.http, *self.cluster.login)) as api:
            return api.get("cluster")

    def states(self):
        return {member["name"]: member["state"] for member in self.status()["nodes"]}

    def device(self, *args, **options):
        return Device(self._keep(Wire(self.ports.mqtt)), 5).connect(*args, **options)

    def kill(self):
        self.stop(SIGKILL)

    @contextmanager
    def paused(self):
        self.warren.process.send_signal(SIGSTOP)
        try:
            yield
        finally:
            self.warren.process.send_signal(SIGCONT)


class Cluster:
    """With `is_relayed`, each node calls each other one through a relay of its own."""

    def __init__(self, folder, names="abc", is_relayed=False):
        self.folder, self.nodes, self._made = folder, [], []
        self.login = "guest", "guest"
        self._relays = {} if is_relayed else None
        # Nodes need fixed addresses, and Linux has enough on loopback for each test.
        self._network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        for name in names:
            self.add(name)

    def __iter__(self):
        return iter(list(self.nodes))

    def __getitem__(self, name):
        return next(node for node in self.nodes if node.name == name)

    def add(self, name, folder=None):
        """Returns a node that is not started yet. Running ones reach it without a relay."""
        host = f"{self._network}.{len(self._made) + 1}"
        self._made.append(Node(self, name, host, self.folder / (folder or name)))
        self.nodes.append(self._made[-1])
        return self.nodes[-1]

    def without(self, node):
        return [it for it in self.nodes if it is not node]

    def route(self, caller, callee):
        if self._relays is None:
            return callee.address
        if (caller, callee) not in self._relays:
            self._relays[caller, callee] = Relay(CLUSTER_PORT, callee.host)
        return f"{HOST}:{self._relays[caller, callee].port}"

    def start(self, settings=""):
        for node in self.nodes:
            if not node.is_running:
                node.start(settings)
        return self.settle()

    def settle(self, nodes=None):
        """Waits until these are ready, in sync, and lead what they should."""
        nodes = nodes or self.nodes
        names = {node.name for node in nodes}

        def unsettled(node):
            return node.hindrance() or [
                group
                for group in node.status()["groups"]
                if not group["settled"] or set(group["in_sync"]) != names & set(group["replicas"])
            ]

        for node in nodes:
            eventually(lambda node=node: unsettled(node), [], timeout=PROCESS_WAIT)
        return self

    def cut(self, caller, callee):
        """The callee can still call the caller."""
        self._relays[caller, callee].swallow()

    def bytes_between(self, one, other):
        return self._relays[one, other].passed_bytes + self._relays[other, one].passed_bytes

    def isolate(self, node):
        for other in self.without(node):
            self.cut(node, other)
            self.cut(other, node)

    def mend(self):
        for pair in permutations(self.nodes, 2):
            if pair in self._relays:
                self._relays[pair].mend(CLUSTER_PORT)

    def home_of(self, queue, via=None):
        """The node on which a queue works."""
        return self[(via or self.nodes[0]).api().get("queues", "/", queue)["node"]]

    def queue_on(self, node, arguments=None):
        """Declares a durable queue whose group that node leads, bound to amq.topic by its name."""
        amqp = node.amqp()
        while self.home_of(name := amqp.queue(arguments), node) is not node:
            amqp.ch.queue_delete(name)
        amqp.ch.queue_bind(name, "amq.topic", name)
        return name

    def session_on(self, node, via, **options):
        """Connects a device to `via`, with a lasting session whose group `node` leads."""
        while True:
            device = via.device(keep=True, **options)
            if self.home_of(f"mqtt-subscription-{device.client_id}", via) is node:
                return device
            device.drop()

    @property
    def ports(self):
        """As if it were one broker, with neighbouring protocols on different nodes."""
        nodes = [self.nodes[place % len(self.nodes)] for place in (0, 1, 2, 1, 0, 2)]
        return Ports(*(node.ports[place] for place, node in enumerate(nodes)))

    def close(self):
        for node in self._made:
            if node.warren:
                node.warren.close()
                # pytest shows it if the test has failed.
                print(f"--- the log of {node.name}", node.warren.log[-6000:], sep="\n")
        for relay in (self._relays or {}).values():
            relay.close()
        for node in self._made:
            node.close()
