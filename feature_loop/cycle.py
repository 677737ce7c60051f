"""Walks one feature through the eight phases, from wherever it had got to."""

import os
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from feature_loop.engine.signals import Signal
from feature_loop.errors import Stopped
from feature_loop.feature import repair, request, stacking
from feature_loop.feature.calls import needs_person
from feature_loop.feature.job import Job
from feature_loop.forges.base import ForeignProposal, Unreachable
from feature_loop.landing.landed import landing_of, trailers, undoing_of
from feature_loop.landing.reversal import earlier_documents
from feature_loop.phases import analysis, branch, implement, interview, merge, plan, pr, wrapup
from feature_loop.project.specs import WRAP_UP, current_spec, seen_spec
from feature_loop.project.unpushed import documents_version
from feature_loop.status import PHASES, PREPARING, Phase
from feature_loop.store.lifecycle import Halt, pause
from feature_loop.store.record import Work
from feature_loop.text import count

Ending = Literal["complete", "unfinished"]
_MOST_STANDSTILLS = 5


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
    returns = Counter[str]()
    while position < len(PHASES):
        if job.cancel.requested:
            raise Stopped
        job.work.phase = PHASES[position]
        if job.preparing and job.work.phase not in PREPARING:
            return "unfinished"
        entry = CYCLE[job.work.phase]
        back_to = entry.run(job)
        if back_to:
            returns[_position(job)] += 1
            if returns[_position(job)] >= _MOST_STANDSTILLS:
                raise pause(f"It keeps going back from {job.work.phase} to {back_to}, with nothing changed.")
            position = PHASES.index(back_to)
        else:
            job.signal(entry.signal, entry.message)
            position += 1
    return "complete"


def unless_stuck(job: Job, ending: Halt | Ending) -> Halt | Ending:
    """Return the ending, or a pause if the feature has been handed on again and again with nothing changed."""
    work = job.work
    if isinstance(ending, Halt):
        handed_on = ending.cause in ("queue", "checks")
    else:
        handed_on = ending == "unfinished" and not work.losses  # lost sandboxes have a limit of their own
    if not handed_on:
        return ending
    position = _position(job)
    work.standstills = work.standstills + 1 if position == work.stood_at else 1
    work.stood_at = position
    if work.standstills < _MOST_STANDSTILLS:
        return ending
    return pause(f"It was started {work.standstills} times, and nothing changed. The work is kept.")


def _position(job: Job) -> str:
    """A value that any progress changes."""
    return f"{job.repo.tip(job.branch.name)} {job.record.calls}"


def _reconcile(job: Job) -> Phase:
    """Find the phase to go on from. Git is the truth; the record only saves looking at evidence twice."""
    if not landing_of(job.project, job.id):
        if not job.branch.exists():
            stacking.set_upstream(job)
        _require_own_branch(job)
        if job.forge.remote:
            _recall_from_forge(job)
    if landing_of(job.project, job.id):
        if job.branch.exists():
            job.workspace.recover()
        return "wrapup" if job.work.phase == "wrapup" else "merge"

    if (undoing := undoing_of(job.project, job.id)) and undoing.held:  # since it was chosen
        raise Halt("undone", f"It was taken off {job.project.base} by {undoing.revert[:8]}.")
    begun = job.branch.exists()
    if not begun:
        _begin_work(job)
    job.workspace.recover()
    if begun:
        job.branch.record_fork_point()
        job.workspace.kept.allow(job.work.allowed_paths)
        job.work.spec_seen = seen_spec(job.project, job.id, job.work)
        job.save()  # before a newer spec is merged in
        job.restore_shared_files()  # a call that was cut short has not been checked
        _complete_old_review(job)
    job.work.branch = job.branch.name
    job.work.worktree = os.path.relpath(job.project.feature_worktree(job.id), job.project.root)
    _take_in_documents(job, begun)
    return "merge" if job.work.phase == "wrapup" else job.work.phase


