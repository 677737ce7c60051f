"""What a person can do to a feature or a run: approve, reject, answer, resume and stop."""

import contextlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import psutil
from filelock import Timeout

from feature_loop.backlog.spec import record_answer
from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo
from feature_loop.git.worktrees import claim
from feature_loop.landing.landed import landings
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.store.process import Process
from feature_loop.store.record import FAILED, IN_QUEUE, STOPPED, FeatureRecord
from feature_loop.store.state import QueueEntry, State
from feature_loop.store.state_file import StateFile
from feature_loop.text import one_line
from orchestrator.board.rows import Line

_CLAIM_SECONDS = 5  # for the process that asked to finish exiting
_PATIENCE_SECONDS = 40


def approve(project: Project, line: Line, commit: str | None) -> str:
    record, branch = line.record, Branch(project, line.id)
    if record.waiting_for not in ("analysis", "audit", "approval") and not record.awaits_forge:
        raise _not_now(line, "has nothing to approve")
    tip = branch.tip()
    if commit and project.repo.resolve(f"{commit}^{{commit}}") != tip:
        raise UsageError(f"{branch.name} is at {tip[:12]}, not {commit}. See what is there: ralph show {line.id}")
    if record.question and record.question.kind == "audit":
        with _deciding(project, line, "Audit findings accepted") as (_, fresh):
            fresh.audit.accepted += record.question.findings
            fresh.question = None
        return f"Accepted these findings of the test audit for {line.id}:\n{record.question.text}"
    if record.question:
        analysis = branch.blob("analysis.md")
        with _deciding(project, line, "Analysis approved") as (_, fresh):
            fresh.question, fresh.approved_analysis = None, analysis
            fresh.request = fresh.feedback = None  # they accept it as it stands
            fresh.failures = 0
        return f"Approved the analysis of {line.id}, with this concern:\n{record.question.text}"
    if not commit and tip != record.proposed:
        raise UsageError(
            f"{branch.name} has moved to {tip[:12]} since it was proposed. "
            f"To approve that commit: ralph approve {line.id} --commit {tip[:12]}"
        )
    with _deciding(project, line, f"Merge of {tip[:8]} approved") as (state, fresh):
        fresh.approved = tip
        if tip == fresh.proposed and fresh.pull and project.config.forge != "local":
            fresh.settle("waiting", "checks", f"It is approved. Its PR is {fresh.pr_url}")
            fresh.pull.fresh = True
        elif tip == fresh.proposed:
            fresh.settle("waiting", "queue", IN_QUEUE)
            state.enqueue(QueueEntry(line.id, tip, line.title))
    return f"Approved the merge of {line.id} ({one_line(line.title)}) at {tip[:12]} into {project.base}."


def reject(project: Project, line: Line, text: str) -> str:
    text, landed = _worded(text), line.id in landings(project)
    if landed or line.record.status in ("running", "complete") or not line.record.started_at:
        raise _not_now(line, "has landed" if landed else "cannot take a change request now")
    with _deciding(project, line, f"Changes requested: {text}") as (state, record):
        state.dequeue(line.id)
        record.request_change(f"They reviewed the work, and ask for this change:\n\n{text}")
        if line.record.status == "max_iterations":
            record.iterations = 0
        if record.phase in ("branch", "pr"):
            record.phase = "plan" if record.phase == "branch" else "implement"
    return f"Your request goes to the agent of {line.id}."


def open_question(line: Line) -> str:
    if line.record.status != "needs_input" or not line.record.question:
        raise _not_now(line, "has no open question")
    return line.record.question.text


def answer(project: Project, line: Line, text: str) -> str:
    text, question, branch = _worded(text), open_question(line), Branch(project, line.id)
    branch.require_free()
    try:
        held = claim(project.repo, line.id).acquire(timeout=_CLAIM_SECONDS)  # no call starts before the commit
    except Timeout:
        raise UsageError(f"{line.id} has just moved on. Look again: ralph status {line.id}") from None
    with held:
        spec = record_answer(branch.read("spec.md") or "", question, text, date.today())
        with _deciding(project, line, f"Answered: {text}") as (_, record):
            record.add_request(f"The last call asked:\n\n{question}\n\nThey answer:\n\n{text}")
            record.question = None
        branch.write({"spec.md": spec}, "record an answer")
    return f"Your answer is in spec.md on {branch.name}."


