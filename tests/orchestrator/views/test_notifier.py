"""Which changes of the board are told, and how often."""

import time

from feature_loop.config import Config
from feature_loop.errors import ExitCode
from feature_loop.project.project import Project
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Hold, Ledger
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Standing
from orchestrator.views.base import View
from orchestrator.views.notify import Notifier, open_channels
from tests.support.shop import until

A, B = "FEAT-001-a", "FEAT-002-b"


def test_each_wait_and_limit_is_told_once(shop, inbox, monkeypatch):
    project, clock = Project(str(shop.root), Config(), "main"), [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])

    def both(status, cause=None, until=None, **record):
        standing = Standing(status, cause, "Because.", until=until)
        return [Row(name, "Title", standing, FeatureRecord(**record)) for name in (A, B)]

    def limit(seconds, faults=0, **record):
        with project.state.edit() as state:
            state.ledger = Ledger(hold=Hold(clock[0] + seconds, "Because."), faults=faults)
        notifier.update(both("waiting", "provider_limit", clock[0] + seconds, **record))
        clock[0] += seconds + 1

    notifier = Notifier(View(), project, open_channels([f"{inbox.url}/ok"]), both("waiting", "checkout"), "ralph again")
    for rows in (
        both("running"),
        both("waiting", "checkout"),
        both("waiting", "queue"),
        both("waiting", "dependency"),
    ):
        notifier.update(rows)
    for cause in ("analysis", "audit", "approval", "approval", "red_base"):
        notifier.update(both("waiting", cause)[:1])
    notifier.update(both("waiting", "approval", calls=1)[:1])
    notifier.update(both("paused")[:1] + both("max_iterations")[1:])
    limit(5, faults=1)  # an overload
    limit(3600)
    limit(60, faults=1)  # still the same limit
    limit(3600, output_tokens=10)
    with project.state.edit() as state:
        state.ledger = Ledger(budget_usd=1, spent_usd=1)
    notifier.finish(both("paused", "budget_spent", out_of_money=True, calls=2), ExitCode.FAILED)

    until(lambda: inbox.messages and inbox.messages[-1][0] == "the run has ended")
    assert [title for title, _ in inbox.messages] == [
        f"{A} needs its analysis reviewed",
        f"{A} needs a finding reviewed",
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
