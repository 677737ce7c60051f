"""One free-standing loop at work: what each kind needs at hand, and its one way to call the agent."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal, Unpack

from feature_loop.agents.base import Request
from feature_loop.checks.auditing import apply_rules
from feature_loop.checks.gates import Gates, command_seconds
from feature_loop.checks.review import Detail, get_review, write_result
from feature_loop.config import Step
from feature_loop.engine.budget import Account
from feature_loop.engine.call import Attempt, Call, Caller, Reply, make_call
from feature_loop.engine.prompts import render
from feature_loop.errors import ExitCode, Stopped, UsageError
from feature_loop.events import Facts, Kind
from feature_loop.loops.workplace import InPlace, OwnWorktree, Place, read_file
from feature_loop.project.kept import listed
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation, CommandFailed, Sandbox
from feature_loop.store.lifecycle import Halt
from feature_loop.store.loop_state import LoopStage, LoopState, LoopStatus, LoopStore
from feature_loop.text import clip

_BUDGET_SPENT = "Its budget is spent. Carry on with a higher --budget."
_TOKENS_SPENT = "Its budget of tokens is spent. Carry on with a higher --budget-tokens."
_RECALLED = 3  # iterations that a prompt tells of
_LOOKING: tuple[Step, ...] = ("review", "check", "reflect")  # steps that may change nothing
_FEWER_RUN = ("test-deleted", "test-skipped", "runner-settings")  # the rules whose findings lower the count
_TEMPLATES: dict[Step, str] = {"plan": "loop_plan", "fix": "loop", "replan": "loop", "review": "loop_review"}


@dataclass
class LoopEnd(Exception):
    """How a loop ends. It is raised for an end short of complete."""

    status: LoopStatus
    exit_reason: str
    reason: str
    code: ExitCode = ExitCode.FAILED


class Loop(Caller):
    """A running loop. Its account is in its own state file, and its place saves its work."""

    def __init__(self, project: Project, state: LoopState, hooks: str | None, cancel: Cancellation) -> None:
        super().__init__(project, cancel, {"RALPH_LOOP": state.loop_id}, folder=state.folder)
        self.state = state
        self.settings = state.config
        self.name = name = state.loop_id
        self.review_threshold = state.config.review_threshold or project.config.review.threshold
        # Whether its last process died or failed, perhaps before it had seen what the last call did.
        self.was_cut_short = state.crashed or state.exit_reason == "error"
        self.store = LoopStore(project.root)
        self.gates = Gates(project, name, cancel)
        self.place: Place = (
            OwnWorktree(project, name, state.branch, cancel)
            if state.branch
            else InPlace(project, name, self.store.box(name))
        )
        self._hooks = hooks
        self._before = ""  # the snapshot before the call under way
        self._changed: list[str] = []  # since then

    def open(self) -> None:
        """Get its place ready."""
        state = self.state
        if state.audit and self.was_cut_short:  # what has changed since may be the agent's doing
            state.audit.last = None
        if failure := self.place.open(self.gates):
            raise UsageError(f"{failure}\n\nCorrect `setup` in ralph.yaml.", failure.headline)
        if state.first_snapshot and not state.branch:
            now = self.snapshot()
            try:
                self.place.changed(state.first_snapshot, now)
            except CommandFailed:
                state.first_snapshot = now
                if state.audit and state.audit.start:
                    state.audit.start, state.audit.last = now, None
                self.emit("warning", "Its first snapshot is gone, so changed files are counted and audited from now")
        if self.place.kept and state.audit and state.audit.accepted:
            self.place.kept.allow(state.audit.accepted)
            self.snapshot()
        self._excuse_the_users_edits()

    def save(self) -> None:
        self.store.save(self.state)

    def emit(self, kind: Kind, message: str, **facts: Unpack[Facts]) -> None:
        self.project.journal.emit(kind, self.name, message, **facts)

    def enter(self, stage: LoopStage) -> None:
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
        """Make one call that the provider lets through. Its trouble is waited out, and costs no iteration."""
        prompt = render(self.project.root, _TEMPLATES.get(step, step), {**self._context(step), **context})
        if step not in _LOOKING:
            self._begin_audit()
            self.stop_if_it_insists()
            if self.place.kept:
                self.place.kept.mark_told()
        self._before = self.snapshot()
        self.state.first_snapshot = self.state.first_snapshot or self._before
        while True:
            try:
                reply = make_call(self, step, prompt, self._request(step))
            except Halt as halt:
                self._wait_out(halt)
                continue
            if self.cancel.requested and reply.outcome.error:  # one that ended by itself just in time is judged first
                raise Stopped
            if reply.halt:
                self._wait_out(reply.halt)
            elif reply.capped:  # which is no failure of the work
                raise LoopEnd("paused", "budget", _BUDGET_SPENT)
            else:
                return Attempt.of(reply, self._before, self._changed)

    def stop_if_it_insists(self) -> None:
        """End the loop if the agent has again committed what was held back, so that a person decides."""
        kept, audit = self.place.kept, self.state.audit
        if not (kept and audit and (insisted := kept.insisted())):
            return
        kept.mark_told()  # to carry on without accepting is to refuse
        audit.shown = [item.place for item in insisted]
        reason = "The agent insists on files that were held back. To allow them, carry on with --accept-findings."
        raise LoopEnd("paused", "held_back", f"{reason}\n{listed(insisted)}", ExitCode.NEEDS_PERSON)

    def review(self, step: Literal["review", "check"], **context: object) -> list[Detail]:
        """Get a review of the change, or of its keeping to the project's rules. The worst finding comes first."""
        problems: list[str] = []

        def ask(problem: str | None) -> Attempt:
            return self.ask(step, feedback=problem, **context)

        def reject(problem: str) -> None:
            problems.append(problem)
            self.emit("failure", f"The {step} does not count. {problem}", step=step)
            if len(problems) >= self.project.config.limits.max_failures:
                raise LoopEnd("failed", "review_failed", f"No {step} could be had. {problem}")

        findings = get_review(ask, reject).findings([])
        write_result(self.store.root / self.name, f"{self.name}-{self.state.calls}", findings, self.review_threshold)
        return findings

    @contextmanager
    def account(self, answered: tuple[Step, Reply] | None = None) -> Iterator[Account]:
        yield Account(self.name, self.state.ledger, self.state)
        self.save()

    @contextmanager
    def workplace(self, call: Call) -> Iterator[Sandbox]:
        try:
            with self.place.scratch() if call.step in _LOOKING else nullcontext():
                yield self.place.sandbox
        finally:
            self._note_changes(self.place.snapshot(f"{call.step}, call {call.number}"))

    def _begin_audit(self) -> None:
        """Note the files and the test counts before the agent can change them, unless that is done."""
        audit = self.state.audit
        if audit is None or audit.start:
            return
        audit.tests_run = self._count_tests()
        audit.start = self.snapshot()

    def _excuse_the_users_edits(self) -> None:
        """Keep what was changed while the loop was stopped from being held against the agent."""
        audit = self.state.audit
        if not (audit and audit.start and audit.last):
            return
        now = self.snapshot()
        with self.place.repo_with(audit.last, now) as repo:
            findings = apply_rules(repo, self.project.config, audit.last, now).findings
        if any(finding.rule in _FEWER_RUN for finding in findings):
            audit.tests_run = self._count_tests()
        gates = self.project.config.everyday_gates
        audit.tests_run = {gate: ran for gate, ran in audit.tests_run.items() if gate in gates}
        audit.by_the_user += [finding.key for finding in findings]
        audit.last = now

    def _count_tests(self) -> dict[str, int]:
        if not self.project.config.everyday_gates:
            return {}
        self.emit("info", "Running the gates once, to count the tests")
        with self.place.scratch():
            run = self.gates.check_as_it_is(self.place.sandbox, quietly=True)
        self.state.gate_seconds |= run.seconds
        return run.tests_run

    def _request(self, step: Step) -> Request:
        """Set up a call. Only those that do the work end with a status block, so only they get the default hooks."""
        settings, working = self.settings, step in ("loop", "fix", "replan")
        parts = [render(self.project.root, "loop_system", {"settings": settings}) if working else None]
        return Request(
            system_prompt="\n\n".join(filter(None, [*parts, settings.append_system_prompt])) or None,
            hooks=self._hooks if working or settings.hooks_file else None,
            skip_permissions=settings.skip_permissions,
            read_only=step in _LOOKING and not self.state.branch,
            command_seconds=command_seconds(self.project.config, self.state.gate_seconds),
        )

    def _wait_out(self, halt: Halt) -> None:
        """Sleep until a limit has passed, or end the loop if it never will."""
        if halt.wake_at is None:
            if halt.cause == "budget_spent":
                raise LoopEnd("paused", "budget", _TOKENS_SPENT if self.state.ledger.out_of_tokens else _BUDGET_SPENT)
            raise LoopEnd("paused", halt.cause, halt.reason)
        self.state.rate_limit_hit, self.state.reason = True, halt.reason
        self.save()
        self.emit("waiting", halt.reason, cause=halt.cause)
        while (left := halt.wake_at - time.time()) > 0:  # by the wall clock, which goes on while the machine sleeps
            self.sleep(min(left, 5))
        self.state.reason = None

    def _note_changes(self, after: str) -> None:
        if self.state.audit:
            self.state.audit.last = after
        first = self.state.first_snapshot or self._before
        self._changed = self.place.changed(self._before, after)
        if self._changed:
            in_all = self._changed if first == self._before else self.place.changed(first, after)
            self.state.files_modified = len(in_all)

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
            "held_back": listed(self.place.kept.held()) if self.place.kept else "",
            "learnings": self.project.learnings(),
            "gates": config.everyday_gates,
            "landing_gates": config.landing_gates,
            "services": self.project.service_images,
            "settings": self.settings,
            "minutes": f"{config.limits.timeout_minutes:g}",
            "fork_point": state.fork and state.fork[:12],
            "current": None,
        }
