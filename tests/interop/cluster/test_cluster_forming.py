"""How nodes find each other, and whom they refuse."""

import shutil
import socket
from ipaddress import ip_address

import pytest
from cryptography import x509

from helpers.broker import Broker
from helpers.bulk import assert_same
from helpers.certificates import Authority
from helpers.cluster import CLUSTER_PORT, SECRET, Cluster
from helpers.common import WAIT, eventually
from helpers.warren import Warren

pytestmark = pytest.mark.warren_only
NODE = ["--node", "a", "--cluster", "127.0.0.1:7001", "--cluster-secret-file", "secret"]


def test_a_majority_forms_it_and_the_last_member_gets_its_share(make):
    a, b, c = cluster = make()
    c.start()
    assert c.hindrance() == "it is waiting for the other nodes" and c.page("/health").ok
    b.start()
    cluster.settle([b, c])
    b.publisher("amqp", c.topic_queue("q")).publish(100)
    cluster.start()
    assert [it["replicas"] for it in a.status()["nodes"]] == [10, 10, 10]
    assert sorted(it["leads"] for it in a.status()["nodes"]) == [3, 3, 4]
    assert_same(a.drain("q"), range(100))


def test_new_queues_go_round_the_groups_and_first_to_those_of_their_node(cluster):
    api = cluster["c"].api()
    for number in range(20):
        api.queue("/", f"{number:02}")
    queues = api.get("queues")
    assert [it["node"] for it in queues[:3]] == 3 * ["c"]
    assert sorted(it["group"] for it in queues) == sorted(2 * list(range(10)))


def test_five_nodes_share_the_groups(make):
    status = make("abcde").start()["e"].status()
    assert [(it["replicas"], it["leads"]) for it in status["nodes"]] == 5 * [(6, 2)]


def test_each_node_may_name_the_administrator_and_the_definitions(make, tmp_path):
    (tmp_path / "all.json").write_text('{"queues": [{"name": "q", "vhost": "/", "durable": true}]}')
    cluster = make()
    cluster.login = "ann", "secret"
    settings = f"admin_user = 'ann'\nadmin_password = 'secret'\ndefinitions = '{tmp_path}/all.json'"
    for node in cluster.start(settings):
        assert node.amqp("/", *cluster.login).exists("q") and node.api().status("whoami") == 401


