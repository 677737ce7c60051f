"""`ralph check --review`: a fresh agent tries the change, with its commit messages as what was asked for."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePosixPath
from typing import Unpack

from feature_loop.backlog.analysis import STEP_NAMES, STEPS
from feature_loop.backlog.spec import acceptance_criteria
from feature_loop.checks.examination import Examination, Examiner
from feature_loop.checks.gates import Gates
from feature_loop.checks.review import review_request
from feature_loop.config import Step
from feature_loop.engine.budget import Account
from feature_loop.engine.call import Attempt, Call, Caller, Reply, make_call
from feature_loop.engine.prompts import render
from feature_loop.errors import Stopped
from feature_loop.events import Facts, Kind
from feature_loop.project.checkouts import agent_checkout
from feature_loop.sandboxes.base import Cancellation, Sandbox
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Ledger
from feature_loop.text import clip, dollars, one_line, printable
from orchestrator.check.setting import OWNER, CheckProject
from orchestrator.check.subject import Subject

_LONGEST_INTENT = 40_000  # characters


class NoReview(Exception):
    """No review could be had. The other checks still stand."""


class Reviewer(Caller):
    """Reviews one change. Its account is kept in memory, and what it writes is thrown away."""

    def __init__(self, project: CheckProject, subject: Subject, cancel: Cancellation) -> None:
        super().__init__(
            project, cancel, env={"RALPH_FEATURE": OWNER, "RALPH_FEATURE_DIR": ".", "RALPH_STEPS": "review"}
        )
        self.spend = FeatureRecord()
        self._subject = subject
        limits = project.config.limits
        self._ledger = Ledger(budget_usd=limits.budget_usd, budget_tokens=limits.budget_tokens)
        self._checkout = agent_checkout(project, f"{OWNER}-{project.number}", cancel)
        self._failures = 0

    def account(self, answered: tuple[Step, Reply] | None = None) -> AbstractContextManager[Account]:
        return nullcontext(Account(OWNER, self._ledger, self.spend))

    def workplace(self, call: Call) -> AbstractContextManager[Sandbox]:
        self._checkout.load(self._subject.commit)  # without what an earlier call wrote
        self._checkout.begin_scratch()
        return nullcontext(self._checkout.sandbox)

    def emit(self, kind: Kind, message: str, **facts: Unpack[Facts]) -> None:
        self.project.journal.emit(kind, OWNER, message, **facts)

    def review(self, not_checked: Sequence[str]) -> Examination:
        """Get a review, and run each test that it hands over. Raises NoReview."""
        project, subject, checkout = self.project, self._subject, self._checkout
        messages = self._messages()
        criteria = acceptance_criteria(messages)
        context = self._context(messages, criteria) | {"not_checked": not_checked}
        examiner = Examiner(project, OWNER, self.cancel, subject.fork, subject.commit, criteria)
        checkout.sandbox.destroy()  # what a killed check left
        try:
            checkout.load(subject.commit)
            checkout.copy_in()
            if failure := Gates(project, OWNER, self.cancel).set_up(checkout, subject.commit):
                raise NoReview(failure.headline)
            result = examiner.examine(lambda feedback: self._ask(context | {"feedback": feedback}), self._reject)
        finally:
            checkout.sandbox.destroy()
        for number, shown in enumerate(result.shown, 1):
            project.logs(OWNER).append(kept_test_name(number, shown.test.path), shown.test.content)
        return result

    def _ask(self, context: dict[str, object]) -> Attempt:
        commit = self._subject.commit
        try:
            reply = make_call(self, "review", render(self.project.root, "review", context), review_request())
        except Halt as halt:
            raise NoReview(f"A limit on spending or calls was reached, after {dollars(self.spend.cost_usd)}.") from halt
        if self.cancel.requested:
            raise Stopped
        if reply.outcome.fault:
            raise NoReview(f"The model's provider refused the call: {reply.outcome.fault.message}")
        if reply.halt:
            raise NoReview(reply.halt.reason)
        return Attempt.of(reply, commit, [])

    def _reject(self, problem: str) -> None:
        self._failures += 1
        if self._failures >= self.project.config.limits.max_failures:
            raise NoReview(problem)
        self.emit("warning", problem)

    def _messages(self) -> str:
        span = f"{self._subject.fork}..{self._subject.commit}"
        log = self.project.repo.git("log", "--reverse", "--no-merges", "--no-show-signature", "--format=%B", span, "--")
        return clip(printable(log), _LONGEST_INTENT)

    def _context(self, messages: str, criteria: list[str]) -> dict[str, object]:
        """Give every variable that a feature's review has, since the base may have a prompt of its own."""
        project, subject, config = self.project, self._subject, self.project.config
        empty = ("folder", "held_back", "commits", "request", "base_news", "merge", "account", "depth")
        lists = ("batch", "warnings", "findings", "lesser_findings", "reviewers_tests", "said", "answers", "disputed")
        return {
            **dict.fromkeys(empty, ""),
            **dict.fromkeys(lists, ()),
            **dict.fromkeys(("resumed", "plan_outdated", "spec_elaborated", "asking", "needs_test"), False),
            **dict.fromkeys(("tasks_remaining", "failures"), 0),
            "steps": ["review"],
            "feature": one_line(subject.name),
            "title": one_line(messages.partition("\n")[0]),
            "index": config.index_path,
            "base": subject.base,
            "fork_point": subject.fork[:12],
            "original_spec": messages,
            "documents": {"spec": messages, "analysis": "", "design": "", "tasks": ""},
            "criteria": criteria,
            "learnings": project.learnings(),
            "gates": config.everyday_gates,
            "landing_gates": config.landing_gates,
            "setup": config.setup,
            "services": project.service_images,
            "verify": config.verify,
            "minutes": f"{config.limits.timeout_minutes:g}",
            "threshold": config.review.threshold,
            "tasks_per_call": config.limits.tasks_per_iteration,
            "steps_by_depth": STEPS,
            "step_names": STEP_NAMES,
        }


def kept_test_name(number: int, path: str) -> str:
    """Name the copy of a reviewer's failing test, among the logs."""
    return f"{number}-{PurePosixPath(path).name}"
