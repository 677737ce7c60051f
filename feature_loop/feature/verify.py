"""Runs the checks on a feature's work, and acts on what they find: the gates and the test audit."""

from collections.abc import Mapping
from dataclasses import replace

from feature_loop.checks.auditing import Version, audit_change
from feature_loop.checks.gates import Failure, GateRun, Gates, code_key, remember_pass
from feature_loop.feature import repair, stacking
from feature_loop.feature.calls import ask_to_allow, needs_person
from feature_loop.feature.job import Job
from feature_loop.landing.queue import TRIES, red_base_halt
from feature_loop.store.lifecycle import pause
from feature_loop.store.record import Question

_IN_A_CLEAN_CHECKOUT = (
    "That was in a clean checkout of your commit. If you cannot reproduce it, look for something that the code needs "
    "and git does not have, such as an ignored file."
)


def set_up(job: Job) -> None:
    """Run `setup` in the agent's checkout, unless that has had it."""
    if not job.config.setup:
        return
    job.save()
    if failure := job.gates.set_up(job.workspace.checkout, job.workspace.load()):
        raise pause(f"{failure.headline} Its output is in .ralph/logs/{job.id}/gates.log.")


def gate_failure(job: Job) -> Failure | None:
    """Run the gates, and return a failure that is the feature's own: it repeats, and the base does not share it."""
    if not job.config.gates or code_key(job.project, job.branch.tip()) == job.work.gates_passed_key:
        return None
    check = _check_for_landing if _lands_as_it_is(job) else _check
    failure = job.gates.with_second_try(lambda: check(job)).failure
    if failure is None:
        return None
    if job.project.settings.allow_red_base or _on_base(job, job.branch.fork_point()) is not None:
        _ask_if_held_files_are_needed(job)
        return failure
    base = job.branch.upstream_tip()
    if base == job.branch.fork_point() or _on_base(job, base) is None:
        if job.branch.is_stacked:
            raise stacking.parents_fail(job)
        job.work.red_base = base
        raise red_base_halt(job.project.base)
    repair.catch_up(job)  # the base has been mended since this branch left it
    return gate_failure(job)


def held_back_objection(job: Job) -> str | None:
    """Return what the agent must mend because a secret was taken out of it. If it insists, a person is asked."""
    if insisted := job.workspace.kept.insisted():
        raise ask_to_allow(job, insisted)
    return job.workspace.kept.objection()


def audit_objection(job: Job) -> str | None:
    """Audit the branch, and return what the agent must undo. If it has had its chance, a person is asked."""
    old, new = versions(job)
    objection = audit_change(job.repo, job.config, old, new, job.work.audit)
    if objection is None:
        return None
    if objection.is_final:
        raise needs_person(job, Question("audit", objection.listed, objection.keys))
    job.emit("failure", objection.announcement)
    return objection.for_the_author(f"`git diff {old.tree[:12]} -- FILE` shows it", "spec")


def versions(job: Job) -> tuple[Version, Version]:
    """The two ends of the feature's change, for the audit."""
    return Version(job.branch.fork_point(), _tests_at_fork(job)), Version(job.branch.tip(), job.work.tests_run)


def _ask_if_held_files_are_needed(job: Job) -> None:
    """Ask a person if the gates pass with the held-back files, once the agent has had a call to do without them."""
    kept = job.workspace.kept
    items = [item for item in kept.held() if item.allowable and item.state != "new"]
    if items and job.work.failures and not job.gates.trial(kept.restored([item.place for item in items])).failure:
        raise ask_to_allow(job, items)


def _tests_at_fork(job: Job) -> Mapping[str, int]:
    """How many tests each gate ran before this feature. Worth a run of its own only if the gates give counts."""
    fork = job.branch.fork_point()
    if job.work.tests_run:
        return _on_base(job, fork) or {}
    return job.project.state.read().passes.get(code_key(job.project, fork), {})


def _check(job: Job) -> GateRun:
    set_up(job)
    commit = job.workspace.load()
    job.save()
    verdict = job.gates.check(job.workspace.checkout, commit, "worktree")
    _note(job, code_key(job.project, commit), verdict)
    return verdict


def _lands_as_it_is(job: Job) -> bool:
    """Whether the queue is likely to be given this very code, so that one run in a clean checkout serves for both."""
    if not (job.config.merge.auto or job.work.approved):
        return False
    if job.workspace.checkout.sandbox.keeps_running:  # a cluster may have no room for a second pod for each feature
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


def _on_base(job: Job, commit: str) -> Mapping[str, int] | None:
    """The test counts of one of the base's commits, or None if it is red."""
    key = code_key(job.project, commit)
    if (known := job.project.state.read().passes.get(key)) is not None:
        return known
    for _ in range(TRIES):
        verdict = Gates(job.project, None, job.cancel).trial(commit)
        if verdict.failure is None:
            with job.transaction() as state:
                remember_pass(state, key, verdict)
            return verdict.tests_run
    return None
