"""Drives the console by what a user sees: roles, labels and text."""

from urllib.parse import quote, urlencode

from playwright.sync_api import expect

from helpers.common import HOST, WAIT


class Console:
    """A tab that collects all that the browser calls an error, policy violations among them."""

    def __init__(self, page, port, vhost):
        self.page, self.url, self.vhost = page, f"http://{HOST}:{port}/", vhost
        self.errors, self._tolerated = [], []
        self.main, self.dialog = page.get_by_role("main"), page.get_by_role("dialog")
        self.title = page.get_by_role("heading", level=1)
        self.rows = self.main.locator("tbody tr")
        page.set_default_timeout(WAIT * 1000)
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._note)

    def _note(self, message):
        if message.type == "error" and not any(it in message.text for it in self._tolerated):
            self.errors.append(f"{message.text} at {message.location['url']}")

    def tolerate(self, *texts):
        """The browser logs each request that fails, even one that a test means to fail."""
        self._tolerated += texts

    def address(self, *path, **query):
        query = urlencode({"vhost": self.vhost, **query} if self.vhost else query)
        return f"{self.url}#/{'/'.join(quote(it, safe='') for it in path)}?{query}"

    def open(self, *path, login=("guest", "guest"), **query):
        """Opens a page, and logs in if it is the first."""
        is_first = self.page.url == "about:blank"
        self.page.goto(self.address(*path, **query))
        if is_first and login:
            self.log_in(*login)
            expect(
                self.page.get_by_role("button", name="Log out", include_hidden=True)
            ).to_be_attached()

    def open_queue(self, name, **options):
        self.open("queues", self.vhost, name, **options)

    def open_exchange(self, name, **options):
        self.open("exchanges", self.vhost, name, **options)

    def log_in(self, user, password):
        self.fill({"User": user, "Password": password})
        self.press("Log in")

    def _front(self):
        return self.dialog if self.dialog.count() else self.page

    def field(self, label):
        return self._front().get_by_label(label, exact=True).last

    def fill(self, values):
        for label, value in values.items():
            field = self.field(label)
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.evaluate("it => it.matches('select')"):
                field.select_option(label=value)
            else:
                field.fill(value)

    def add_pair(self, noun, name, value, kind=None):
        self.press(f"Add {noun}")
        self.fill({f"Name of {noun}": name, f"Value of {noun}": value})
        if kind:
            self.fill({f"Type of {noun}": kind})

    def button(self, name, within=None):
        return (within or self._front()).get_by_role("button", name=name, exact=True)

    def press(self, name, within=None):
        self.button(name, within).click()

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def submit(self, verb):
        """Ends a dialog with success."""
        self.press(verb, self.dialog)
        expect(self.dialog).to_have_count(0)

    def row(self, text):
        return self.rows.filter(has_text=text)

    def column(self, number):
        return self.rows.locator(f"td:nth-child({number})")

    def tile(self, label):
        return self.page.locator(".tile", has=self.page.get_by_text(label, exact=True)).locator(
            "strong"
        )

    def shows(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def set_hidden(self, is_hidden):
        """A headless browser has no background tabs."""
        self.page.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    def refresh(self):
        """Has the page poll now, which saves waiting for its next turn."""
        self.set_hidden(False)
