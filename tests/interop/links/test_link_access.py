"""Who may define and see a link, with whose rights it runs, and what a definition must be."""

from signal import SIGKILL

import pytest
import requests
from sites import BRIDGE, UPSTREAM, Site, bridge, shovel, topic

from helpers.api import pick
from helpers.certificates import Authority
from helpers.common import HOST, WAIT, eventually, unique

pytestmark = pytest.mark.warren_only
SHOVEL = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
NOWHERE = f"user:hunter2@{HOST}:1"
GOOD = {
    "shovel": SHOVEL,
    UPSTREAM: {"uri": f"amqp://{NOWHERE}"},
    BRIDGE: {"uri": f"mqtt://{NOWHERE}", "topics": [topic("#", "out")]},
}


@pytest.fixture
def makes():
    return "warren", "warren"


@pytest.fixture
def acting(opened):
    """Returns the same site as a new user sees it."""

    def act(site, tags="policymaker", **permissions):
        user, copy = site.api.user(site.vhost, tags, **permissions), opened(Site(site.broker))
        copy.vhost, copy.user = site.vhost, user
        copy.api.http.auth = user, "secret"
        return copy

    return act


def refusal(site, status, component, value):
    place = "parameters", component, site.vhost, "x"
    return site.api.refusal(status, "PUT", *place, json={"value": value})


def test_a_bad_definition_is_refused_with_its_field(here):
    faults = [
        ("shovel", {"src-uri": None}, "src-uri: it is missing"),
        ("shovel", {"src-uri": f"http://{NOWHERE}"}, "src-uri: it must start with amqp://"),
        ("shovel", {"dest-uri": f"amqp://u:hunter2/x@{HOST}"}, "dest-uri: "),
        ("shovel", {"dest-uri": f"amqp://{NOWHERE}?verify=verify_peer"}, "'verify' needs TLS"),
        ("shovel", {"dest-uri": "amqp:///missing"}, "dest-uri: "),
        ("shovel", {"dest-uri": []}, "dest-uri: "),
        ("shovel", {"src-exchange": "x"}, "src-queue: "),
        ("shovel", {"dest-exchange": "x"}, "dest-queue: "),
        ("shovel", {"dest-queue": "q" * 256}, "dest-queue: "),
        ("shovel", {"ack-mode": "sometimes"}, "ack-mode: "),
        ("shovel", {"src-protocol": "amqp10"}, "src-protocol: "),
        ("shovel", {"src-prefetch-count": -1}, "src-prefetch-count: "),
        ("shovel", {"src-delete-after": 3, "ack-mode": "no-ack"}, "src-delete-after: "),
        ("shovel", {"dest-publish-properties": {"priority": "x"}}, "properties.priority: "),
        ("shovel", {"dest-quue": "b"}, "dest-quue: there is no such field"),
        (UPSTREAM, {"uri": 5}, "uri: "),
        (UPSTREAM, {"max-hops": 0}, "max-hops: "),
        (UPSTREAM, {"expires": "soon"}, "expires: "),
        (BRIDGE, {"uri": f"amqp://{NOWHERE}"}, "uri: it must start with mqtt://"),
        (BRIDGE, {"topics": []}, "topics: "),
        (BRIDGE, {"topics": [topic("a/#/b", "in")]}, "topics[0].filter: "),
        (BRIDGE, {"topics": [topic("a", "in"), topic("a", "up")]}, "topics[1].direction: "),
        (BRIDGE, {"topics": [topic("a/#", "in"), topic("+/b", "both")]}, "of topics[0] again"),
        (BRIDGE, {"topics": [topic("a", "in", qos=3)]}, "topics[0].qos: "),
        (BRIDGE, {"topics": [topic("a", "in", local_prefix="+/")]}, "topics[0].local-prefix: "),
    ]
    for component, change, expected in faults:
        reason = refusal(here, 400, component, GOOD[component] | change)
        assert expected in reason
        assert "hunter2" not in reason
    assert "value[0].upstream: " in refusal(here, 400, "federation-upstream-set", [{}])
    assert here.api.get("links", here.vhost) == []


def test_what_rabbitmq_accepts_besides(here):
    numbers = {"prefetch-count": 100_000, "max-hops": 1000, "expires": 3600000.0}
    here.define(UPSTREAM, "up", {"uri": f"amqp://{NOWHERE}?verify=verify_none", **numbers})
    here.policy("^amq.direct$", {UPSTREAM: "up"})
    here.fails_with("Connection refused")


