"""Reads a report, and sets a project's state without the cost of a run."""

import html
import re

import msgspec

from feature_loop.events import Event, now
from feature_loop.store.state_file import StateFile
from orchestrator.views.report.timeline import run_starts, spans_of
from tests.support.records import record_of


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
        state.features |= {name: record_of(started_at=now(), **keys) for name, keys in records.items()}


def commit_on(shop, branch, files):
    shop.git("switch", "-qc", branch)
    shop.commit(files)
    shop.git("switch", "-q", "main")
    return shop.git("rev-parse", branch)


def last_span(shop, feature):
    """After one real run. The timeline goes by the events' fields, so an event that loses one must fail here."""
    lines = (shop.root / ".ralph/events.jsonl").read_bytes().splitlines()
    events = [msgspec.json.decode(line, type=Event) for line in lines]
    assert len(run_starts(events)) == 1
    own = [event for event in events if event.feature == feature]
    return spans_of(own, [], events[-1].time.timestamp() + 1, running=False)[-1].doing
