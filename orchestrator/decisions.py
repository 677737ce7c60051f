"""What a person can do to a feature, a loop or a run: approve, reject, answer, tell, resume, stop and reset."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import psutil
from filelock import Timeout

from feature_loop.backlog.spec import record_answer
from feature_loop.errors import UsageError
from feature_loop.forges import FORGES
from feature_loop.git.repo import Repo
from feature_loop.git.worktrees import feature_lock, remove_tree
from feature_loop.landing.landed import landings
from feature_loop.project.branch import Branch
from feature_loop.project.change import approval_of
from feature_loop.project.last_look import keep_look
from feature_loop.project.project import Project
from feature_loop.store import lifecycle
from feature_loop.store.lifecycle import STOPPED, Action, MovedOn
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.store.process import Process
from feature_loop.store.record import ANSWER_LEAD, REJECTION_LEAD
from feature_loop.store.state import QueueEntry, State
from feature_loop.store.state_file import StateFile
from feature_loop.text import command, count, one_line
from orchestrator.board.rows import Row

_LOCK_SECONDS = 5  # for the process that asked to finish exiting
_LANDING_SECONDS = 2
_PATIENCE_SECONDS = 40


def approve(project: Project, row: Row, commit: str | None) -> str:
    """Approve what the feature waits on: findings, held-back files, its analysis, or its merge."""
    record, branch = row.record, Branch(project, row.id)
    _require_allowed(row, "approve", "has nothing to approve")
    tip = branch.tip()
    if commit and project.repo.resolve(f"{commit}^{{commit}}") != tip:
        raise UsageError(f"{branch.name} is at {tip[:12]}, not {commit}. See what is there: {command('show', row.id)}")
    concern = record.work.question.text if record.work.question else ""
    if record.cause == "audit":
        with _deciding(project, row, "Findings accepted") as state:
            lifecycle.accept_findings(state, row.id)
        return f"Accepted these findings for {row.id}:\n{concern}"
    if record.cause == "held_back":
        with _deciding(project, row, "Held-back files allowed") as state:
            lifecycle.allow_held_back(state, row.id)
        return f"Allowed these files to land with {row.id}:\n{concern}"
    if record.cause == "analysis":
        analysis = branch.blob("analysis.md")
        with _deciding(project, row, "Analysis approved") as state:
            lifecycle.approve_analysis(state, row.id, analysis)
        return f"Approved the analysis of {row.id}, with this concern:\n{concern}"
    if not commit and tip != record.work.proposed:
        raise UsageError(
            f"{branch.name} has moved to {tip[:12]} since it was proposed. "
            f"To approve that commit: {row.approval_of(tip)}"
        )
    approval, look = approval_of(project, row.id, tip), keep_look(project, row.id, tip, approved=True)
    with _deciding(project, row, f"Merge of {tip[:8]} approved") as state:
        lifecycle.approve(state, QueueEntry(row.id, tip, row.title), FORGES[project.config.forge].remote, approval)
        state.record(row.id).work.last_look = look
    return f"Approved the merge of {row.id} ({one_line(row.title)}) at {tip[:12]} into {project.base}."


def reject(project: Project, row: Row, text: str) -> str:
    """Send the feature back to the agent with a change request."""
    text = _worded(text)
    _wait_out_landing(project, row.id)
    if row.id in landings(project):
        raise _not_now(row, "has landed")
    _require_allowed(row, "reject", "cannot take a change request now")
    seen = _commit_on_offer(project, row)
    look = keep_look(project, row.id, seen, approved=False) if seen else None
    with _deciding(project, row, f"Changes requested: {text}") as state:
        lifecycle.reject(state, row.id, f"{REJECTION_LEAD}{text}")
        work = state.record(row.id).work
        work.last_look = look or work.last_look
    return f"Your request goes to the agent of {row.id}."


def _commit_on_offer(project: Project, row: Row) -> str | None:
    """Return the commit that a person has been asked to look at. Half-built work is none."""
    record, tip = row.record, project.repo.tip(Branch(project, row.id).name)
    if record.cause in ("audit", "held_back"):
        return tip
    proposed = record.work.proposed
    return proposed if tip and proposed and record.work.phase == "merge" and project.repo.resolve(proposed) else None


def tell(project: Project, row: Row, text: str) -> str:
    """Leave a note for the feature's next building call. One that is built and only waits to land has none to come."""
    text = _worded(text)
    require_ours(row)
    if row.landed or row.standing.status == "complete":
        raise UsageError(f'{row.id} has landed, so no call would read the note. To ask for more: ralph new "TITLE"')
    with project.state.edit() as state:
        lifecycle.forget_the_dead(state)
        record = state.record(row.id)
        if record.status == "complete" and row.record.status != "complete":
            raise _moved_on(row.id)
        is_built = record.status == "waiting" and record.work.phase == "merge"
        if is_built and record.cause not in (*lifecycle.LIMITS, "undone"):
            raise UsageError(
                f"{row.id} is built and waits to land, so no call would read the note. Nothing was recorded. "
                f"To send it back with these words: {command('reject', row.id, '-m', text)}"
            )
        record.notes.append(text)
        project.journal.emit("decision", row.id, f"Note: {text}")
    if record.status == "running":
        return f"{row.id} goes on. Its next call gets your note, and one is made for it if none is due."
    return f"The next call for {row.id} gets your note."


def open_question(row: Row) -> str:
    """Return the question that the feature waits to have answered."""
    require_ours(row)
    if "answer" not in row.actions or not row.record.work.question:
        raise _not_now(row, "has no open question")
    return row.record.work.question.text


