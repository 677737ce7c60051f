"""Phase 1: every technical decision is made, by the agent where the spec and the code answer it, else by a person."""

from feature_loop.backlog.spec import parse_spec
from feature_loop.engine.shortfall import Shortfall
from feature_loop.engine.signals import Signal
from feature_loop.feature.calls import ask, judge, needs_person
from feature_loop.feature.job import Job
from feature_loop.store.record import Question


def run(job: Job) -> None:
    while _missing(job) or job.work.request:
        attempt = ask(job, "interview")
        undecided = parse_spec(job.document("spec.md")).undecided
        left_on_purpose = attempt.changed and not (
            attempt.outcome.error or Signal.INTERVIEW_COMPLETE in attempt.signals
        )
        if undecided and left_on_purpose:
            raise needs_person(job, Question("answer", "\n".join(f"{d.question} {d.notes}" for d in undecided)))
        gap = _missing(job)
        judge(job, attempt, Shortfall.of(gap) if gap else None, progress=False)


def _missing(job: Job) -> str | None:
    spec = parse_spec(job.document("spec.md"))
    if not spec.decisions:
        return "spec.md has no table of decisions under a `## Technical Decisions` heading, or is still a template."
    if spec.undecided:
        return f"These decisions in spec.md are still open: {'; '.join(d.question for d in spec.undecided)}"
    return None
