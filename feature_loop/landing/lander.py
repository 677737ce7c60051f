"""Advances the merge queue: builds candidates, tests them on threads, and moves the base to those that pass."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from filelock import Timeout

from feature_loop.backlog.features import branch_name
from feature_loop.checks.gates import Failure, Gates, Verdict, code_key, gist, remember_pass
from feature_loop.errors import GitError, RalphError, Stopped
from feature_loop.forges import FORGES
from feature_loop.forges.base import Merge
from feature_loop.git.worktrees import CheckoutInTheWay
from feature_loop.landing.forge_worker import ForgeWorker
from feature_loop.landing.landed import landing_message, trailers
from feature_loop.landing.queue import RED_BASE_SECONDS, Candidate, Clash, Knowledge, Land, SendBack, Trial, decide
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.process import Process
from feature_loop.store.record import IN_QUEUE, MAX_REPAIRS, Status, WaitingFor
from feature_loop.store.state import QueueEntry, State

_RETRY_SECONDS = 2  # when the user's checkout is in the way


@dataclass(frozen=True)
class _Running:
    verdict: Future[Verdict]
    cancel: Cancellation


def _holds(state: State, entry: QueueEntry) -> bool:
    pull = state.record(entry.feature).pull
    return pull is not None and pull.holding


class Lander:
    """Any ralph process may have one. Whichever holds the landing lock advances everybody's entries."""

    def __init__(self, project: Project, wake: Callable[[], None]) -> None:
        self._project = project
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
        self._failures: defaultdict[str, list[Failure]] = defaultdict(list)  # never stored: they may not recur
        self._held_until: dict[QueueEntry, float] = {}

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
        for running in self._running.values():
            running.cancel.request()
        self._threads.shutdown()
        self.forge_worker.close()
        self._lock.release()

    def _advance(self) -> bool:
        project, state = self._project, self._project.state.read()
        tip = project.base_tip()
        base = Candidate(tip, code_key(project, tip))
        if base != self._base:  # its key changes with a `copy` file too
            self._base, self._built, self._landed = base, {}, set(trailers(project.repo, tip))
        # A crash may have come between a merge and its record.
        if done := next((entry for entry in state.queue if entry.feature in self._landed), None):
            self._leave(done, "pending")
            return True
        waits = (state.record(entry.feature).wake_at for entry in state.queue if entry.feature in self._wanted)
        if any(wake_at and wake_at <= time.time() for wake_at in waits):  # time to try a red base again
            self._failures.clear()
        entries = [entry for entry in state.queue if entry.feature in self._wanted]
        entries = [entry for entry in entries if self._held_until.get(entry, 0) < time.monotonic()]
        known = Knowledge(state.passes, {key: len(failures) for key, failures in self._failures.items()})
        decision = decide(base, entries, self._build, known, project.config.merge.depth)
        if isinstance(decision.action, Land):
            return self._land(decision.action, tip, state)
        if isinstance(decision.action, SendBack):
            self._send_back(decision.action)
        else:
            self._keep_running(decision.trials)
            for entry in entries:
                if entry in decision.behind_red_base:
                    self._report_wait(entry, "red_base", project.red_base_message)
                elif state.record(entry.feature).waiting_for in ("red_base", "checks") and not _holds(state, entry):
                    self._report_wait(entry, "queue", IN_QUEUE)
        return decision.action is not None

    def _build(self, onto: str, entry: QueueEntry) -> Candidate | Clash:
        if (onto, entry) not in self._built:
            repo = self._project.repo
            try:
                merged = repo.merge(onto, entry.commit)
            except GitError:  # the base was rewritten, say; the feature's own loop meets the error again, and pauses
                return Clash(("its history",))
            if merged.conflicts:
                self._built[onto, entry] = Clash(merged.conflicts)
            else:
                message = landing_message(entry.feature, entry.title, entry.commit)
                parents = [onto] if self._project.config.merge.method == "squash" else [onto, entry.commit]
                commit = repo.commit(merged.tree, parents, message)
                self._built[onto, entry] = Candidate(commit, code_key(self._project, commit))
        return self._built[onto, entry]

    def _keep_running(self, wanted: list[Trial]) -> None:
        for trial, running in self._running.items():
            if trial not in wanted:
                running.cancel.request()
        for trial in wanted:
            if trial not in self._running:
                cancel = Cancellation()
                verdict = self._threads.submit(Gates(self._project, trial.feature, cancel).trial, trial.commit)
                verdict.add_done_callback(lambda _: self._wake())
                self._running[trial] = _Running(verdict, cancel)

    def _collect_verdicts(self) -> None:
        for trial in [trial for trial, running in self._running.items() if running.verdict.done()]:
            try:
                verdict = self._running.pop(trial).verdict.result()
            except Stopped:
                continue
            except (RalphError, OSError) as error:
                # No verdict, so neither the feature nor the base is to blame. The base is tried for the first entry.
                queue = self._project.state.read().queue
                if entry := next((entry for entry in queue if trial.feature in (None, entry.feature)), None):
                    self._leave(entry, "paused", f"Its gates could not be run. {error}")
                continue
            with self._project.state.edit() as state:
                if trial.feature:
                    state.record(trial.feature).add_gate_results(verdict.results)
                if verdict.failure is None:
                    remember_pass(state, trial.key, verdict)
            if verdict.failure:
                self._failures[trial.key].append(verdict.failure)
            elif flaky := self._failures.pop(trial.key, None):
                message = f"{flaky[0].headline} It passed on a second try, so it looks flaky."
                self._project.journal.emit("warning", trial.feature, message)

    def _land(self, land: Land, base: str, state: State) -> bool:
        """Whether the queue may have more to do now."""
        project, entry = self._project, land.entry
        if project.repo.tip(branch_name(entry.feature)) != entry.commit:
            self._leave(entry, "pending")
            project.journal.emit("info", entry.feature, "Its branch moved after approval; checking it again")
            return True
        message = landing_message(entry.feature, entry.title, entry.commit)
        merge = Merge(entry, base, land.candidate.commit, message)
        if not self._forge.remote:
            self._merge_here(merge)
        elif _holds(state, entry) or self.forge_worker.resting:
            for other in (e for e in state.queue if e.feature in self._wanted and not _holds(state, e)):
                self._report_wait(
                    other, "checks", f"It is in the merge queue, where {entry.feature} waits for the forge."
                )
        elif not self.forge_worker.busy:
            self.forge_worker.send(lambda: self._merge(merge))
        return not self._forge.remote

    def _merge(self, merge: Merge) -> None:
        project, feature = self._project, merge.entry.feature
        with project.state.edit() as state:
            if merge.entry not in state.queue:  # rejected or stopped since the queue was read
                return
            state.record(feature).lander = Process.current()
        try:
            if self._forge.merge(merge):
                made = project.state.read().record(feature).merged
                project.journal.emit(
                    "landed", feature, f"Landed on {project.base} as {(made.commit if made else merge.candidate)[:8]}"
                )
                self._leave(merge.entry, "pending")
        finally:
            with project.state.edit() as state:
                state.record(feature).lander = None

    def _merge_here(self, merge: Merge) -> None:
        entry = merge.entry
        try:
            self._merge(merge)
        except CheckoutInTheWay as obstacle:
            self._held_until[entry] = time.monotonic() + _RETRY_SECONDS
            self._report_wait(entry, "checkout", str(obstacle))
        except RalphError as error:
            self._leave(entry, "paused", f"The merge failed, and nothing was deleted. {error}")

    def _send_back(self, action: SendBack) -> None:
        entry, base = action.entry, self._project.base
        if isinstance(action.cause, Clash):
            reason, feedback = f"It conflicts with {base} in {', '.join(action.cause.paths)}.", None
        else:
            failure = self._failures.pop(action.cause.key)[-1]
            reason = f"Merged with {base}, it fails in a clean checkout. {gist(str(failure))}"
            feedback = (
                f"Your branch was merged with the newest {base} and tested in a clean checkout, where it failed, "
                f"though {base} alone passes. That merge is now in your checkout. If you cannot reproduce the failure, "
                f"look for something that the code needs and git does not have, such as an ignored file.\n\n{failure}"
            )
        with self._project.state.edit_feature(entry.feature) as record:
            record.send_back(feedback)
        self._project.journal.emit("failure", entry.feature, f"Kept off {base}. {reason}")
        if record.repairs > MAX_REPAIRS:
            self._leave(entry, "paused", f"{reason} {MAX_REPAIRS} repairs have not cured it.")
        else:
            self._leave(entry, "pending")

    def _leave(self, entry: QueueEntry, status: Status, reason: str | None = None) -> None:
        with self._project.state.edit() as state:
            state.dequeue(entry.feature)
            if (record := state.record(entry.feature)).status == "waiting":
                record.settle(status, reason=reason)
        if reason:
            self._project.journal.emit("paused", entry.feature, reason)

    def _report_wait(self, entry: QueueEntry, waiting_for: WaitingFor, reason: str) -> None:
        if self._project.state.read().record(entry.feature).reason != reason:
            with self._project.state.edit() as state:
                # The forge worker may have set a hold meanwhile, whose own reason then stands.
                if entry not in state.queue or (waiting_for != "red_base" and _holds(state, entry)):
                    return
                state.record(entry.feature).settle("waiting", waiting_for, reason)
                if waiting_for == "red_base":
                    state.record(entry.feature).wake_at = time.time() + RED_BASE_SECONDS
            self._project.journal.emit("waiting", entry.feature, reason)
