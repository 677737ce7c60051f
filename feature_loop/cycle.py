"""Walks one feature through the eight phases, from wherever it had got to."""

import os
from collections.abc import Callable
from dataclasses import dataclass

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
from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import PHASES, PREPARING, Phase


@dataclass(frozen=True)
class Stage:
    run: Callable[[Job], Phase | None]  # may name an earlier phase to go back to
    signal: Signal
    message: str


CYCLE: dict[Phase, Stage] = {
    "interview": Stage(interview.run, Signal.INTERVIEW_COMPLETE, "Interview complete"),
    "analysis": Stage(analysis.run, Signal.ANALYSIS_COMPLETE, "Analysis complete"),
    "plan": Stage(plan.run, Signal.PLAN_COMPLETE, "Plan complete"),
    "branch": Stage(branch.run, Signal.BRANCH_COMPLETE, "Branch ready"),
    "implement": Stage(implement.run, Signal.IMPLEMENT_COMPLETE, "Implementation complete"),
    "pr": Stage(pr.run, Signal.PR_COMPLETE, "Change proposed"),
    "merge": Stage(merge.run, Signal.MERGE_COMPLETE, "Merge confirmed"),
    "wrapup": Stage(wrapup.run, Signal.WRAPUP_COMPLETE, "Wrap-up complete"),
}


def run(job: Job) -> None:
    """Return when the feature is complete; raise `Halt` when it cannot go on now."""
    position = PHASES.index(_reconcile(job))
    while position < len(PHASES):
        if job.cancel.requested:
            raise Stopped
        with job.edit() as record:
            record.phase = PHASES[position]
        if job.preparing and record.phase not in PREPARING:
            raise Halt("pending", "")
        stage = CYCLE[record.phase]
        if back_to := stage.run(job):
            position = PHASES.index(back_to)
        else:
            job.signal(stage.signal, stage.message)
            position += 1


def _reconcile(job: Job) -> Phase:
    """Find where to go on from. Git is the truth; the record only saves looking at evidence twice."""
    if job.forge.remote and not landing_of(job.project, job.id):
        try:
            job.forge.recall(job.id)
        except Unreachable:
            if not job.branch.exists():  # the forge may have it built already; one that is begun need not wait
                raise
    base, landed, begun = job.project.base_tip(), landing_of(job.project, job.id), job.branch.exists()
    if not landed and not begun:
        job.branch.create()
    if job.branch.exists():
        job.workspace.recover()
    if landed:
        return "wrapup" if job.record.phase == "wrapup" else "merge"
    if begun:
        job.restore_shared_files()  # a call that was cut short has not been checked

    if begun and job.record.review.passed_code and job.record.review.passed_criteria is None:
        # Earlier versions did not store them. They are the branch's, until the user's changes are taken in below.
        criteria = acceptance_criteria(job.document("spec.md"))
        with job.edit() as record:
            record.review.passed_criteria = criteria

    folder = job.repo.resolve(f"{base}:{job.folder}")
    edited = begun and folder != job.repo.resolve(f"{job.branch.fork_point()}:{job.folder}")
    carried = job.branch.take_documents() and begun
    seen = documents_version(job.project, job.id)
    with job.edit() as record:
        record.branch, record.folder_seen = job.branch.name, seen
        record.worktree = os.path.relpath(job.project.feature_worktree(job.id), job.project.root)
        if not begun:
            record.forget_the_work()
        elif (edited or carried) and record.question and record.question.kind == "answer":
            record.question = None
    if record.question:
        raise needs_person(job, record.question)
    # One that was prepared early must be planned with its dependencies' work in sight.
    if edited or record.open_merge or record.phase in (*PREPARING, "plan"):
        repair.catch_up(job)
    if edited or carried:
        job.emit("info", f"Took in your changes to {job.folder}")
    return "merge" if record.phase == "wrapup" else record.phase
