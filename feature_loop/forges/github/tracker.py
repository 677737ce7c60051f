"""A feature's record while the next move is GitHub's. It is changed only if nobody has got there first."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from feature_loop.backlog.features import branch_name
from feature_loop.forges.github.origin import Origin
from feature_loop.forges.github.rules import CLOSED, EJECTED, UNSEEN, Wait
from feature_loop.project import Project
from feature_loop.store.record import FeatureRecord, PullRecord
from feature_loop.store.state import State
from feature_loop.text import one_line


class MovedOn(Exception):
    """A person or a feature loop changed the record while GitHub was being asked."""


class Tracker:
    def __init__(self, project: Project, origin: Origin, feature: str, record: FeatureRecord) -> None:
        assert record.pull
        self._project, self._origin, self._journal = project, origin, project.journal
        self.feature, self.record, self.known = feature, record, record.pull
        self.expects_news = False  # within moments

    @property
    def head(self) -> str:
        return self.known.head or ""

    def wait(self, wait: Wait) -> None:
        reason, self.expects_news = one_line(f"{wait.reason} See {self.record.pr_url}", 600), wait.brief
        if (self.record.reason, self.known.fresh) == (reason, False) and self.known.holding <= wait.keeps_place:
            return
        with self.editing() as (state, record, known):
            known.holding = wait.keeps_place and any(entry.feature == self.feature for entry in state.queue)
            if not known.holding:
                state.dequeue(self.feature)
            record.settle("waiting", wait.waiting_for, reason)
            news, known.told = known.told != reason, reason
        if news:
            self._journal.emit("waiting", self.feature, reason)

    def pause(self, reason: str) -> None:
        with self.editing() as (state, record, known):
            known.closed, known.enqueued = reason == CLOSED, known.enqueued and reason not in (CLOSED, EJECTED)
            record.proposed = None if known.closed else record.proposed
            state.dequeue(self.feature)
            record.settle("paused", reason=reason)
        self._journal.emit("paused", self.feature, reason)

    def push_update(self, tree: str, base: str, wait: Wait) -> None:
        """`tree` is the head's clean merge with the commit `base`, so an approval covers it."""
        name = self._project.base
        update = self._project.repo.commit(tree, [self.head, base], f"{self.feature}: merge {name}")
        if not self._origin.push(update, branch_name(self.feature)):  # someone else has pushed
            self.wait(UNSEEN)
            return
        self._journal.emit("info", self.feature, f"Brought its PR up to date with {name}, as {update[:8]}")
        self.wait(wait)
        self.note_update(update)

    def note_update(self, commit: str) -> None:
        with self.editing() as (_, _record, known):
            known.note_update(commit, time.time())
            known.fresh = True

    @contextmanager
    def editing(self) -> Iterator[tuple[State, FeatureRecord, PullRecord]]:
        with self._project.state.edit() as state:
            record = state.record(self.feature)
            if not (record.awaits_forge and record.pull):
                raise MovedOn
            if (record.approved, record.pull.heads) != (self.record.approved, self.known.heads):
                raise MovedOn
            record.pull.fresh = False
            yield state, record, record.pull
        self.record, self.known = record, record.pull
