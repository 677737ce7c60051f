"""A feature's agent calls: each is made, judged by its evidence, and shown to the circuit breaker."""

import math
import re
import time
from collections.abc import Callable

from feature_loop.agents.base import Outcome
from feature_loop.backlog import tasks
from feature_loop.checks.gates import gist
from feature_loop.config import Step
from feature_loop.engine import budget
from feature_loop.engine.call import Attempt, Call, Reply, call_agent
from feature_loop.engine.retries import LADDER, Observation, Thresholds, back_off_seconds, observe, only_tests
from feature_loop.engine.signals import Signal, closing_question, read_signals, without_signals
from feature_loop.errors import Stopped
from feature_loop.feature.job import Job
from feature_loop.feature.prompt import write_prompt
from feature_loop.sandboxes.base import SandboxLost
from feature_loop.store.lifecycle import Halt, pause
from feature_loop.store.record import Breaker, FeatureRecord, Question
from feature_loop.text import clip, count, one_line, some

BASE_ITERATIONS = 15
_LEADS = {"answer": "The agent asks", "analysis": "The analysis needs your review", "audit": "The test audit found"}
_ABOUT_TESTS = re.compile(r"\b(test(s|ing)?|specs?|coverage|e2e)\b", re.IGNORECASE)


def ask(job: Job, step: Step) -> Attempt:
    """One call. Whatever the agent wrote is on the branch when this returns or raises."""
    if job.record.iterations >= (limit := iteration_limit(job)):
        raise Halt("out_of_calls", f"It has used all of its {count(limit, 'agent call')}.{remaining_work(job)}")
    if step not in ("resolve", "wrapup"):  # a commit would discard the open merge; the wrap-up writes its own page
        job.keep_status_true(job.work.phase)
    before = job.workspace.load()
    call = _admitted(job, step, write_prompt(job, step))
    if step == "review":  # it may change nothing, so what it writes is not kept
        job.workspace.checkout.begin_scratch()
    reply, halt = _make(job, call)
    if step == "review":
        job.workspace.load()
    job.restore_shared_files()
    if halt and halt.status == "stopped":  # a refusal stops the run, this loop too, and its reason must not be lost
        raise halt
    if job.cancel.requested:
        raise Stopped
    job.count_tasks()
    changed = job.repo.changed(before, job.branch.tip())
    job.work.losses = 0
    if changed:
        job.work.must_change = False
    if halt:
        raise halt
    if job.work.question:
        raise needs_person(job, job.work.question)
    return Attempt.of(call, reply, before, changed)


def _make(job: Job, call: Call) -> tuple[Reply, Halt | None]:
    counted = job.record.iterations
    try:
        try:
            reply = call_agent(job.project, job.workspace.checkout.sandbox, call, job.cancel)
            return reply, _book(job, call.step, reply)
        finally:
            job.workspace.save(f"{call.step}, call {call.number}")
    except SandboxLost:
        with job.transaction() as state:  # its work is gone, so it is as if it had not been made
            state.record(job.id).iterations = counted - 1
            job.work.question, job.work.asked_to_wrap_up = None, False
        raise


def _admitted(job: Job, step: Step, prompt: str) -> Call:
    """Counted before it is made, so that a crash cannot make a call free."""
    if job.cancel.requested:
        raise Stopped
    with job.transaction() as state:
        record = state.record(job.id)
        cap = budget.admit(state, job.id, job.config.limits, job.peers, time.time())
        record.iterations, record.calls = record.iterations + 1, record.calls + 1
    job.emit("call", f"Call {record.iterations}: {step}", step=step)
    env = {
        "RALPH_STEP": step,
        "RALPH_FEATURE": job.id,
        "RALPH_FEATURE_DIR": job.folder,
        "RALPH_ITERATION": str(record.iterations),
    }
    return Call(job.id, record.calls, step, prompt, env, cap)


def _book(job: Job, step: Step, reply: Reply) -> Halt | None:
    """Record all that only the call's output says, before anything else can go wrong."""
    outcome, halt = reply.outcome, None
    with job.transaction() as state:
        record = state.record(job.id)
        presumed = budget.settle(state, job.id, outcome, reply.worked)
        if outcome.fault or (job.cancel.requested and not reply.worked):  # not the feature's doing
            record.iterations -= 1
        if outcome.fault:
            halt = budget.note_fault(state.ledger, outcome.fault, time.time())
        else:
            _note_reply(record, step, outcome, job.cancel.requested)
    if presumed:
        job.emit("warning", budget.presumption(presumed))
    return halt


def _note_reply(record: FeatureRecord, step: Step, outcome: Outcome, stopped: bool) -> None:
    if step in LADDER and (account := without_signals(outcome.final_message).strip()):
        record.work.summary = clip(account, 3000)
    if step == "wrapup":
        record.work.asked_to_wrap_up = not stopped
    elif step != "review":
        record.work.question = _question_asked(step, outcome)