def _require_own_branch(job: Job) -> None:
    """Pause, once, if a branch that ralph did not make has the feature's name and commits that would land with it."""
    work, name = job.work, job.branch.name
    if work.branch or not job.branch.exists():
        return
    if work.foreign_tip == job.branch.tip():  # the user was told of it, and has resumed
        job.branch.adopt()
    elif commits := job.branch.foreign_commits():
        work.foreign_tip = job.branch.tip()
        rename = shlex.join(["git", "branch", "-m", name, f"{name}-mine"])
        raise Halt(
            "foreign_branch",
            f"ralph did not make the branch {name}, which has {count(commits, 'commit')}. To adopt it, so that its "
            f"work lands with the feature, resume. To keep it out, first run `{rename}`.",
        )


def _recall_from_forge(job: Job) -> None:
    try:
        if not job.forge.recall(job.id):
            job.work.proposed = None  # if it was, then to another forge
    except ForeignProposal as foreign:
        job.work.foreign_tip = foreign.tip
        raise Halt("foreign_branch", str(foreign)) from None
    except Unreachable:
        if not job.branch.exists():  # the forge may have it built already; one that is begun need not wait
            raise


def _begin_work(job: Job) -> None:
    """Start a branch. What was found out about one that is gone says nothing about it; a person's request stands."""
    job.work = job.record.work = Work(request=job.work.request, must_change=job.work.must_change, said=job.work.said)
    job.save()
    job.work.spec_seen = current_spec(job.project, job.id)
    job.branch.create()
    if undoing := undoing_of(job.project, job.id):
        if edits := earlier_documents(job.project, job.id, undoing.landing, job.branch.tip()):
            job.branch.edit(edits, "clear the documents of earlier work")
    elif earlier := trailers(job.repo, job.project.base_tip()).get(job.id):
        _clear_old_documents(job, earlier.commit)


def _clear_old_documents(job: Job, landing: str) -> None:
    """Remove what earlier work under the same id left in the folder, which would pass for this work's evidence."""
    plans = [f"{job.folder}/{name}" for name in ("analysis.md", "design.md", "tasks.md")]
    rewritten = job.repo.changed(landing, job.branch.tip(), *plans)
    old = [path for path in (*plans, f"{job.folder}/{WRAP_UP}") if path not in rewritten]
    job.branch.edit(dict.fromkeys(old), "clear the documents of earlier work")
    job.emit("info", f"This is new work: what landed under its id as {landing[:8]} had another spec or folder")


def _complete_old_review(job: Job) -> None:
    """Fill in what a clean review judged, where an earlier ralph did not store it."""
    work, review = job.work, job.work.review
    if review.passed_code and review.passed_criteria is None:
        review.passed_criteria = request.criteria(job)
        review.passed_commit = work.proposed if review.passed_code == work.verified_key else None
        job.save()  # before the spec can change


def _take_in_documents(job: Job, begun: bool) -> None:
    """Bring in what the user has written in the feature's folder, which may answer an open question."""
    work = job.work
    on_base = job.repo.resolve(f"{job.project.base_tip()}:{job.folder}")
    at_fork = job.repo.resolve(f"{job.branch.fork_point()}:{job.folder}")
    edited = begun and on_base != at_fork
    carried = job.branch.take_documents() and begun
    work.folder_seen = documents_version(job.project, job.id)
    if (edited or carried) and work.question and work.question.kind == "answer":
        work.question = None
        job.save()
    if work.question:
        raise needs_person(job, work.question)
    # One that was prepared early must be planned with its dependencies' work in sight.
    unbuilt = work.phase in (*PREPARING, "plan", "branch") and not job.has_code()
    if edited or work.open_merge or unbuilt or stacking.is_behind(job):
        repair.catch_up(job)
    if edited or carried:
        job.emit("info", f"Took in your changes to {job.folder}")
