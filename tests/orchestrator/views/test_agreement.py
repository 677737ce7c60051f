"""Every view takes from the board who needs a person, and a decision that the board offers is not refused."""

import contextlib
from typing import get_args

import pytest

from feature_loop.errors import UsageError
from feature_loop.status import CAUSES, Cause
from feature_loop.store.process import Process
from feature_loop.store.record import Question
from feature_loop.store.state import Runner
from orchestrator import decisions
from orchestrator.board.causes import MEANINGS
from orchestrator.board.rows import look, rows_for
from orchestrator.board.scheduler import Policy
from orchestrator.views.base import View
from orchestrator.views.dashboard.reader import BoardReader
from orchestrator.views.notify import Notifier
from tests.orchestrator.views.dashboard.driving import project_at
from tests.orchestrator.views.report.pages import report, sections, store
from tests.support.shop import HEADER, INDEX

STOPS = {"stop_requested", "interrupted", "provider_refused", "trouble"}
QUESTIONS = {"answer", "analysis", "audit", "held_back"}
PAUSES = {"foreign_branch", "failure", "budget_spent", "pr_closed", "pr_ejected", "out_of_calls"}
FOR_A_PERSON = {"approval", "forge_rule", "checkout", "red_base", "undone"} | QUESTIONS | STOPS | PAUSES


@pytest.fixture
def project(shop):
    """A project with one feature parked for each cause, and named after it."""
    needs = {"dependency": "F-0"}
    rows = (f"| [F-{n}](./{c}/) | Title | Pending | P1 | {needs.get(c, '-')} |\n" for n, c in enumerate(CAUSES))
    index = HEADER + "".join(rows)
    shop.commit({INDEX: index} | {f"docs/features/{cause}/spec.md": "# Spec\n" for cause in CAUSES})
    shop.write({"undone.txt": "built\n"})
    shop.git("add", "undone.txt")
    shop.git("commit", "-qm", "Land it", "-m", "Ralph-Feature: undone")
    shop.git("revert", "--no-edit", "HEAD")
    tip, folder = shop.git("rev-parse", "main"), shop.git("rev-parse", "main:docs/features/audit")
    records = {}
    for cause, shown in CAUSES.items():
        shop.git("branch", f"feature/{cause}")
        question = Question(cause, "Why?") if cause in QUESTIONS else None
        work = {"phase": "merge", "proposed": tip, "folder_seen": folder, "question": question}
        records[cause] = {"cause": cause, **shown._asdict(), **work}
    store(shop, records)
    return project_at(shop.root)


class Outbox(list):
    """A channel that keeps the titles."""

    def send(self, title, _body):
        self.append(title)

    def troubles(self):
        return []


def board(project):
    return rows_for(list(CAUSES), *look(project, Policy(slots=0)))


def test_every_cause_has_a_meaning():
    assert set(MEANINGS) == set(get_args(Cause))
    assert all(meaning.topic for meaning in MEANINGS.values() if meaning.mood.needs_person)


def test_the_views_agree_on_who_needs_a_person(shop, project):
    rows, outbox = board(project), Outbox()
    Notifier(View(), project, [outbox], [], "").update(rows)
    needs = sections(report(shop))["needs"]

    assert [row.standing.cause for row in rows] == list(CAUSES)
    assert {row.id for row in rows if row.needs_person} == FOR_A_PERSON
    assert {row.id for row in BoardReader(project, None).read().rows if row.needs_person} == FOR_A_PERSON
    assert {cause for cause in CAUSES if f"<b>{cause}</b>" in needs} == FOR_A_PERSON
    assert {title.split()[3] for title in outbox} == FOR_A_PERSON - STOPS  # the run's last message tells of those


@pytest.mark.parametrize("verb", ["approve", "reject", "answer", "resume", "stop"])
def test_a_decision_is_taken_if_and_only_if_it_is_offered(project, verb):
    with project.state.edit() as state:
        state.runners = [Runner(Process.current(), None)]
    decide = {
        "approve": lambda row: decisions.approve(project, row, None),
        "reject": lambda row: decisions.reject(project, row, "No"),
        "answer": lambda row: decisions.answer(project, row, "Because"),
        "resume": lambda row: decisions.resume(project, row),
        "stop": lambda row: decisions.stop_feature(project, row.id),
    }[verb]
    before, rows = project.state.path.read_bytes(), board(project)

    taken = set()
    for row in rows:
        project.state.path.write_bytes(before)  # resuming one feature may wake others
        with contextlib.suppress(UsageError):
            if decide(row):
                taken.add(row.id)

    assert taken and taken == {row.id for row in rows if verb in row.actions}
