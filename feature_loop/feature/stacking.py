"""Keeps a stacked feature on its parents' tested work, and holds it when that cannot be built on."""

from feature_loop.backlog.features import branch_name
from feature_loop.feature.job import Job
from feature_loop.landing.landed import landing_of, landings
from feature_loop.project import stack
from feature_loop.project.specs import unfinished_rows
from feature_loop.store.lifecycle import Halt
from feature_loop.text import some


def unlanded_parents(job: Job) -> dict[str, str]:
    """Those of the assigned parents that have not landed since, with their tested commits."""
    return {name: commit for name, commit in job.parents.items() if not landing_of(job.project, name)}


def set_upstream(job: Job) -> dict[str, str]:
    """Make the parents' work the branch's upstream, or the base once they have all landed. Return the parents."""
    project, parents = job.project, unlanded_parents(job)
    if not parents:
        job.branch.stack_on(None)
        return parents
    commit = stack.parent_with_all(project, parents)
    if commit is None or _lacks_a_landed_parent(job, commit, parents):
        try:
            commit = stack.join(project, job.id, parents)
        except stack.ParentsClash as clash:
            raise _held(job, f"It cannot be built on its parents yet: {clash}.") from None
    job.branch.stack_on(stack.with_own_documents(project, job.id, commit))
    return parents


def is_behind(job: Job) -> bool:
    """Whether a parent has changed or landed, or the feature's documents have changed, since it last caught up."""
    branch = job.branch
    if job.work.built_on != unlanded_parents(job):
        return True
    if not branch.is_stacked:
        return False
    upstream = branch.upstream_tip()
    if not job.work.built_on or branch.fork_point() != upstream:
        return True
    return stack.with_own_documents(job.project, job.id, upstream) != upstream


def keeps_history(job: Job) -> bool:
    """Whether the branch is published, and all that it was built on is still wanted, if only as a squashed landing."""
    if not (job.branch.former_upstreams() and job.project.state.read_feature(job.id).pull):
        return False
    sources = [landing.source for landing in landings(job.project).values() if landing.source]
    return not stack.has_work_beyond(job.project, job.branch.fork_point(), [job.branch.upstream_tip(), *sources])


def require_sound_parents(job: Job) -> None:
    """Halt if a parent has been rejected, stopped or the like since this process began. No call is spent on that."""
    for name in job.parents:
        # The record first: a parent that lands meanwhile then shows in git.
        if not stack.tested_commit(job.project.state.read_feature(name)) and not landing_of(job.project, name):
            job.work.held_at = None
            raise Halt("dependency", f"It builds on {name}, which is no longer ready to land.")


def parents_fail(job: Job) -> Halt:
    """The halt for a feature whose upstream fails the gates without it."""
    return _held(job, f"What it is built on, {upstream_name(job)}, fails the gates in a clean checkout.")


def upstream_name(job: Job) -> str:
    """What the branch catches up with, for people."""
    return some(list(unlanded_parents(job))) if job.branch.is_stacked and job.parents else job.project.base


def parent_branch(job: Job) -> str | None:
    """The branch of the parent whose tested commit is the whole upstream, if there is one."""
    upstream = job.branch.upstream_tip()
    return next((branch_name(name) for name, commit in job.work.built_on.items() if commit == upstream), None)


def _lacks_a_landed_parent(job: Job, commit: str, unlanded: dict[str, str]) -> bool:
    for name in {*job.requires, *job.parents} - unlanded.keys():
        if landing := landing_of(job.project, name):
            if not job.repo.is_ancestor(landing.commit, commit):
                return True
        elif name in unfinished_rows(job.project, commit):  # it was built by hand
            return True
    return False


def _held(job: Job, why: str) -> Halt:
    job.work.held_at = stack.footing_key(job.project.base_tip(), job.parents)
    return Halt("dependency", f"{why} It goes on when they land or change, so approve or reject them.")
