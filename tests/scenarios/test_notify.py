"""Notifications, as a server on loopback receives them."""

import json
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from feature_loop.config import Config
from feature_loop.errors import ExitCode
from feature_loop.project.project import Project
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Hold, Ledger
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Standing
from orchestrator.views.base import View
from orchestrator.views.notify import Notifier, open_channels
from tests.support.files import STREAMS
from tests.support.shop import until

A, B = "FEAT-001-a", "FEAT-002-b"


@pytest.fixture
def inbox():
    """Takes messages at /ok, fails at /fail, and never answers at /hang."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.startswith("/hang"):
                server.hanging = True
                over.wait()
                return
            if self.path == "/ok":
                server.messages.append((message["title"].removeprefix("ralph in shop: "), message["message"]))
            self.send_response(200 if self.path == "/ok" else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.hanging, server.url = [], False, f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        over.set()
        server.shutdown()


def test_a_question_arrives_once_and_bad_urls_harm_nothing(shop, inbox):
    shop.env["HOOK"] = f"{inbox.url}/fail/s3cret"
    shop.configure(notify=[f"{inbox.url}/hang/s3cret?rto=3600", "$HOOK", f"{inbox.url}/ok"])
    shop.add(A, title="Sign-in")
    shop.script(A, implement=r"printf 'Red or \033[31m<b>blue</b>, @everyone?\n\n<phase>NEEDS_INPUT</phase>'")

    run = shop.start("orchestrator")
    until(lambda: inbox.messages and inbox.hanging and "entry 2 failed" in (shop.root / "activity.md").read_text())
    run.send_signal(signal.SIGINT)
    output = shop.finish(run, code=130)

    title, body = inbox.messages[0]
    assert title == f"{A} has a question"
    assert body.startswith(f"{A}: Sign-in\n") and body.endswith(f"\nNext: ralph answer {A}")
    assert "Red or <b>blue</b>, @\u200beveryone?" in body
    assert "entry 1 did not answer in time" in output
    assert "s3cret" not in output + (shop.root / "activity.md").read_text()

    shop.configure(notify=[f"{inbox.url}/ok"])
    shop.add(B)
    shop.script(B, implement=f"cat {STREAMS / 'claude-no-credit.jsonl'}; exit 1")
    shop.run(code=1)

    later = [message for message in inbox.messages[1:] if message[0] != "the run was stopped"]
    assert [title for title, _ in later] == ["the provider refused, so the run has stopped"]
    assert all(part in later[0][1] for part in ("0 of 2 features complete", "Check the account", "To carry on: ralph"))


def test_a_run_that_cannot_notify_never_starts_and_a_red_base_is_told(shop, inbox, tmp_path):
    shop.add(A)
    shop.configure(notify=[f"{inbox.url}/ok", "nonsense://s3cret"])
    output = shop.run(code=64)
    assert "entry 2" in output and "s3cret" not in output

    (tmp_path / "apprise.py").write_text("raise ImportError")
    shop.env["PYTHONPATH"] = str(tmp_path)
    assert "ralph-feature-loop[notify]" in shop.run(code=64)
    assert not (shop.root / "feature-loop-state.json").exists()

    del shop.env["PYTHONPATH"]
    shop.configure(notify=[f"{inbox.url}/ok"])
    shop.commit({"broken": "it is"})
    shop.run(code=1)
    [(title, body)] = inbox.messages
    assert title == "the run has failed" and body.startswith("main is red before any work. The gate `test`")


def test_each_wait_and_limit_is_told_once(shop, inbox, monkeypatch):
    project, clock = Project(str(shop.root), Config(), "main"), [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])

    def both(status, waiting_for=None, until=None, **record):
        standing = Standing(status, waiting_for, "Because.", until=until)
        return [Row(name, "Title", standing, FeatureRecord(**record)) for name in (A, B)]

    def limit(seconds, faults=0, **record):
        with project.state.edit() as state:
            state.ledger = Ledger(hold=Hold(clock[0] + seconds, "Because."), faults=faults)
        notifier.update(both("waiting", "usage_limit", clock[0] + seconds, **record))
        clock[0] += seconds + 1

    notifier = Notifier(View(), project, open_channels([f"{inbox.url}/ok"]), both("waiting", "checkout"), "ralph again")
    for lines in (
        both("running"),
        both("waiting", "checkout"),
        both("waiting", "queue"),
        both("waiting", "dependency"),
    ):
        notifier.update(lines)
    for waiting_for in ("analysis", "audit", "approval", "approval", "red_base"):
        notifier.update(both("waiting", waiting_for)[:1])
    notifier.update(both("waiting", "approval", calls=1)[:1])
    notifier.update(both("paused")[:1] + both("max_iterations")[1:])
    limit(5, faults=1)  # an overload
    limit(3600)
    limit(60, faults=1)  # still the same limit
    limit(3600, output_tokens=10)
    with project.state.edit() as state:
        state.ledger = Ledger(budget_usd=1, spent_usd=1)
    notifier.finish(both("paused", out_of_money=True, calls=2), ExitCode.FAILED)

    until(lambda: inbox.messages and inbox.messages[-1][0] == "the run has ended")
    assert [title for title, _ in inbox.messages] == [
        f"{A} needs its analysis reviewed",
        f"{A} needs a test-audit finding reviewed",
        f"{A} is ready for approval",
        f"{A} waits for the base to pass",
        f"{A} is ready for approval",
        f"{A} is paused",
        f"{B} has used all its calls",
        *["every feature waits for the provider's limit"] * 2,
        "the run's budget is spent",
        "the run has ended",
    ]
    assert all("Because." in body and "Next: ralph " in body for _, body in inbox.messages[:-1])
