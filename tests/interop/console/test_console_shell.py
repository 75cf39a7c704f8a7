"""Logins, restricted users, outages, polling, the keyboard and narrow screens."""

import re

import pytest
from playwright.sync_api import expect

from helpers.common import HOST
from helpers.tokens import EVERYTHING, token
from helpers.warren import Warren

pytestmark = pytest.mark.warren_only

LISTS = ["Queues", "Exchanges", "Undelivered", "Connections", "Offline sessions", "Disconnects"]
FOR_ANYONE = {"Overview", "Routing map", "Policies", *LISTS}
FOR_MESSAGES = {"Topics", "Tap", "Publish"}


def sections(console):
    navigation = console.page.get_by_role("navigation", name="Sections", include_hidden=True)
    return navigation.get_by_role("link", include_hidden=True)


def visit(console, link):
    """Follows a link, and waits until its page has drawn what it has fetched."""
    old = console.page.locator(".page").element_handle()
    link.dispatch_event("click")
    console.page.wait_for_function("it => !it.isConnected", arg=old)
    expect(
        console.main.locator("table, .empty, .node, .facts, textarea, [type=file]").first
    ).to_be_visible()


def test_a_login_is_checked_kept_for_the_tab_and_ended(console, api, name):
    api.create("users", name, json={"password": "pässwörd: 鍵", "tags": "administrator"})
    console.tolerate("status of 401")
    console.open("exchanges", login=None)
    console.log_in(name, "wrong")
    expect(console.page.get_by_role("alert")).to_contain_text("Login refused")
    console.log_in(api.user(), "secret")
    console.shows("needs the tag management")
    console.log_in(name, "pässwörd: 鍵")
    expect(console.title).to_have_text("Exchanges")
    console.page.reload()
    expect(console.title).to_have_text("Exchanges")
    assert console.page.context.storage_state() == {"cookies": [], "origins": []}
    console.press("Log out")
    expect(console.field("Password")).to_be_visible()
    assert console.page.evaluate("sessionStorage.length") == 0


def test_a_token_logs_in(console):
    console.open("exchanges", login=None)
    console.press("Use a token")
    console.fill({"Token": token(scope=[*EVERYTHING, "warren.tag:management"])})
    console.press("Log in")
    expect(console.row("amq.topic")).to_be_visible()
    expect(console.page.get_by_role("complementary")).to_contain_text("ann")


def test_a_login_that_has_ended_comes_back_to_the_same_address(console, api, vhost):
    user = api.user(vhost, "administrator")
    console.open("users", user, login=(user, "secret"))
    console.press("Edit", within=console.main.locator("header"))
    console.fill({"New password": "changed by me"})
    console.submit("Save")
    console.open("exchanges", q="fan")
    expect(console.column(1)).to_have_text(["amq.fanout"])

    console.tolerate("status of 401")
    api.put("users", user, json={"password": "changed by another", "tags": "management"})
    console.refresh()
    console.shows("Your login is no longer valid")
    console.log_in(user, "changed by another")
    expect(console.column(1)).to_have_text(["amq.fanout"])


@pytest.mark.parametrize(
    "tag, rights, offered, tabs",
    [
        ("management", ".*", FOR_ANYONE | FOR_MESSAGES, 4),
        ("management", "^own", FOR_ANYONE | FOR_MESSAGES, 3),
        ("monitoring", None, FOR_ANYONE | {"Links"}, 3),
    ],
    ids=["management", "few rights", "monitoring"],
)
def test_a_restricted_user_meets_no_refusal(console, api, vhost, amqp, tag, rights, offered, tabs):
    amqp.queue(name="jobs", bind=[("amq.topic", "#")])
    user = api.user(rights and vhost, tag, configure=rights, write=rights, read=rights)
    console.open_queue("jobs", login=(user, "secret"))
    parts = console.page.locator(".tabs a")
    expect(parts).to_have_count(tabs)
    expect(console.button("Delete")).to_have_count(int(rights == ".*"))
    assert set(sections(console).all_text_contents()) == offered
    for link in [*parts.all()[1:], *sections(console).all()]:
        visit(console, link)
    console.open("users")
    console.shows("It needs the tag administrator.")