def answer(project: Project, row: Row, text: str) -> str:
    """Record an answer in spec.md, and pass it to the agent."""
    text = _worded(text)
    question = open_question(row)
    branch = Branch(project, row.id)
    branch.require_free()
    try:
        held = feature_lock(project.repo, row.id).acquire(timeout=_LOCK_SECONDS)  # no call comes before the commit
    except Timeout:
        raise _moved_on(row.id) from None
    with held:
        spec = record_answer(branch.read("spec.md") or "", question, text, date.today())
        with _deciding(project, row, f"Answered: {text}") as state:
            lifecycle.answer(state, row.id, f"{ANSWER_LEAD}{question}\n\nThey answer:\n\n{text}")
        branch.write({"spec.md": spec}, "record an answer")
    return f"Your answer is in spec.md on {branch.name}."


def resume(project: Project, row: Row) -> str:
    """Let a paused, stopped or limited feature go on, with its counters cleared."""
    _require_allowed(row, "resume", "is not paused")
    held = row.standing.cause in lifecycle.LIMITS
    if held:  # resuming another feature may just have ended the limit, and woken this one
        record = project.state.read_feature(row.id)
        if record.status != "waiting" and record.status != row.record.status:
            return f"{row.id} no longer waits for the limit."
    with _deciding(project, row, "Resumed") as state:
        lifecycle.resume(state, row.id, held)
    return f"{row.id} is resumed, with its counters cleared."


def _worded(text: str) -> str:
    if not text.strip():
        raise UsageError("The message is empty, so nothing was recorded. Give it with -m TEXT.")
    return text.encode(errors="replace").decode().strip()


@contextmanager
def _deciding(project: Project, row: Row, event: str) -> Iterator[State]:
    """A transaction that is refused unless the feature is still as the person saw it."""
    try:
        with project.state.edit() as state:
            lifecycle.forget_the_dead(state)
            lifecycle.require_as_seen(state, row.id, row.record)
            yield state
            project.journal.emit("decision", row.id, event)
    except MovedOn:
        raise _moved_on(row.id) from None


def _moved_on(feature: str) -> UsageError:
    return UsageError(f"{feature} has just moved on. Look again: {command('status', feature)}")


def require_ours(row: Row) -> None:
    """Refuse to act on a feature that another clone has."""
    if row.standing.elsewhere:
        raise UsageError(f"{row.headline}, so nothing was done. {row.standing.reason}")


def _require_allowed(row: Row, action: Action, complaint: str) -> None:
    require_ours(row)
    if action not in row.actions:
        raise _not_now(row, complaint)


def _wait_out_landing(project: Project, feature: str) -> None:
    """Give a landing under way a moment to end. One that the user's checkout holds up is tried again and again."""
    give_up = time.monotonic() + _LANDING_SECONDS
    while project.state.read_feature(feature).being_landed:
        if time.monotonic() > give_up:
            raise UsageError(f"{feature} is being landed at this moment. See if it has: {command('status', feature)}")
        time.sleep(0.05)


def _not_now(row: Row, complaint: str) -> UsageError:
    standing = row.standing
    reason = f" {standing.reason}" if standing.reason else ""
    cure = row.next_command or (command("stop", row.id) if standing.status == "running" else "ralph status")
    return UsageError(f"{row.id} {complaint}; its status is {standing.status.replace('_', ' ')}.{reason} Try: {cure}")


def stop_all() -> bool:
    """Stop every run, feature and loop, and return whether any was running. A broken ralph.yaml cannot prevent it."""
    root = Repo.discover(Path.cwd()).root
    file = StateFile(root)
    free_standing = [state.process for state in LoopStore(root).all() if state.process]
    runners = _end([*(runner.process for runner in file.read().runners), *free_standing])
    loops = _end([record.process for record in file.read().features.values() if record.process])
    return runners or loops


def stop_loop(state: LoopState) -> bool:
    return _end([state.process] if state.process else [])


def reset_loops(everything: bool, warn: Callable[[str], None]) -> str:
    """Clear tripped breakers or, with `everything`, forget the idle loops. Return what was done."""
    store = LoopStore(Repo.discover(Path.cwd()).root)
    idle = [state for state in store.all(warn) if not state.alive]
    if not everything:
        closed = close_breakers(store, idle)
        return f"Cleared the breaker of {', '.join(closed)}." if closed else "No breaker has tripped."
    for state in idle:
        for folder in (store.root / state.loop_id, store.copies / state.loop_id):
            if folder.is_dir():
                remove_tree(folder)
        shutil.rmtree(store.root.parent / "logs" / state.loop_id, ignore_errors=True)
    return f"Forgot {count(len(idle), 'loop')}. Their work and their branches are kept."


def close_breakers(store: LoopStore, loops: list[LoopState]) -> list[str]:
    """Clear the tripped breakers among these loops, and return the loops' names."""
    tripped = [state for state in loops if state.tripped]
    for state in tripped:
        state.tripped = None
        state.clear_counters()
        store.save(state)
    return [state.loop_id for state in tripped]


def stop_feature(project: Project, feature: str) -> bool:
    """Stop one feature, and return whether it was running or was going to."""
    _wait_out_landing(project, feature)
    state = project.state.read()
    lifecycle.forget_the_dead(state)
    record = state.record(feature)
    if record.process and _end([record.process]):
        stop_feature(project, feature)  # it may have reached the queue just before the signal
        return True
    if not state.runner_for(feature) or "stop" not in lifecycle.allowed(record):
        return False
    try:
        with project.state.edit() as state:
            lifecycle.stop(state, feature)
            project.journal.emit("paused", feature, STOPPED, cause="stop_requested")
    except MovedOn:  # it has started, or begun to land, since the look above
        return stop_feature(project, feature)
    return True


def _end(processes: list[Process]) -> bool:
    """Terminate the processes, kill any that linger, and return whether any was alive."""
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
