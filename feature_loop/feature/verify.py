"""Runs the checks on a feature's work, and acts on what they find: the gates, the test audit and the review."""

from collections.abc import Mapping

from feature_loop.backlog.spec import acceptance_criteria
from feature_loop.checks.audit.counting import fewer_tests
from feature_loop.checks.audit.findings import Finding
from feature_loop.checks.audit.rules import audit
from feature_loop.checks.gates import Failure, Gates, code_key, remember_pass
from feature_loop.checks.review import Review, blocking, for_the_author, identities, read_review, write_result
from feature_loop.engine.signals import Malformed
from feature_loop.feature import repair
from feature_loop.feature.calls import ask, fail, needs_person
from feature_loop.feature.job import Job
from feature_loop.landing.queue import TRIES, red_base_halt
from feature_loop.store.lifecycle import pause
from feature_loop.store.record import Question
from feature_loop.text import count, one_line

_KEPT_FINDINGS = 50


def set_up(job: Job) -> None:
    """Run `setup` in the agent's checkout, unless that has had it."""
    if not job.config.setup:
        return
    job.save()
    if failure := job.gates.set_up(job.workspace.checkout, job.workspace.load()):
        raise pause(f"{failure.headline} Its output is in .ralph/logs/{job.id}/gates.log.")


def gate_failure(job: Job) -> Failure | None:
    """A failure that is the feature's own. One that does not repeat, or that the base shares, costs no agent call."""
    if not job.config.gates or code_key(job.project, job.branch.tip()) == job.work.gates_passed_key:
        return None
    first = _check(job)
    if first is None:
        return None
    if (second := _check(job)) is None:
        job.emit("warning", f"{first.headline} It passed on a second try, so it looks flaky.")
        return None
    if job.project.settings.allow_red_base or _on_base(job, job.branch.fork_point()) is not None:
        return second
    base = job.branch.upstream_tip()
    if base == job.branch.fork_point() or _on_base(job, base) is None:
        job.work.red_base = base
        raise red_base_halt(job.project.base)
    repair.catch_up(job)  # the base has been mended since this branch left it
    return gate_failure(job)


def tests_at_fork(job: Job) -> Mapping[str, int]:
    """How many tests each gate ran before this feature. Worth a run of its own only if the gates give counts."""
    fork = job.branch.fork_point()
    if job.work.tests_run:
        return _on_base(job, fork) or {}
    return job.project.state.read().passes.get(code_key(job.project, fork), {})


def _check(job: Job) -> Failure | None:
    set_up(job)
    commit = job.workspace.load()
    job.save()
    verdict = job.gates.check(job.workspace.checkout, commit, "worktree")
    green = None if verdict.failure else code_key(job.project, commit)
    job.work.add_gate_results(verdict.results)
    job.work.gates_passed_key, job.work.tests_run = green, verdict.tests_run
    return verdict.failure


def _on_base(job: Job, commit: str) -> Mapping[str, int] | None:
    """The test counts of one of the base's commits, or None if it is red."""
    key = code_key(job.project, commit)
    if (known := job.project.state.read().passes.get(key)) is not None:
        return known
    for _ in range(TRIES):
        verdict = Gates(job.project, None, job.cancel).trial(commit)
        if verdict.failure is None:
            with job.transaction() as state:
                remember_pass(state, key, verdict)
            return verdict.tests_run
    return None


def audit_objection(job: Job) -> str | None:
    findings = _unaccepted_findings(job)
    if not findings:
        return None
    listed, keys = "\n".join(finding.message for finding in findings), [finding.key for finding in findings]
    if job.work.audit.warned:
        raise needs_person(job, Question("audit", listed, keys))
    job.work.audit.warned = True
    job.emit("failure", f"The test audit objects, and the agent gets one chance to undo it. {listed}")
    return (
        "The gates pass, but this change weakens them or touches what they rest on:\n\n"
        f"{listed}\n\n"
        f"Undo each (`git diff {job.branch.fork_point()[:12]} -- FILE` shows it), and make the code pass the tests as "
        "they were. If the spec really calls for one, leave it, and say why in your final message: a person will then "
        "decide."
    )


