"""Runs `setup` and the gates on a feature's work, and tells its own failures from the base's."""

from collections.abc import Mapping
from dataclasses import replace

from feature_loop.checks.auditing import Version
from feature_loop.checks.gates import Failure, GateRun, Gates, remember_pass
from feature_loop.checks.passes import code_key, everyday_key, gate_keys, standing
from feature_loop.feature import repair, stacking
from feature_loop.feature.calls import ask_to_allow
from feature_loop.feature.job import Job
from feature_loop.landing.queue import TRIES, red_base_halt
from feature_loop.store.lifecycle import pause

_IN_A_CLEAN_CHECKOUT = (
    "That was in a clean checkout of your commit. If you cannot reproduce it, look for something that the code needs "
    "and git does not have, such as an ignored file."
)


def set_up(job: Job) -> None:
    """Run `setup` in the agent's checkout, unless that has had it."""
    if not job.config.setup:
        return
    job.save()
    checkout = job.workspace.checkout
    if failure := job.gates.set_up(checkout, job.workspace.load()):
        message = f"{failure.headline} Its output is in .ralph/logs/{job.id}/gates.log."
        if not (checkout.setup_expires and job.has_code()):
            raise pause(message)
        # It ran on the agent's own work, such as half a migration. The gates will hand that back to the agent.
        job.emit("warning", message)


def gate_failure(job: Job) -> Failure | None:
    """Run the gates, and return a failure that is the feature's own: it repeats, and the base does not share it."""
    mending = _landing_gates_to_mend(job)
    has_passed = not mending and code_key(job.project, job.branch.tip()) == job.work.gates_passed_key
    if has_passed or not job.config.gates:
        return None
    check = _check_for_landing if _is_worth_a_clean_checkout(job) else _check
    failure = job.gates.with_second_try(lambda: check(job)).failure
    if failure is None:
        return None
    landing = failure.gate in job.config.landing_gates
    if job.project.settings.allow_red_base or _on_base(job, job.branch.fork_point(), landing) is not None:
        _ask_if_held_files_are_needed(job)
        return failure
    base = job.branch.upstream_tip()
    if base == job.branch.fork_point() or _on_base(job, base, landing) is None:
        if job.branch.is_stacked:
            raise stacking.parents_fail(job)
        job.work.red_base = base
        raise red_base_halt(job.project.base)
    repair.catch_up(job)  # the base has been mended since this branch left it
    return gate_failure(job)


def _landing_gates_to_mend(job: Job) -> list[str]:
    """The landing gates that kept the feature out. Until they pass, they are part of each check of its work."""
    return [name for name in job.work.red_gates if name in job.config.landing_gates]


def versions(job: Job) -> tuple[Version, Version]:
    """The two ends of the feature's change, for the audit."""
    return Version(job.branch.fork_point(), _tests_at_fork(job)), Version(job.branch.tip(), job.work.tests_run)


def _ask_if_held_files_are_needed(job: Job) -> None:
    """Ask a person if the gates pass with the held-back files, once the agent has had a call to do without them."""
    kept = job.workspace.kept
    items = [item for item in kept.held() if item.allowable and item.state != "new"]
    if not (items and job.work.failures):
        return
    if not job.gates.trial(kept.restored([item.place for item in items]), _left_for_landing(job)).failure:
        raise ask_to_allow(job, items)


def _tests_at_fork(job: Job) -> Mapping[str, int]:
    """How many tests each gate ran before this feature. Worth a run of its own only if the gates give counts."""
    fork, work = job.branch.fork_point(), job.work
    landing = any(name in work.tests_run for name in job.config.landing_gates) and not work.gates_left
    counts = _on_base(job, fork, landing) if work.tests_run else _known_counts(job, fork, landing)
    return {name: tests for name, tests in (counts or {}).items() if name not in work.gates_left}


def _left_for_landing(job: Job) -> list[str]:
    return [name for name in job.config.landing_gates if name not in job.work.red_gates]


def _check(job: Job) -> GateRun:
    set_up(job)
    commit = job.workspace.load()
    job.save()
    verdict = job.gates.check_worktree(job.workspace.checkout, commit, _left_for_landing(job), job.work.gate_passes)
    keys = gate_keys(job.project, commit)
    kept = {keys[name]: result for name, result in standing(keys, job.work.gate_passes).items()}
    passed = {keys[result.name]: result for result in verdict.results if result.passed and result.name in keys}
    job.work.gate_passes = kept | passed
    _note(job, code_key(job.project, commit), verdict)
    return verdict


def _is_worth_a_clean_checkout(job: Job) -> bool:
    """Whether to run the gates as the queue would, so that one run may serve for both."""
    if job.workspace.checkout.sandbox.keeps_running:  # a cluster may have no room for a second pod for each feature
        return False
    if _landing_gates_to_mend(job):
        return True
    # A landing gate waits for the queue, since the proof or the review may yet have the code changed.
    good = standing(gate_keys(job.project, job.branch.tip()), job.project.state.read().gate_passes)
    return _lands_as_it_is(job) and all(name in good for name in job.config.landing_gates)


def _lands_as_it_is(job: Job) -> bool:
    """Whether the queue is likely to be given this very code."""
    if not (job.config.merge.auto or job.work.approved):
        return False
    return code_key(job.project, job.branch.fork_point()) == code_key(job.project, job.branch.upstream_tip())


def _check_for_landing(job: Job) -> GateRun:
    """Run the gates as the queue would, and remember a pass for it."""
    commit = job.branch.tip()
    key = code_key(job.project, commit)
    job.save()
    verdict = job.gates.trial(commit)
    _note(job, key, verdict)
    if verdict.failure:
        return replace(verdict, failure=replace(verdict.failure, advice=_IN_A_CLEAN_CHECKOUT))
    with job.transaction() as state:
        remember_pass(state, key, verdict)
    return verdict


def _note(job: Job, key: str, verdict: GateRun) -> None:
    job.work.add_gate_results(verdict.results)
    job.work.gates_passed_key = None if verdict.failure else key
    job.work.tests_run = verdict.tests_run
    job.work.gates_left = verdict.left


def _known_counts(job: Job, commit: str, landing: bool) -> Mapping[str, int] | None:
    """The test counts of a commit that is known to pass; with `landing`, to pass the landing gates too."""
    key, passes = code_key(job.project, commit), job.project.state.read().passes
    return passes.get(key, None if landing else passes.get(everyday_key(key)))


def _on_base(job: Job, commit: str, landing: bool) -> Mapping[str, int] | None:
    """The test counts of one of the base's commits, or None if it is red. The landing gates run only if `landing`."""
    if (known := _known_counts(job, commit, landing)) is not None:
        return known
    key = code_key(job.project, commit)
    for _ in range(TRIES):
        verdict = Gates(job.project, None, job.cancel).trial(commit, () if landing else job.config.landing_gates)
        if verdict.failure is None:
            with job.transaction() as state:
                remember_pass(state, key, verdict)
            return verdict.tests_run
    return None
