"""Links under numbered traffic, while their lines are cut and their brokers are killed."""

from signal import SIGKILL, SIGTERM

import pytest
from sites import HUB, LINK_WAIT, OTHER, PAIRS, Site, bridge, shovel, topic

from helpers.bulk import assert_same, until_cut_off, wait_while_running
from helpers.cluster import Cluster
from helpers.common import eventually

pytestmark = [pytest.mark.warren_only, pytest.mark.timeout(600)]
BURST, SIZE = 3000, 200
SHORT_OF_DISK = {
    "warren": "min_free_disk = '1000TiB'",
    "rabbitmq": "disk_free_limit.absolute = 1000000GB",
}


def pull(here, there):
    there.broker.topic_queue("in", "t")
    here.broker.topic_queue("out", "nothing")
    shovel(here, there, here)
    return there, here


def push(here, there):
    here.broker.topic_queue("in", "t")
    there.broker.topic_queue("out", "nothing")
    shovel(here, here, there)
    return here, there


def exchange(here, there):
    here.broker.topic_queue("out", "t")
    here.federate(r"^amq\.topic$", there, reconnect_delay=1)
    there.wants("amq.topic", "t")
    return there, here


def queue(here, there):
    """A shovel is its consumer, since that comes back by itself."""
    there.broker.topic_queue("in", "t")
    for name in ("in", "out"):
        here.broker.topic_queue(name, "nothing")
    here.federate("^in$", there, reconnect_delay=1)
    shovel(here, here, here)
    return there, here


def bridge_out(here, there):
    there.broker.topic_queue("out", "t")
    bridge(here, there, topic("t", "out"))
    here.link()
    return here, there


def bridge_in(here, there):
    here.broker.topic_queue("out", "t")
    bridge(here, there, topic("t", "in"))
    here.link()
    return there, here


class Traffic:
    """Bursts into one site, with a fault in the middle of each, and what reaches the other."""

    def __init__(self, source, destination):
        self.source, self.destination = source, destination
        self.confirmed, self.sent = [], 0

    def burst(self, fault):
        before = self.destination.amqp.depth("out")
        publisher = self.source.broker.publisher("amqp", "t", size=SIZE, first=self.sent)
        is_over = []

        def publish():
            while not is_over and publisher.sent - publisher.first < 10 * BURST:
                publisher.publish(200)

        work = until_cut_off(publish)
        wait_while_running([work], lambda: self.destination.amqp.depth("out") > before + BURST / 3)
        fault()
        is_over.append(True)
        work.result()
        self.confirmed += range(publisher.first, publisher.confirmed)
        self.sent = publisher.sent

    def check(self, is_ordered=True):
        self.source.broker.publisher("amqp", "t", size=SIZE, first=self.sent).publish(1)
        self.confirmed.append(self.sent)
        reader = self.destination.broker.raw_amqp().subscribe("out", no_ack=True)
        missing, got = set(self.confirmed), []
        while missing:
            got += reader.take(1)
            missing.discard(got[-1])
        assert max(got) == self.sent
        if is_ordered:
            firsts = list(dict.fromkeys(got))
            assert_same(firsts, sorted(firsts))


def cases():
    for makes in PAIRS:
        links = [pull, push, exchange, queue]
        for link in links + [bridge_out, bridge_in] * (makes[0] == "warren"):
            yield pytest.param(makes, link, id=f"{'-calls-'.join(makes)}-{link.__name__}")


@pytest.mark.parametrize(("makes", "link"), list(cases()))
def test_cuts_and_kills_lose_nothing_that_was_confirmed(own, makes, link):
    here, there = map(own, makes)
    traffic = Traffic(*link(here, there))

    def cut():
        there.cut()
        there.mend()

    for fault in [cut, lambda: there.restart(SIGKILL), lambda: here.restart(SIGKILL)]:
        traffic.burst(fault)
    traffic.check()


@pytest.mark.parametrize("way", ["out", "in"])
def test_a_bridge_loses_nothing_over_cuts_and_kills_of_the_edge(own, way):
    here, there = own(), own(HUB)
    source, destination = (here, there) if way == "out" else (there, here)
    lasting = {"client_id": "reader", "clean": False, "SessionExpiryInterval": 600}
    destination.device("t", qos=1, **lasting).close()
    bridge(here, there, topic("t", way))
    here.link()
    for turn, fault in enumerate([there.cut, lambda: here.restart(SIGKILL), there.cut]):
        source.broker.publisher("mqtt", "t", size=SIZE, first=turn * BURST).publish(BURST)
        fault()
        there.mend()
    reader, missing = destination.device(**lasting), set(range(3 * BURST))
    while missing:
        missing.discard(int(reader.next().payload[2:11]))


def test_a_stop_repeats_nothing(own):
    here, there = own(), own(OTHER)
    pull(here, there)
    there.broker.publisher("amqp", "t", size=SIZE).publish(5 * BURST)
    here.restart(SIGTERM)
    here.holds("out", 5 * BURST)
    assert_same(here.broker.drain("out"), range(5 * BURST))


@pytest.mark.parametrize("link", [pull, push])
def test_a_blocked_destination_leaves_the_messages_at_their_source(own, link):
    here, there = own(), own(OTHER)
    source, destination = link(here, there)
    here.link()
    destination.restart(SIGTERM, SHORT_OF_DISK["warren" if destination.is_warren else OTHER])
    source.broker.publisher("amqp", "t", size=SIZE).publish(BURST)
    blocked = here.link("blocked")
    assert "disk" in blocked["last_error"]
    assert blocked["forwarded"] == 0
    eventually(lambda: source.amqp.depth("in"), BURST - 1000)
    destination.restart(SIGTERM)
    destination.holds("out", BURST)


@pytest.mark.parametrize("kind", ["shovel", "bridge"])
def test_heartbeats_notice_a_line_that_has_gone_silent(here, there, kind):
    here.amqp.queue(name="in", bind=[("amq.topic", "t")])
    there.amqp.queue(name="out", bind=[("amq.topic", "t")])
    if kind == "shovel":
        shovel(here, here, there, dest_uri=there.uri(heartbeat=1))
    else:
        bridge(here, there, topic("t", "out"), uri=f"{there.mqtt_uri()}?heartbeat=1")
    here.link()
    there.silence()
    here.amqp.publish("amq.topic", "t", b"1", delivery_mode=2)
    assert there.amqp.get("out").body == b"1"
    assert "heartbeats" in here.link()["last_error"]


@pytest.mark.parametrize("link", [pull, exchange, queue, bridge_in])
def test_in_a_cluster_a_link_runs_on_one_node_and_moves_when_that_dies(own, tmp_path, opened, link):
    cluster, there = opened(Cluster(tmp_path)).start(), own(OTHER)
    here = opened(Site(cluster["a"]))
    link(here, there)
    count = 2 if link is queue else 1

    def running(site):
        return [it for it in site.api.get("links") if it["state"] == "running"]

    eventually(lambda: len(running(here)), count, LINK_WAIT)
    [doomed] = {it["node"] for it in running(here) if count == 1 or it["kind"] == "queue"}
    here = opened(Site(cluster.without(cluster[doomed])[0]))
    traffic = Traffic(there, here)
    traffic.burst(cluster[doomed].kill)
    traffic.check()
    eventually(lambda: len(running(here)), count, LINK_WAIT)
    assert doomed not in {it["node"] for it in running(here)}
