"""Phase 6: propose the change, with its evidence."""

from feature_loop.backlog.spec import closed_issue
from feature_loop.checks.gates import code_key
from feature_loop.feature.job import Job
from feature_loop.forges.base import Proposal
from feature_loop.landing.proposal import describe
from feature_loop.project.unpushed import backlog_tree, spec_in
from feature_loop.store.record import Phase


def run(job: Job) -> Phase | None:
    record = job.record
    if code_key(job.project, job.branch.tip()) != record.examined:
        return "implement"
    if record.approved != job.branch.tip():  # any commit of ralph's would void the approval
        job.keep_status_true("merge")  # now, because the proposed commit must not change while it waits
    commit = job.branch.tip()
    body = describe(job.project, job.id, job.title, record)
    url = job.forge.propose(Proposal(job.id, commit, body, job.title, _issue(job) if job.forge.remote else None))
    if job.branch.tip() != commit:  # someone had pushed to it
        return "pr"
    with job.edit() as record:
        record.proposed, record.pr_url = commit, url
    return None


def _issue(job: Job) -> int | None:
    """From the user's spec and not the branch's, so that an agent cannot choose what gets closed."""
    return closed_issue(spec_in(job.project, backlog_tree(job.project), job.id))
