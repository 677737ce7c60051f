"""Acts on a pull request's news: records it for the feature, brings the PR up to date, or has it merged."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from feature_loop.backlog.features import branch_name
from feature_loop.errors import Trouble
from feature_loop.forges.base import MergeOrder
from feature_loop.forges.github.body import inert
from feature_loop.forges.github.client import Client, Refused
from feature_loop.forges.github.pulls import Pull, describe_checks, describe_request
from feature_loop.forges.github.rules import (
    CLOSED,
    EJECTED,
    IN_THEIR_QUEUE,
    UNSEEN,
    Excused,
    PullWait,
    Red,
    Requested,
    Ruling,
    Terms,
    judge,
)
from feature_loop.forges.github.stacks import merged_elsewhere
from feature_loop.forges.origin import Origin
from feature_loop.git.signing import signed
from feature_loop.project.branch import Branch
from feature_loop.project.last_look import keep_look
from feature_loop.project.merging import merge as merge_upstream
from feature_loop.project.project import Project
from feature_loop.project.specs import spec_has_changed
from feature_loop.project.subjects import chore_subject
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import Halt, MovedOn
from feature_loop.store.record import FeatureRecord, LastLook, MergedPull, PullRecord
from feature_loop.store.state import QueueEntry, State
from feature_loop.text import one_line

_ENQUEUE = """mutation($id: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $head}) { clientMutationId }
}"""


class Tracker:
    """Writes what is learnt of one PR into its feature's record."""

    def __init__(self, project: Project, origin: Origin, feature: str, record: FeatureRecord) -> None:
        assert record.pull
        self._project = project
        self._origin = origin
        self._journal = project.journal
        self.feature = feature
        self.record = record
        self.known = record.pull
        self.expects_news = False  # whether GitHub should have more to say within moments

    @property
    def head(self) -> str:
        return self.known.head or ""

    def wait(self, wait: PullWait) -> None:
        """Record what the PR waits for, and tell of it if that is news."""
        self.expects_news = wait.brief
        reason = one_line(f"{wait.reason} See {self.record.pr_url}", 600)
        loses_place = self.known.holding and not wait.keeps_place
        unchanged = self.record.cause == wait.cause and self.record.reason == reason
        if unchanged and not self.known.fresh and not loses_place:
            return
        with self.editing() as (state, known):
            known.holding = wait.keeps_place and any(entry.feature == self.feature for entry in state.queue)
            lifecycle.wait(state, self.feature, Halt(wait.cause, reason), known.holding)
            if known.told != reason:
                self._journal.emit("waiting", self.feature, reason, cause=wait.cause)
            known.told = reason

    def pause(self, halt: Halt) -> None:
        """Take the feature out of the queue until a person resumes it."""
        with self.editing() as (state, known):
            known.closed = halt.cause == "pr_closed"
            if halt.cause in ("pr_closed", "pr_ejected"):
                known.enqueued = False
            lifecycle.cannot_land(state, self.feature, halt)
        self._journal.emit("paused", self.feature, halt.reason, cause=halt.cause)

    def stop_the_run(self, trouble: Trouble) -> None:
        """Have every run stop, for trouble that is no feature's. The next run takes the PR up again."""
        halt = lifecycle.stop_the_run(trouble)
        with self.editing() as (state, _):
            if not state.ledger.trouble:
                lifecycle.cannot_land(state, self.feature, halt)
                state.ledger.trouble = halt.reason
                self._journal.emit("paused", self.feature, halt.reason, cause=halt.cause)

    def push_update(self, tree: str, base: str, wait: PullWait) -> None:
        """Push a merge of the base to the PR. `tree` is the head's clean merge with it, so an approval covers it."""
        name = self.known.base or self._project.base
        repo, subject = self._project.repo, chore_subject(self._project.config, self.feature, f"merge {name}")
        update = signed(repo, repo.commit(tree, [self.head, base], subject), [self.head, base])
        if not self._origin.push(update, branch_name(self.feature)):  # someone else has pushed
            self.wait(UNSEEN)
            return
        self._journal.emit("info", self.feature, f"Brought its PR up to date with {name}, as {update[:8]}")
        self.wait(wait)
        self.note_update(update)

    def note_update(self, commit: str) -> None:
        """Record a merge of the base as the PR's new head, and ask for an early poll."""
        with self.editing() as (_, known):
            known.note_update(commit, time.time())
            known.fresh = True

    @contextmanager
    def editing(self) -> Iterator[tuple[State, PullRecord]]:
        """Edit the state, or raise `MovedOn` if a person or a process has changed the record since it was read."""
        with self._project.state.edit() as state:
            record = state.record(self.feature)
            if not (record.awaits_forge and record.pull):
                raise MovedOn
            if (record.work.approved, record.pull.heads) != (self.record.work.approved, self.known.heads):
                raise MovedOn
            record.pull.fresh = False
            yield state, record.pull
        self.record = record
        self.known = record.pull