def test_defining_takes_a_policymaker_and_looking_one_or_a_monitor(here, there, acting, site):
    shovel(here, there, here)
    link = here.link()
    manager, monitor = acting(here, "management"), acting(here, "monitoring")
    stranger = acting(site("warren", 0))
    stranger.vhost = here.vhost
    for user in (manager, monitor, stranger):
        for component, value in GOOD.items():
            refusal(user, 401, component, value)
        user.api.refusal(401, "POST", "links", here.vhost, link["id"], "restart", json={})
        user.api.refusal(401, "DELETE", "shovels", "vhost", here.vhost, "move")
        assert user.api.status("parameters", "shovel", here.vhost, "move") in (401, 404)
    assert manager.api.status("links") == 401
    assert stranger.api.get("links") == []
    assert monitor.link()["id"] == acting(here).link()["id"] == link["id"]


def test_a_local_end_has_the_rights_that_its_author_has_now(here, there, acting):
    for queue in ("in", "out"):
        here.amqp.queue(name=queue)
    here.amqp.fill("in", b"1")
    author = acting(here, read="^$")
    assert "src-uri" in refusal(author, 400, "shovel", SHOVEL)
    shovel(author, author, author)
    here.fails_with("'in'")

    here.api.permit(here.vhost, author.user, write="^$")
    assert "refused" in here.link("blocked")["last_error"]
    assert here.amqp.depth("out") == 0
    here.api.permit(here.vhost, author.user)
    here.holds("out", 1)
    assert here.link()["author"] == author.user

    here.api.delete("users", author.user)
    here.fails_with(author.user)
    here.amqp.fill("in", b"2")
    assert here.amqp.depth("in") == 1


def test_a_link_passes_on_a_user_id_only_if_its_author_may(here, acting):
    here.amqp.queue(name="in")
    for author, kept in [(acting(here), None), (here, "guest")]:
        shovel(author, author, author)
        eventually(lambda author=author: here.link()["author"], author.api.http.auth[0])
        here.amqp.publish("", "in", user_id="guest")
        assert here.amqp.get("out").props.user_id == kept


def test_a_policy_lends_nobody_the_rights_of_the_upstreams_author(here, there, acting):
    here.amqp.queue(name="jobs")
    here.define(UPSTREAM, "up", {"uri": there.uri()})
    acting(here, write="^$").policy("^jobs$", {UPSTREAM: "up"})
    here.fails_with("the author of its policy")


@pytest.mark.parametrize("chooser", ["policy", "set"])
def test_a_local_upstream_is_read_only_for_those_who_may_read_it(here, site, acting, chooser):
    other, user = site("warren", 0), acting(here)
    here.amqp.queue(name="jobs")
    here.define(UPSTREAM, "up", {"uri": other.local_uri})
    of_set, of_policy = (user, here) if chooser == "set" else (here, user)
    of_set.define("federation-upstream-set", "s", [{"upstream": "up", "queue": "secret"}])
    of_policy.policy("^jobs$", {"federation-upstream-set": "s"})
    here.fails_with("read access to queue 'secret'")
    here.api.permit(other.vhost, user.user, read="^secret$")
    here.link()


def test_what_a_link_has_made_goes_with_it_even_after_its_author(here, there, acting):
    author = acting(here)
    bridge(author, there, topic("#", "out"))
    here.define(UPSTREAM, "up", {"uri": there.uri()})
    author.policy("^amq.direct$", {UPSTREAM: "up"})
    eventually(lambda: (len(here.queues()), len(there.queues())), (1, 2))
    here.api.delete("users", author.user)
    eventually(lambda: [it["state"] for it in here.api.get("links", here.vhost)], 2 * ["down"])
    here.forget(BRIDGE, "uplink")
    here.forget(UPSTREAM, "up")
    eventually(lambda: here.queues() + there.queues(), [])


def test_an_export_and_import_keep_a_policys_author(own, acting):
    site = own()
    site.define(UPSTREAM, "up", {"uri": f"amqp://{NOWHERE}"})
    acting(site, write="^$").policy("^amq.direct$", {UPSTREAM: "up"})
    other = own()
    other.api.post("definitions", json=site.api.get("definitions"))
    other.fails_with("the author of its policy")


