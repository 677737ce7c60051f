"""Phase 2: think critically, at the depth that the feature deserves."""

from feature_loop.backlog.analysis import Analysis, parse_analysis
from feature_loop.backlog.spec import parse_spec
from feature_loop.feature.calls import needs_person, work_until
from feature_loop.feature.job import Job
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import Question


def run(job: Job) -> None:
    depth = parse_spec(job.document("spec.md")).depth

    def read() -> Analysis | None:
        return parse_analysis(job.document("analysis.md"), depth)

    def missing() -> str | None:
        if depth == "skip":
            return None
        analysis = read()
        if analysis is None:
            return "analysis.md is missing, or is still a blank template."
        return " ".join(analysis.gaps) or None

    try:
        work_until(job, "analysis", missing)
    except Halt as halt:
        if halt.cause != "analysis":
            raise
    # An approval covers the whole file, so its concerns are shown even if the agent's message left them out.
    analysis, work = read(), job.work
    concerns = list(analysis.concerns) if analysis and work.approved_analysis != job.branch.blob("analysis.md") else []
    if work.question:
        concerns.append(work.question.text)
    if concerns:
        raise needs_person(job, Question("analysis", "\n".join(concerns)))