def _unaccepted_findings(job: Job) -> list[Finding]:
    config = job.config
    result = audit(
        job.repo,
        job.branch.fork_point(),
        job.branch.tip(),
        gates=config.gates,
        setup=config.setup,
        protected=config.protected,
        features_dir=config.features_dir,
    )
    findings = [*result.findings, *fewer_tests(tests_at_fork(job), job.work.tests_run)]
    kept = job.work.audit
    unaccepted = [finding for finding in findings if finding.key not in kept.accepted]
    kept.report = [
        *(f"{'Finding' if f in unaccepted else 'Accepted by a person'}: {f.message}" for f in findings),
        *(f"Note: {note}" for note in result.notes),
    ][:100] or ["No findings."]
    kept.unaccepted, kept.notes = len(unaccepted), len(result.notes)
    kept.warned = kept.warned and bool(unaccepted)
    return unaccepted


def review_objection(job: Job) -> str | None:
    """What the agent must mend for the review to pass. Pauses the feature when mending is getting nowhere."""
    settings, key = job.config.review, code_key(job.project, job.branch.tip())
    if not settings.enabled:
        return None
    criteria = acceptance_criteria(job.document("spec.md"))
    if _review_stands(job, key, criteria):
        job.work.review.passed_code = key
        return None
    review = _get_review(job)
    findings = review.findings(criteria)
    serious = blocking(findings, settings.threshold)
    write_result(job.project.logs(job.id).folder, f"{job.id}-{job.record.calls}", findings, settings.threshold)
    kept = job.work.review
    repeated = kept.rounds > 0 and kept.blocking == identities(serious)
    kept.rounds = kept.rounds + 1 if serious else 0
    kept.blocking, kept.passed_code = identities(serious), None if serious else key
    kept.passed_commit, kept.passed_criteria = (None, None) if serious else (job.branch.tip(), criteria)
    kept.findings = [one_line(str(detail), 600) for detail in findings[:_KEPT_FINDINGS]]
    kept.criteria = _criteria_report(review, criteria)
    if not serious:
        job.save()
        job.emit(
            "info", f"The review is clean at `{settings.threshold}`, with {count(len(findings), 'lesser finding')}"
        )
        return None
    listed = "\n".join(f"- {detail}" for detail in serious)
    job.emit("failure", f"The review has {count(len(serious), 'finding')} to mend. The first: {serious[0]}")
    if repeated or kept.rounds >= settings.max_iterations:
        why = "The review's findings came twice running, so they look unfixable"
        why = why if repeated else f"The review is not clean after {count(kept.rounds, 'round')}"
        raise pause(f"{why}: {one_line(listed, 600)} To go on without it, resume and pass --no-review-loop.")
    return for_the_author(serious)


def _review_stands(job: Job, key: str, criteria: list[str]) -> bool:
    """Whether the last clean review was of this code and these criteria. A change of settings does not void it."""
    last = job.work.review
    if last.passed_criteria != criteria:
        return False
    if last.passed_commit and job.repo.resolve(last.passed_commit):
        return not job.branch.code_changes(last.passed_commit)
    return last.passed_code == key


def _get_review(job: Job) -> Review:
    """A malformed review repeats the review, and nothing else."""
    set_up(job)
    while True:
        outcome = ask(job, "review").outcome
        try:
            review = read_review(outcome.final_message)
        except Malformed as problem:
            fail(job, f"{outcome.error or ''} {problem}".strip())
        else:
            job.work.failures, job.work.feedback = 0, None
            return review


def _criteria_report(review: Review, criteria: list[str]) -> list[str]:
    verdicts = {c.number: f"{'Met' if c.met else 'NOT MET'}" for c in review.criteria}
    evidence = {c.number: f" ({c.evidence})" for c in review.criteria if c.evidence}
    return [
        one_line(f"{verdicts.get(number, 'Not checked')}: {text}{evidence.get(number, '')}")
        for number, text in enumerate(criteria, 1)
    ]