def test_a_link_is_no_way_to_the_guests_rights(here, acting):
    author = acting(here)
    shovel(author, author, author, src_uri=f"amqp://{HOST}:{here.broker.ports.amqp}")
    here.fails_with("guest")


def test_an_export_and_import_keep_a_links_author(own, acting):
    first, second = own(), own()
    author = acting(first, read="^in$")
    shovel(author, author, author)
    second.api.post("definitions", json=first.api.get("definitions"))
    assert second.link()["author"] == author.user
    second.restart(SIGKILL)
    assert second.link()["author"] == author.user


def test_passwords_are_in_no_status_metric_or_log(own, there):
    here = own("warren", "log_level = 'debug'")
    here.amqp.queue(name="jobs")
    here.define(UPSTREAM, "up", {"uri": [there.uri("guest:hunter2"), f"amqp://{NOWHERE}"]})
    here.policy("^jobs$", {UPSTREAM: "up"})
    shovel(here, there, here, src_uri=there.uri("guest:hunter2"))
    bridge(here, there, topic("#", "out"), uri=there.mqtt_uri(password="hunter2"))
    eventually(lambda: [it["state"] for it in here.api.get("links")], 3 * ["down"])
    errors = {it["kind"]: it["last_error"] for it in here.api.get("links")}
    assert "ACCESS_REFUSED" in errors["shovel"]
    assert "login was refused" in errors["bridge"]
    [down] = here.api.get("federation-links", "state", "down")
    assert pick(down, "status", "error") == ["error", errors["queue"]]

    paths = ["api/links", "api/shovels", "api/shovels/vhost/%2F/move", "api/federation-links"]
    paths += ["metrics", "metrics/per-object"]
    url = f"http://{HOST}:{here.broker.ports.http}"
    pages = [here.api.http.get(f"{url}/{path}", timeout=WAIT) for path in paths]
    assert {it.status_code for it in pages} == {requests.codes.ok}
    assert 'warren_links{kind="shovel",state="down"} 1' in pages[-2].text
    assert "ACCESS_REFUSED" in pages[-1].text
    here.broker.logs("a link is down")
    for text in [here.broker.warren.log, *(it.text for it in pages)]:
        assert "hunter2" not in text


@pytest.mark.parametrize("scheme", ["amqps", "mqtts"])
def test_tls(here, own, acting, tmp_path, scheme):
    authority = Authority(tmp_path)
    there = own(
        "warren",
        f"tls_certificate = '{authority.server().path}'\ntls_client_ca = '{authority.path}'\n"
        "tls_client_certificates = 'optional'\n"
        + "".join(f"{it}s = '{HOST}:0'\n" for it in ("amqp", "mqtt", "stomp", "http", "ws")),
    )
    [(_, port)] = there.broker.warren.listeners[scheme]
    here.amqp.queue(name="in", bind=[("amq.topic", "t")])
    there.amqp.queue(name="out", bind=[("amq.topic", "t")])

    def define(options, login="guest:guest@", site=here):
        uri = f"{scheme}://{login}{HOST}:{port}?{options}"
        if scheme == "amqps":
            return shovel(site, site, there, dest_uri=uri)
        return bridge(site, there, topic("t", "out"), uri=uri, client_id=unique())

    trusting = f"cacertfile={authority.path}"
    for options, error in [
        ("", "UnknownIssuer"),
        (f"{trusting}&server_name_indication=other.example", "other.example"),
        (f"cacertfile={tmp_path}/missing.pem", "missing.pem"),
    ]:
        define(options)
        here.fails_with(error)

    user = there.api.user("/")
    certified = f"{trusting}&certfile={authority.issue(f'CN={user}').path}&auth_mechanism=external"
    for options, login in [(trusting, "guest:guest@"), ("verify=verify_none", ""), (certified, "")]:
        since = here.api.get("links", here.vhost)[0]["since"]
        define(options, login)
        eventually(lambda since=since: here.link()["since"] > since)
        here.amqp.publish("amq.topic", "t", options.encode())
        assert there.amqp.get("out").body == options.encode()
    assert user in [it["user"] for it in there.api.get("connections")]
    for options in (certified, trusting):
        with pytest.raises(AssertionError, match="only an administrator"):
            define(options, "", acting(here))