def test_a_broker_that_goes_away_is_told_and_found_again(console, broker, opened):
    console.url, console.vhost = f"http://{HOST}:{broker.ports.http}/", None
    console.open("queues")
    console.shows("No queues yet")
    console.tolerate("net::ERR_")
    broker.stop()
    console.link("Topics").click()
    outage = console.page.get_by_text("The console keeps trying.")
    expect(outage).to_be_visible()

    flags = [word for it in ("amqp", "mqtt", "stomp", "ws") for word in (f"--{it}", "off")]
    (broker.folder / "full.toml").write_text("min_free_disk = '1000000GiB'")
    flags += ["--http", f"{HOST}:{broker.ports.http}", "--config", "full.toml"]
    assert opened(Warren(broker.folder, "serve", "--data-dir", broker.data, *flags)).started()
    console.refresh()
    console.shows("No topics yet")
    expect(outage).to_have_count(0)
    console.shows("Disk alarm.")
    console.page.close()


def test_polling_rests_while_hidden_and_never_piles_up(console):
    page = console.page
    page.clock.install()
    console.open("queues")
    console.shows("No queues yet")
    # From here on no call is answered, and the page counts them.
    page.evaluate(
        """() => {
            window.calls = 0;
            window.fetch = (url) => new Promise(() => (calls += url.startsWith("api/queues")));
        }"""
    )
    console.set_hidden(True)
    page.evaluate("calls = 0")
    page.clock.run_for(15_000)
    assert page.evaluate("calls") == 0
    console.set_hidden(False)
    page.clock.run_for(15_000)
    assert page.evaluate("calls") == 1


def test_polling_leaves_focus_selection_and_typing_alone(console, amqp):
    for name in ("job-a", "job-b", "job-c"):
        amqp.queue(name=name)
    console.open("queues", sort="-messages_ready")
    expect(console.column(1)).to_have_text(["job-c", "job-b", "job-a"])
    console.link("job-a").focus()
    console.link("job-a").evaluate("it => getSelection().selectAllChildren(it)")
    amqp.fill("job-a", b"")
    console.refresh()
    expect(console.column(1)).to_have_text(["job-a", "job-c", "job-b"])
    expect(console.link("job-a")).to_be_focused()
    assert console.page.evaluate("getSelection().toString()") == "job-a"

    console.field("Search").press_sequentially("jo")
    amqp.queue(name="job-d")
    console.refresh()
    expect(console.rows).to_have_count(4)
    console.page.keyboard.type("b-d")
    expect(console.column(1)).to_have_text(["job-d"])


def test_the_keyboard_is_enough(console, api, vhost):
    keyboard = console.page.keyboard
    console.open("queues", login=None)
    expect(console.field("User")).to_be_focused()
    keyboard.type("guest")
    keyboard.press("Tab")
    keyboard.type("guest\n")
    expect(console.title).to_be_focused()
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(console.dialog).to_be_visible()
    keyboard.press("Escape")
    expect(console.button("New queue", console.main)).to_be_focused()
    keyboard.press("Enter")
    keyboard.press("Tab")
    keyboard.type("typed\n")
    expect(console.title).to_have_text("typed")
    expect(console.title).to_be_focused()
    console.link("Bindings").press("Enter")
    console.shows("implied")
    expect(console.link("Bindings")).to_be_focused()
    keyboard.press("/")
    expect(console.field("Search")).to_be_focused()


def test_no_page_is_wider_than_a_phone(console, amqp, device):
    def overflow():
        return console.page.evaluate("document.documentElement.scrollWidth - innerWidth")

    long = "w" * 255
    amqp.queue(name=long, bind=[("amq.topic", long)])
    device(client_id=long).publish(long, long.encode(), retain=True)
    console.page.set_viewport_size({"width": 390, "height": 800})
    console.open_queue(long)
    expect(console.title).to_have_text(long)
    for link in [*console.page.locator(".tabs a").all()[1:], *sections(console).all()]:
        visit(console, link)
        assert overflow() <= 0, console.page.url
    console.press("Menu")
    console.link("Queues").click()
    expect(console.title).to_have_text("Queues")
    expect(console.link("Exchanges")).to_be_hidden()


def test_the_theme_follows_the_system_until_it_is_switched(console):
    root = console.page.locator("html")
    light, dark = "rgb(245, 246, 247)", "rgb(14, 18, 22)"
    console.open()
    expect(root).to_have_css("background-color", light)
    console.page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("background-color", dark)
    console.press("Switch between light and dark")
    console.page.reload()
    expect(root).to_have_css("background-color", light)
    console.press("Switch between light and dark")
    expect(root).to_have_css("background-color", dark)


def test_it_works_under_a_proxy_prefix(console):
    def proxy(route):
        assert route.request.url.startswith(console.url)
        route.continue_(url=route.request.url.replace("/broker/", "/", 1))

    console.url += "broker/"
    console.page.route(re.compile(""), proxy)
    console.open("exchanges")
    expect(console.row("amq.topic")).to_be_visible()
