"""Carries out the verdict on a pull request: in the feature's record, and at the head of the queue on GitHub."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from feature_loop.backlog.features import branch_name
from feature_loop.forges.base import Merge
from feature_loop.forges.github.body import inert
from feature_loop.forges.github.client import Client, Refused
from feature_loop.forges.github.feedback import describe_checks, describe_request
from feature_loop.forges.github.origin import Origin
from feature_loop.forges.github.proposing import CLOSED, note_merge
from feature_loop.forges.github.pulls import Pull
from feature_loop.forges.github.rules import UNSEEN, Red, Requested, Terms, Verdict, Wait, judge
from feature_loop.project import Project
from feature_loop.store.record import IN_QUEUE, MAX_REPAIRS, FeatureRecord, PullRecord
from feature_loop.store.state import QueueEntry, State
from feature_loop.text import one_line

ENQUEUE = """mutation($id: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { clientMutationId }
}"""
_EJECTED = "GitHub's merge queue has dropped it; its PR's page says why. Use `ralph reject`, or resume to try again."


class MovedOn(Exception):
    """A person or a feature loop changed the record while GitHub was being asked."""


class Follower:
    def __init__(self, project: Project, client: Client, origin: Origin, feature: str, record: FeatureRecord) -> None:
        assert record.pull
        self._project, self._client, self._origin = project, client, origin
        self._feature, self._record, self._known = feature, record, record.pull
        self._journal = project.journal

    def follow(self, pull: Pull) -> Verdict:
        verdict = self._judge(pull)
        if verdict == "merged":
            self._merged(pull)
        elif not self._record.awaits_forge:
            pass  # whatever stopped it comes first
        elif isinstance(verdict, Wait):
            self.wait(verdict)
        elif isinstance(verdict, Requested):
            self._pass_on_requests(verdict)
        elif isinstance(verdict, Red):
            self._pass_on_checks(verdict, pull.head)
        elif verdict == "moved":
            self._moved(pull)
        elif verdict == "ready":
            self._ready()
        else:
            self.pause(CLOSED if verdict == "closed" else _EJECTED, closed=verdict == "closed")
        return verdict

    def land(self, pull: Pull, merge: Merge) -> bool:
        """GitHub lets an administrator merge past the protection, so only a fresh verdict of "ready" gets this far."""
        repo, head = self._project.repo, self._known.head or ""
        stale = pull.merge_state in ("BEHIND", "DIRTY")
        # A base that has gained only wrap-ups is not worth another round of checks, unless the protection says so.
        differs = bool(repo.code_changes(head, merge.candidate, self._project.config.features_dir))
        if differs or (stale and not repo.is_ancestor(merge.base, head)):
            self._update(head, merge)
        elif stale:
            self.wait(Wait("checks", UNSEEN, keeps_place=True))
        else:
            try:
                return self._enqueue(pull) if pull.has_queue else self._merge(pull, merge)
            except Refused as refusal:
                if self._origin.fetch(self._project.base) != merge.base:
                    return False  # a push won the race, often a wrap-up's; the queue builds on it at once
                # A head that has moved, or a push that GitHub is still taking in: the next poll sorts both out.
                passing = refusal.status == 409 or "was modified" in refusal.cause
                self.wait(
                    Wait("checks" if passing else "approval", f"GitHub will not merge it: {refusal.cause}", passing)
                )
        return False

    def wait(self, wait: Wait) -> None:
        reason = one_line(f"{wait.reason} See {self._record.pr_url}", 600)
        if (self._record.reason, self._known.fresh) == (reason, False) and self._known.holding <= wait.keeps_place:
            return
        with self._editing() as (state, record, known):
            known.holding = wait.keeps_place and any(entry.feature == self._feature for entry in state.queue)
            if not known.holding:
                state.dequeue(self._feature)
            record.settle("waiting", wait.waiting_for, reason)
            news, known.told = known.told != reason, reason
        if news:
            self._journal.emit("waiting", self._feature, reason)

    def pause(self, reason: str, closed: bool = False) -> None:
        with self._editing() as (state, record, known):
            known.closed, known.enqueued = closed, known.enqueued and reason not in (CLOSED, _EJECTED)
            record.proposed = None if closed else record.proposed
            state.dequeue(self._feature)
            record.settle("paused", reason=reason)
        self._journal.emit("paused", self._feature, reason)

    def _judge(self, pull: Pull) -> Verdict:
        config, record = self._project.config, self._record
        approved = config.merge.auto or (record.approved is not None and record.approved == record.proposed)
        patience = config.limits.timeout_minutes * 60
        return judge(
            pull, self._known, Terms(self._project.base, approved, config.merge.grace_seconds, patience, time.time())
        )

    def _ready(self) -> None:
        entry = QueueEntry(self._feature, self._record.proposed or "", self._known.title)
        if self._known.holding or self._known.fresh or entry not in self._project.state.read().queue:
            with self._editing() as (state, record, known):
                known.holding = False
                state.enqueue(entry)
                record.settle("waiting", "queue", IN_QUEUE)

    def _merged(self, pull: Pull) -> None:
        if pull.merge_commit and note_merge(self._project, self._origin, self._feature, pull.merge_commit, pull.head):
            with self._project.state.edit() as state:
                state.dequeue(self._feature)
                if (record := state.record(self._feature)).status != "running":
                    record.question = None
                    record.settle("pending")
            how = "GitHub's merge queue" if self._known.enqueued else "someone on GitHub"
            self._journal.emit("landed", self._feature, f"Merged by {how}, as {pull.merge_commit[:8]}")
        elif self._record.awaits_forge:
            self.wait(Wait("checks", f"Its PR is merged, but {self._project.base} does not have the commit."))

    def _moved(self, pull: Pull) -> None:
        repo, head = self._project.repo, self._known.head or ""
        tip = self._origin.fetch(branch_name(self._feature))
        if tip is None or tip == head:
            self.wait(Wait("checks", UNSEEN, keeps_place=True))
            return
        parent, other = repo.resolve(f"{tip}^1"), repo.resolve(f"{tip}^2")
        is_update = parent == head and other and repo.is_ancestor(other, self._project.base_tip())
        with_base = repo.merge(head, other) if is_update and other else None
        clean = with_base and not with_base.conflicts and with_base.tree == repo.resolve(f"{tip}^{{tree}}")
        with self._editing() as (state, record, known):
            if clean:  # GitHub's "Update branch", or a push of ralph's that a crash kept out of the record
                known.note_update(tip, time.time())
                known.fresh = True
            else:
                state.dequeue(self._feature)
                record.proposed = None
                record.settle("pending")
        if not clean:
            self._journal.emit("info", self._feature, f"Someone pushed {tip[:8]} to its PR; checking it again")

    def _pass_on_requests(self, requested: Requested) -> None:
        texts = [describe_request(self._client, review) for review in requested.reviews]
        authors = ", ".join(dict.fromkeys(review.author for review in requested.reviews))
        with self._editing() as (state, record, known):
            known.handle([review.id for review in requested.reviews], f"the review by {authors}")
            state.dequeue(self._feature)
            record.settle("pending")
            record.request_change("\n\n".join(texts))
        self._journal.emit("decision", self._feature, f"Changes requested on its PR by {authors}")

    def _pass_on_checks(self, red: Red, head: str) -> None:
        feedback = self._project.logs(self._feature).mask(describe_checks(self._client, red.checks))
        names = one_line(", ".join(f"`{check.name}`" for check in red.checks), 200)
        with self._editing() as (state, record, known):
            known.handle([head], f"the failure of {names}")
            state.dequeue(self._feature)
            record.send_back(feedback)
            record.settle("pending")
            if record.repairs > MAX_REPAIRS:
                record.settle("paused", reason=f"{names} failed on GitHub. {MAX_REPAIRS} repairs have not cured it.")
        self._journal.emit("failure", self._feature, f"{names} failed on GitHub, at {head[:8]}")
        if record.reason:
            self._journal.emit("paused", self._feature, record.reason)

    def _update(self, head: str, merge: Merge) -> None:
        repo, base = self._project.repo, self._project.base
        update = repo.commit(f"{merge.candidate}^{{tree}}", [head, merge.base], f"{self._feature}: merge {base}")
        if pushed := self._origin.push(update, branch_name(self._feature)):
            self._journal.emit("info", self._feature, f"Brought its PR up to date with {base}, as {update[:8]}")
        self.wait(
            Wait("checks", f"It is next to merge, once its checks pass with the newest {base}.", keeps_place=True)
        )
        if pushed:
            with self._editing() as (_, _record, known):
                known.note_update(update, time.time())
                known.fresh = True

    def _merge(self, pull: Pull, merge: Merge) -> bool:
        title, _, trailers = merge.message.partition("\n\n")
        request = {"sha": pull.head, "merge_method": self._project.config.merge.method, "commit_message": trailers}
        done = self._client.rest(
            "PUT", f"pulls/{pull.number}/merge", {**request, "commit_title": f"{inert(title)} (#{pull.number})"}
        )
        return note_merge(self._project, self._origin, self._feature, done["sha"], pull.head)

    def _enqueue(self, pull: Pull) -> bool:
        self._client.graphql(ENQUEUE, id=pull.node, head=pull.head)
        with self._editing() as (_, _record, known):
            known.enqueued = True
        self.wait(Wait("checks", "It is in GitHub's merge queue.", keeps_place=True))
        return False

    @contextmanager
    def _editing(self) -> Iterator[tuple[State, FeatureRecord, PullRecord]]:
        with self._project.state.edit() as state:
            record, seen = state.record(self._feature), self._record
            if not (record.awaits_forge and record.pull and record.approved == seen.approved):
                raise MovedOn
            if record.pull.heads != self._known.heads:
                raise MovedOn
            record.pull.fresh = False
            yield state, record, record.pull
        self._record, self._known = record, record.pull
