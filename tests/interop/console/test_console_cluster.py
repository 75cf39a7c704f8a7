"""The page of the cluster."""

import pytest
from playwright.sync_api import expect

from helpers.cluster import Cluster
from helpers.common import eventually

from .driver import Console

pytestmark = pytest.mark.warren_only


def test_a_single_broker_has_no_link_to_it_and_says_how_to_make_one(console):
    console.open("cluster")
    console.shows("not a node of a cluster")
    expect(console.link("Cluster")).to_have_count(0)


def test_it_shows_drains_adds_and_removes_nodes(browser, tmp_path, opened):
    a, _, c = opened(Cluster(tmp_path)).start()
    console = Console(opened(browser.new_page()), a.ports.http, "/")
    console.open()
    console.shows("Resources of a")
    console.link("Cluster").click()
    expect(console.tile("Nodes serving")).to_have_text("3 of 3")
    expect(console.tile("Groups in sync")).to_have_text("11 of 11")

    console.press("Drain", within=console.row(c.address))
    console.submit("Drain")
    expect(console.row(c.address)).to_contain_text("drained")
    eventually(c.hindrance, "it is drained")
    console.press("Serve again", within=console.row(c.address))
    console.submit("Serve again")
    expect(console.row(c.address)).to_contain_text("serving")

    console.press("Add a node")
    console.fill({"Name": "d", "Address": "127.0.0.1:1"})
    console.submit("Add")
    expect(console.row("127.0.0.1:1")).to_contain_text("down")
    console.press("Remove", within=console.row("127.0.0.1:1"))
    console.submit("Remove")
    eventually(lambda: list(a.states()), list("abc"))
    console.press("Rebalance")
    console.submit("Rebalance")
    assert console.errors == []
