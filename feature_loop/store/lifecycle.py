"""A feature's life. This module alone changes a status.

    pending --start--> running --complete--> complete
       ^                  |
       |                 park
       |                  v
       +------------- parked, with a cause: waiting, needs_input, paused, max_iterations or stopped

A parked feature has no process. A person, the merge queue, the forge or a new run moves it on.

Each transition is a function on the state, with no I/O, and is called inside one `StateFile.edit()`. It first checks
where it starts from. If the feature is elsewhere it raises `MovedOn`, and so nothing is written.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, get_args

from feature_loop.events import now
from feature_loop.status import CAUSES, FAILED, Cause, Status
from feature_loop.store.process import Process
from feature_loop.store.record import Approval, FeatureRecord, Work
from feature_loop.store.state import QueueEntry, State

Action = Literal["approve", "reject", "answer", "resume", "stop"]  # what a person can do to a feature

MAX_REPAIRS = 3  # in a row, that did not cure a failure
MAX_RETURNS = 10  # from landing, however well each repair went
STOPPED = "It was stopped. The work is kept."
RUN_STOPPED = "The run was stopped by trouble that is not this feature's. The work is kept."
IN_QUEUE = "It is approved, and in the merge queue."
LIMITS: tuple[Cause, ...] = ("provider_limit", "hourly_limit", "budget_reserved")
# These may have passed since the last run.
_PASSING: tuple[Cause, ...] = (*LIMITS, "forge_down", "checkout", "red_base", "queue")


class MovedOn(Exception):
    """The feature is not where the transition starts from: someone else has got there first."""


@dataclass
class Halt(Exception):
    """Why a feature must be parked. Raised in its process, which then exits, so that a wait holds no slot."""

    cause: Cause
    reason: str  # for people
    wake_at: float | None = None  # when it ends by itself, in epoch seconds

    @property
    def status(self) -> Status:
        return CAUSES[self.cause].status


def stop_the_run(trouble: object) -> Halt:
    """The halt for trouble that is not the feature's."""
    reason = f"{str(trouble).rstrip('.')}. Once that is mended, run again to carry on."
    return Halt("trouble", reason)


def pause(reason: str) -> Halt:
    """The halt for a failure that takes a person to mend."""
    return Halt("failure", reason)


# The feature's own process.


def start(state: State, feature: str, process: Process, landed: bool) -> None:
    """Hand the feature to a process that holds its claim. One that was complete starts over if its landing is gone."""
    record = state.record(feature)
    _require(record.status not in (*FAILED, "stopped") and not record.being_landed)
    if record.status == "complete":
        _require(not landed)
    if not landed and (record.status == "complete" or record.cause == "undone"):
        record = _start_over(state, feature)
    _set(state, feature, "running")
    record.pid, record.process = process.pid, process
    record.started_at = record.started_at or now()


def park(state: State, feature: str, halt: Halt, title: str) -> None:
    """End a run short of complete. One that waits for the queue enters it, unless a note has come just now."""
    record = _running(state, feature)
    work = record.work
    if record.notes and waits_to_land(work, halt.cause):
        _set(state, feature, "pending")
        return
    _park(state, feature, halt)
    if halt.cause == "queue" and work.proposed:
        state.enqueue(QueueEntry(feature, work.proposed, title))


def waits_to_land(work: Work, cause: Cause | None) -> bool:
    """Whether work that is parked for this cause could land with no further call."""
    return work.phase == "merge" and cause is not None and CAUSES[cause].status == "waiting" and cause not in LIMITS


def release(state: State, feature: str) -> None:
    """End a run with nothing to wait for."""
    _running(state, feature)
    _set(state, feature, "pending")


def complete(state: State, feature: str) -> None:
    """End the feature's last run."""
    work = _running(state, feature).work
    _set(state, feature, "complete")
    work.worktree = work.feedback = None


