"""What a feature's documents still lack, phase by phase. Each answer is addressed to the agent."""

from feature_loop.backlog.analysis import Analysis, parse_analysis
from feature_loop.backlog.spec import parse_spec, without_answers, wording
from feature_loop.feature.job import Job


def interview_gap(job: Job) -> str | None:
    spec = parse_spec(job.document("spec.md"))
    if not spec.decisions:
        return "spec.md has no table of decisions under a `## Technical Decisions` heading, or is still a template."
    if spec.undecided:
        return f"These decisions in spec.md are still open: {'; '.join(d.question for d in spec.undecided)}"
    return None


def analysis_gap(job: Job) -> str | None:
    if parse_spec(job.document("spec.md")).depth == "skip":
        return None
    analysis = _analysis(job)
    if analysis is None:
        return "analysis.md is missing, or is still a blank template."
    return " ".join(analysis.gaps) or None


def concerns(job: Job) -> list[str]:
    """List the analysis's causes to pause, unless a person has approved this version of it."""
    analysis = _analysis(job)
    if analysis is None or job.work.approved_analysis == job.branch.blob("analysis.md"):
        return []
    return list(analysis.concerns)


def plan_gap(job: Job) -> str | None:
    gaps = []
    if not job.document("design.md"):
        gaps.append("design.md is missing, or is still a blank template.")
    if not job.tasks():
        gaps.append("tasks.md has no tasks of the form `- [ ] T1 ...`, or is still a blank template.")
    if plan_is_outdated(job):
        gaps.append("The spec or the analysis has changed since the plan was made.")
    return " ".join(gaps) or None


def plan_basis(job: Job) -> str:
    """Return a digest of what a plan comes from. An answer is left out: it goes straight to whoever asked."""
    return f"{wording(without_answers(job.document('spec.md')))} {wording(job.document('analysis.md'))}"


def plan_is_outdated(job: Job) -> bool:
    return job.work.plan_basis not in (None, plan_basis(job))


def _analysis(job: Job) -> Analysis | None:
    return parse_analysis(job.document("analysis.md"), parse_spec(job.document("spec.md")).depth)
