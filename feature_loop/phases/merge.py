"""Phase 7: wait for approval, then in the queue. The lander does the merging, and wakes the feature afterwards."""

from feature_loop.checks.gates import code_key, gist, remember_pass
from feature_loop.engine.signals import Signal
from feature_loop.feature import repair
from feature_loop.feature.job import Job
from feature_loop.landing.landed import landing_of
from feature_loop.store.record import GateResult, Phase


def run(job: Job) -> Phase | None:
    if landing := landing_of(job.project, job.id):
        _test_if_untested(job, landing.commit)
        return None
    if job.record.sent_back:
        repair.catch_up(job)
        with job.edit() as record:
            record.sent_back = False
    record, commit = job.record, job.branch.tip()
    unreviewed = job.config.review.enabled and record.review.passed_code != record.examined
    if record.needs_fix or record.request or commit != record.proposed or unreviewed:
        return "implement"
    job.signal(Signal.MERGE_WAITING, "Ready to merge")
    raise job.forge.next_wait(job.id, commit)


def _test_if_untested(job: Job, commit: str) -> None:
    """On a forge, people can merge what ralph never tested. That cannot be undone here, but it can be said."""
    if not (job.record.pull and job.config.gates):
        return
    if (key := code_key(job.project, commit)) in job.project.state.read().passes:
        return
    verdict = job.gates.trial(commit)
    # A failed setup runs no gate, and would leave the summary nothing to go by.
    results = verdict.results or [GateResult("setup", False, 0, commit, "clean checkout")]
    with job.project.state.edit() as state:
        state.record(job.id).add_gate_results(results)
        if not verdict.failure:
            remember_pass(state, key, verdict)
    lead = f"It was merged as a tree that ralph had not tested, and {job.project.base}"
    if verdict.failure:
        job.emit("failure", f"{lead} FAILS the gates at {commit[:8]}. {gist(str(verdict.failure))}")
    else:
        job.emit("info", f"{lead} passes the gates at {commit[:8]}")