class PullFollower:
    """Judges one PR, and carries out the ruling."""

    def __init__(self, project: Project, client: Client, origin: Origin, tracker: Tracker) -> None:
        self._project = project
        self._client = client
        self._origin = origin
        self._tracker = tracker
        self._feature = tracker.feature
        self._journal = project.journal

    def follow(self, pull: Pull, red_on_base: Collection[str]) -> Ruling:
        """Act on where the PR stands, and return the ruling."""
        ruling = self._judge(pull, red_on_base)
        if ruling == "merged" and self._tracker.known.base and pull.base != self._project.base:
            self._tracker.pause(Halt("pr_closed", merged_elsewhere(pull.base, self._project.base)))
        elif ruling == "merged":
            self._merged(pull)
        elif not self._tracker.record.awaits_forge:
            pass  # whatever stopped it comes first
        elif pull.state == "OPEN" and (news := self._news()):
            with self._tracker.editing() as (state, _):
                lifecycle.check_again(state, self._feature)
            self._journal.emit("info", self._feature, f"{news}; checking it again")
            return "moved"
        elif isinstance(ruling, PullWait):
            self._tracker.wait(ruling)
        elif isinstance(ruling, Requested):
            self._pass_on_requests(ruling)
        elif isinstance(ruling, Red):
            self._pass_on_checks(ruling, pull.head)
        elif isinstance(ruling, Excused):
            self._excuse(ruling)
        elif ruling == "mended":
            self._check_again()
        elif ruling == "moved":
            self._moved()
        elif ruling == "ready":
            self._ready()
        elif ruling == "closed":
            self._tracker.pause(Halt("pr_closed", CLOSED))
        else:
            self._tracker.pause(Halt("pr_ejected", EJECTED))
        return ruling

    def _news(self) -> str | None:
        """Say what has happened to the base that the PR must not be merged without, if anything."""
        project, work = self._project, self._tracker.record.work
        known = self._tracker.known
        dropped = work.proposed and Branch(project, self._feature).has_dropped_commits(work.proposed)
        if not known.base and (dropped or dropped_update(project, known)):  # a stacked one follows its parents
            return f"{project.base} has dropped commits that its PR holds"
        if spec_has_changed(project, self._feature, work):
            return "Its spec has changed"
        if work.proposed and not known.shared and Branch(project, self._feature).lacks_signatures(work.proposed):
            return "Its PR holds commits that are not signed"
        return None

    def _judge(self, pull: Pull, red_on_base: Collection[str]) -> Ruling:
        config = self._project.config
        work = self._tracker.record.work
        approved_here = work.approved is not None and work.approved == work.proposed
        terms = Terms(
            base=self._project.base,
            approved=config.merge.auto or approved_here,
            grace_seconds=config.merge.grace_seconds,
            patience_seconds=config.limits.timeout_minutes * 60,
            now=time.time(),
            red_on_base=red_on_base,
        )
        return judge(pull, self._tracker.known, terms)

    def _ready(self) -> None:
        tracker = self._tracker
        entry = QueueEntry(self._feature, tracker.record.work.proposed or "", tracker.known.title)
        if tracker.known.holding or tracker.known.fresh or entry not in self._project.state.read().queue:
            work = tracker.record.work
            by_review = not (self._project.config.merge.auto or work.approved == work.proposed)
            look = self._look(approved=True) if by_review else work.last_look
            with tracker.editing() as (state, known):
                known.holding = False
                state.record(self._feature).work.last_look = look
                lifecycle.enqueue(state, entry)

    def _look(self, approved: bool) -> LastLook | None:
        """Keep the proposed commit, on which a reviewer has decided."""
        work = self._tracker.record.work
        if not (work.proposed and Branch(self._project, self._feature).exists()):
            return work.last_look
        return keep_look(self._project, self._feature, work.proposed, approved)

    def _merged(self, pull: Pull) -> None:
        project = self._project
        commit = pull.merge_commit
        if commit and note_merge(project, self._origin, self._feature, pull.number, MergedPull(commit, pull.head)):
            with project.state.edit() as state:
                lifecycle.landed(state, self._feature)
            how = "GitHub's merge queue" if self._tracker.known.enqueued else "someone on GitHub"
            self._journal.emit("landed", self._feature, f"Merged by {how}, as {commit[:8]}", commit=commit)
        elif self._tracker.record.awaits_forge:
            reason = f"Its PR is merged, but {project.base} does not have the commit."
            self._tracker.wait(PullWait("checks", reason, brief=True))

    def _moved(self) -> None:
        tip = self._origin.fetch(branch_name(self._feature))
        if tip is None or tip == self._tracker.head:
            self._tracker.wait(UNSEEN)
        elif self._is_update(tip):  # GitHub's "Update branch", or a push of ralph's that a crash kept out of the record
            self._tracker.note_update(tip)
        else:
            with self._tracker.editing() as (state, _):
                lifecycle.check_again(state, self._feature)
            self._journal.emit("info", self._feature, f"Someone pushed {tip[:8]} to its PR; checking it again")

    def _is_update(self, tip: str) -> bool:
        """Whether it is a clean merge of the base onto the head, and nothing more."""
        repo = self._project.repo
        head = self._tracker.head
        parent = repo.resolve(f"{tip}^1")
        other = repo.resolve(f"{tip}^2")
        if not (parent == head and other and repo.is_ancestor(other, self._project.base_tip())):
            return False
        merged = merge_upstream(self._project, head, other)
        return not merged.conflicts and merged.tree == repo.resolve(f"{tip}^{{tree}}")

    def _excuse(self, excused: Excused) -> None:
        if self._tracker.known.excused != list(excused.names):
            with self._tracker.editing() as (_, known):
                known.excused = list(excused.names)
        self._tracker.wait(excused.wait)

    def _check_again(self) -> None:
        """Push a merge of the base, even one that has not moved: only a push makes every kind of check run again."""
        name = self._tracker.known.base or self._project.base
        base = Branch(self._project, self._feature).upstream_tip()
        merged = merge_upstream(self._project, self._tracker.head, base)
        if not merged.conflicts:
            self._tracker.push_update(
                merged.tree, base, PullWait("checks", f"{name} is mended, so its checks run again.")
            )
            return
        reason = f"It conflicts with {name} in {', '.join(merged.conflicts)}."
        with self._tracker.editing() as (state, _):
            halt = lifecycle.send_back(state, self._feature, reason, None, merged.conflicts)
        self._tell_of_repair(f"Kept off {name}. {reason}", halt)

    def _pass_on_requests(self, requested: Requested) -> None:
        texts = [describe_request(self._client, review) for review in requested.reviews]
        authors = ", ".join(dict.fromkeys(review.author for review in requested.reviews))
        look = self._look(approved=False)
        with self._tracker.editing() as (state, known):
            state.record(self._feature).work.last_look = look
            known.note_feedback([review.id for review in requested.reviews], f"the review by {authors}")
            lifecycle.request_changes(state, self._feature, "\n\n".join(texts))
        self._journal.emit("decision", self._feature, f"Changes requested on its PR by {authors}")

    def _pass_on_checks(self, red: Red, head: str) -> None:
        feedback = self._project.logs(self._feature).mask(describe_checks(self._client, red.checks))
        names = one_line(", ".join(f"`{check.name}`" for check in red.checks), 200)
        with self._tracker.editing() as (state, known):
            known.note_feedback([head], f"the failure of {names}")
            halt = lifecycle.send_back(state, self._feature, f"{names} failed on GitHub.", feedback)
        self._tell_of_repair(f"{names} failed on GitHub, at {head[:8]}", halt)

    def _tell_of_repair(self, failure: str, halt: Halt | None) -> None:
        self._journal.emit("failure", self._feature, failure)
        if halt:
            self._journal.emit("paused", self._feature, halt.reason, cause=halt.cause)


