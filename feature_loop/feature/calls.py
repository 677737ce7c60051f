"""A feature's agent calls: each is made, judged by its evidence, and shown to the circuit breaker."""

import dataclasses
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from msgspec.structs import replace

from feature_loop.agents.base import Outcome
from feature_loop.checks.gates import command_seconds
from feature_loop.checks.questions import without_block
from feature_loop.checks.review import review_request
from feature_loop.config import Step
from feature_loop.engine.budget import Account, FeatureAccount
from feature_loop.engine.call import Attempt, Call, Caller, Reply, call_once
from feature_loop.engine.fallback import next_agent
from feature_loop.engine.retries import LADDER, Observation, Thresholds, back_off_seconds, observe
from feature_loop.engine.shortfall import Shortfall
from feature_loop.engine.signals import Signal, closing_question, read_signals, without_signals
from feature_loop.errors import Stopped, Trouble
from feature_loop.events import Facts, Kind
from feature_loop.feature import notes
from feature_loop.feature.conversation import Memory
from feature_loop.feature.job import Job
from feature_loop.feature.prompt import write_prompt
from feature_loop.project.chosen_agent import agents_for
from feature_loop.project.kept import Held, listed
from feature_loop.project.surroundings import check_surroundings
from feature_loop.sandboxes.base import Sandbox, SandboxLost
from feature_loop.store.lifecycle import Halt, pause
from feature_loop.store.record import Breaker, FeatureRecord, Question
from feature_loop.text import clip, count, one_line, some

BASE_ITERATIONS = 15
_LEADS = {
    "answer": "The agent asks",
    "analysis": "The analysis needs your review",
    "audit": "The test audit found",
    "held_back": "These files land only if you allow them",
}
_ABOUT_TESTS = re.compile(r"\b(test(s|ing)?|specs?|coverage|e2e)\b", re.IGNORECASE)


def ask(job: Job, *steps: Step) -> Attempt:
    """Make one call, which must do the first step and may do the others.

    Whatever the agent wrote is on the branch when this returns or raises. A question is raised here only if there is
    no doubt which step it belongs to.
    """
    step = steps[0]
    limit = _iteration_limit(job)
    if job.record.iterations >= limit:
        raise Halt("out_of_calls", f"It has used all of its {count(limit, 'agent call')}.{_remaining_work(job)}")
    before = job.workspace.load()

    if step != "review":
        job.workspace.kept.mark_told()
    if step not in ("review", "resolve", "wrapup"):  # none of those may act on a note
        notes.hand_over(job)
    purpose = _purpose(job, step)
    reply = _call(job, steps)
    if reply.forgot:
        job.emit("info", f"The conversation cannot go on, so a fresh one starts. {one_line(reply.outcome.error or '')}")
        job.workspace.load()
        reply = _call(job, steps)

    _redact_its_words(job)
    job.restore_shared_files()
    if purpose and job.work.last_look and job.branch.has_built(before):
        job.work.last_look.note(purpose)
    if reply.halt and reply.halt.status == "stopped":  # it stops the run, and its reason must not be lost
        raise reply.halt
    if job.cancel.requested:
        raise Stopped
    job.count_tasks()
    changed = job.repo.changed(before, job.branch.tip())
    job.work.losses = 0
    if changed and step != "resolve":
        job.work.must_change = False
    if reply.halt:
        raise reply.halt
    if job.work.question and len(steps) == 1:
        raise needs_person(job, job.work.question)
    if step in LADDER and not job.work.question and (insisted := job.workspace.kept.insisted()):
        raise ask_to_allow(job, insisted)
    return Attempt.of(reply, before, [] if step == "review" else changed)  # a reviewer's own edits are dropped


def judge(job: Job, attempt: Attempt, shortfall: Shortfall | None, progress: bool) -> None:
    """Record how an attempt went, and raise `Halt` if the feature should stop. `shortfall` is what ralph found."""
    outcome, work = attempt.outcome, job.work
    request_unmet = work.request and not attempt.changed and (outcome.error or work.must_change)
    if not shortfall and request_unmet:
        shortfall = Shortfall.of("A person's request is waiting, and nothing was changed.")
    if not shortfall:
        _succeed(job, attempt, progress)
        return
    if outcome.denied_tools and not attempt.changed:
        raise pause(attempt.denial)
    if not progress and not outcome.error and (question := closing_question(outcome.final_message)):
        raise needs_person(job, Question("answer", question))
    if attempt.capped:  # the next call finds out whether there is money to go on
        work.feedback = shortfall.after("The call was cut short by its spending cap.").report
        return
    fail(job, shortfall.after(outcome.error) if outcome.error else shortfall, progress, attempt.claimed)
    _watch(job, attempt, shortfall, progress)
    if outcome.error and not attempt.worked:
        job.save()
        job.cancel.sleep(back_off_seconds(work.failures))


