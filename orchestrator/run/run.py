"""A run of the backlog: look at the state and git, plan, start what is ready, and repeat."""

import contextlib
import os
import queue
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

from feature_loop.checks.passes import dead_glob_warnings
from feature_loop.errors import ExitCode, Stopped
from feature_loop.feature.job import Assignment
from feature_loop.forges import FORGES
from feature_loop.landing.lander import Lander
from feature_loop.landing.unapproved import wake_conflicting
from feature_loop.project.branch import Branch
from feature_loop.project.chosen_agent import choice_warnings
from feature_loop.project.project import Project
from feature_loop.sandboxes.backend import held_if_free
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store import lifecycle
from feature_loop.store.journal import EventReader
from feature_loop.store.state import State
from feature_loop.text import count, dollars, some
from orchestrator.board.rows import Row, exit_code, rows_for
from orchestrator.board.scheduler import Policy, plan
from orchestrator.board.snapshot import Snapshot, Watcher
from orchestrator.run.claiming import Claimer
from orchestrator.run.issues import IssueDesk, IssueWorker
from orchestrator.run.look import Backlog, Look
from orchestrator.run.preflight import base_is_known_green, check_base
from orchestrator.run.registration import registered
from orchestrator.run.signals import kept_awake, stopped_by_signals
from orchestrator.run.supervisor import Crashes, Supervisor, remove_abandoned_trials
from orchestrator.views.base import View

_TICK_SECONDS = 0.25  # for news from other processes; a child's exit wakes the run at once


@dataclass(frozen=True)
class RunOptions:
    """What the command line asks of a run."""

    policy: Policy
    wait: bool = True
    allow_red_base: bool = False
    new_run: bool = False

    @classmethod
    def from_flags(cls, policy: Policy, flags: Mapping[str, bool]) -> Self:
        return cls(policy, not flags["no_wait"], flags["allow_red_base"], flags["new_run"])

    def awaits_issues(self, project: Project) -> bool:
        """Whether the run stays for issues that are yet to be labelled, and so ends only when it is stopped."""
        return bool(project.config.issues) and self.wait and self.policy.only is None and not self.policy.prepare


