"""Gathers what a prompt may use. Every call is a fresh conversation, so this is all that the agent knows."""

from feature_loop.backlog import tasks
from feature_loop.backlog.analysis import STEP_NAMES, STEPS
from feature_loop.backlog.spec import acceptance_criteria, parse_spec
from feature_loop.config import Step
from feature_loop.engine.prompts import render
from feature_loop.feature.job import Job
from feature_loop.project.kept import listed
from feature_loop.text import clip, one_line

_DOCUMENTS = ("spec", "analysis", "design", "tasks")
_INLINE_CHARACTERS = 40_000  # of each document; the agent can open the file for the rest


def write_prompt(job: Job, step: Step) -> str:
    """Render the prompt for a feature's step."""
    work, config = job.work, job.config
    documents = {name: job.document(f"{name}.md") for name in _DOCUMENTS}
    remaining = tasks.remaining(tasks.parse_tasks(documents["tasks"]))
    # A blocked task must not keep the others waiting.
    ordered = sorted(remaining, key=lambda task: task.state == "blocked")
    context = {
        "feature": job.id,
        "title": one_line(job.title),
        "folder": job.folder,
        "index": config.index_path,
        "base": job.project.base,
        "fork_point": job.branch.fork_point()[:12],
        "documents": {name: clip(text.lstrip("\ufeff"), _INLINE_CHARACTERS) for name, text in documents.items()},
        "learnings": job.project.learnings(),
        "gates": config.gates,
        "setup": config.setup,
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
        "criteria": acceptance_criteria(documents["spec"]),
        "threshold": config.review.threshold,
    }
    return render(job.project.root, step, context)