def fail(job: Job, shortfall: Shortfall, progress: bool = False, claimed: bool = False) -> None:
    """Count a failure, and pause the feature after too many in a row."""
    check_surroundings(job.project, job.id)  # on a full disk, say, anything fails
    # Real progress breaks a row of failures, even if the agent then claimed too much.
    job.work.failures = 1 if progress else job.work.failures + 1
    job.work.feedback = shortfall.report
    headline = shortfall.headline
    job.emit("failure", f"The agent said that it was done, and it is not. {headline}" if claimed else headline)
    if job.work.failures >= job.config.limits.max_failures:
        raise pause(f"{count(job.work.failures, 'failure')} in a row. The last: {headline}{_remaining_work(job)}")


def needs_person(job: Job, question: Question, lead: str | None = None) -> Halt:
    """Record a question, and return the halt for it. It stays until a person deals with it, so no rerun slips past."""
    job.work.question = question
    return Halt(question.kind, f"{lead or _LEADS[question.kind]}: {one_line(question.text)}")


def ask_to_allow(job: Job, items: list[Held]) -> Halt:
    """Return the halt that asks a person whether these held-back files may land."""
    return needs_person(job, Question("held_back", listed(items), [item.place for item in items]))


def _purpose(job: Job, step: Step) -> str | None:
    """Say why a call may change the code, unless a person asked it to. They are told if they must look again."""
    work = job.work
    if step == "resolve" and work.open_merge:
        return f"The agent resolved a conflict in {one_line(some(work.open_merge.paths))}."
    if step not in LADDER or not work.feedback:
        return None
    if work.gates and not work.gates[-1].passed:
        gate = work.gates[-1]
        where = "in the merge queue" if gate.place == "clean checkout" else "on its branch"
        return f"The gate `{gate.name}` failed {where}, and the agent changed the code to mend that."
    return "A check objected, and the agent changed the code to mend that."


def _call(job: Job, steps: tuple[Step, ...]) -> Reply:
    """Call the agent, in the builder's conversation if the first step carries that on."""
    step = steps[0]
    agents = agents_for(job.project, job.id, job.work)
    agent = next_agent(job.project.state.read().ledger, agents, time.time())
    memory = Memory(job, step, agent)
    request = review_request() if step == "review" else memory.request()
    request = dataclasses.replace(request, command_seconds=_command_seconds(job))
    prompt = write_prompt(job, steps, resumed=memory.resumes)
    caller = _FeatureCaller(job, steps, memory)
    caller.agents = agents
    reply = call_once(caller, agent, step, prompt, request)
    memory.end(reply)
    return reply


def _command_seconds(job: Job) -> float:
    own = {result.name: result.seconds for result in job.work.gates if not result.passed_at}
    known = job.project.state.read().gate_seconds
    slowest = {name: max(own.get(name, 0), known.get(name, 0)) for name in job.config.gates}
    return command_seconds(job.config, slowest, mending=job.work.red_gates)


