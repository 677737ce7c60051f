"""Phase 3: a design, and ordered tasks."""

from feature_loop.feature import evidence
from feature_loop.feature.job import Job
from feature_loop.feature.steps import work_until


def run(job: Job) -> None:
    work_until(job, "plan", evidence.plan_gap)
    job.work.plan_basis = evidence.plan_basis(job)
    job.work.planned = [task.title for task in job.tasks() if not task.optional]
    job.count_tasks()
