"""The orchestrator's loop: look, decide, apply."""

import contextlib
import os
import queue
import time
from dataclasses import dataclass

from feature_loop.errors import ExitCode, Stopped, UsageError
from feature_loop.feature.job import Assignment
from feature_loop.git.repo import is_text
from feature_loop.landing.lander import Lander
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store import lifecycle
from feature_loop.store.journal import EventReader
from feature_loop.store.state import Runner, State
from feature_loop.text import count, dollars, some
from orchestrator.board.rows import Row, exit_code, rows_for
from orchestrator.board.scheduler import Plan, Policy, plan
from orchestrator.board.snapshot import Snapshot, Watcher, take_snapshot, with_rowless, with_uncommitted
from orchestrator.run.preflight import base_is_known_green, check_base
from orchestrator.run.registration import registered
from orchestrator.run.signals import kept_awake, stopped_by_signals
from orchestrator.run.supervisor import Crashes, Supervisor, remove_abandoned_trials
from orchestrator.views.base import View

_TICK_SECONDS = 0.25  # for news from other processes; a child's exit wakes the loop at once


@dataclass(frozen=True)
class RunOptions:
    policy: Policy
    wait: bool = True
    allow_red_base: bool = False
    new_run: bool = False


class Run:
    def __init__(self, project: Project, options: RunOptions, snapshot: Snapshot, view: View) -> None:
        if not is_text(str(project.root)):  # a feature loop is told of it in JSON
            raise UsageError(f"The path {project.root} is not UTF-8. Rename the folder. Nothing was started.")
        self._project, self._options, self._view = project, options, view
        self._committed = take_snapshot(project, project.state.read())
        self._snapshot = snapshot
        self._cancel = Cancellation()
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike an Event, safe in a signal handler
        self._supervisor = Supervisor(project, self._wake)
        self._lander = Lander(project, self._wake)
        self._watcher = Watcher(project)
        self._events = EventReader(project.journal)
        self._names: set[str] = set()  # every feature that has been part of this run
        self._others: list[Runner] = []  # the other live runs
        self._reserved: list[str] = []  # the features that those are to start
        self._state = State()  # as of the last look
        self._crashes = Crashes(project)
        self._reported: dict[str, str | None] = {}

    def execute(self) -> ExitCode:
        self._decide()
        entry = registered(self._project, self._options.policy, self._names, self._cancel, self._options.new_run)
        with stopped_by_signals(self._cancel, self._wake), entry, kept_awake(), self._view:
            try:
                with contextlib.suppress(Stopped):
                    remove_abandoned_trials(self._project)
                    self._open()
                    self._loop()
            finally:
                self._supervisor.ask_to_stop(self._supervisor.children)  # so that they and the trials end side by side
                try:
                    self._lander.close()
                finally:
                    self._supervisor.stop_all()
                self._show_events()
            _, rows = self._decide()
        code = ExitCode.INTERRUPTED if self._cancel.requested else exit_code(rows)
        code = ExitCode.FAILED if self._state.ledger.refusal else code
        self._view.finish(rows, code)
        return code

    def _open(self) -> None:
        project, journal = self._project, self._project.journal
        (current, rows), preparing = self._decide(), self._options.policy.prepare
        journal.emit(
            "info",
            None,
            f"{count(len(rows), 'feature')} to {'prepare' if preparing else 'build'} on {project.base}",
            features=len(rows),
        )
        if budget := self._state.ledger.budget_usd:
            journal.emit(
                "info",
                None,
                f"The run's budget is {dollars(budget)}, with {dollars(self._state.ledger.spent_usd)} spent",
            )
        unapproved = [row.id for row in rows if row.id in current.taken and not (row.landed or row.approved)]
        if unapproved and not project.config.merge.auto and not preparing:
            names = some([name for name in current.taken if name in unapproved], 8)
            held = [row.id for row in rows if row.standing.waiting_for == "dependency"]
            until = f" Until then these cannot start: {some(held, 8)}." if held else ""
            review = " or a review" if project.config.forge == "github" else ""
            journal.emit("info", None, f"Without --auto-merge, {names} will wait for `ralph approve`{review}.{until}")
        if not project.config.gates:
            journal.emit("warning", None, "ralph.yaml names no gates, so nothing that the agent builds is checked")
        needs_agent = any(row.standing.ready and row.id not in self._snapshot.landed for row in rows)
        if needs_agent and not self._options.allow_red_base and not base_is_known_green(project):
            journal.emit("info", None, f"Checking that {project.base} passes in a clean checkout")
            self._show(rows)
            check_base(project, self._cancel)

    def _loop(self) -> None:
        woken, rows = True, list[Row]()
        while not self._cancel.requested:
            checkout_news = self._look_at_checkout(rows)
            if self._watcher.state_or_base_changed() or woken or checkout_news or self._overdue(rows):
                current, rows = self._step()
                if self._state.ledger.refusal or not self._worth_staying(current):
                    return
            self._show(rows)
            woken = self._sleep()

    def _step(self) -> tuple[Plan, list[Row]]:
        self._crashes.attend_to(self._supervisor.exited())
        self._lander.forge_worker.collect()  # before the look, which then has all of its news
        current, rows = self._dispatch(*self._decide())  # first, so that no slot stands empty while the queue moves
        state = self._state
        self._lander.forge_worker.poll(state, [name for name in current.taken if name not in self._reserved])
        if state.queue or self._lander.holds_lock:
            going = (name for name, f in self._snapshot.features.items() if f.row.status in ("pending", "in_progress"))
            self._lander.step({*current.taken, *filter(self._others_have, going)})
            if self._project.state.read() != state:
                current, rows = self._dispatch(*self._decide())
        self._report_holds(rows)
        return current, rows

    def _dispatch(self, current: Plan, rows: list[Row]) -> tuple[Plan, list[Row]]:
        if not self._snapshot.branched.issuperset(current.start):  # the user may have begun to edit one since
            self._snapshot = with_uncommitted(self._project, self._committed)
            current, rows = self._decide()
        self._supervisor.ask_to_stop(self._supervisor.children.keys() - current.taken)
        peers = min(self._options.policy.slots, len(current.taken)) + len(self._others)
        for name in () if self._state.ledger.refusal else current.start:
            feature = self._snapshot.features[name]
            self._supervisor.start(
                Assignment(
                    self._project.settings, name, feature.title, feature.row.id, peers, self._options.policy.prepare
                )
            )
        return current, rows

    def _decide(self) -> tuple[Plan, list[Row]]:
        # The state is read before git, so a feature that it calls complete is complete in the snapshot too.
        self._state = state = self._project.state.read()
        try:
            committed = take_snapshot(self._project, state, self._committed)
        except UsageError as error:  # someone committed a broken index; go on with the last good one
            committed = self._committed
            self._report(None, str(error))
        if committed is not self._committed:
            self._committed, self._snapshot = committed, with_uncommitted(self._project, committed)
        lifecycle.forget_the_dead(state)  # in this copy only
        self._others = [r for r in state.runners if r.process.pid != os.getpid()]
        self._snapshot, policy = with_rowless(self._snapshot, state.features), self._options.policy
        self._reserved = [name for r in self._others if r.single and not policy.single for name in r.features or ()]
        ours = self._supervisor.children
        current = plan(self._snapshot, state.features, policy, time.time(), ours, self._reserved, state.ledger.hold)
        self._names.update(current.taken)
        in_file_order = [name for name in self._snapshot.features if name in self._names]
        return current, rows_for(in_file_order, self._snapshot, state, current)

    def _worth_staying(self, current: Plan) -> bool:
        if self._supervisor.children or self._lander.forge_worker.busy:
            return True
        for name in current.taken:
            standing, record = current.standings[name], self._state.features.get(name)
            # One that is ready, and was not started, is another run's to start. That run may want an approval first.
            imminent = standing.ready and not (record and record.waiting_for == "approval")
            if imminent or standing.status == "running" or standing.waiting_for == "queue":
                return True
            if self._options.wait and (standing.ready or standing.waiting_for not in (None, "dependency")):
                return True
        return self._options.wait and self._dependency_in_other_hands(current)

    def _dependency_in_other_hands(self, current: Plan) -> bool:
        waiting = (name for name in current.taken if current.standings[name].waiting_for == "dependency")
        required = {needed for name in waiting for needed in self._snapshot.features[name].requires}
        hopeful = ("pending", "running", "waiting", "needs_input")
        return any(current.standings[name].status in hopeful and self._others_have(name) for name in required)

    def _others_have(self, name: str) -> bool:
        return any(runner.features is None or name in runner.features for runner in self._others)

    def _overdue(self, rows: list[Row]) -> bool:
        """Whether something has changed that leaves no trace on disk: a time has come, or a process has died."""
        for row in rows:
            if row.standing.until and row.standing.until <= time.time():
                return True
            if row.standing.status == "running" and row.id not in self._supervisor.children and not row.record.alive:
                return True
            if row.standing.waiting_for == "queue" and not self._lander.busy:  # another process has the queue
                return True
        return self._lander.forge_worker.due or not all(runner.process.find() for runner in self._others)

    def _look_at_checkout(self, rows: list[Row]) -> bool:
        waiting = [row for row in rows if row.standing.waiting_for == "checkout"]
        if not waiting or not self._watcher.checkout_due():
            return False
        self._snapshot = with_uncommitted(self._project, self._committed)
        if any(row.record.wake_at for row in waiting) and self._watcher.checkout_changed():
            with self._project.state.edit() as state:
                for record in state.features.values():
                    if record.waiting_for == "checkout" and record.wake_at:
                        record.wake_at = time.time()
        return True

    def _report_holds(self, rows: list[Row]) -> None:
        """Say once why the backlog holds a feature back. A feature loop reports its own waits."""
        for row in rows:
            if row.standing.faulty or (row.standing.waiting_for == "checkout" and row.record.status == "pending"):
                self._report(row.id, row.standing.reason or "")

    def _report(self, feature: str | None, message: str) -> None:
        if self._reported.get(feature or "") != message:
            self._reported[feature or ""] = message
            self._project.journal.emit("warning", feature, message)

    def _show(self, rows: list[Row]) -> None:
        self._show_events()
        self._view.update(rows)

    def _show_events(self) -> None:
        for event in self._events.new_events():
            if event.feature is None or event.feature in self._names or event.type == "landed":
                self._view.event(event)

    def _wake(self) -> None:
        self._alarm.put(None)

    def _sleep(self) -> bool:
        try:
            self._alarm.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return False
        return True