class _FeatureCaller(Caller):
    """Keeps a feature's account in the state file, and its work on its branch."""

    def __init__(self, job: Job, steps: tuple[Step, ...], memory: Memory) -> None:
        env = {"RALPH_FEATURE": job.id, "RALPH_FEATURE_DIR": job.folder, "RALPH_STEPS": " ".join(steps)}
        super().__init__(job.project, job.cancel, env, job.peers)
        self._job = job
        self._steps = steps
        self._memory = memory
        self.spent_before = memory.spent()

    @contextmanager
    def account(self, answered: tuple[Step, Reply] | None = None) -> Iterator[Account]:
        with self._job.transaction() as state:
            yield FeatureAccount(state, self._job.id)
            if answered:
                self._note_reply(state.record(self._job.id), *answered)

    @contextmanager
    def workplace(self, call: Call) -> Iterator[Sandbox]:
        job, workspace = self._job, self._job.workspace
        counted = job.record.iterations
        if call.step == "review":  # it may change nothing, so what it writes is not kept
            workspace.checkout.begin_scratch()
        try:
            try:
                self._memory.put_back()
                yield workspace.checkout.sandbox
            finally:
                workspace.save(f"{call.step}, call {call.number}")
        except SandboxLost:
            with job.transaction() as state:  # its work is gone, so it is as if it had not been made
                state.record(job.id).iterations = counted - 1
                job.work.question = None
                job.work.asked_to_wrap_up = False
            raise
        except (Trouble, OSError):  # cut short by the machine, and not by anything that the agent did
            with job.transaction() as state:
                state.record(job.id).iterations = counted - 1
            raise
        finally:
            self._memory.take_out()
        if call.step == "review":
            workspace.load()

    def emit(self, kind: Kind, message: str, **facts: Unpack[Facts]) -> None:
        self._job.emit(kind, message, **facts)

    def note_conversation(self, conversation: str) -> None:
        self._memory.note_id(conversation)

    def _note_reply(self, record: FeatureRecord, step: Step, reply: Reply) -> None:
        """Record all that only the call's output says, before anything else can go wrong."""
        outcome, stopped = reply.outcome, self.cancel.requested
        self._memory.note_reply(reply)
        excused = outcome.fault or reply.never_ran or reply.forgot
        if excused or (stopped and not reply.worked):  # not the feature's doing
            record.iterations -= 1
        if excused:
            return
        may_build = any(offered in LADDER for offered in self._steps)
        if may_build and (summary := without_block(without_signals(outcome.final_message)).strip()):
            record.work.summary = clip(summary, 3000)
        if step == "wrapup":
            record.work.asked_to_wrap_up = not stopped
        elif step != "review":
            record.work.question = _question_asked(self._steps, outcome)


def _redact_its_words(job: Job) -> None:
    """Take secrets out of the summary, which goes into the PR, and the question, which goes into the spec."""
    work, kept = job.work, job.workspace.kept
    if work.summary:
        work.summary = kept.redact(work.summary)
    if work.question:
        work.question = replace(work.question, text=kept.redact(work.question.text))


def _iteration_limit(job: Job) -> int:
    limits = job.config.limits
    return limits.max_iterations or BASE_ITERATIONS + math.ceil(len(job.work.planned) / limits.tasks_per_iteration)


def _remaining_work(job: Job) -> str:
    titles = [one_line(task.title, 60) for task in job.open_tasks()]
    return f" Remaining: {some(titles, separator='; ')}." if titles else ""


def _question_asked(steps: tuple[Step, ...], outcome: Outcome) -> Question | None:
    signals = read_signals(outcome.final_message)
    if not signals & {Signal.NEEDS_INPUT, Signal.INTERVIEW_NEEDS_INPUT, Signal.ANALYSIS_NEEDS_REVIEW}:
        return None
    text = clip(without_signals(outcome.final_message).strip(), 6000) or "It asked for a person, and did not say why."
    return Question("analysis" if "analysis" in steps and Signal.ANALYSIS_NEEDS_REVIEW in signals else "answer", text)


def _succeed(job: Job, attempt: Attempt, progress: bool) -> None:
    work = job.work
    was_owed = work.request or work.needs_fix
    work.failures = 0
    if not (work.open_merge and work.must_change):  # resolving a conflict does not meet a rejection
        work.request = None
    work.needs_fix = False
    # Any other phase is over now, and its mishaps would only mislead the next.
    work.feedback = attempt.outcome.error if work.phase == "implement" else None
    _watch(job, attempt, None, progress)
    if was_owed:  # git cannot show that the agent has had it
        job.save()


def _watch(job: Job, attempt: Attempt, shortfall: Shortfall | None, finished_work: bool) -> None:
    """Pause the feature if the breaker trips. `finished_work` is a task or a phase done, and not merely a change."""
    building = job.work.phase == "implement"
    remaining = job.open_tasks() if building else []
    if not shortfall and not remaining:  # it has got there
        job.work.breaker = Breaker()
        return
    next_task = next((task.title for task in remaining if task.state != "blocked"), "")
    seen = Observation.of(
        attempt,
        is_document=lambda path: path.startswith(f"{job.config.features_dir}/"),
        tests_were_due=finished_work or bool(_ABOUT_TESTS.search(next_task)),
        error=f"{attempt.outcome.error} {shortfall.report}" if shortfall else None,
        false_claim=attempt.claimed and bool(shortfall),
        blocked=bool(remaining) and all(task.state == "blocked" for task in remaining),
        # Reopening a task puts the gates off, and must not wipe out what they keep saying.
        unchecked=not shortfall and not finished_work,
    )
    tripped = observe(job.work.breaker, seen, Thresholds.of_features(job.config.limits.max_failures))
    if tripped:
        raise pause(f"The circuit breaker tripped: {tripped}.{_remaining_work(job)}")
