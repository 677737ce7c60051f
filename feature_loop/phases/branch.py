"""Phase 4: the branch holds the newest base when building begins, and setup has run."""

from feature_loop.feature import repair
from feature_loop.feature.gating import set_up
from feature_loop.feature.job import Job


def run(job: Job) -> None:
    if not job.has_code():  # once it has, a conflict waits for the feature's turn to land
        repair.catch_up(job)
    set_up(job)
