"""Phase 6: propose the change, with its evidence."""

from feature_loop.backlog.spec import closed_issue
from feature_loop.checks.passes import code_key
from feature_loop.feature import repair, request, stacking
from feature_loop.feature.job import Job
from feature_loop.forges.base import BaseRewritten, Proposal
from feature_loop.git.submodules import unpublished_advice
from feature_loop.landing.message import subject
from feature_loop.landing.proposal import describe
from feature_loop.project.history import History
from feature_loop.status import PHASES, Phase
from feature_loop.store.lifecycle import pause


def run(job: Job) -> Phase | None:
    if code_key(job.project, job.branch.tip()) != job.work.verified_key:
        return "implement"
    if job.forge.remote and stacking.is_behind(job):  # the branch that its PR would aim at may be gone
        repair.catch_up(job)
        return "implement"
    if job.work.approved != job.branch.tip():  # any commit of ralph's would void the approval
        _finish_branch(job)
    commit = job.branch.tip()
    if advice := unpublished_advice(job.repo, job.branch.fork_point(), commit, job.branch.name):
        raise pause(advice)
    body = describe(job.project, job.id, job.title, job.record)
    issue = None
    if job.forge.remote:
        issue = closed_issue(request.users_spec(job))  # an agent must not choose what gets closed
        job.save()
    proposal = Proposal(job.id, commit, body, job.title, issue, job.work.summary, stacking.parent_branch(job))
    try:
        url = job.forge.propose(proposal)
    except BaseRewritten:
        repair.catch_up(job)
        return "implement"
    if job.branch.tip() != commit:  # someone had pushed to it
        return "pr"
    job.work.proposed = commit
    if url != job.record.pr_url:
        with job.transaction() as state:
            state.record(job.id).pr_url = url
    return None


def _finish_branch(job: Job) -> None:
    """Bring status.md up to date and tidy the history, since the proposed commit must not change while it waits."""
    job.save()
    old = job.branch.read("status.md")
    new = job.status_page(old, PHASES.index("merge"))
    if new != old:
        job.branch.write({"status.md": new}, "update status.md")
    pull = job.project.state.read_feature(job.id).pull
    History(job.project, job.id, job.branch).tidy(subject(job.project, job.id, job.title), pull.heads if pull else ())
