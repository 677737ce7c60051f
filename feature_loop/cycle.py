"""Walks one feature through the eight phases, from wherever it had got to."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from feature_loop.backlog.spec import acceptance_criteria
from feature_loop.engine.signals import Signal
from feature_loop.errors import Stopped
from feature_loop.feature import repair
from feature_loop.feature.calls import needs_person
from feature_loop.feature.job import Job
from feature_loop.forges.base import Unreachable
from feature_loop.landing.landed import landing_of
from feature_loop.phases import analysis, branch, implement, interview, merge, plan, pr, wrapup
from feature_loop.project.unpushed import documents_version
from feature_loop.status import PHASES, PREPARING, Phase
from feature_loop.store.record import Work

Ending = Literal["complete", "unfinished"]


@dataclass(frozen=True)
class PhaseEntry:
    run: Callable[[Job], Phase | None]  # may name an earlier phase to go back to
    signal: Signal
    message: str


CYCLE: dict[Phase, PhaseEntry] = {
    "interview": PhaseEntry(interview.run, Signal.INTERVIEW_COMPLETE, "Interview complete"),
    "analysis": PhaseEntry(analysis.run, Signal.ANALYSIS_COMPLETE, "Analysis complete"),
    "plan": PhaseEntry(plan.run, Signal.PLAN_COMPLETE, "Plan complete"),
    "branch": PhaseEntry(branch.run, Signal.BRANCH_COMPLETE, "Branch ready"),
    "implement": PhaseEntry(implement.run, Signal.IMPLEMENT_COMPLETE, "Implementation complete"),
    "pr": PhaseEntry(pr.run, Signal.PR_COMPLETE, "Change proposed"),
    "merge": PhaseEntry(merge.run, Signal.MERGE_COMPLETE, "Merge confirmed"),
    "wrapup": PhaseEntry(wrapup.run, Signal.WRAPUP_COMPLETE, "Wrap-up complete"),
}


def run(job: Job) -> Ending:
    """Run the phases that this job is for. Raise `Halt` when the feature cannot go on now."""
    position = PHASES.index(_reconcile(job))
    while position < len(PHASES):
        if job.cancel.requested:
            raise Stopped
        job.work.phase = PHASES[position]
        if job.preparing and job.work.phase not in PREPARING:
            return "unfinished"
        entry = CYCLE[job.work.phase]
        back_to = entry.run(job)
        if back_to:
            position = PHASES.index(back_to)
        else:
            job.signal(entry.signal, entry.message)
            position += 1
    return "complete"


def _reconcile(job: Job) -> Phase:
    """Find the phase to go on from. Git is the truth; the record only saves looking at evidence twice."""
    if job.forge.remote and not landing_of(job.project, job.id):
        _recall_from_forge(job)
    if landing_of(job.project, job.id):
        if job.branch.exists():
            job.workspace.recover()
        return "wrapup" if job.work.phase == "wrapup" else "merge"

    begun = job.branch.exists()
    if not begun:
        _begin_work(job)
    job.workspace.recover()
    if begun:
        job.branch.record_fork_point()
        job.workspace.kept.allow(job.work.allowed_paths)
        job.restore_shared_files()  # a call that was cut short has not been checked
        _complete_old_review(job)
    job.work.branch = job.branch.name
    job.work.worktree = os.path.relpath(job.project.feature_worktree(job.id), job.project.root)
    _take_in_documents(job, begun)
    return "merge" if job.work.phase == "wrapup" else job.work.phase


def _recall_from_forge(job: Job) -> None:
    try:
        if not job.forge.recall(job.id):
            job.work.proposed = None  # if it was, then to another forge
    except Unreachable:
        if not job.branch.exists():  # the forge may have it built already; one that is begun need not wait
            raise


def _begin_work(job: Job) -> None:
    """Start a branch. What was found out about one that is gone says nothing about it; a person's request stands."""
    job.work = job.record.work = Work(request=job.work.request, must_change=job.work.must_change)
    job.save()
    job.branch.create()


def _complete_old_review(job: Job) -> None:
    """Fill in what a clean review judged, where an earlier ralph did not store it."""
    work, review = job.work, job.work.review
    if review.passed_code and review.passed_criteria is None:
        review.passed_criteria = acceptance_criteria(job.document("spec.md"))
        review.passed_commit = work.proposed if review.passed_code == work.verified_key else None
        job.save()  # before the spec can change


def _take_in_documents(job: Job, begun: bool) -> None:
    """Bring in what the user has written in the feature's folder, which may answer an open question."""
    work = job.work
    on_upstream = job.repo.resolve(f"{job.branch.upstream_tip()}:{job.folder}")
    at_fork = job.repo.resolve(f"{job.branch.fork_point()}:{job.folder}")
    edited = begun and on_upstream != at_fork
    carried = job.branch.take_documents() and begun
    work.folder_seen = documents_version(job.project, job.id)
    if (edited or carried) and work.question and work.question.kind == "answer":
        work.question = None
        job.save()
    if work.question:
        raise needs_person(job, work.question)
    # One that was prepared early must be planned with its dependencies' work in sight.
    if edited or work.open_merge or work.phase in (*PREPARING, "plan"):
        repair.catch_up(job)
    if edited or carried:
        job.emit("info", f"Took in your changes to {job.folder}")
