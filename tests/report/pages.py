"""Reads a report, and sets a project's state without the cost of a run."""

import html
import re

from feature_loop.events import now
from feature_loop.store.state import FeatureRecord
from feature_loop.store.state_file import StateFile


def report(shop):
    assert shop.ralph("report").splitlines()[-1] == str(shop.root / ".ralph/report.html")
    return (shop.root / ".ralph/report.html").read_text()


def sections(page):
    return dict(re.findall(r'(?s)<section id="(\w+)">(.*?)</section>', page))


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def commands(markup):
    return [html.unescape(text) for text in re.findall(r'(?s)<div class="command">.*?<code>(.*?)</code>', markup)]


def store(shop, records):
    with StateFile(shop.root).edit() as state:
        state.features |= {name: FeatureRecord(started_at=now(), **keys) for name, keys in records.items()}


def commit_on(shop, branch, files):
    shop.git("switch", "-qc", branch)
    shop.commit(files)
    shop.git("switch", "-q", "main")
    return shop.git("rev-parse", branch)
