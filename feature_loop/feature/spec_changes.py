"""Brings a change that the user has made to the spec before the agent."""

import difflib

from feature_loop.backlog.spec import acceptance_criteria
from feature_loop.feature import repair, request
from feature_loop.feature.job import Job
from feature_loop.project.specs import current_spec, seen_spec, spec_has_changed
from feature_loop.store.record import SpecVersion
from feature_loop.text import clip

_REQUEST = (
    "They have changed the spec since this work was planned. Check the design, the tasks and the code against the "
    "new spec.md, and build whatever is missing, with its tests. If the code meets it already, change nothing, and "
    "say how you know."
)


def is_outdated(job: Job) -> bool:
    """Whether the user's spec has a change that no call has had."""
    return spec_has_changed(job.project, job.id, job.work)


def tell_agent(job: Job) -> None:
    """Put a changed spec on the branch, and the change in the next call's prompt."""
    if not is_outdated(job):
        return
    old, new = seen_spec(job.project, job.id, job.work), _take_in(job)
    lines = difflib.unified_diff(_text(job, old).splitlines(), _text(job, new).splitlines(), "old", "new", lineterm="")
    change = clip("\n".join(lines), 8000).encode(errors="replace").decode()
    job.work.add_request(f"{_REQUEST}\n\n{change}")
    job.work.spec_seen = new
    job.emit("info", "Its spec has changed, so the agent checks the work against it")


def leave_to_review(job: Job) -> SpecVersion | None:
    """Put a spec with new acceptance criteria on the branch, if a review will judge them, and return its version."""
    if not (job.config.review.enabled and is_outdated(job)):
        return None
    old, new = seen_spec(job.project, job.id, job.work), _take_in(job)
    criteria = request.criteria(job)
    known = (acceptance_criteria(_text(job, old)), job.work.review.passed_criteria)
    return None if criteria in known else new


def _take_in(job: Job) -> SpecVersion:
    version = current_spec(job.project, job.id)  # first, so that a still newer one is not taken for seen
    repair.catch_up(job)
    job.branch.take_documents()
    return version


def _text(job: Job, version: SpecVersion) -> str:
    if not (version.blob and job.repo.resolve(f"{version.blob}^{{blob}}")):
        return ""
    return job.repo.text(version.blob)
