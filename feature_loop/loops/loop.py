"""One free-standing loop at work: what each kind needs at hand, and its one way to call the agent."""

import os
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Unpack

from feature_loop.agents.base import Request
from feature_loop.checks.gates import Gates
from feature_loop.config import Step
from feature_loop.engine import budget
from feature_loop.engine.call import Attempt, Call, Reply, call_agent
from feature_loop.engine.prompts import render
from feature_loop.errors import ExitCode, Stopped, UsageError
from feature_loop.events import Facts, Kind
from feature_loop.loops.workplace import InPlace, OwnWorktree, Place, read_file
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation, CommandFailed
from feature_loop.store.lifecycle import STOPPED, Halt
from feature_loop.store.loop_state import LoopState, LoopStatus, LoopStore, Stage
from feature_loop.text import clip

_BUDGET_SPENT = "Its budget is spent. Carry on with a higher --budget."
_RECALLED = 3  # iterations that a prompt tells of
_LOOKING: tuple[Step, ...] = ("review", "check", "reflect")  # steps that may change nothing
_TEMPLATES: dict[Step, str] = {"plan": "loop_plan", "fix": "loop", "replan": "loop", "review": "loop_review"}


@dataclass
class Ending(Exception):
    """How a loop ends. It is raised for an end short of complete."""

    status: LoopStatus
    exit_reason: str
    reason: str
    code: ExitCode = ExitCode.FAILED


class Loop:
    def __init__(self, project: Project, state: LoopState, hooks: str | None, cancel: Cancellation) -> None:
        self.project, self.state, self.settings, self.cancel = project, state, state.config, cancel
        self.name = name = state.loop_id
        self.review_threshold = state.config.review_threshold or project.config.review.threshold
        # Whether its last process died or failed, perhaps before it had seen what the last call did.
        self.was_cut_short = state.exit_reason in ("interrupted", "error") and state.reason != STOPPED
        self.store = LoopStore(project.root)
        self.gates = Gates(project, name, cancel)
        self.place: Place = (
            OwnWorktree(project, name, state.branch, cancel)
            if state.branch
            else InPlace(project, name, self.store.root / name / "box")
        )
        self._hooks = hooks

    def open(self) -> None:
        if failure := self.place.open(self.gates):
            raise UsageError(f"{failure}\n\nCorrect `setup` in ralph.yaml.")
        if (first := self.state.first_snapshot) and not self.state.branch:
            now = self.snapshot()
            try:
                self.place.changed(first, now)
            except CommandFailed:
                self.state.first_snapshot = now
                self.emit("warning", "Its first snapshot is gone, so changed files are counted from now")

    def save(self) -> None:
        self.store.save(self.state)

    def emit(self, kind: Kind, message: str, **facts: Unpack[Facts]) -> None:
        self.project.journal.emit(kind, self.name, message, **facts)

    def enter(self, stage: Stage) -> None:
        self.state.stage = stage
        self.save()

    def snapshot(self) -> str:
        return self.place.snapshot("changes between calls")

    def read(self, path: str) -> str:
        return read_file(self.place.sandbox, path)

    def sleep(self, seconds: float) -> None:
        if not self.cancel.sleep(seconds):
            raise Stopped

    def ask(self, step: Step, **context: object) -> Attempt:
        """One call that the provider let through. Its own trouble is waited out, and costs no iteration."""
        prompt = render(self.project.root, _TEMPLATES.get(step, step), {**self._context(step), **context})
        before = self.snapshot()
        self.state.first_snapshot = self.state.first_snapshot or before
        while True:
            call = self._admitted(step, prompt)
            try:
                reply = self._call(call)
            finally:
                changed = self._note_changes(before, self.place.snapshot(f"{step}, call {call.number}"))
            if not reply.outcome.fault:
                break
            self._wait_out(budget.note_fault(self.state.ledger, reply.outcome.fault, time.time()))
        if (attempt := Attempt.of(call, reply, before, changed)).capped:  # which is no failure of the work
            raise Ending("paused", "budget", _BUDGET_SPENT)
        return attempt

    def _admitted(self, step: Step, prompt: str) -> Call:
        state, cap = self.state, None
        while not self.cancel.requested:
            try:
                cap = budget.reserve(state.ledger, state, self.name, self.project.config.limits, 1, time.time())
                break
            except Halt as halt:
                self._wait_out(halt)
        else:
            raise Stopped
        state.calls += 1
        self.save()
        self.emit("call", f"Call {state.calls}: {step}", step=step)
        env = {"RALPH_STEP": step, "RALPH_LOOP": self.name, "RALPH_ITERATION": str(state.calls)}
        return Call(self.name, state.calls, step, prompt, env, cap, self._request(step), state.folder)

    def _request(self, step: Step) -> Request:
        """Only the calls that do the work end with a status block, so only they get the default hooks."""
        settings, working = self.settings, step in ("loop", "fix", "replan")
        parts = [render(self.project.root, "loop_system", {"settings": settings}) if working else None]
        return Request(
            system_prompt="\n\n".join(filter(None, [*parts, settings.append_system_prompt])) or None,
            hooks=self._hooks if working or settings.hooks_file else None,
            skip_permissions=settings.skip_permissions,
            read_only=step in _LOOKING and not self.state.branch,
        )

    def _call(self, call: Call) -> Reply:
        with self.place.scratch() if call.step in _LOOKING else nullcontext():
            reply = call_agent(self.project, self.place.sandbox, call, self.cancel)
            if presumed := budget.book(self.state.ledger, self.state, self.name, reply.outcome, reply.worked):
                self.emit("warning", budget.presumption(presumed))
            self.save()
        if self.cancel.requested and reply.outcome.error:  # one that ended by itself just in time is judged first
            raise Stopped
        return reply

    def _wait_out(self, halt: Halt) -> None:
        if halt.wake_at is None:
            if halt.cause == "budget_spent":
                raise Ending("paused", "budget", _BUDGET_SPENT)
            raise Ending("paused", "provider_refused", halt.reason)
        self.state.rate_limit_hit, self.state.reason = True, halt.reason
        self.save()
        self.emit("waiting", halt.reason, cause=halt.cause)
        while (left := halt.wake_at - time.time()) > 0:  # by the wall clock, which goes on while the machine sleeps
            self.sleep(min(left, 5))
        self.state.reason = None

    def _note_changes(self, before: str, after: str) -> list[str]:
        first = self.state.first_snapshot or before
        changed = self.place.changed(before, after)
        if changed:
            self.state.files_modified = len(changed if first == before else self.place.changed(first, after))
        return changed

    def _context(self, step: Step) -> dict[str, object]:
        state, config = self.state, self.project.config
        return {
            "step": step,
            "task": state.task,
            "kind": state.kind,
            "file": state.file and os.path.relpath(self.project.root / state.file, self.project.root / state.folder),
            "in_place": not state.branch,
            "iteration": state.current_iteration + 1,
            "recent": [f"{past.number}. {past.summary}" for past in state.iterations[-_RECALLED:] if past.summary],
            "feedback": state.feedback and clip(state.feedback, 12_000),
            "learnings": self.project.learnings(),
            "gates": config.gates,
            "settings": self.settings,
            "minutes": f"{config.limits.timeout_minutes:g}",
            "fork_point": state.fork and state.fork[:12],
            "current": None,
        }
