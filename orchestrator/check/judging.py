"""Runs the gates, the test audit and the proof on a change, and sums up what they found."""

import hashlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from feature_loop.checks.audit.findings import Finding
from feature_loop.checks.auditing import ALWAYS_FOR_A_PERSON, Version, find_all
from feature_loop.checks.examination import Examination
from feature_loop.checks.gates import Failure, GateRun, Gates
from feature_loop.checks.passes import code_key, dead_glob_warnings, untouched_gates
from feature_loop.checks.proof import check_command, prove
from feature_loop.checks.proof.cache import Memo
from feature_loop.config import CONFIG_FILE, override
from feature_loop.errors import ExitCode, Stopped, UsageError
from feature_loop.git.repo import Repo
from feature_loop.landing.glance import VERIFY_IS_OFF
from feature_loop.sandboxes.backend import Reporter
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.proof import ProofFinding, ProofRecord
from feature_loop.store.record import CriterionVerdict, GateResult
from feature_loop.text import one_line
from orchestrator.check.reviewing import NoReview, Reviewer, kept_test_name
from orchestrator.check.setting import OWNER, CheckProject, Settings, find_settings, own_place, prepared_project
from orchestrator.check.subject import Subject, find_subject
from orchestrator.run.signals import stopped_by_signals


@dataclass(frozen=True)
class Order:
    """What the user asked for."""

    ref: str
    base: str | None
    config_file: Path | None
    overrides: dict[str, object]  # by their keys in ralph.yaml
    needs_test: bool
    review: bool


@dataclass
class Judgement:
    """All that a check found."""

    subject: Subject
    settings: Settings
    sandbox: str
    logs: Path
    gates: list[GateResult] = field(default_factory=list)
    failure: Failure | None = None
    base_failure: Failure | None = None  # at the fork point
    proof: ProofRecord = field(default_factory=ProofRecord)
    audit_notes: list[str] = field(default_factory=list)
    review: Examination | None = None
    cost_usd: float | None = None  # of the review
    not_checked: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def open_findings(self) -> list[ProofFinding]:
        return self.proof.questions

    @property
    def verdicts(self) -> list[CriterionVerdict]:
        return self.review.verdicts if self.review else []

    @property
    def exit_code(self) -> ExitCode:
        if self.failure:
            return ExitCode.FAILED
        return ExitCode.NEEDS_PERSON if self.open_findings else ExitCode.OK


def check(repo: Repo, order: Order, report: Reporter) -> Judgement:
    """Judge a change. Raises UsageError for bad input, and KeyboardInterrupt once it has tidied up after a signal."""
    began = time.monotonic()
    subject = find_subject(repo, order.ref, order.base)
    with own_place(repo, subject) as place:
        contained = order.overrides.get("sandbox.kind") != "host"
        settings = find_settings(repo, place, subject, order.config_file, contained)
        config = override(settings.config, order.overrides)
        report(f"Checking {subject.name} against {subject.base} (sandbox: {config.sandbox.kind})")
        project = prepared_project(repo, place, subject, config, order.review, report)
        judgement = Judgement(subject, settings, config.sandbox.kind, project.log_folder)
        cancel = Cancellation()
        try:
            with stopped_by_signals(cancel, lambda: None):
                _judge(project, order, judgement, cancel)
        except Stopped:
            raise KeyboardInterrupt from None
        if cancel.requested:
            raise KeyboardInterrupt
    judgement.seconds = round(time.monotonic() - began, 1)
    return judgement


