"""Carries out the verdict on a pull request, in its feature's record."""

import time
from collections.abc import Collection

from feature_loop.backlog.features import branch_name
from feature_loop.forges.github.client import Client
from feature_loop.forges.github.feedback import describe_checks, describe_request
from feature_loop.forges.github.merging import note_merge
from feature_loop.forges.github.origin import Origin
from feature_loop.forges.github.pulls import Pull
from feature_loop.forges.github.rules import (
    CLOSED,
    EJECTED,
    UNSEEN,
    Excused,
    Red,
    Requested,
    Terms,
    Verdict,
    Wait,
    judge,
)
from feature_loop.forges.github.tracker import Tracker
from feature_loop.project import Project
from feature_loop.store.record import IN_QUEUE, MAX_REPAIRS, MergedPull
from feature_loop.store.state import QueueEntry
from feature_loop.text import one_line


class Follower:
    def __init__(self, project: Project, client: Client, origin: Origin, tracker: Tracker) -> None:
        self._project, self._client, self._origin, self._tracker = project, client, origin, tracker
        self._feature, self._journal = tracker.feature, project.journal

    def follow(self, pull: Pull, red_on_base: Collection[str]) -> Verdict:
        verdict = self._judge(pull, red_on_base)
        if verdict == "merged":
            self._merged(pull)
        elif not self._tracker.record.awaits_forge:
            pass  # whatever stopped it comes first
        elif isinstance(verdict, Wait):
            self._tracker.wait(verdict)
        elif isinstance(verdict, Requested):
            self._pass_on_requests(verdict)
        elif isinstance(verdict, Red):
            self._pass_on_checks(verdict, pull.head)
        elif isinstance(verdict, Excused):
            self._excuse(verdict)
        elif verdict == "mended":
            self._check_again()
        elif verdict == "moved":
            self._moved()
        elif verdict == "ready":
            self._ready()
        else:
            self._tracker.pause(CLOSED if verdict == "closed" else EJECTED)
        return verdict

    def _judge(self, pull: Pull, red_on_base: Collection[str]) -> Verdict:
        config, record = self._project.config, self._tracker.record
        approved = config.merge.auto or (record.approved is not None and record.approved == record.proposed)
        patience = config.limits.timeout_minutes * 60
        terms = Terms(self._project.base, approved, config.merge.grace_seconds, patience, time.time(), red_on_base)
        return judge(pull, self._tracker.known, terms)

    def _ready(self) -> None:
        tracker = self._tracker
        entry = QueueEntry(self._feature, tracker.record.proposed or "", tracker.known.title)
        if tracker.known.holding or tracker.known.fresh or entry not in self._project.state.read().queue:
            with tracker.editing() as (state, record, known):
                known.holding = False
                state.enqueue(entry)
                record.settle("waiting", "queue", IN_QUEUE)

    def _merged(self, pull: Pull) -> None:
        project, commit = self._project, pull.merge_commit
        if commit and note_merge(project, self._origin, self._feature, pull.number, MergedPull(commit, pull.head)):
            with project.state.edit() as state:
                state.dequeue(self._feature)
                # Its trailer may have told the lander first.
                if (record := state.record(self._feature)).status not in ("running", "complete"):
                    record.question = None
                    record.settle("pending")
            how = "GitHub's merge queue" if self._tracker.known.enqueued else "someone on GitHub"
            self._journal.emit("landed", self._feature, f"Merged by {how}, as {commit[:8]}")
        elif self._tracker.record.awaits_forge:
            reason = f"Its PR is merged, but {project.base} does not have the commit."
            self._tracker.wait(Wait("checks", reason, brief=True))

    def _moved(self) -> None:
        tip = self._origin.fetch(branch_name(self._feature))
        if tip is None or tip == self._tracker.head:
            self._tracker.wait(UNSEEN)
        elif self._is_update(tip):  # GitHub's "Update branch", or a push of ralph's that a crash kept out of the record
            self._tracker.note_update(tip)
        else:
            with self._tracker.editing() as (state, record, _):
                state.dequeue(self._feature)
                record.proposed = None
                record.settle("pending")
            self._journal.emit("info", self._feature, f"Someone pushed {tip[:8]} to its PR; checking it again")

    def _is_update(self, tip: str) -> bool:
        """Whether it is a clean merge of the base onto the head, and nothing more."""
        repo, head = self._project.repo, self._tracker.head
        parent, other = repo.resolve(f"{tip}^1"), repo.resolve(f"{tip}^2")
        if not (parent == head and other and repo.is_ancestor(other, self._project.base_tip())):
            return False
        merged = repo.merge(head, other)
        return not merged.conflicts and merged.tree == repo.resolve(f"{tip}^{{tree}}")

    def _excuse(self, excused: Excused) -> None:
        if self._tracker.known.excused != list(excused.names):
            with self._tracker.editing() as (_, _record, known):
                known.excused = list(excused.names)
        self._tracker.wait(excused.wait)

    def _check_again(self) -> None:
        """Only a push makes every kind of check run again, so there is one even if the base has not moved."""
        name, base = self._project.base, self._project.base_tip()
        merged = self._project.repo.merge(self._tracker.head, base)
        if not merged.conflicts:
            self._tracker.push_update(merged.tree, base, Wait("checks", f"{name} is mended, so its checks run again."))
            return
        with self._tracker.editing() as (state, record, _):
            state.dequeue(self._feature)
            record.send_back(None)
            record.settle("pending")
        paths = ", ".join(merged.conflicts)
        self._journal.emit("failure", self._feature, f"Kept off {name}. It conflicts with {name} in {paths}.")

    def _pass_on_requests(self, requested: Requested) -> None:
        texts = [describe_request(self._client, review) for review in requested.reviews]
        authors = ", ".join(dict.fromkeys(review.author for review in requested.reviews))
        with self._tracker.editing() as (state, record, known):
            known.handle([review.id for review in requested.reviews], f"the review by {authors}")
            state.dequeue(self._feature)
            record.settle("pending")
            record.request_change("\n\n".join(texts))
        self._journal.emit("decision", self._feature, f"Changes requested on its PR by {authors}")

    def _pass_on_checks(self, red: Red, head: str) -> None:
        feedback = self._project.logs(self._feature).mask(describe_checks(self._client, red.checks))
        names = one_line(", ".join(f"`{check.name}`" for check in red.checks), 200)
        with self._tracker.editing() as (state, record, known):
            known.handle([head], f"the failure of {names}")
            state.dequeue(self._feature)
            record.send_back(feedback)
            record.settle("pending")
            if record.repairs > MAX_REPAIRS:
                record.settle("paused", reason=f"{names} failed on GitHub. {MAX_REPAIRS} repairs have not cured it.")
        self._journal.emit("failure", self._feature, f"{names} failed on GitHub, at {head[:8]}")
        if record.reason:
            self._journal.emit("paused", self._feature, record.reason)
