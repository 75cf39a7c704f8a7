"""The Markdown files lead to files, headings and names that exist, and the README works."""

import os
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from helpers.common import HOST, WAIT, eventually
from helpers.warren import ROOT

pytestmark = pytest.mark.warren_only
NOT_OURS = {"target", "node_modules"}
FENCED = re.compile(r"^ *```.*?^ *```", re.M | re.S)
CODE = re.compile(r"`([^`\n]+)`")
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")


def pages():
    for folder, folders, files in os.walk(ROOT):
        folders[:] = [it for it in folders if it not in NOT_OURS and not it.startswith(".")]
        yield from (Path(folder, name) for name in files if name.endswith(".md"))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them of the headings."""
    titles = re.findall(r"^#+ +(.+)", LINK.sub("]", prose(page)), re.M)
    slugs = Counter(re.sub(r"[^\w\- ]", "", it.strip().lower()).replace(" ", "-") for it in titles)
    return {*slugs, *(f"{slug}-{n}" for slug, uses in slugs.items() for n in range(1, uses))}


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    return not url.fragment or target.suffix != ".md" or url.fragment in anchors(target)


def test_relative_links_resolve():
    links = [(page, link) for page in pages() for link in LINK.findall(CODE.sub("", prose(page)))]
    assert links
    broken = [
        f"{page.relative_to(ROOT)}: {link}" for page, link in links if not resolves(page, link)
    ]
    assert not broken, "\n".join(broken)


def test_each_step_for_contributors_names_what_its_files_have():
    steps = re.findall(r"^\d+\. .*(?:\n {3}.*)*", prose(ROOT / "CONTRIBUTING.md"), re.M)
    assert steps
    missing = []
    for step in steps:
        files = [ROOT / urlsplit(link).path for link in LINK.findall(step)]
        words = {
            word for it in files if it.is_file() for word in re.findall(r"\w+", it.read_text())
        }
        named = [it for it in CODE.findall(step) if re.fullmatch(r"\w+(::\w+)*", it)]
        missing += [name for name in named if not words >= set(name.split("::"))]
    assert missing == []


def test_the_readmes_first_message_arrives(broker):
    consume, publish = map(
        shlex.split, re.findall(r"^\$ (.*)", (ROOT / "README.md").read_text(), re.M)
    )
    api, to_broker = broker.api(), ["--server", HOST, "--port", str(broker.ports.amqp)]
    with subprocess.Popen(
        [consume[0], *to_broker, *consume[1:]], stdout=subprocess.PIPE
    ) as consumer:
        try:
            eventually(lambda: len(api.get("consumers")), 1)
            subprocess.run([*publish, "--port", str(broker.ports.mqtt)], check=True, timeout=WAIT)
            assert consumer.communicate(timeout=WAIT)[0] == b"21.5"
        finally:
            consumer.kill()
