"""Advances the merge queue: builds candidates, tests them on threads, and moves the base to those that pass."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from filelock import Timeout

from feature_loop.checks.gates import Failure, GateRun, Gates, remember_pass
from feature_loop.checks.passes import code_key
from feature_loop.errors import GitError, RalphError, Stopped, Trouble
from feature_loop.forges import FORGES
from feature_loop.forges.base import MergeOrder
from feature_loop.git.signing import signed
from feature_loop.git.worktrees import CheckoutInTheWay
from feature_loop.landing.forge_worker import ForgeWorker
from feature_loop.landing.landed import landing_message, landing_of, landing_parents, trailers, undoing_of
from feature_loop.landing.queue import (
    Candidate,
    Clash,
    Knowledge,
    Land,
    SendBack,
    Trial,
    Turn,
    awaiting_turn,
    decide,
    red_base_halt,
    starving_halt,
    turn_of,
)
from feature_loop.project.branch import Branch
from feature_loop.project.merging import merge
from feature_loop.project.project import Project
from feature_loop.project.specs import spec_has_changed
from feature_loop.project.surroundings import check_surroundings
from feature_loop.project.taken_issues import taken_issues
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import IN_QUEUE, Halt, MovedOn, pause, stop_the_run
from feature_loop.store.process import Process
from feature_loop.store.state import QueueEntry, State
from feature_loop.text import some

_RETRY_SECONDS = 2  # when the user's checkout is in the way
_OVERTAKEN_TOO_OFTEN = 2
_MOST_TRIES = 3  # at one merge, with the base standing still


@dataclass(frozen=True)
class _Running:
    verdict: Future[GateRun]
    cancel: Cancellation


class Lander:
    """Carries out the queue's decisions. Every run has one; whichever holds the landing lock acts for them all."""

    def __init__(self, project: Project, wake: Callable[[], None]) -> None:
        self._project = project
        self._journal = project.journal
        self._wake = wake
        self._forge = FORGES[project.config.forge](project)
        self.forge_worker = ForgeWorker(project, self._forge, wake)
        self._lock = project.lock("landing")
        self._threads = ThreadPoolExecutor(2 * project.config.merge.depth, thread_name_prefix="trial")
        self._running: dict[Trial, _Running] = {}
        self._base: Candidate | None = None
        self._wanted: Collection[str] = ()
        self._landed: set[str] = set()
        self._built: dict[tuple[str, QueueEntry], Candidate | Clash] = {}
        self._touched: dict[QueueEntry, list[str]] = {}
        self._failures: defaultdict[str, list[Failure]] = defaultdict(list)  # never stored: they may not recur
        self._held_until: dict[QueueEntry, float] = {}
        self._merged: dict[QueueEntry, str] = {}  # the commit that this run landed it as
        self._tries = Counter[tuple[QueueEntry, str]]()  # by entry and base
        self._overtaken = Counter[QueueEntry]()
        self._landing_key: str | None = None  # of the candidate that this run last set out to land

    @property
    def busy(self) -> bool:
        return bool(self._running) or self.forge_worker.busy

    @property
    def holds_lock(self) -> bool:
        return self._lock.is_locked

    def step(self, wanted: Collection[str]) -> None:
        """Do all that can be done without waiting. Entries of other features than `wanted` keep their places."""
        self._wanted = wanted
        if not self._lock.is_locked:
            if not any(entry.feature in wanted for entry in self._project.state.read().queue):
                return
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                return
        self._collect_verdicts()
        while self._advance():
            pass
        if not self.busy:
            self._lock.release()

    def close(self) -> None:
        """End the trials, and give up the queue."""
        for running in self._running.values():
            running.cancel.request()
        self._threads.shutdown()
        self.forge_worker.close()
        self._lock.release()

    def _advance(self) -> bool:
        """Take the queue's next decision, and return whether another may follow at once."""
        state = self._project.state.read()
        if state.ledger.trouble:  # the run is ending
            return False
        base = self._look_at_base()
        for entry in state.queue:
            # A crash came between a merge and its record.
            if entry.feature in self._landed and landing_of(self._project, entry.feature):
                with self._project.state.edit() as fresh:
                    lifecycle.landed(fresh, entry.feature)
                return True
        entries = [entry for entry in state.queue if entry.feature in self._wanted]
        records = [state.record(entry.feature) for entry in entries]
        wake_times = [record.wake_at for record in records if record.cause == "red_base"]
        if any(moment and moment <= time.time() for moment in wake_times):  # time to try a red base again
            self._failures.clear()
        entries = [entry for entry in entries if self._held_until.get(entry, 0) < time.monotonic()]
        waiting = self._awaiting_turn(state, base, entries)
        entries = [entry for entry in entries if entry not in waiting]
        known = Knowledge(state.passes, {key: len(failures) for key, failures in self._failures.items()})
        decision = decide(base, entries, self._build, known, self._project.config.merge.depth)
        if isinstance(decision.action, Land):
            return self._land(decision.action, base.commit, state)
        if isinstance(decision.action, SendBack):
            self._send_back(decision.action)
            return True
        self._keep_running(decision.trials)
        for entry, turn in waiting.items():
            reason = f"It waits for {turn.feature}, whose turn it is to change {some(sorted(turn.paths))}."
            self._report_wait(entry, Halt("behind", reason, turn.until))
        for entry in entries:
            if entry in decision.behind_red_base:
                self._report_wait(entry, red_base_halt(self._project.base))
            elif state.record(entry.feature).cause in ("red_base", "checks", "behind") and not _holds(state, entry):
                self._report_wait(entry, Halt("queue", IN_QUEUE))
        return False

    def _awaiting_turn(self, state: State, base: Candidate, entries: list[QueueEntry]) -> dict[QueueEntry, Turn]:
        now, hold = time.time(), state.ledger.hold
        turns = []
        for feature, record in state.features.items():
            at_limit = record.status == "pending" and hold is not None and hold.until > now
            if feature in self._wanted and not at_limit and (turn := turn_of(feature, record, now)):
                turns.append(turn)

        def clashes(entry: QueueEntry) -> bool:
            return isinstance(self._build(base.commit, entry), Clash)

        # A PR that the forge is already working on goes through.
        return awaiting_turn([entry for entry in entries if not _holds(state, entry)], turns, self._touches, clashes)

    def _touches(self, entry: QueueEntry) -> list[str]:
        if entry not in self._touched:
            with suppress(GitError):  # building it meets the same error
                fork = Branch(self._project, entry.feature).fork_point(entry.commit)
                self._touched[entry] = self._project.repo.changed(fork, entry.commit)
        return self._touched.get(entry, [])

    def _look_at_base(self) -> Candidate:
        """The base as it is now. If that has changed, what was built on it is dropped."""
        tip = self._project.base_tip()
        base = Candidate(tip, code_key(self._project, tip))
        if base != self._base:  # its key changes with a `copy` file too
            self._note_overtaking(base)
            self._base = base
            self._built = {}
            self._landed = set(trailers(self._project.repo, tip))
        return base

    def _note_overtaking(self, base: Candidate) -> None:
        """Tell of entries whose trials someone's commits to the base keep making worthless."""
        own_landings = {built.key for built in self._built.values() if isinstance(built, Candidate)}
        if self._base is None or base.key in (self._base.key, self._landing_key, *own_landings):
            return
        on_trial = {trial.feature for trial in self._running}
        for entry in self._project.state.read().queue:
            if entry.feature in on_trial:
                self._overtaken[entry] += 1
                if self._overtaken[entry] >= _OVERTAKEN_TOO_OFTEN:
                    self._report_wait(entry, starving_halt(self._project.base))

    def _build(self, onto: str, entry: QueueEntry) -> Candidate | Clash:
        if (onto, entry) not in self._built:
            try:
                self._built[onto, entry] = self._apply(onto, entry)
            except GitError:  # the base was rewritten, say; the feature's own process meets the error, and pauses
                return Clash(("its history",))
        return self._built[onto, entry]

    def _apply(self, onto: str, entry: QueueEntry) -> Candidate | Clash:
        """Commit the entry's own change, from its fork point, on top of `onto`."""
        project, repo = self._project, self._project.repo
        branch = Branch(project, entry.feature)
        branch.stack_on(None)  # an entry gets here only once its parents have landed
        merged = merge(project, entry.commit, onto, since=branch.fork_point(entry.commit))
        if merged.conflicts:
            return Clash(merged.conflicts)
        parents = landing_parents(project, entry, onto)
        commit = repo.commit(
            merged.tree, parents, landing_message(self._project, entry.feature, entry.title, entry.commit)
        )
        return Candidate(commit, code_key(project, commit))

    def _keep_running(self, wanted: list[Trial]) -> None:
        """Start these trials, and cancel the others."""
        for trial, running in self._running.items():
            if trial not in wanted:
                running.cancel.request()
        for trial in wanted:
            if trial not in self._running:
                cancel = Cancellation()
                # The base's old pass of a gate that has just failed says nothing of whose fault that is.
                afresh = [] if trial.feature else [failure.gate for seen in self._failures.values() for failure in seen]
                gates = Gates(self._project, trial.feature, cancel)
                verdict = self._threads.submit(gates.trial, trial.commit, afresh=afresh)
                verdict.add_done_callback(lambda _: self._wake())
                self._running[trial] = _Running(verdict, cancel)

    def _collect_verdicts(self) -> None:
        for trial in [trial for trial, running in self._running.items() if running.verdict.done()]:
            try:
                verdict = self._running.pop(trial).verdict.result()
            except Stopped:
                continue
            except Trouble:  # the run ends, and the entry keeps its place
                raise
            except (RalphError, OSError) as error:
                if self._project.repo.was_pruned(trial.commit):
                    self._built = {}
                else:
                    self._note_no_verdict(trial, error)
            else:
                self._note_verdict(trial, verdict)

    def _note_verdict(self, trial: Trial, verdict: GateRun) -> None:
        with self._project.state.edit() as state:
            if trial.feature:
                state.record(trial.feature).work.add_gate_results(verdict.results)
            if verdict.failure is None:
                remember_pass(state, trial.key, verdict)
        if verdict.failure:
            self._failures[trial.key].append(verdict.failure)
        elif flaky := self._failures.pop(trial.key, None):
            self._journal.emit("warning", trial.feature, flaky[0].as_flaky)

    def _note_no_verdict(self, trial: Trial, error: Exception) -> None:
        """Pause the entry whose gates could not be run. A trial of the base is on behalf of the first entry."""
        for entry in self._project.state.read().queue:
            if trial.feature in (None, entry.feature):
                self._pause(entry, f"Its gates could not be run. {error}")
                return

    def _land(self, land: Land, base: str, state: State) -> bool:
        """Move the base to a candidate that has passed. Return whether the queue may have more to do at once."""
        entry = land.entry
        if news := self._news(entry, state):
            with suppress(MovedOn), self._project.state.edit() as fresh:
                lifecycle.require_queued(fresh, entry)
                lifecycle.check_again(fresh, entry.feature)
                self._journal.emit("info", entry.feature, f"{news}; checking it again")
            return True
        earlier = self._merged.get(entry)
        if earlier and self._project.repo.is_ancestor(earlier, base):
            self._pause(entry, f"It was merged as {earlier[:8]}, and yet that does not count as its landing.")
            return True
        self._landing_key = land.candidate.key
        message = landing_message(self._project, entry.feature, entry.title, entry.commit)
        order = MergeOrder(entry, base, land.candidate.commit, message, self._labelled_issue(entry.feature))
        if not self._forge.remote:
            self._merge_here(order)
            return True
        if _holds(state, entry) or self.forge_worker.resting:
            behind = Halt("behind", f"It is in the merge queue, where {entry.feature} waits for the forge.")
            for other in state.queue:
                if other.feature in self._wanted and not _holds(state, other):
                    self._report_wait(other, behind)
        elif not self.forge_worker.busy:
            self.forge_worker.send(lambda: self._merge(order))
        return False

    def _labelled_issue(self, feature: str) -> int | None:
        """Return the issue whose closing stops a feature. One that is redone has none: its first landing closed it."""
        numbers = [number for number, taken in taken_issues(self._project).items() if taken.feature == feature]
        return numbers[0] if numbers and not undoing_of(self._project, feature) else None

    def _news(self, entry: QueueEntry, state: State) -> str | None:
        """Say what has changed since the entry was judged, if anything."""
        if self._project.repo.tip(Branch(self._project, entry.feature).name) != entry.commit:
            return "Its branch moved after approval"
        if spec_has_changed(self._project, entry.feature, state.record(entry.feature).work):
            return "Its spec has changed"
        return None

    def _merge(self, order: MergeOrder) -> None:
        """Have the forge merge, unless a person has rejected or stopped the feature since the queue was read."""
        project, feature = self._project, order.entry.feature
        try:
            with project.state.edit() as state:
                lifecycle.begin_landing(state, order.entry, Process.current())
        except MovedOn:
            return
        merged = False
        try:
            merged = self._forge.merge(order)
        finally:
            with project.state.edit() as state:
                if merged:
                    pull = state.record(feature).merged
                    commit = pull.commit if pull else order.candidate
                    self._merged[order.entry] = commit
                    self._journal.emit("landed", feature, f"Landed on {project.base} as {commit[:8]}", commit=commit)
                    lifecycle.landed(state, feature)
                else:
                    lifecycle.abandon_landing(state, feature)

    def _merge_here(self, order: MergeOrder) -> None:
        entry = order.entry
        try:
            # Only now, since most candidates are built again, and a forge makes its own.
            self._merge(replace(order, candidate=signed(self._project.repo, order.candidate, [order.base])))
            self._built = {}  # the base has moved, or the candidate was pruned
            self._tries[entry, order.base] += 1
            if self._tries[entry, order.base] >= _MOST_TRIES:
                self._pause(entry, f"{self._project.base} did not move in {_MOST_TRIES} tries at the same merge.")
        except CheckoutInTheWay as obstacle:
            self._held_until[entry] = time.monotonic() + _RETRY_SECONDS
            self._report_wait(entry, Halt("checkout", str(obstacle)))
        except RalphError as error:  # the candidate has passed, so the fault is in the user's checkout or machine
            halt = stop_the_run(error)
            with suppress(MovedOn), self._project.state.edit() as state:
                lifecycle.require_queued(state, entry)
                if state.ledger.trouble:  # it has been told of, and the entry keeps its place
                    return
                lifecycle.cannot_land(state, entry.feature, halt)
                state.ledger.trouble = halt.reason
                self._journal.emit("paused", entry.feature, halt.reason, cause=halt.cause)

    def _send_back(self, action: SendBack) -> None:
        entry, base = action.entry, self._project.base
        if isinstance(action.cause, Clash):
            reason = f"It conflicts with {base} in {', '.join(action.cause.paths)}."
            feedback, conflicts = None, action.cause.paths
        else:
            conflicts = ()
            failure = self._failures.pop(action.cause.key)[-1]
            reason = f"Merged with {base}, it fails in a clean checkout. {failure.shortfall.headline}"
            feedback = (
                f"Your branch was merged with the newest {base} and tested in a clean checkout, where it failed, "
                f"though {base} alone passes. That merge is now in your checkout. If you cannot reproduce the failure, "
                f"look for something that the code needs and git does not have, such as an ignored file.\n\n{failure}"
            )
        own_key = code_key(self._project, entry.commit)
        with suppress(MovedOn), self._project.state.edit() as state:
            lifecycle.require_queued(state, entry)
            cured = own_key in state.passes  # it passes as it is, so the trouble is with what has landed since
            halt = lifecycle.send_back(state, entry.feature, reason, feedback, conflicts, cured)
            self._journal.emit("failure", entry.feature, f"Kept off {base}. {reason}")
            if halt:
                self._journal.emit("paused", entry.feature, halt.reason, cause=halt.cause)

    def _pause(self, entry: QueueEntry, reason: str) -> None:
        check_surroundings(self._project, entry.feature)
        with suppress(MovedOn), self._project.state.edit() as state:
            lifecycle.require_queued(state, entry)
            lifecycle.cannot_land(state, entry.feature, pause(reason))
            self._journal.emit("paused", entry.feature, reason, cause="failure")

    def _report_wait(self, entry: QueueEntry, halt: Halt) -> None:
        """Say what an entry waits for, if that is news. It keeps its place."""
        with suppress(MovedOn), self._project.state.edit() as state:
            lifecycle.require_queued(state, entry)
            record = state.record(entry.feature)
            # The forge worker may have set a hold meanwhile, whose own reason then stands.
            on_hold = halt.cause != "red_base" and _holds(state, entry)
            if on_hold:
                return
            is_news = (record.cause, record.reason) != (halt.cause, halt.reason)
            if is_news or (halt.cause == "behind" and record.wake_at != halt.wake_at):
                lifecycle.wait(state, entry.feature, halt, keeps_place=True)
            if is_news:
                self._journal.emit("waiting", entry.feature, halt.reason, cause=halt.cause)


def _holds(state: State, entry: QueueEntry) -> bool:
    """Whether the entry keeps the head of the queue while the forge works on it."""
    pull = state.record(entry.feature).pull
    return pull is not None and pull.holding