class Run:
    """Starts each feature's process when it is ready, and moves the merge queue, until nothing is left to wait for."""

    def __init__(
        self, project: Project, options: RunOptions, snapshot: Snapshot, view: View, desk: IssueDesk | None
    ) -> None:
        self._project = project
        self._options = options
        self._view = view
        self._backlog = Backlog(project, snapshot, warn=partial(self._warn_once, None))
        self._cancel = Cancellation()
        self._alarm: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike an Event, safe in a signal handler
        self._supervisor = Supervisor(project, self._wake)
        self._lander = Lander(project, self._wake)
        self._issues = IssueWorker(project, desk, self._wake) if desk else None
        self._held: set[str] = set()  # the features whose processes are being stopped for an issue or a teammate
        self._claimer = Claimer(project, options.policy.prepare, self._wake)
        self._watcher = Watcher(project)
        self._events = EventReader(project.journal)
        self._crashes = Crashes(project)
        self._base_seen: str | None = None
        self._names: set[str] = set()  # every feature that has been part of this run
        self._warned: dict[str | None, str] = {}  # the last warning, by feature

    def execute(self) -> ExitCode:
        """See the run through, and return its exit code."""
        self._look()  # learns the names to register
        entry = registered(self._project, self._options.policy, self._names, self._cancel, self._options.new_run)
        with stopped_by_signals(self._cancel, self._wake), entry, kept_awake(), self._view:
            try:
                with contextlib.suppress(Stopped):
                    remove_abandoned_trials(self._project)
                    first = self._look()
                    self._announce(first)
                    self._check_base(first)
                    self._work()
            finally:
                self._wind_down()
            last = self._look()
        if last.state.ledger.stops_runs:
            code = ExitCode.FAILED
        elif self._cancel.requested:
            code = ExitCode.INTERRUPTED
        else:
            code = exit_code(last.rows)
        self._view.finish(last.rows, code)
        return code

    def _announce(self, look: Look) -> None:
        """Say what the run is to do, and what it will wait for."""
        project = self._project
        journal = project.journal
        preparing = self._options.policy.prepare
        total = len(look.rows)
        verb = "prepare" if preparing else "build"
        journal.emit("info", None, f"{count(total, 'feature')} to {verb} on {project.base}", features=total)
        if project.config.issues and self._options.awaits_issues(project):
            label = project.config.issues.label
            journal.emit("info", None, f"The run stays for issues labelled `{label}`. To end it: ralph stop")
        ledger = look.state.ledger
        if ledger.budget_usd:
            budget = f"The run's budget is {dollars(ledger.budget_usd)}, with {dollars(ledger.spent_usd)} spent"
            journal.emit("info", None, budget)
        if ledger.budget_tokens:
            budget = f"The run's budget is {ledger.budget_tokens:,} tokens, with {ledger.spent_tokens:,} spent"
            journal.emit("info", None, budget)
        for warning in choice_warnings(project, look.plan.taken):
            journal.emit("warning", None, warning)
        lacking_approval = {
            row.id for row in look.rows if not (row.landed or row.approved or row.standing.cause == "undone")
        }
        unapproved = [name for name in look.own if name in lacking_approval]
        if unapproved and not project.config.merge.auto and not preparing:
            names = some(unapproved, 8)
            held = [row.id for row in look.rows if row.standing.waiting_for == "dependency"]
            until = f" Until then these cannot start: {some(held, 8)}." if held and not project.config.stack else ""
            approval = FORGES[project.config.forge].approval
            journal.emit("info", None, f"Without --auto-merge, {names} will wait for {approval}.{until}")
        if not project.config.gates:
            journal.emit("warning", None, "ralph.yaml names no gates, so nothing that the agent builds is checked")
        for warning in dead_glob_warnings(project.repo, project.config, project.base_tip()):
            journal.emit("warning", None, warning)

    def _check_base(self, look: Look) -> None:
        """Run the gates on the base, if the agent is about to build on it and it is not known to pass."""
        project = self._project
        needs_agent = any(row.standing.ready and row.id not in look.snapshot.landed for row in look.rows)
        needs_agent = needs_agent or self._options.awaits_issues(project)
        if needs_agent and not self._options.allow_red_base and not base_is_known_green(project):
            project.journal.emit("info", None, f"Checking that {project.base} passes in a clean checkout")
            self._show(look.rows)
            check_base(project, self._cancel)

    def _work(self) -> None:
        """Take a step whenever there is news, until the run is cancelled or has nothing to stay for."""
        look: Look | None = None
        woken = redoing = False
        while not self._cancel.requested:
            checkout_news = look is not None and self._look_at_checkout(look.rows)
            changed = self._watcher.state_or_base_changed()
            if look is None or changed or woken or redoing or checkout_news or self._overdue(look):
                redoing = self._redo_under_way()  # its feature is stopped for a moment, and will then be ready
                look = self._step()
                redoing = redoing or self._redo_under_way()
                if look.state.ledger.stops_runs or not (redoing or self._worth_staying(look)):
                    return
            if self._issues:
                self._issues.tend()
            self._show(look.rows)
            woken = self._sleep()

    def _redo_under_way(self) -> bool:
        with held_if_free(self._project.lock("redo")) as free:
            return not free

    def _wind_down(self) -> None:
        self._supervisor.ask_to_stop(self._supervisor.children)  # first, so that they and the trials end side by side
        try:
            self._lander.close()
        finally:
            self._supervisor.stop_all()
        if self._project.state.read().ledger.trouble:
            with self._project.state.edit() as state:
                lifecycle.excuse_false_starts(state)
        if self._issues:
            self._issues.finish(self._cancel)
        self._show_events()

    def _step(self) -> Look:
        """Start what is ready, poll the forge, and move the merge queue."""
        self._crashes.attend_to(self._supervisor.exited())
        self._shelve_held()
        self._lander.forge_worker.collect()  # before the look, which then has all of its news
        self._claimer.collect()
        look = self._dispatch(self._look())  # first, so that no slot stands empty while the queue moves
        self._lander.forge_worker.poll(look.state, [name for name in look.own if name not in look.reserved])
        if look.state.queue or self._lander.holds_lock:
            self._lander.step({name for name in look.landable() if self._claimer.may_land(look.snapshot, name)})
            state = self._project.state.read()
            if state != look.state:
                look = self._dispatch(self._look(state))
        if self._unstack(look) or look.snapshot.base != self._base_seen:
            self._base_seen = look.snapshot.base
            if wake_conflicting(self._project, look.state, look.own):
                look = self._dispatch(self._look())
        self._claimer.step(look.snapshot, look.state, {*look.plan.start, *self._supervisor.children})
        self._report_holds(look.rows)
        self._widen_budget(look)
        return look

    def _shelve_held(self) -> None:
        for name in self._held - self._supervisor.children.keys():
            self._held.remove(name)
            with contextlib.suppress(lifecycle.MovedOn), self._project.state.edit() as state:
                lifecycle.shelve(state, name)

    def _widen_budget(self, look: Look) -> None:
        """Enter the features that have joined the run in its ledger, or a restart would forget what they spent."""
        if set(look.plan.taken) - set(look.state.ledger.features):
            with self._project.state.edit() as state:
                state.ledger.features = list(dict.fromkeys([*state.ledger.features, *look.plan.taken]))

    def _dispatch(self, look: Look) -> Look:
        """Start and stop features' processes as the plan says, and return the look that was acted on."""
        starts_new_feature = not look.snapshot.branched.issuperset(look.plan.start)
        if starts_new_feature and self._backlog.reread_checkout():  # the user may have begun to edit it
            look = self._look()
        self._supervisor.ask_to_stop(self._supervisor.children.keys() - look.own)
        self._held |= self._supervisor.children.keys() & {*look.snapshot.holds, *look.snapshot.elsewhere}
        if look.state.ledger.stops_runs:
            return look
        policy = self._options.policy
        peers = min(policy.slots, len(look.plan.taken)) + len(look.others)
        for name in look.plan.start:
            if not self._claimer.may_start(look.snapshot, name):
                continue
            feature = look.snapshot.features[name]
            assignment = Assignment(
                self._project.settings,
                name,
                feature.title,
                feature.row.id,
                peers,
                policy.prepare,
                requires=tuple(feature.requires),
                parents=look.plan.parents.get(name, {}),
            )
            self._supervisor.start(assignment)
        return look

    def _unstack(self, look: Look) -> bool:
        """Make the base the upstream of each waiting proposal whose parents have all landed. True if there was one."""
        found = False
        for row in look.rows:
            if row.record.work.built_on and row.standing.cause == "approval" and not look.snapshot.unmet(row.id):
                branch = Branch(self._project, row.id)
                found = found or branch.is_stacked
                branch.stack_on(None)
        return found

    def _look(self, state: State | None = None) -> Look:
        """Plan from git and the state, which is read unless it is given. What the plan takes joins the run's names."""
        # The state is read before git, so a feature that it calls complete is complete in the snapshot too.
        state = state or self._project.state.read()
        snapshot = self._backlog.refresh(state)
        lifecycle.forget_the_dead(state)  # in this copy only
        policy = self._options.policy
        others = [runner for runner in state.runners if runner.process.pid != os.getpid()]
        reserved: list[str] = []
        if not policy.single:
            reserved = [name for runner in others if runner.single for name in runner.features or ()]
        ours = self._supervisor.children
        current = plan(snapshot, state.features, policy, time.time(), ours, reserved, state.ledger.hold)
        self._names.update(current.taken)
        in_file_order = [name for name in snapshot.features if name in self._names]
        return Look(state, snapshot, current, rows_for(in_file_order, snapshot, state, current), others, reserved)

    def _worth_staying(self, look: Look) -> bool:
        """Whether any work is under way, or is waited for."""
        if self._supervisor.children or self._lander.forge_worker.busy or self._options.awaits_issues(self._project):
            return True
        if self._claimer.pushing:
            return True
        if self._claimer.stuck and not self._options.wait:
            return False
        for name in look.own:
            standing = look.plan.standings[name]
            record = look.state.features.get(name)
            # One that is ready, and was not started, is another run's to start. That run may want an approval first.
            imminent = standing.ready and not (record and record.waiting_for == "approval")
            if imminent or standing.status == "running" or standing.waiting_for == "queue":
                return True
            if self._options.wait and (standing.ready or standing.waiting_for not in (None, "dependency", "redo")):
                return True
        return self._options.wait and look.dependency_in_other_hands()

    def _overdue(self, look: Look) -> bool:
        """Whether something has changed that leaves no trace on disk: a time has come, or a process has died."""
        for row in look.rows:
            if row.standing.until and row.standing.until <= time.time():
                return True
            if row.standing.status == "running" and row.id not in self._supervisor.children and not row.record.alive:
                return True
            if row.standing.waiting_for == "queue" and not self._lander.busy:  # another process has the queue
                return True
        polls_due = self._lander.forge_worker.due or self._claimer.due
        return polls_due or not all(runner.process.find() for runner in look.others)

    def _look_at_checkout(self, rows: list[Row]) -> bool:
        """Look at the user's files now and then, while a feature waits on them. Return whether it looked."""
        waiting = [row for row in rows if row.standing.waiting_for == "checkout"]
        if not waiting or not self._watcher.checkout_due():
            return False
        self._backlog.reread_checkout()
        if any(row.record.wake_at for row in waiting) and self._watcher.checkout_changed():
            with self._project.state.edit() as state:
                lifecycle.hasten(state, "checkout", time.time())
        return True

    def _report_holds(self, rows: list[Row]) -> None:
        """Say once why the backlog holds a feature back. A feature's process reports its own waits."""
        for row in rows:
            awaits_commit = row.standing.waiting_for == "checkout" and row.record.status == "pending"
            if row.standing.faulty or row.standing.cause == "withdrawn" or awaits_commit:
                self._warn_once(row.id, row.standing.reason or "")
            elif (other := row.standing.elsewhere) and row.record.started_at:
                self._warn_once(row.id, f"It {other.aside}, so it goes no further here. The work here is kept.")

    def _warn_once(self, feature: str | None, message: str) -> None:
        if self._warned.get(feature) != message:
            self._warned[feature] = message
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
        """Wait for one tick, and return whether something woke the run before it was over."""
        try:
            self._alarm.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            return False
        return True
