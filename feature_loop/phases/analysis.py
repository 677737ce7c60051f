"""Phase 2: think critically, at the depth that the feature deserves."""

from feature_loop.feature import evidence
from feature_loop.feature.calls import needs_person
from feature_loop.feature.job import Job
from feature_loop.feature.steps import work_until
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import Question


def run(job: Job) -> None:
    try:
        work_until(job, "analysis", evidence.analysis_gap)
    except Halt as halt:
        if halt.cause != "analysis":
            raise
    # An approval covers the whole file, so its concerns are shown even if the agent's message left them out.
    concerns, question = evidence.concerns(job), job.work.question
    if question and (concerns or question.kind == "analysis"):
        concerns.append(question.text)
    if concerns:
        raise needs_person(job, Question("analysis", "\n".join(concerns)))