def test_the_secret_is_the_same_however_it_is_saved(make):
    a, b, _ = cluster = make()
    a.secret_file.write_bytes(SECRET.encode())
    b.secret_file.write_bytes(b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n\r\n")
    assert cluster.start()["c"].states() == dict.fromkeys("abc", "serving")


def test_another_secret_is_refused(make):
    a, b, c = cluster = make()
    c.secret_file.write_text("the secret of somebody else")
    for node in cluster:
        node.start()
    cluster.settle([a, b])
    c.warren.logged("ERROR", "secrets differ")
    eventually(lambda: "secrets differ" in (a.status()["nodes"][2]["problem"] or ""))
    assert c.hindrance()


def test_a_node_of_another_cluster_is_refused(make, tmp_path, opened):
    (tmp_path / "other").mkdir()
    [stranger] = opened(Cluster(tmp_path / "other", "c")).start()
    stranger.stop()
    a, b, c = make().start()
    c.stop()
    shutil.rmtree(c.data)
    shutil.copytree(stranger.data, c.data)
    c.start()
    for node in (a, c):
        node.warren.logged("ERROR", "different clusters")
    eventually(lambda: b.states()["c"], "down")


def test_another_version_is_refused_and_never_gets_the_secret(make):
    a, b = make("ab")
    with socket.create_server((b.host, CLUSTER_PORT)) as listener:
        listener.settimeout(WAIT)
        a.start()
        with listener.accept()[0] as link:
            hello = b"warren cluster \xff"
            link.sendall(len(hello).to_bytes(4) + hello)
            assert SECRET.encode() not in link.makefile("rb").read()
    a.warren.logged("ERROR", "version 255")


def test_another_protocol_on_the_port_is_turned_away(make):
    [node] = make("a").start()
    with socket.create_connection((node.host, CLUSTER_PORT), WAIT) as link:
        link.sendall(b"GET / HTTP/1.1\r\n\r\n")
        node.warren.logged("ERROR", "does not speak the protocol")
    assert node.hindrance() is None


def with_tls(node, issuer, trusted):
    own = issuer.issue(f"CN={node.name}", [x509.IPAddress(ip_address(node.host))])
    node.more_flags = ["--cluster-tls-certificate", own.path, "--cluster-tls-ca", trusted.path]


def test_tls_between_nodes(make, tmp_path):
    a, b, c = cluster = make()
    ours = Authority(tmp_path)
    with_tls(a, ours, ours)
    with_tls(b, ours, ours)
    for node in cluster:
        node.start()
    c.warren.logged("ERROR", "TLS")
    cluster.settle([a, b])
    with_tls(c, Authority(tmp_path), ours)
    c.restart()
    eventually(lambda: "UnknownIssuer" in (a.status()["nodes"][2]["problem"] or ""))
    with_tls(c, ours, ours)
    c.restart()
    cluster.settle()
    a.publisher("amqp", b.topic_queue("q")).publish(100)
    assert_same(c.drain("q"), range(100))


def fill_alone(node):
    alone = Broker(node.folder / "alone", node.data)
    alone.folder.mkdir()
    alone.start().publisher("amqp", alone.topic_queue("q")).publish(100)
    alone.stop()
    return alone


def test_a_single_broker_becomes_the_first_member_with_its_data(make):
    a, b, c = cluster = make()
    alone = fill_alone(c)
    cluster.start()
    c.stop()
    cluster.settle([a, b])
    assert_same(a.drain("q"), range(100))
    assert "cluster" in alone.launch().complaint() and "cluster" in alone.check().log


def test_data_is_never_given_up_to_join(make):
    a, b, c = cluster = make()
    a.start()
    b.start()
    cluster.settle([a, b])
    alone = fill_alone(c)
    run = c.launch()
    assert run.exit_code() == 1 and "single broker's data" in run.log
    assert_same(alone.start().drain("q"), range(100))
    alone.stop()


def grow(cluster, name):
    node = cluster.add(name)
    cluster["a"].api().put("cluster", "nodes", name, json={"address": node.address})
    return node.start()


def test_nodes_remember_the_members_that_their_settings_lack(make):
    [a] = cluster = make("a").start()
    b, c = grow(cluster, "b"), grow(cluster, "c")
    cluster.settle()
    a.publisher("amqp", a.topic_queue("q")).publish(10)
    for node in cluster:
        node.kill()
    cluster.nodes = []
    for node in (b, c):
        node.start()
    cluster.settle([b, c])
    shutil.rmtree(a.data)
    a.start()
    cluster.settle([a, b, c])
    assert a.drain("q") == list(range(10))


def test_a_machine_that_was_replaced_is_refused_when_it_is_back(cluster):
    a, b, old = cluster
    old.kill()
    cluster.nodes.remove(old)
    new = cluster.add("c", folder="new")
    a.api().put("cluster", "nodes", "c", json={"address": new.address})
    cluster.start()
    cluster.nodes.remove(new)
    old.start()
    old.warren.logged("ERROR", "has had another data folder")
    cluster.settle([a, b, new])
    assert old.hindrance() and "out of the cluster" not in new.warren.log


def test_a_folder_without_its_format_is_left_alone(make):
    [node] = make("a").start()
    node.topic_queue("q")
    node.stop()
    (node.data / "format").unlink()
    assert "format is missing" in node.launch().complaint()
    (node.data / "format").write_text("4\n")
    assert node.start().amqp().exists("q")


def test_the_shortage_of_a_node_that_is_removed_holds_nobody(cluster):
    a, _, c = cluster
    c.restart(settings="min_free_disk = '1000TB'")
    eventually(lambda: a.api().get("overview")["alarms"], ["disk"])
    publisher = a.publisher("amqp", a.topic_queue("q"))
    publisher.send()
    publisher.read_answer()
    assert "disk" in publisher.notices[0]
    a.api().delete("cluster", "nodes", "c")
    publisher.wait()


def test_messages_are_at_most_64_mib(make):
    assert "64MiB" in make("a")["a"].launch("max_message_size = '65MiB'").complaint()


def test_a_folder_is_for_one_name(make):
    [node] = make("a").start()
    node.stop()
    node.name = "b"
    assert 'belongs to the node "a"' in node.launch().complaint()


@pytest.mark.parametrize(
    ("flags", "secret", "cause"),
    [
        (NODE[:2], b"", "--node: it needs cluster"),
        (NODE[:4], b"", "--cluster: it needs cluster_secret_file"),
        (NODE, b" \n", "it is empty"),
        (NODE, b"not text: \xff\x00\x80", "not valid UTF-8; make one with"),
        (NODE, b"x" * 5000, "longer than"),
        ([*NODE[:-1], "missing"], b"", "missing"),
        ([*NODE, "--peer", "b"], b"", "NAME=HOST:PORT"),
        ([*NODE, "--peer", "b=host"], b"", "HOST:PORT"),
        ([*NODE, "--peer", "b c=host:1"], b"", "a node's name"),
        ([*NODE, "--peer", "b=one:1", "--peer", "b=two:1"], b"", "two addresses"),
        ([*NODE, "--cluster-tls-certificate", "own.pem"], b"", "needs cluster_tls_ca"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, opened, flags, secret, cause):
    (tmp_path / "secret").write_bytes(secret)
    assert cause in opened(Warren(tmp_path, "serve", *flags)).complaint()
