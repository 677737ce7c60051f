"""The transitions that the merge queue and the forge make. All but `landed` start from a wait to land."""

from collections.abc import Collection

from feature_loop.store.lifecycle.halts import (
    IN_QUEUE,
    Halt,
    demand_change,
    pause,
    require,
    set_parked,
    set_status,
)
from feature_loop.store.process import Process
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import QueueEntry, State

MAX_REPAIRS = 3  # in a row, that did not cure a failure
MAX_RETURNS = 10  # from landing, however well each repair went


def enqueue(state: State, entry: QueueEntry) -> None:
    """Put the proposed commit in the queue, or leave it in its place there."""
    require(_waiting_to_land(state, entry.feature).work.proposed == entry.commit)
    set_parked(state, entry.feature, Halt("queue", IN_QUEUE))
    state.enqueue(entry)


def wait(state: State, feature: str, halt: Halt, keeps_place: bool) -> None:
    """Change what the feature waits for. It stays in the queue, if it is there, only with `keeps_place`."""
    work = _waiting_to_land(state, feature).work
    require(halt.status == "waiting")
    if halt.cause == "behind":  # being woken from this wait is no sign that it is stuck
        work.standstills = 0
    set_parked(state, feature, halt)
    if not keeps_place:
        state.dequeue(feature)


def require_queued(state: State, entry: QueueEntry) -> None:
    """Check that an entry that was read earlier is still in the queue."""
    require(entry in state.queue)


def begin_landing(state: State, entry: QueueEntry, lander: Process) -> None:
    """Pass the point of no return: until the landing ends, a person can do nothing to the feature."""
    require_queued(state, entry)
    state.record(entry.feature).lander = lander


def abandon_landing(state: State, feature: str) -> None:
    """End a landing that did not move the base."""
    state.record(feature).lander = None


def landed(state: State, feature: str) -> None:
    """Note that the feature is on the base, by whoever's hand. Its wrap-up is next."""
    record = state.record(feature)
    state.dequeue(feature)
    if record.status not in ("running", "complete"):
        record.work.question = None
        record.work.turn = []
        set_status(state, feature, "pending")


def check_again(state: State, feature: str) -> None:
    """Take back a proposal whose branch has moved."""
    _waiting_to_land(state, feature).work.proposed = None
    set_status(state, feature, "pending")


def reconsider(state: State, feature: str) -> None:
    """Have a proposal that nobody has approved look at the base again."""
    _waiting_to_land(state, feature)
    require(all(entry.feature != feature for entry in state.queue))
    set_status(state, feature, "pending")


def request_changes(state: State, feature: str, request: str) -> None:
    """Pass a review on the forge to the agent."""
    demand_change(_waiting_to_land(state, feature).work, request)
    set_status(state, feature, "pending")


def send_back(
    state: State, feature: str, reason: str, feedback: str | None, conflicts: Collection[str] = (), cured: bool = False
) -> Halt | None:
    """Send the feature for repair or, after too many, pause it and return why.

    No feedback means `conflicts`, which it is now its turn to resolve. `cured` says that its last repair had worked.
    """
    work = _waiting_to_land(state, feature).work
    work.sent_back = True
    work.turn = list(conflicts)
    work.returns += 1
    if cured:
        work.repairs = 0
    if feedback is not None:
        work.repairs += 1
    work.needs_fix, work.feedback = feedback is not None, feedback
    if work.repairs > MAX_REPAIRS:
        halt = pause(f"{reason} {MAX_REPAIRS} repairs have not cured it.")
    elif work.returns > MAX_RETURNS:
        halt = pause(f"{reason} It was repaired {MAX_RETURNS} times, and each time something else kept it out.")
    else:
        set_status(state, feature, "pending")
        return None
    set_parked(state, feature, halt)
    return halt


def cannot_land(state: State, feature: str, halt: Halt) -> None:
    """Pause or stop a feature that cannot get onto the base until a person acts."""
    work = _waiting_to_land(state, feature).work
    require(halt.status in ("paused", "stopped"))
    if halt.cause == "pr_closed":
        work.proposed = None
    set_parked(state, feature, halt)


def _waiting_to_land(state: State, feature: str) -> FeatureRecord:
    record = state.record(feature)
    require(record.status == "waiting" and record.work.proposed is not None)
    return record
