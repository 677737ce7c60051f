"""Phase 4: the branch holds the plan and the newest base, and setup has run."""

from feature_loop.feature import repair
from feature_loop.feature.job import Job
from feature_loop.feature.verify import set_up


def run(job: Job) -> None:
    repair.catch_up(job)
    set_up(job)
