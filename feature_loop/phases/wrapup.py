"""Phase 8: put the learnings and the figures on the base, and only then clean up."""

from datetime import date
from functools import partial

from feature_loop.backlog.index import mark_complete
from feature_loop.backlog.learnings import add_learnings, extract_learnings
from feature_loop.engine.signals import stated_warnings
from feature_loop.errors import RalphError
from feature_loop.feature.calls import ask
from feature_loop.feature.job import Job
from feature_loop.forges.base import wrap_up_message
from feature_loop.landing.landed import Landing, landing_of, retire_branch
from feature_loop.landing.proposal import cost_report, gate_report, shown_paths, task_report
from feature_loop.project.specs import WRAP_UP
from feature_loop.project.unpushed import index_with_unpushed
from feature_loop.status import PHASES, Phase
from feature_loop.store.lifecycle import Halt

FIGURES = "## Measured by ralph"


class _LandingGone(Exception):
    """The base was rewritten while the wrap-up was being made."""


def run(job: Job) -> Phase | None:
    landing = landing_of(job.project, job.id)
    if landing is None:
        raise RalphError(f"Its landing commit is no longer on {job.project.base}. The work is on {job.branch.name}.")
    if not _wrapped_up(job, landing, job.project.base_tip()):
        try:
            job.forge.publish(partial(_write, job, landing, _agents_part(job)))
        except _LandingGone:  # it has a new id after a rebase, or must land again
            job.work.proposed = job.work.proposed if landing_of(job.project, job.id) else None
            return "merge"
    _clean_up(job, landing)
    return None


def _wrapped_up(job: Job, landing: Landing, commit: str) -> bool:
    page = job.repo.read(commit, f"{job.folder}/{WRAP_UP}") or ""
    return FIGURES in page and landing.commit[:12] in page


def _agents_part(job: Job) -> str:
    """Get the agent's wrap-up, in one call at most. The feature has landed, so no failure here may hold it up."""
    if not job.branch.exists():
        return ""
    if not job.document(WRAP_UP) and not job.work.asked_to_wrap_up:
        try:
            trouble = ask(job, "wrapup").outcome.error
        except Halt as halt:
            if halt.status in ("waiting", "stopped"):  # the provider's trouble, which will pass
                raise
            trouble = halt.reason
        if not job.document(WRAP_UP):
            job.emit("warning", f"The agent wrote no wrap-up, so it holds only the figures. {trouble or ''}")
    return job.document(WRAP_UP).partition(FIGURES)[0].strip()


def _write(job: Job, landing: Landing, learned: str, base: str) -> str:
    """Commit the wrap-up, the status, the index and the learnings onto `base`, and return the commit."""
    if _wrapped_up(job, landing, base):  # before a crash, in a rolling PR
        return base
    if not job.repo.is_ancestor(landing.commit, base):  # a complete row would let its dependants land without it
        raise _LandingGone
    config = job.config
    status, task_list = f"{job.folder}/status.md", f"{job.folder}/tasks.md"
    old = job.repo.texts(job.repo.files(base, config.index_path, config.learnings_path, status, task_list))
    page = [learned or f"# {job.id}: wrap-up", FIGURES, *_figures(job, landing, old.get(task_list, ""))]
    texts = {
        f"{job.folder}/{WRAP_UP}": "\n\n".join(page) + "\n",
        status: job.status_page(old.get(status), phases_complete=len(PHASES)),
    }
    if index := index_with_unpushed(job.project, old.get(config.index_path, ""), only=job.row):
        texts[config.index_path] = mark_complete(index, job.row, date.today(), config.statuses)
    if learnings := extract_learnings(learned):
        texts[config.learnings_path] = add_learnings(old.get(config.learnings_path), job.id, learnings)
    return job.repo.commit_texts(base, texts, wrap_up_message(config, job.id))


def _figures(job: Job, landing: Landing, task_list: str) -> list[str]:
    span = (f"{landing.commit}^", landing.commit)
    size = job.repo.git("diff", "--shortstat", *span, "--", *shown_paths(job.project, job.id)).strip()
    record = job.record
    return [
        f"Landed on {job.project.base} as {landing.commit[:12]}: {size or 'no change but its documents'}.",
        cost_report(record),
        task_report(task_list, record),
        gate_report(job.project, record),
        *_known_faults(job),
    ]


def _known_faults(job: Job) -> list[str]:
    """List what the agent's text may not have: it is usually written before the review."""
    lines = [f"- The builder: {warning}" for warning in stated_warnings(job.work.summary or "") or ()]
    lines += [f"- The review: {finding}" for finding in job.work.review.findings]
    return ["Warnings and findings that stand:", "\n".join(lines)] if lines else []


def _clean_up(job: Job, landing: Landing) -> None:
    job.workspace.destroy()
    job.forge.retire(job.id)
    if job.branch.exists() and (why := retire_branch(job.project, job.id, landing)):
        job.emit("warning", f"Kept {job.branch.name}: {why}")