def interrupt(state: State, feature: str, reason: str) -> None:
    """End a run that nobody asked to stop. A live orchestrator that has the feature goes on with it."""
    _running(state, feature)
    if any(runner.has(feature) and runner.process.find() for runner in state.runners):
        _set(state, feature, "pending")
    else:
        _park(state, feature, Halt("interrupted", reason))


# Runs.


def forget_the_dead(state: State) -> None:
    """Make the state's word on processes true."""
    state.forget_dead_runners()
    for feature, record in state.features.items():
        if record.status == "running" and not record.alive:
            interrupt(state, feature, "Its process ended unexpectedly. The work is kept.")


def crashed(state: State, feature: str, reason: str) -> None:
    """Pause a feature whose process keeps dying."""
    _require(is_unsettled(state.record(feature)))
    _park(state, feature, pause(reason))


def is_unsettled(record: FeatureRecord) -> bool:
    """Whether the death of its process matters. One that had recorded a final word had nothing left to do."""
    return record.status not in ("complete", "paused", "needs_input") and not record.being_landed


def carry_on(state: State, only: Collection[str] | None) -> None:
    """Give another try, in a new run, to what was stopped or held up by something that may have passed.

    The provider's own limit still holds them back: that is in the ledger.
    """
    queued = {entry.feature for entry in state.queue}
    for feature, record in state.features.items():
        if only is not None and feature not in only:
            continue
        if record.cause in _PASSING and feature in queued:
            _park(state, feature, Halt("queue", IN_QUEUE))
        elif record.cause in (*_PASSING, "budget_spent", "out_of_calls") or record.status == "stopped":
            _set(state, feature, "pending")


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
            _park(state, feature, Halt("trouble", RUN_STOPPED))


def wake(state: State, *causes: Cause) -> None:
    """Let every feature that is parked for one of these causes try again."""
    for feature, record in state.features.items():
        if record.cause in causes:
            _set(state, feature, "pending")


def hasten(state: State, cause: Cause, moment: float) -> None:
    """Bring forward to this moment the end of each timed wait for a cause."""
    for record in state.features.values():
        if record.cause == cause and record.wake_at:
            record.wake_at = moment


# A person.


def allowed(record: FeatureRecord) -> frozenset[Action]:
    """What a person may do to a feature, as far as its record can tell. Undo and redo are for git to allow."""
    if record.being_landed or record.status == "complete" or record.cause == "undone":
        return frozenset()
    awaits_approval = record.waiting_for == "approval"
    rules: dict[Action, bool] = {
        "approve": awaits_approval or record.cause in ("analysis", "audit", "held_back") or record.awaits_forge,
        "reject": record.started_at is not None and record.status != "running",
        "answer": record.status == "needs_input" and record.work.question is not None,
        "resume": record.status in (*FAILED, "stopped") or record.cause in LIMITS,
        "stop": record.status in ("pending", "running", "waiting") and not awaits_approval,
    }
    return frozenset(action for action in get_args(Action) if rules[action])


def require_as_seen(state: State, feature: str, seen: FeatureRecord) -> None:
    """Check that the feature is still the one that a person decided on."""
    record = state.record(feature)
    _require(record.status == seen.status)
    _require(record.work.question == seen.work.question and record.work.proposed == seen.work.proposed)
    _require(record.lander in (None, seen.lander))  # a landing that began since may have reached the base


def accept_findings(state: State, feature: str) -> None:
    """Accept the findings that the feature asks about. A disputed test is dropped."""
    record = _permitted(state, feature, "approve")
    work = record.work
    if record.cause != "audit" or not work.question:
        raise MovedOn
    work.audit.accepted += work.question.findings
    for key in work.proof.replies.keys() & work.question.findings:
        work.proof.replies[key].accepted_by = "person"
    work.question = None
    _set(state, feature, "pending")