def resume(project: Project, line: Line) -> str:
    limited = line.standing.waiting_for == "usage_limit"
    if line.record.status not in (*FAILED, "stopped") and not limited:
        raise _not_now(line, "is not paused")
    with _deciding(project, line, "Resumed") as (state, record):
        record.iterations, record.recent_calls = 0, []
        record.clear_strikes()
        if limited:  # they know better: they have bought more, say
            state.ledger.hold = None
            for other in state.features.values():
                if other.waiting_for == "usage_limit":
                    other.settle("pending")
    return f"{line.id} is resumed, with its counters cleared."


def _worded(text: str) -> str:
    if not text.strip():
        raise UsageError("The message is empty, so nothing was recorded. Give it with -m TEXT.")
    return text.encode(errors="replace").decode().strip()


@contextmanager
def _deciding(project: Project, line: Line, event: str) -> Iterator[tuple[State, FeatureRecord]]:
    """Change the record only if it is still the one that the person decided on, and wake the feature."""
    journal = project.journal  # finding it runs git, which must not happen under the lock
    with project.state.edit() as state:
        state.forget_the_dead()
        record = state.record(line.id)
        if any(getattr(record, key) != getattr(line.record, key) for key in ("status", "question", "proposed")):
            raise UsageError(f"{line.id} has just moved on. Look again: ralph status {line.id}")
        if record.being_landed:
            raise UsageError(f"{line.id} is being landed, so it is too late for that. See: ralph status {line.id}")
        record.settle("pending")
        yield state, record
        journal.emit("decision", line.id, event)


def _not_now(line: Line, complaint: str) -> UsageError:
    standing = line.standing
    reason = f" {standing.reason}" if standing.reason else ""
    cure = line.next_command or (f"ralph stop {line.id}" if standing.status == "running" else "ralph status")
    return UsageError(f"{line.id} {complaint}; its status is {standing.status.replace('_', ' ')}.{reason} Try: {cure}")


def stop_all() -> bool:
    """Whether anything was running. It needs only the state file, so a broken ralph.yaml cannot prevent it."""
    file = StateFile(root := Repo.discover(Path.cwd()).root)
    free_standing = [state.process for state in LoopStore(root).all() if state.process]
    runners = _end([*(runner.process for runner in file.read().runners), *free_standing])
    loops = _end([record.process for record in file.read().features.values() if record.process])
    return runners or loops


def stop_loop(state: LoopState) -> bool:
    return _end([state.process] if state.process else [])


def stop_feature(project: Project, feature: str) -> bool:
    """Whether it was running, or was going to."""
    state = project.state.read()
    state.forget_the_dead()
    if not state.runner_for(feature) and not state.record(feature).alive:
        return False
    with project.state.edit() as state:
        record = state.record(feature)
        process = record.process
        if record.being_landed:
            raise UsageError(f"{feature} is being landed, so it is too late for that. See: ralph status {feature}")
        if not record.alive:
            if record.status not in ("pending", "waiting", "running") or record.waiting_for == "approval":
                return False
            state.dequeue(feature)
            record.settle("stopped", reason=STOPPED)
            project.journal.emit("paused", feature, STOPPED)
    if process and _end([process]):
        stop_feature(project, feature)  # it may have reached the queue just before the signal
    return True


def _end(processes: list[Process]) -> bool:
    living = [found for process in processes if (found := process.find())]
    for process in living:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
            process.resume()  # after Ctrl-Z it would never see the signal
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while remaining := [found for process in processes if (found := process.find())]:
        if time.monotonic() > give_up:
            with contextlib.suppress(psutil.NoSuchProcess):
                remaining[0].kill()
        time.sleep(0.02)
    return bool(living)
