"""Phase 1: every technical decision is made, by the agent where the spec and the code answer it, else by a person."""

from feature_loop.backlog.spec import parse_spec
from feature_loop.engine.shortfall import Shortfall
from feature_loop.engine.signals import Signal
from feature_loop.feature import steps
from feature_loop.feature.calls import judge, needs_person
from feature_loop.feature.evidence import interview_gap
from feature_loop.feature.job import Job
from feature_loop.store.record import Question


def run(job: Job) -> None:
    while interview_gap(job) or job.work.request:
        attempt = steps.call(job, "interview")
        undecided = parse_spec(job.document("spec.md")).undecided
        claimed = Signal.INTERVIEW_COMPLETE in attempt.signals
        left_on_purpose = attempt.changed and not attempt.outcome.error and not claimed
        if undecided and left_on_purpose:
            raise needs_person(job, Question("answer", "\n".join(f"{d.question} {d.notes}" for d in undecided)))
        gap = interview_gap(job)
        judge(job, attempt, Shortfall.of(gap) if gap else None, progress=False)
