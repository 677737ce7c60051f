"""Phase 3: a design, and ordered tasks."""

from feature_loop.feature.calls import work_until
from feature_loop.feature.job import Job


def run(job: Job) -> None:
    work_until(job, "plan", lambda: _missing(job))
    planned = [task.title for task in job.tasks() if not task.optional]
    job.work.planned = planned
    job.count_tasks()


def _missing(job: Job) -> str | None:
    gaps = []
    if not job.document("design.md"):
        gaps.append("design.md is missing, or is still a blank template.")
    if not job.tasks():
        gaps.append("tasks.md has no tasks of the form `- [ ] T1 ...`, or is still a blank template.")
    return " ".join(gaps) or None