def needs_person(job: Job, question: Question) -> Halt:
    """The question stays in the record until a person deals with it, so no rerun slips past."""
    job.work.question = question
    return Halt(question.kind, f"{_LEADS[question.kind]}: {one_line(question.text)}")


def iteration_limit(job: Job) -> int:
    limits = job.config.limits
    return limits.max_iterations or BASE_ITERATIONS + math.ceil(len(job.work.planned) / limits.tasks_per_iteration)


def remaining_work(job: Job) -> str:
    titles = [one_line(task.title, 60) for task in tasks.remaining(job.tasks())]
    return f" Remaining: {some(titles, separator='; ')}." if titles else ""


def _question_asked(step: Step, outcome: Outcome) -> Question | None:
    signals = read_signals(outcome.final_message)
    if not signals & {Signal.NEEDS_INPUT, Signal.INTERVIEW_NEEDS_INPUT, Signal.ANALYSIS_NEEDS_REVIEW}:
        return None
    text = clip(without_signals(outcome.final_message).strip(), 6000) or "It asked for a person, and did not say why."
    return Question("analysis" if step == "analysis" and Signal.ANALYSIS_NEEDS_REVIEW in signals else "answer", text)


def work_until(job: Job, step: Step, missing: Callable[[], str | None]) -> None:
    """Call the agent until nothing is missing from the phase's evidence, and it has had a person's request."""
    gap = missing()
    while gap or job.work.request:
        attempt = ask(job, step)
        gap = missing()
        judge(job, attempt, gap, progress=bool(attempt.changed) and not gap)


def judge(job: Job, attempt: Attempt, shortfall: str | None, progress: bool) -> None:
    """Record how an attempt went. `shortfall` says what ralph found wrong, for the next prompt."""
    outcome = attempt.outcome
    if not shortfall and job.work.request and not attempt.changed and (outcome.error or job.work.must_change):
        shortfall = "A person's request is waiting, and nothing was changed."
    if not shortfall:
        work = job.work
        was_owed = work.request or work.needs_fix
        work.failures, work.request, work.needs_fix = 0, None, False
        # Any other phase is over now, and its mishaps would only mislead the next.
        work.feedback = outcome.error if work.phase == "implement" else None
        watch(job, attempt, None, progress)
        if was_owed:  # git cannot show that the agent has had it
            job.save()
        return
    if outcome.denied_tools and not attempt.changed:
        raise pause(attempt.denial)
    if not progress and not outcome.error and (question := closing_question(outcome.final_message)):
        raise needs_person(job, Question("answer", question))
    if attempt.capped:  # the next call finds out whether there is money to go on
        job.work.feedback = f"The call was cut short by its spending cap.\n\nAs things stand: {shortfall}"
        return
    report = f"{outcome.error}\n\nAs things stand: {shortfall}" if outcome.error else shortfall
    fail(job, report, progress, attempt.claimed)
    watch(job, attempt, shortfall, progress)
    if outcome.error and not attempt.worked:
        job.save()
        job.cancel.sleep(back_off_seconds(job.work.failures))


def fail(job: Job, shortfall: str, progress: bool = False, claimed: bool = False) -> None:
    # Real progress breaks a row of failures, even if the agent then claimed too much.
    job.work.failures = 1 if progress else job.work.failures + 1
    job.work.feedback = shortfall
    headline = gist(shortfall)
    job.emit("failure", f"The agent said that it was done, and it is not. {headline}" if claimed else headline)
    if job.work.failures >= job.config.limits.max_failures:
        raise pause(f"{count(job.work.failures, 'failure')} in a row. The last: {headline}{remaining_work(job)}")


def watch(job: Job, attempt: Attempt, shortfall: str | None, finished_work: bool) -> None:
    """Pause the feature if the breaker trips. `finished_work` is a task or a phase done, and not merely a change."""
    building = job.work.phase == "implement"
    remaining = tasks.remaining(job.tasks()) if building else []
    if not shortfall and not remaining:  # it has got there
        job.work.breaker = Breaker()
        return
    code = [path for path in attempt.changed if not path.startswith(f"{job.config.features_dir}/")]
    next_task = next((task.title for task in remaining if task.state != "blocked"), "")
    tests_were_due = finished_work or _ABOUT_TESTS.search(next_task)
    seen = Observation(
        progress=bool(attempt.changed),
        output_size=len(attempt.outcome.final_message),
        error=shortfall and f"{attempt.outcome.error} {shortfall}",
        test_only=not tests_were_due and only_tests(code),
        false_claim=attempt.claimed and bool(shortfall),
        blocked=bool(remaining) and all(task.state == "blocked" for task in remaining),
        # Reopening a task puts the gates off, and must not wipe out what they keep saying.
        unchecked=not shortfall and not finished_work,
    )
    tripped = observe(job.work.breaker, seen, Thresholds.of_features(job.config.limits.max_failures))
    if tripped:
        raise pause(f"The circuit breaker tripped: {tripped}.{remaining_work(job)}")
