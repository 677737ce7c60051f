"""Phase 5: a few tasks a call, until none is open, something was built, and every check passes."""

from feature_loop.backlog import tasks
from feature_loop.checks.passes import code_key
from feature_loop.config import Step
from feature_loop.engine.call import Attempt
from feature_loop.engine.retries import rung
from feature_loop.engine.shortfall import Shortfall
from feature_loop.engine.signals import Signal
from feature_loop.feature import evidence, findings, gating, kept_tests, reviewing, spec_changes, stacking, steps
from feature_loop.feature.calls import judge
from feature_loop.feature.job import Job
from feature_loop.landing.proposal import left_out
from feature_loop.status import Phase


def run(job: Job) -> Phase | None:
    steps.raise_question_of(job, "implement")
    seen, for_review = job.work.spec_seen, None
    if not _unjudged(job):  # a call is judged by the spec that it had
        for_review = spec_changes.leave_to_review(job)
        if not for_review:
            spec_changes.tell_agent(job)
    while True:
        if not _build(job):
            return "plan"
        if not for_review and spec_changes.is_outdated(job):  # no proof or review is spent on an old spec
            return "implement"
        objection = findings.objection(job)
        if not objection:
            break
        job.work.needs_fix, job.work.feedback = True, objection
        job.save()
    if for_review and job.work.spec_seen == seen:
        job.work.spec_seen = for_review
    if spec_changes.is_outdated(job):
        return "implement"
    examined = code_key(job.project, job.branch.tip())
    job.work.verified_key, job.work.base_news = examined, None
    job.count_tasks()  # a person's commit, or work found after a crash, may have closed the last ones
    for line in left_out(job.document("tasks.md"), job.record):
        job.emit("warning", line)
    return None


def _build(job: Job) -> bool:
    """Call the agent until no task is open, the gates pass, and it has had what it is owed.

    Return False if the tasks that are left must first be planned again.
    """
    fault = None
    if attempt := _unjudged(job):
        job.lead = None
        fault = _judge(job, "implement", attempt)
    elif not (job.open_tasks() or job.work.needs_fix) and (fault := _fault(job)):
        job.work.feedback = fault.report
    while job.open_tasks() or fault or job.work.request or job.work.needs_fix or job.record.notes:
        stacking.require_sound_parents(job)
        spec_changes.tell_agent(job)
        if job.open_tasks() and evidence.plan_is_outdated(job):
            return False
        step = rung(job.work.failures, bool(job.open_tasks()))
        fault = _judge(job, step, steps.call(job, step))
    return True


def _unjudged(job: Job) -> Attempt | None:
    """The call of an earlier phase that went on to build."""
    return job.lead.attempt if job.lead and job.lead.step == "implement" else None


def _judge(job: Job, step: Step, attempt: Attempt) -> Shortfall | None:
    """Judge a call that was to build, and return what is wrong with the work as it left it."""
    findings.take_answers(job, attempt)
    earlier, open_tasks = job.tasks(attempt.before), job.open_tasks()
    was_open = tasks.remaining(earlier) if earlier else job.tasks()  # or the call made the plan too
    built = job.branch.has_built(attempt.before)
    advanced = len(open_tasks) < len(was_open) and job.has_code()
    fault = _shortfall(job, attempt, open_tasks, built, advanced) if open_tasks else _fault(job)
    if not fault and not built and step == "implement":
        fault = _only_ticked([title for title in _done(job.tasks()) if title not in _done(earlier)])
    judge(job, attempt, fault, progress=built and advanced)
    if not fault and open_tasks:
        job.signal(Signal.IMPLEMENT_PROGRESS, f"{job.work.tasks_done} of {job.work.tasks_total} tasks done")
    elif not (fault or job.work.failures) and step != "implement" and job.config.gates:
        job.emit("info", f"The gates pass after the {step}")
    return fault


def _done(listed: list[tasks.Task]) -> list[str]:
    return [task.title for task in listed if task.state == "done"]


def _shortfall(
    job: Job, attempt: Attempt, open_tasks: list[tasks.Task], built: bool, advanced: bool
) -> Shortfall | None:
    """What is wrong with a call that left tasks open."""
    if not job.has_code():
        return _nothing_built(job)
    if Signal.IMPLEMENT_COMPLETE in attempt.signals:
        return Shortfall.of(
            f"IMPLEMENT_COMPLETE was claimed, but these tasks are open: {'; '.join(t.title for t in open_tasks)}"
        )
    if not (advanced or built):
        return Shortfall.of("The call finished no task and changed no code.")
    if attempt.outcome.error and not advanced:
        return Shortfall.of("No task was finished. The changes that were made are kept.")
    return None


def _fault(job: Job) -> Shortfall | None:
    """What keeps a feature with no open task from being done."""
    if not job.tasks():
        return Shortfall.of(
            "tasks.md no longer lists any task. Restore it from git's history: a task that disappears is not done."
        )
    if not job.has_code():
        return _nothing_built(job)
    reviewing.merge_base_first(job)  # before the gates, so that they run once
    if failing := kept_tests.failure(job):
        return failing
    failure = gating.gate_failure(job)
    return failure.shortfall if failure else None


def _only_ticked(titles: list[str]) -> Shortfall | None:
    """Object to tasks ticked with no code. An earlier call may have built them, so `fix` may leave the ticks."""
    if not titles:
        return None
    return Shortfall.of(
        f"These tasks were ticked in a call that changed no code: {'; '.join(titles)}. "
        "Check each against the code, and build whatever is missing."
    )


def _nothing_built(job: Job) -> Shortfall:
    return Shortfall.of(
        f"Nothing was built: no file outside {job.config.features_dir}/ has changed. A ticked box is not evidence."
    )
