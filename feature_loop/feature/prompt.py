"""Gathers what a prompt may use. In a fresh conversation, this is all that the agent knows."""

from collections.abc import Sequence

from feature_loop.backlog import tasks
from feature_loop.backlog.analysis import STEP_NAMES, STEPS
from feature_loop.backlog.spec import parse_spec, wording
from feature_loop.checks.questions import for_the_reviewer
from feature_loop.config import Step
from feature_loop.engine.prompts import has_overrides, render
from feature_loop.engine.retries import LADDER
from feature_loop.engine.signals import stated_warnings
from feature_loop.feature import request
from feature_loop.feature.evidence import plan_is_outdated
from feature_loop.feature.job import Job
from feature_loop.landing.landed import landing_of
from feature_loop.project.kept import listed
from feature_loop.text import clip, one_line

_DOCUMENTS = ("spec", "analysis", "design", "tasks")
_INLINE_CHARACTERS = 40_000  # of each document; the agent can open the file for the rest


def write_prompt(job: Job, steps: Sequence[Step], resumed: bool) -> str:
    """Render the prompt for a call's steps. One for a `resumed` conversation does not repeat the documents."""
    work, config, step = job.work, job.config, steps[0]
    documents = {name: job.document(f"{name}.md") for name in _DOCUMENTS}
    remaining = tasks.remaining(tasks.parse_tasks(documents["tasks"]))
    # A blocked task must not keep the others waiting.
    ordered = sorted(remaining, key=lambda task: task.state == "blocked")
    context = {
        "steps": list(steps),
        "resumed": resumed,
        "feature": job.id,
        "title": one_line(job.title),
        "folder": job.folder,
        "index": config.index_path,
        "base": job.project.base,
        "fork_point": job.branch.fork_point()[:12],
        "documents": {name: clip(text.lstrip("\ufeff"), _INLINE_CHARACTERS) for name, text in documents.items()},
        "learnings": job.project.learnings(),
        "gates": config.everyday_gates,
        "landing_gates": config.landing_gates,
        "setup": config.setup,
        "services": job.project.service_images,
        "minutes": f"{config.limits.timeout_minutes:g}",
        "tasks_per_call": config.limits.tasks_per_iteration,
        "batch": [task.title for task in ordered[: config.limits.tasks_per_iteration]],
        "tasks_remaining": len(remaining),
        "depth": parse_spec(documents["spec"]).depth,
        "steps_by_depth": STEPS,
        "step_names": STEP_NAMES,
        "failures": work.failures,
        "feedback": work.feedback,
        "held_back": "" if step == "review" else listed(job.workspace.kept.held()),
        "request": work.request,
        "base_news": work.base_news,
        "merge": work.open_merge,
        "threshold": config.review.threshold,
        "plan_outdated": plan_is_outdated(job),
        "account": work.summary,
        "warnings": stated_warnings(work.summary or ""),
        "findings": work.review.findings,
        "lesser_findings": work.review.lesser if step in LADDER else [],
        "verify": config.verify,
        "needs_test": request.needs_test(job),
        "asking": bool(work.proof.asking),
        "reviewers_tests": [test.path for test in work.review.tests if not test.set_aside],
        "commits": _landed_commits(job) if step == "wrapup" else "",
    }
    if step == "review" or has_overrides(job.project.root):  # a user's prompt for any step may name these
        context |= _for_the_reviewer(job, documents["spec"])
    # The prompts for building have room for the wrap-up, which is all that can follow them.
    return render(job.project.root, step if len(steps) == 1 or step in LADDER else "lean", context)


def _for_the_reviewer(job: Job, branchs_spec: str) -> dict[str, object]:
    work, original = job.work, request.users_spec(job)
    answers = for_the_reviewer(work.proof)
    return {
        "criteria": request.criteria(job),
        "original_spec": clip(original.lstrip("\ufeff"), _INLINE_CHARACTERS),
        "spec_elaborated": wording(original) != wording(branchs_spec),
        "said": [clip(words, 8000) for words in work.said],
        "answers": [{"question": question.message, "answer": reply.answer} for question, reply in answers],
        "disputed": [f"{test.path}: {test.finding}" for test in work.review.tests if test.set_aside],
        "not_checked": work.proof.result.not_checked if work.proof.result else [],
    }


def _landed_commits(job: Job) -> str:
    landing = landing_of(job.project, job.id)
    if landing is None:
        return ""
    span = [job.branch.tip(), "--not", f"{landing.commit}^", *job.branch.former_upstreams()]
    return clip(job.repo.git("log", "--no-merges", "--no-show-signature", "--format=%h %s", *span, "--"), 4000)