def _judge(project: CheckProject, order: Order, judgement: Judgement, cancel: Cancellation) -> None:
    subject, config = judgement.subject, project.config
    untouched = untouched_gates(project, subject.fork, subject.commit)
    for warning in dead_glob_warnings(project.repo, config, subject.commit):
        project.journal.emit("warning", OWNER, warning)
    # The base goes first, since only its run fills the download cache of a container.
    on_base = _gates_on_base(project, subject.fork, untouched, cancel)
    gates = Gates(project, OWNER, cancel)
    run = gates.with_second_try(lambda: gates.trial(subject.commit, untouched))
    judgement.gates, judgement.failure, judgement.base_failure = run.results, run.failure, on_base.failure
    if not config.gates:
        judgement.not_checked.append(f"Whether it works at all: {CONFIG_FILE} names no gates.")
    judgement.not_checked += [f"The gate `{name}`: the change touches none of its paths." for name in untouched]

    before = {} if run.failure or on_base.failure else on_base.tests_run  # a red run may stop early
    audit = find_all(project.repo, config, Version(subject.fork, before), Version(subject.commit, run.tests_run))
    judgement.audit_notes = list(audit.notes)
    judgement.proof.questions = list(map(_as_question, audit.findings))
    if run.failure:
        judgement.not_checked.append("All else but the audit: the gates must pass first.")
        return

    if config.verify:
        clearable = [finding for finding in audit.findings if finding.rule not in ALWAYS_FOR_A_PERSON]
        _prove(project, order, judgement, clearable, cancel)
    else:
        judgement.not_checked.append(VERIFY_IS_OFF)
    if order.review:
        _review(project, judgement, cancel)
    else:
        judgement.not_checked.append("Whether it does what its commits say: no reviewer. `--review` adds one.")


def _prove(
    project: CheckProject, order: Order, judgement: Judgement, clearable: list[Finding], cancel: Cancellation
) -> None:
    subject, record = judgement.subject, judgement.proof
    project.journal.emit("info", OWNER, "Running the proof")
    _check_test_command(project, judgement, cancel)
    record.result = proof = prove(project, OWNER, cancel, subject.fork, subject.commit, clearable, order.needs_test)
    record.questions = [*proof.findings, *(found for found in record.questions if found.key not in proof.cleared)]
    if not order.needs_test:
        judgement.not_checked.append("Whether the change has a test: `--no-test-needed` was given.")


def _review(project: CheckProject, judgement: Judgement, cancel: Cancellation) -> None:
    """Add a review's findings. One that was asked for and not given is a finding too, or it would pass for clean."""
    reviewer, proof = Reviewer(project, judgement.subject, cancel), judgement.proof.result

    def add(message: str, path: str | None = None) -> None:
        message, path = one_line(message, 1500), one_line(path or "")
        key = hashlib.sha256(message.encode()).hexdigest()[:16]
        judgement.proof.questions.append(ProofFinding("review", path or one_line(message, 80), path, message, key))

    try:
        judgement.review = result = reviewer.review(proof.not_checked if proof else [])
    except NoReview as why:
        add(f"No review could be had. {why}")
        return
    finally:
        judgement.cost_usd = reviewer.spend.cost_usd
    for number, shown in enumerate(result.shown, 1):
        copy = f"{OWNER}/{kept_test_name(number, shown.test.path)}"
        add(f"ralph saw the reviewer's test fail (`{copy}` in the logs): {shown.finding}", shown.finding.file)
    for finding in result.asserted:
        add(f"With no failing test to show it: {finding}", finding.file)
    for criterion in result.passed_over:
        add(f"The reviewer twice gave no verdict on: {criterion}")


def _gates_on_base(project: CheckProject, fork: str, leave: list[str], cancel: Cancellation) -> GateRun:
    """Run the gates where the change began. A pass is remembered."""
    memo = Memo(project, "gates", code_key(project, fork), leave)
    results = memo.read(list[GateResult])
    if results is not None:
        return GateRun(results, None)
    gates = Gates(project, None, cancel)
    run = gates.with_second_try(lambda: gates.trial(fork, leave))
    if not run.failure:
        memo.write(run.results)
    return run


def _check_test_command(project: CheckProject, judgement: Judgement, cancel: Cancellation) -> None:
    """Refuse a `verify.tests` that proves nothing. On a red base it cannot be tried."""
    subject = judgement.subject
    if judgement.base_failure:
        return
    try:
        check_command(project, cancel, subject.fork)
    except UsageError as error:
        if judgement.settings.source != "detected":
            raise
        raise UsageError(f"With no {CONFIG_FILE}, ralph had to guess; `ralph init` writes one. {error}") from error


def _as_question(finding: Finding) -> ProofFinding:
    return ProofFinding("audit", finding.path or finding.rule, finding.path, finding.message, finding.key)
