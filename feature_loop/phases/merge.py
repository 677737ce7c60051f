"""Phase 7: wait for approval, then in the queue. The lander does the merging, and wakes the feature afterwards."""

from feature_loop.checks.gates import remember_pass
from feature_loop.checks.passes import code_key
from feature_loop.engine.signals import Signal
from feature_loop.feature import notes, repair, spec_changes
from feature_loop.feature.job import Job
from feature_loop.landing.landed import landing_of
from feature_loop.landing.unapproved import conflicts_of, take_turn
from feature_loop.project.change import approval_of
from feature_loop.status import Phase
from feature_loop.store.record import GateResult
from feature_loop.text import some


def run(job: Job) -> Phase | None:
    if landing := landing_of(job.project, job.id):
        notes.report_too_late(job)
        _test_if_untested(job, landing.commit)
        return None
    if job.work.sent_back:
        repair.catch_up(job)
        job.work.sent_back = False
    work, commit = job.work, job.branch.tip()
    unreviewed = job.config.review.enabled and work.review.passed_code != work.verified_key
    unproved = job.config.verify and not work.proof.result
    owed = work.needs_fix or work.request or job.record.notes
    pull = job.project.state.read_feature(job.id).pull
    misaimed = pull and pull.base and not job.branch.is_stacked  # its parents have landed
    if owed or misaimed or commit != work.proposed or unreviewed or unproved or spec_changes.is_outdated(job):
        return "implement"
    if work.approval and work.approved != commit and work.approval == approval_of(job.project, job.id, commit):
        work.approved = commit
        job.save()
        job.emit("info", "Its own change is the one that you approved, so the approval stands")
    wait = job.forge.next_wait(job.id, commit)
    if wait.cause == "approval" and (conflicts := conflicts_of(job.project, job.id, commit)):
        with job.transaction() as state:
            behind = take_turn(state, job.id, conflicts)
        if behind:
            raise behind
        job.emit("info", f"It has a conflict in {some(list(conflicts))}, which is resolved before your review")
        return "merge"
    job.signal(Signal.MERGE_WAITING, "Ready to merge")
    raise wait


def _test_if_untested(job: Job, commit: str) -> None:
    """Run the gates on a commit that someone merged on the forge untested, and report the result."""
    if not (job.project.state.read_feature(job.id).pull and job.config.gates):
        return
    if (key := code_key(job.project, commit)) in job.project.state.read().passes:
        return
    verdict = job.gates.trial(commit)
    # A failed setup runs no gate, and would leave the summary nothing to go by.
    results = verdict.results or [GateResult("setup", False, 0, commit, "clean checkout")]
    with job.transaction() as state:
        job.work.add_gate_results(results)
        if not verdict.failure:
            remember_pass(state, key, verdict)
    lead = f"It was merged as a tree that ralph had not tested, and {job.project.base}"
    if verdict.failure:
        job.emit(
            "failure",
            f"{lead} FAILS the gates at {commit[:8]}. {verdict.failure.shortfall.headline}",
            commit=commit,
            passed=False,
        )
    else:
        job.emit("info", f"{lead} passes the gates at {commit[:8]}", commit=commit, passed=True)
