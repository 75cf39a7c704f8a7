"""`warren cluster`, against real nodes."""

import pytest
from command_line import NOT_FOUND, Cli

from helpers.bulk import assert_same, until_cut_off, wait_while_running
from helpers.cluster import Cluster
from helpers.common import HOST, eventually

pytestmark = pytest.mark.warren_only
DEGRADED = 9


@pytest.fixture
def cluster(tmp_path, opened):
    return opened(Cluster(tmp_path)).start()


def at(node):
    return Cli(URL=f"http://{HOST}:{node.ports.http}")


def test_a_single_broker_is_in_no_cluster(cli):
    assert "not in a cluster" in cli.complaint("cluster status", NOT_FOUND)


def test_status_fails_while_a_node_is_down(cluster):
    a, _, c = cluster
    lines = [line.split() for line in at(a)("cluster").splitlines()]
    assert ["c", c.address, "serving", "10"] in [line[:4] for line in lines]
    assert "3 of 3 are running" in at(a)("status")
    c.kill()
    cluster.settle(cluster.without(c))
    assert at(a).complaint("cluster status", DEGRADED) == "warren: down: c"
    assert at(a).json("cluster status", DEGRADED)["nodes"][2]["state"] == "down"
    assert [it["running"] for it in a.api().get("nodes")] == [True, True, False]
    assert a.api().status("health", "checks", "node-is-quorum-critical") == 503


def test_a_rolling_restart_loses_nothing(cluster):
    queues = [cluster.queue_on(node) for node in cluster]
    for turn, node in enumerate(cluster):
        other, device = cluster.without(node)[0], node.mqtt()
        publishers = [other.publisher("amqp", it, first=3000 * turn, size=100) for it in queues]
        work = [until_cut_off(it.publish, 3000) for it in publishers]
        assert node.api().status("health", "checks", "node-is-quorum-critical") == 200
        at(other)(f"cluster drain {node.name}")
        assert device.ended().is_failure and node.hindrance() == "it is drained"
        assert node.name not in [group["leader"] for group in other.status()["groups"]]
        node.restart()
        wait_while_running(work, lambda work=work: all(it.done() for it in work))
        cluster.settle()
    for queue in queues:
        assert_same(cluster["a"].drain(queue), range(9000))


def test_a_drain_can_be_undone_and_leaves_one_node_serving(cluster):
    a, b, _ = cluster
    for name in "bc":
        at(a)(f"cluster drain {name}")
    assert "no node to serve" in at(b).complaint("cluster drain a")
    assert "no node" in at(b).complaint("cluster drain x", NOT_FOUND)
    assert "drained" in at(b).complaint("queues create q")
    for name in "bc":
        at(b)(f"cluster drain {name} --undo")
    assert cluster.settle()["a"].states() == dict.fromkeys("abc", "serving")


def test_nodes_are_added_and_removed_with_the_messages_intact(cluster):
    a, b, c = cluster
    queues = [a.topic_queue(f"q{number}", "all") for number in range(10)]
    a.publisher("amqp", "all").publish(200)
    d, e = cluster.add("d"), cluster.add("e")
    assert "HOST:PORT" in at(a).complaint("cluster add d nowhere")
    at(a)(f"cluster add d {d.address}")
    at(b)(f"cluster add e={e.address}")
    cluster.start()
    at(e)("cluster rebalance")
    assert [(it["replicas"], it["leads"]) for it in e.status()["nodes"]] == 5 * [(6, 2)]

    a.kill()
    at(d)("cluster remove a")
    at(b)("cluster remove b")
    eventually(lambda: list(d.states()), list("cde"))
    b.stop()
    d.stop()
    eventually(lambda: e.states()["d"], "down")
    assert '"d" is down' in at(e).complaint("cluster remove c")
    d.start()
    eventually(lambda: e.states()["d"], "serving")
    at(e)("cluster remove c --timeout 0s")
    eventually(lambda: list(e.states()), list("de"))
    c.stop()
    cluster.settle([d, e])
    for queue in queues:
        assert_same(e.drain(queue), range(200))