def allow_held_back(state: State, feature: str) -> None:
    """Let the files that the feature asks about go onto its branch."""
    record = _permitted(state, feature, "approve")
    work = record.work
    if record.cause != "held_back" or not work.question:
        raise MovedOn
    work.allowed_paths += work.question.findings
    work.question = work.feedback = None
    work.needs_fix = False
    work.clear_strikes()
    _set(state, feature, "pending")


def approve_analysis(state: State, feature: str, blob: str | None) -> None:
    """Accept this version of analysis.md as it stands."""
    record = _permitted(state, feature, "approve")
    _require(record.cause == "analysis")
    work = record.work
    work.approved_analysis = blob
    work.question = work.request = work.feedback = None
    work.failures = 0
    _set(state, feature, "pending")


def approve(state: State, entry: QueueEntry, on_forge: bool, approval: Approval | None = None) -> None:
    """Approve a commit. One that is not the proposed commit is checked first; a PR is the poller's to queue."""
    record = _permitted(state, entry.feature, "approve")
    _require(record.status == "waiting")
    record.work.approved, record.work.approval = entry.commit, approval
    if entry.commit != record.work.proposed:
        _set(state, entry.feature, "pending")
    elif on_forge and record.pull:
        _park(state, entry.feature, Halt("checks", f"It is approved. Its PR is {record.pr_url}"))
        record.pull.fresh = True
    else:
        enqueue(state, entry)


def reject(state: State, feature: str, request: str) -> None:
    """Send the feature back to the agent, which must change something."""
    record = _permitted(state, feature, "reject")
    if record.cause == "out_of_calls":
        record.iterations = 0
    _demand_change(record.work, request)
    _set(state, feature, "pending")


def answer(state: State, feature: str, request: str) -> None:
    """Close the open question, and pass the answer to the agent."""
    _permitted(state, feature, "answer").work.hear(request)
    _set(state, feature, "pending")


def resume(state: State, feature: str, held: bool) -> None:
    """Clear the feature's counters, and let it go on. `held` is a pending one that the provider's limit holds back."""
    record = state.record(feature)
    _require("resume" in allowed(record) or (held and record.status in ("pending", "waiting")))
    if held or record.cause in LIMITS:  # they know better: they have bought more, say
        state.ledger.hold = None
        wake(state, *LIMITS)
    record.iterations, record.recent_calls = 0, []
    record.work.clear_strikes()
    _set(state, feature, "pending")


def stop(state: State, feature: str) -> None:
    """Keep a feature that has no process from getting one, and from landing."""
    record = _permitted(state, feature, "stop")
    _require(not record.alive)
    _park(state, feature, Halt("stop_requested", STOPPED))


def undo(state: State, feature: str, reason: str) -> None:
    """Note that the feature is off the base again. It is git that holds it, whatever becomes of this record."""
    _require(not state.record(feature).alive)
    _park(state, feature, Halt("undone", reason))


def set_aside(state: State, feature: str) -> None:
    """Keep the feature from starting and from landing, while its work is put away for a redo."""
    record = state.record(feature)
    _require(not record.alive and not record.being_landed)
    record.work.approved = record.work.approval = None
    _park(state, feature, Halt("stop_requested", STOPPED))


def redo(state: State, feature: str, request: str | None) -> None:
    """Forget the feature's work, its approval and its counters. Its spend stays."""
    earlier = state.record(feature)
    _require(not earlier.alive and not earlier.being_landed)
    record = _start_over(state, feature)
    record.started_at = earlier.started_at
    record.merged = earlier.merged  # by which its revert is known
    if request:
        record.work.hear(request)
    _set(state, feature, "pending")


# The merge queue and the forge. All but `landed` start from a feature that waits to land.


def enqueue(state: State, entry: QueueEntry) -> None:
    """Put the proposed commit in the queue, or leave it in its place there."""
    _require(_waiting_to_land(state, entry.feature).work.proposed == entry.commit)
    _park(state, entry.feature, Halt("queue", IN_QUEUE))
    state.enqueue(entry)


