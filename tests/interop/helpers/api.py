"""The management API through requests."""

import base64
import hashlib
import os
from urllib.parse import quote

import requests

from .common import HOST, WAIT, unique


def pick(mapping, *keys):
    return [mapping.get(key) for key in keys]


def names(items):
    return [item["name"] for item in items]


def payloads(messages):
    return [message["payload"] for message in messages]


def password_hash(password, algorithm="sha256"):
    """As RabbitMQ stores a password."""
    salt = os.urandom(4)
    digest = hashlib.new(algorithm, salt + password.encode()).digest()
    return base64.b64encode(salt + digest).decode()


class Api:
    """Paths are given as segments, which are percent-encoded: api.get("queues", "/", name).

    Keyword arguments other than `json`, `data`, `files` and `headers` make the query.
    """

    def __init__(self, port, user="guest", password="guest"):
        self.url, self.http, self.created = f"http://{HOST}:{port}/api/", requests.Session(), []
        self.http.auth, self.http.trust_env = (user, password), False

    def call(self, method, *path, json=None, data=None, files=None, headers=None, **params):
        url = self.url + "/".join(quote(part, safe="") for part in path)
        body = {"json": json, "data": data, "files": files}
        return self.http.request(method, url, params, headers=headers, timeout=WAIT, **body)

    def status(self, *path):
        return self.call("GET", *path).status_code

    def expect(self, statuses, method, *path, **options):
        response = self.call(method, *path, **options)
        assert response.status_code in statuses, (
            f"{method} {path}: {response.status_code} {response.text}"
        )
        return response

    def get(self, *path, **params):
        return self.expect([200], "GET", *path, **params).json()

    def put(self, *path, json=None):
        return self.expect([201, 204], "PUT", *path, json=json or {})

    def post(self, *path, json):
        return self.expect([200, 201, 204], "POST", *path, json=json)

    def delete(self, *path):
        self.expect([204], "DELETE", *path)

    def refusal(self, status, method, *path, **options):
        """Returns the reason for which a request gets this status."""
        return self.expect([status], method, *path, **options).json()["reason"]

    def publish(self, vhost, exchange, key, payload="", encoding="string", **properties):
        """Returns whether the message was routed."""
        message = {"routing_key": key, "properties": properties}
        message |= {"payload": payload, "payload_encoding": encoding}
        return self.post("exchanges", vhost, exchange, "publish", json=message).json()["routed"]

    def take(self, vhost, queue, count=1, ackmode="ack_requeue_false", encoding="auto", **more):
        wish = {"count": count, "ackmode": ackmode, "encoding": encoding, **more}
        return self.post("queues", vhost, queue, "get", json=wish).json()

    def browse(self, vhost, queue, **params):
        return self.get("queues", vhost, queue, "messages", **params)

    def redrive(self, vhost, queue, **wish):
        return self.post("queues", vhost, queue, "redrive", json=wish).json()

    def explain(self, vhost, exchange, **question):
        return self.post("exchanges", vhost, exchange, "explain", json=question).json()

    def queue(self, vhost, name, arguments=None, bind=()):
        """Declares a durable queue; bind lists (exchange, key) or (exchange, key, arguments)."""
        self.put("queues", vhost, name, json={"durable": True, "arguments": arguments or {}})
        for binding in bind:
            self.bind(vhost, ("q", name), *binding)

    def exchange(self, vhost, name, kind, arguments=None, **flags):
        spec = {"type": kind, "durable": True, "arguments": arguments or {}, **flags}
        self.put("exchanges", vhost, name, json=spec)

    def bind(self, vhost, destination, source, key="", arguments=None):
        routing = {"routing_key": key, "arguments": arguments or {}}
        self.post("bindings", vhost, "e", source, *destination, json=routing)

    def limit_topics(self, vhost, user, write=".*", read=".*"):
        rule = {"exchange": "amq.topic", "write": write, "read": read}
        self.put("topic-permissions", vhost, user, json=rule)

    def create(self, *path, json=None):
        """PUTs something that is deleted after the test."""
        self.created.append(path)
        return self.put(*path, json=json)

    def permit(self, vhost, user, configure=".*", write=".*", read=".*"):
        rule = {"configure": configure, "write": write, "read": read}
        self.put("permissions", vhost, user, json=rule)

    def vhost(self):
        name = unique("v")
        self.create("vhosts", name)
        self.permit(name, "guest")
        return name

    def user(self, vhost=None, tags="", **permissions):
        """Creates a user whose password is "secret"."""
        name = unique("u")
        self.create("users", name, json={"password": "secret", "tags": tags})
        if vhost:
            self.permit(vhost, name, **permissions)
        return name

    def close(self):
        for path in reversed(self.created):
            self.call("DELETE", *path)
        self.http.close()
