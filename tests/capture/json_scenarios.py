"""Records the text messages that json_requests.js sends from Chromium."""

import shutil
from pathlib import Path
from queue import Queue
from threading import Thread

from playwright.sync_api import sync_playwright
from websockets.sync.server import serve


def record() -> dict[str, list[str]]:
    connections: Queue[list[str]] = Queue()
    with (
        serve(lambda socket: connections.put(list(socket)), "127.0.0.1", 0) as sink,
        sync_playwright() as playwright,
    ):
        Thread(target=sink.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{sink.socket.getsockname()[1]}/ws"
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_script_tag(path=Path(__file__).with_name("json_requests.js"))
        recorded = {}
        for name in ("publish", "consume"):
            page.evaluate("([url, name]) => play(url, name)", [url, name])
            recorded[name] = connections.get(timeout=10)
        return recorded