def wait(state: State, feature: str, halt: Halt, keeps_place: bool) -> None:
    """Change what the feature waits for. It stays in the queue, if it is there, only with `keeps_place`."""
    work = _waiting_to_land(state, feature).work
    _require(halt.status == "waiting")
    if halt.cause == "behind":  # being woken from this wait is no sign that it is stuck
        work.standstills = 0
    _park(state, feature, halt)
    if not keeps_place:
        state.dequeue(feature)


def require_queued(state: State, entry: QueueEntry) -> None:
    """Check that an entry that was read earlier is still in the queue."""
    _require(entry in state.queue)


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
        _set(state, feature, "pending")


def check_again(state: State, feature: str) -> None:
    """Take back a proposal whose branch has moved."""
    _waiting_to_land(state, feature).work.proposed = None
    _set(state, feature, "pending")


def reconsider(state: State, feature: str) -> None:
    """Have a proposal that nobody has approved look at the base again."""
    _waiting_to_land(state, feature)
    _require(all(entry.feature != feature for entry in state.queue))
    _set(state, feature, "pending")


def request_changes(state: State, feature: str, request: str) -> None:
    """Pass a review on the forge to the agent."""
    _demand_change(_waiting_to_land(state, feature).work, request)
    _set(state, feature, "pending")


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
        _set(state, feature, "pending")
        return None
    _park(state, feature, halt)
    return halt


def cannot_land(state: State, feature: str, halt: Halt) -> None:
    """Pause or stop a feature that cannot get onto the base until a person acts."""
    work = _waiting_to_land(state, feature).work
    _require(halt.status in ("paused", "stopped"))
    if halt.cause == "pr_closed":
        work.proposed = None
    _park(state, feature, halt)


def _require(premise: bool) -> None:
    if not premise:
        raise MovedOn


def _running(state: State, feature: str) -> FeatureRecord:
    record = state.record(feature)
    _require(record.status in ("running", "pending"))  # pending: the state file was lost under the process
    return record


def _permitted(state: State, feature: str, action: Action) -> FeatureRecord:
    record = state.record(feature)
    _require(action in allowed(record))
    return record


def _waiting_to_land(state: State, feature: str) -> FeatureRecord:
    record = state.record(feature)
    _require(record.status == "waiting" and record.work.proposed is not None)
    return record


def _start_over(state: State, feature: str) -> FeatureRecord:
    """Replace the record with one that has only its spend, and the notes that no call has had."""
    kept = ("notes", "cost_usd", "charged_usd", "calls", "input_tokens", "output_tokens")
    earlier = state.record(feature)
    state.features[feature] = FeatureRecord(**{key: getattr(earlier, key) for key in kept})
    return state.features[feature]


def _demand_change(work: Work, request: str) -> None:
    # A better resolution meets a rejection of the last one, and of nothing else.
    about_resolution = work.open_merge and work.question and work.question.kind == "audit"
    work.hear(request)
    work.must_change = work.must_change or not about_resolution
    work.approved = work.approval = None
    work.turn = []
    work.clear_strikes()
    # These two phases make no call, so the request goes to the one before.
    if work.phase == "branch":
        work.phase = "plan"
    elif work.phase == "pr":
        work.phase = "implement"


def _park(state: State, feature: str, halt: Halt) -> None:
    _set(state, feature, halt.status, halt)


def _set(state: State, feature: str, status: Status, halt: Halt | None = None) -> None:
    record = state.record(feature)
    record.status = status
    record.cause = halt.cause if halt else None
    record.waiting_for = CAUSES[halt.cause].waiting_for if halt else None
    record.reason = halt.reason if halt else None
    record.wake_at = halt.wake_at if halt else None
    record.out_of_money = record.cause == "budget_spent"
    record.pid = record.process = None
    record.updated_at = now()
    if status != "waiting":
        record.lander = None
        state.dequeue(feature)