class Merger:
    """Merges a PR that is ready, or hands it to GitHub's merge queue."""

    def __init__(self, project: Project, client: Client, origin: Origin, tracker: Tracker) -> None:
        self._project = project
        self._client = client
        self._origin = origin
        self._tracker = tracker

    def land(self, pull: Pull, merge: MergeOrder) -> bool:
        """Merge the PR, or bring it up to date first, and say whether it is now on the base.

        Call this only on a fresh ruling of "ready": GitHub lets an administrator merge past the protection.
        """
        repo = self._project.repo
        stale = pull.merge_state in ("BEHIND", "DIRTY")
        # A base that has gained only wrap-ups is not worth another round of checks, unless the protection says so.
        differs = repo.code_changes(pull.head, merge.candidate, self._project.config.features_dir)
        if differs or (stale and not repo.is_ancestor(merge.base, pull.head)):
            reason = f"It is next to merge, once its checks pass with the newest {self._project.base}."
            wait = PullWait("checks", reason, keeps_place=True)
            self._tracker.push_update(f"{merge.candidate}^{{tree}}", merge.base, wait)
            return False
        if stale:
            self._tracker.wait(UNSEEN)
            return False
        try:
            if not pull.has_queue:
                return self._merge(pull, merge)
            self._enqueue(pull)
        except Refused as refusal:
            # If the base has moved, a push won the race, and the queue builds on it.
            if self._origin.fetch(self._project.base) == merge.base:
                self._wait_out(refusal)
        return False

    def _wait_out(self, refusal: Refused) -> None:
        reason = f"GitHub will not merge it: {refusal.cause}"
        # A head that has moved, or a push that GitHub is still taking in: another look sorts both out.
        if refusal.status == 409 or "was modified" in refusal.cause:
            self._tracker.wait(PullWait("checks", reason, keeps_place=True, brief=True))
        else:
            self._tracker.wait(PullWait("forge_rule", reason))

    def _merge(self, pull: Pull, merge: MergeOrder) -> bool:
        title, _, trailers = merge.message.partition("\n\n")
        request = {
            "sha": pull.head,
            "merge_method": self._project.config.merge.method,
            "commit_title": f"{inert(title)} (#{pull.number})",
            "commit_message": trailers,
        }
        merged = MergedPull(self._client.rest("PUT", f"pulls/{pull.number}/merge", request)["sha"], pull.head)
        return note_merge(self._project, self._origin, self._tracker.feature, pull.number, merged)

    def _enqueue(self, pull: Pull) -> None:
        self._client.graphql(_ENQUEUE, id=pull.node, head=pull.head)
        with self._tracker.editing() as (_, known):
            known.enqueued = True
        self._tracker.wait(IN_THEIR_QUEUE)


def dropped_update(project: Project, pull: PullRecord) -> tuple[str, str] | None:
    """Return the PR's last merge of the base and the commit that it brought, if the base has since dropped that."""
    brought = project.repo.resolve(f"{pull.head}^2") if len(pull.heads) > 1 else None
    if brought and not project.repo.is_ancestor(brought, project.base_tip()):
        return pull.heads[-1], brought
    return None


def note_merge(project: Project, origin: Origin, feature: str, number: int, merged: MergedPull) -> bool:
    """Record a merged PR, once the base is seen to have it."""
    origin.fetch(project.base)
    if not project.repo.is_ancestor(merged.commit, project.base_tip()):
        return False
    if not project.repo.resolve(f"{merged.head}^{{commit}}"):
        origin.fetch_pull(number)  # someone added to it before they merged
    with project.state.edit_feature(feature) as record:
        record.merged = merged
    return True
