"""The lean cycle: a call is offered every step that it can do now, and each phase then judges its own evidence."""

from collections.abc import Callable

from feature_loop.config import Step
from feature_loop.engine.call import Attempt
from feature_loop.engine.prompts import is_replaced
from feature_loop.engine.retries import LADDER
from feature_loop.engine.shortfall import Shortfall
from feature_loop.engine.signals import Signal
from feature_loop.feature import evidence
from feature_loop.feature.calls import ask, judge, needs_person
from feature_loop.feature.gating import set_up
from feature_loop.feature.job import Job, Lead
from feature_loop.project.chosen_agent import agents_for

_DOCUMENTS: dict[Step, tuple[str, ...]] = {"analysis": ("analysis.md",), "plan": ("design.md", "tasks.md")}
_QUESTIONS: dict[Signal, Step] = {Signal.INTERVIEW_NEEDS_INPUT: "interview", Signal.ANALYSIS_NEEDS_REVIEW: "analysis"}


def work_until(job: Job, step: Step, missing: Callable[[Job], str | None]) -> None:
    """Call the agent until nothing is missing from the phase's evidence, and it has had a person's request."""
    raise_question_of(job, step)
    gap = missing(job)
    while gap or job.work.request:
        attempt = call(job, step)
        gap = missing(job)
        judge(job, attempt, Shortfall.of(gap) if gap else None, progress=bool(attempt.changed) and not gap)


def call(job: Job, first: Step) -> Attempt:
    """Make a call for this step, and for as many of the following ones as can share it."""
    if job.work.question:  # asked in a later step than this, which turned out to be unfinished
        raise needs_person(job, job.work.question)
    job.lead = None
    steps = offer(job, first)
    if any(step in LADDER for step in steps):
        set_up(job)
    attempt = ask(job, *steps)

    reached = _furthest_step(job, steps, attempt)
    if _has_planned(steps, reached, attempt):
        job.work.plan_basis = evidence.plan_basis(job)
    if job.work.question:
        asking = [step for signal, step in _QUESTIONS.items() if signal in attempt.signals and step in steps]
        reached = asking[0] if asking else reached
    if reached != first:
        job.lead = Lead(reached, attempt)
    elif job.work.question:
        raise needs_person(job, job.work.question)
    return attempt


def raise_question_of(job: Job, step: Step) -> None:
    """Stop for the last call's question, if it came up in this step. The phases before it have been judged by now."""
    if job.work.question and job.lead and job.lead.step == step:
        raise needs_person(job, job.work.question)


def offer(job: Job, first: Step) -> list[Step]:
    """List the steps that a call may do, in order."""
    steps = [first]
    if job.config.cycle == "lean":
        for step in _steps_after(job, first):
            if not _can_share_a_call(job, first, step):
                break
            steps.append(step)
    return steps


def _steps_after(job: Job, first: Step) -> list[Step]:
    """List the steps that are left after this one, as far as the first that must wait for a person or a later call."""
    steps: list[Step] = []
    if first == "interview":
        if evidence.analysis_gap(job):
            steps.append("analysis")
        elif evidence.concerns(job):
            return steps
    if job.preparing:
        return steps
    # What the agent planned earlier is about to lose its basis. A person's own plan has none, and stands.
    if first in ("interview", "analysis") and (evidence.plan_gap(job) or job.work.plan_basis):
        steps.append("plan")
    if first not in LADDER:
        steps.append("implement")
    if "plan" in (first, *steps) or len(job.open_tasks()) <= job.config.limits.tasks_per_iteration:
        steps.append("wrapup")
    return steps


def _can_share_a_call(job: Job, first: Step, later: Step) -> bool:
    agent = agents_for(job.project, job.id, job.work)[0].settings
    if agent.models.get(first, agent.model) != agent.models.get(later, agent.model):
        return False
    if agent.effort.get(first) != agent.effort.get(later) and later != "wrapup":  # a few lines are not worth a call
        return False
    return not any(is_replaced(job.project.root, name) for name in (first, later, "_parts"))


def _furthest_step(job: Job, steps: list[Step], attempt: Attempt) -> Step:
    """Find the last of the steps, short of the wrap-up, that left a trace in the files."""
    if "implement" in steps and job.branch.has_built(attempt.before):
        return "implement"
    for step in reversed(steps):
        if any(f"{job.folder}/{name}" in attempt.changed for name in _DOCUMENTS.get(step, ())):
            return step
    return steps[0]


def _has_planned(steps: list[Step], reached: Step, attempt: Attempt) -> bool:
    """Whether the agent has written the plan, or worked from it, with the spec and analysis as they are now."""
    if reached == "plan":
        return bool(attempt.changed) or not attempt.outcome.error
    return reached in LADDER or ("plan" in steps and Signal.PLAN_COMPLETE in attempt.signals)
