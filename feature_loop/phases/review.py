"""The independent review: a fresh conversation that may change nothing, repeated after each fix until it is clean."""

from feature_loop.backlog.spec import acceptance_criteria
from feature_loop.engine.blocks import Malformed
from feature_loop.engine.review import (
    Review,
    blocking,
    for_the_author,
    identities,
    read_review,
    write_result,
)
from feature_loop.halt import pause
from feature_loop.job import Job
from feature_loop.landing.gates import code_key
from feature_loop.phases.asking import ask
from feature_loop.phases.attempt import fail
from feature_loop.phases.branch import set_up
from feature_loop.text import count, one_line

_KEPT_FINDINGS = 50


def objection(job: Job) -> str | None:
    """What the agent must mend for the review to pass. Pauses the feature when mending is getting nowhere."""
    settings, key = job.config.review, code_key(job.project, job.branch.tip())
    criteria, last = acceptance_criteria(job.document("spec.md")), job.record.review
    if not settings.enabled or (last.passed_code, last.passed_criteria) == (key, criteria):
        return None
    review = _get_review(job)
    findings = review.findings(criteria)
    serious = blocking(findings, settings.threshold)
    write_result(job.project.logs(job.id).folder, f"{job.id}-{job.record.calls}", findings, settings.threshold)
    with job.edit() as record:
        kept = record.review
        repeated = kept.rounds > 0 and kept.blocking == identities(serious)
        kept.rounds = kept.rounds + 1 if serious else 0
        kept.blocking, kept.passed_code = identities(serious), None if serious else key
        kept.passed_criteria = None if serious else criteria
        kept.findings = [one_line(str(detail), 600) for detail in findings[:_KEPT_FINDINGS]]
        kept.criteria = _criteria_report(review, criteria)
    if not serious:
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
            with job.edit() as record:
                record.failures, record.feedback = 0, None
            return review


def _criteria_report(review: Review, criteria: list[str]) -> list[str]:
    verdicts = {c.number: f"{'Met' if c.met else 'NOT MET'}" for c in review.criteria}
    evidence = {c.number: f" ({c.evidence})" for c in review.criteria if c.evidence}
    return [
        one_line(f"{verdicts.get(number, 'Not checked')}: {text}{evidence.get(number, '')}")
        for number, text in enumerate(criteria, 1)
    ]
