"""The transitions that a feature's own process makes, and those that a run makes."""

from collections.abc import Collection

from feature_loop.events import now
from feature_loop.status import FAILED, Cause
from feature_loop.store.lifecycle.halts import (
    IN_QUEUE,
    LIMITS,
    RUN_STOPPED,
    Halt,
    pause,
    require,
    set_parked,
    set_status,
    start_over,
)
from feature_loop.store.process import Process
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import QueueEntry, State

# These may have passed since the last run.
_PASSING: tuple[Cause, ...] = (*LIMITS, "forge_down", "checkout", "red_base", "queue")


# The feature's own process.


def start(state: State, feature: str, process: Process, landed: bool) -> None:
    """Hand the feature to a process that holds its lock. One that was complete starts over if its landing is gone."""
    record = state.record(feature)
    require(record.status not in (*FAILED, "stopped") and not record.being_landed)
    if record.status == "complete":
        require(not landed)
    if not landed and (record.status == "complete" or record.cause == "undone"):
        record = start_over(state, feature)
    set_status(state, feature, "running")
    record.pid, record.process = process.pid, process
    record.started_at = record.started_at or now()


def park(state: State, feature: str, halt: Halt, title: str) -> None:
    """End a run short of complete. One that waits for the queue enters it, unless a note has come just now."""
    record = _running(state, feature)
    work = record.work
    if record.notes and halt.cause in ("approval", "checks", "queue"):  # from these it could land with no call
        set_status(state, feature, "pending")
        return
    set_parked(state, feature, halt)
    if halt.cause == "queue" and work.proposed:
        state.enqueue(QueueEntry(feature, work.proposed, title))


def release(state: State, feature: str) -> None:
    """End a run with nothing to wait for."""
    _running(state, feature)
    set_status(state, feature, "pending")


def complete(state: State, feature: str) -> None:
    """End the feature's last run."""
    work = _running(state, feature).work
    set_status(state, feature, "complete")
    work.worktree = work.feedback = None


def interrupt(state: State, feature: str, reason: str) -> None:
    """End a run that nobody asked to stop. A live orchestrator that has the feature goes on with it."""
    _running(state, feature)
    if any(runner.has(feature) and runner.process.find() for runner in state.runners):
        set_status(state, feature, "pending")
    else:
        set_parked(state, feature, Halt("interrupted", reason))


# Runs.


def forget_the_dead(state: State) -> None:
    """Make the state's word on processes true."""
    state.forget_dead_runners()
    for feature, record in state.features.items():
        if record.status == "running" and not record.alive:
            interrupt(state, feature, "Its process ended unexpectedly. The work is kept.")


def crashed(state: State, feature: str, reason: str) -> None:
    """Pause a feature whose process keeps dying."""
    require(is_unsettled(state.record(feature)))
    set_parked(state, feature, pause(reason))


def is_unsettled(record: FeatureRecord) -> bool:
    """Whether the death of its process matters. One that had recorded a final word had nothing left to do."""
    return record.status not in ("complete", "paused", "needs_input") and not record.being_landed


def carry_on(state: State, only: Collection[str] | None, auto_merge: bool = False) -> None:
    """Give another try, in a new run, to what was stopped or held up by something that may have passed.

    The provider's own limit still holds them back: that is in the ledger.
    """
    queued = {entry.feature for entry in state.queue}
    for feature, record in state.features.items():
        if only is not None and feature not in only:
            continue
        if feature in queued and not auto_merge and _is_stacked_unapproved(record):
            set_status(state, feature, "pending")  # an earlier `--auto-merge` must not land it on its parent's approval
        elif record.cause in _PASSING and feature in queued:
            set_parked(state, feature, Halt("queue", IN_QUEUE))
        elif record.cause in (*_PASSING, "budget_spent", "out_of_calls") or record.status == "stopped":
            set_status(state, feature, "pending")


def shelve(state: State, feature: str) -> None:
    """Let a feature that the run stopped, because its issue said so, go on as soon as its issue allows."""
    require(state.record(feature).cause == "stop_requested")
    set_status(state, feature, "pending")


def excuse_false_starts(state: State) -> None:
    """Give back the attempts that features spent on an agent that turned out to work for none of them."""
    false_starts, state.ledger.false_starts = state.ledger.false_starts, {}
    for feature, calls in false_starts.items():
        record = state.record(feature)
        if record.status in ("running", "complete"):
            continue
        record.iterations = max(0, record.iterations - calls)
        record.work.clear_strikes()
        if record.cause in ("failure", "out_of_calls"):
            set_parked(state, feature, Halt("trouble", RUN_STOPPED))


def wake(state: State, *causes: Cause) -> None:
    """Let every feature that is parked for one of these causes try again."""
    for feature, record in state.features.items():
        if record.cause in causes:
            set_status(state, feature, "pending")


def hasten(state: State, cause: Cause, moment: float) -> None:
    """Bring forward to this moment the end of each timed wait for a cause."""
    for record in state.features.values():
        if record.cause == cause and record.wake_at:
            record.wake_at = moment


def _is_stacked_unapproved(record: FeatureRecord) -> bool:
    """Whether nobody has approved a stacked proposal. A PR's approval is for the poller to judge."""
    work = record.work
    return bool(work.built_on) and work.approved != work.proposed and not (record.pull or record.being_landed)


def _running(state: State, feature: str) -> FeatureRecord:
    record = state.record(feature)
    require(record.status in ("running", "pending"))  # pending: the state file was lost under the process
    return record
