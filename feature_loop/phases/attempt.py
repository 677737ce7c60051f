"""Judges each try by the agent at a phase's work, and decides whether there is another."""

from collections.abc import Callable

from feature_loop.config import Step
from feature_loop.engine.call import Attempt
from feature_loop.engine.recovery import back_off_seconds
from feature_loop.engine.signals import closing_question
from feature_loop.halt import pause
from feature_loop.job import Job
from feature_loop.landing.gates import gist
from feature_loop.phases import watchdog
from feature_loop.phases.asking import ask, needs_person, remaining_work
from feature_loop.store.record import Question
from feature_loop.text import count


def work_until(job: Job, step: Step, missing: Callable[[], str | None]) -> None:
    """Call the agent until nothing is missing from the phase's evidence, and it has had a person's request."""
    gap = missing()
    while gap or job.record.request:
        attempt = ask(job, step)
        gap = missing()
        judge(job, attempt, gap, progress=bool(attempt.changed) and not gap)


def judge(job: Job, attempt: Attempt, shortfall: str | None, progress: bool) -> None:
    """Record how an attempt went. `shortfall` says what ralph found wrong, for the next prompt."""
    outcome = attempt.outcome
    if not shortfall and job.record.request and not attempt.changed and (outcome.error or job.record.must_change):
        shortfall = "A person's request is waiting, and nothing was changed."
    if not shortfall:
        with job.edit() as record:
            record.failures, record.request = 0, None
            # Any other phase is over now, and its mishaps would only mislead the next.
            record.feedback = outcome.error if record.phase == "implement" else None
        watchdog.watch(job, attempt, None, progress)
        return
    if outcome.denied_tools and not attempt.changed:
        raise pause(attempt.denial)
    if not progress and not outcome.error and (question := closing_question(outcome.final_message)):
        raise needs_person(job, Question("answer", question))
    if attempt.capped:  # the next call finds out whether there is money to go on
        with job.edit() as record:
            record.feedback = f"The call was cut short by its spending cap.\n\nAs things stand: {shortfall}"
        return
    report = f"{outcome.error}\n\nAs things stand: {shortfall}" if outcome.error else shortfall
    fail(job, report, progress, attempt.claimed)
    watchdog.watch(job, attempt, shortfall, progress)
    if outcome.error and not attempt.worked:
        job.cancel.sleep(back_off_seconds(job.record.failures))


def fail(job: Job, shortfall: str, progress: bool = False, claimed: bool = False) -> None:
    with job.edit() as record:
        # Real progress breaks a row of failures, even if the agent then claimed too much.
        record.failures = 1 if progress else record.failures + 1
        record.feedback = shortfall
    headline = gist(shortfall)
    job.emit("failure", f"The agent said that it was done, and it is not. {headline}" if claimed else headline)
    if record.failures >= job.config.limits.max_failures:
        raise pause(f"{count(record.failures, 'failure')} in a row. The last: {headline}{remaining_work(job)}")
