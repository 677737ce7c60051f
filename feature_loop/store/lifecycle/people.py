"""The transitions that a person makes."""

from typing import Literal, get_args

from feature_loop.status import FAILED
from feature_loop.store.lifecycle.halts import (
    LIMITS,
    STOPPED,
    Halt,
    MovedOn,
    demand_change,
    require,
    set_parked,
    set_status,
    start_over,
)
from feature_loop.store.lifecycle.landing import enqueue
from feature_loop.store.lifecycle.running import wake
from feature_loop.store.record import Approval, FeatureRecord
from feature_loop.store.state import QueueEntry, State

Action = Literal["approve", "reject", "answer", "resume", "stop"]  # what a person can do to a feature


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
    require(record.status == seen.status)
    require(record.work.question == seen.work.question and record.work.proposed == seen.work.proposed)
    require(record.lander in (None, seen.lander))  # a landing that began since may have reached the base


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
    set_status(state, feature, "pending")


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
    set_status(state, feature, "pending")


def approve_analysis(state: State, feature: str, blob: str | None) -> None:
    """Accept this version of analysis.md as it stands."""
    record = _permitted(state, feature, "approve")
    require(record.cause == "analysis")
    work = record.work
    work.approved_analysis = blob
    work.question = work.request = work.feedback = None
    work.failures = 0
    set_status(state, feature, "pending")


def approve(state: State, entry: QueueEntry, on_forge: bool, approval: Approval | None = None) -> None:
    """Approve a commit. One that is not the proposed commit is checked first; a PR is the poller's to queue."""
    record = _permitted(state, entry.feature, "approve")
    require(record.status == "waiting")
    record.work.approved, record.work.approval = entry.commit, approval
    if entry.commit != record.work.proposed:
        set_status(state, entry.feature, "pending")
    elif on_forge and record.pull:
        set_parked(state, entry.feature, Halt("checks", f"It is approved. Its PR is {record.pr_url}"))
        record.pull.fresh = True
    else:
        enqueue(state, entry)


def reject(state: State, feature: str, request: str) -> None:
    """Send the feature back to the agent, which must change something."""
    record = _permitted(state, feature, "reject")
    if record.cause == "out_of_calls":
        record.iterations = 0
    demand_change(record.work, request)
    set_status(state, feature, "pending")


def answer(state: State, feature: str, request: str) -> None:
    """Close the open question, and pass the answer to the agent."""
    _permitted(state, feature, "answer").work.hear(request)
    set_status(state, feature, "pending")


def resume(state: State, feature: str, held: bool) -> None:
    """Clear the feature's counters, and let it go on. `held` is a pending one that the provider's limit holds back."""
    record = state.record(feature)
    require("resume" in allowed(record) or (held and record.status in ("pending", "waiting")))
    if held or record.cause in LIMITS:  # they know better: they have bought more, say
        state.ledger.lift_holds()
        wake(state, *LIMITS)
    record.iterations, record.recent_calls = 0, []
    record.work.clear_strikes()
    set_status(state, feature, "pending")


def stop(state: State, feature: str) -> None:
    """Keep a feature that has no process from getting one, and from landing."""
    record = _permitted(state, feature, "stop")
    require(not record.alive)
    set_parked(state, feature, Halt("stop_requested", STOPPED))


def undo(state: State, feature: str, reason: str) -> None:
    """Note that the feature is off the base again. It is git that holds it, whatever becomes of this record."""
    require(not state.record(feature).alive)
    set_parked(state, feature, Halt("undone", reason))


def set_aside(state: State, feature: str) -> None:
    """Keep the feature from starting and from landing, while its work is put away for a redo."""
    record = state.record(feature)
    require(not record.alive and not record.being_landed)
    record.work.approved = record.work.approval = None
    set_parked(state, feature, Halt("stop_requested", STOPPED))


def redo(state: State, feature: str, request: str | None) -> None:
    """Forget the feature's work, its approval and its counters. Its spend stays."""
    earlier = state.record(feature)
    require(not earlier.alive and not earlier.being_landed)
    record = start_over(state, feature)
    record.started_at = earlier.started_at
    record.merged = earlier.merged  # by which its revert is known
    if request:
        record.work.hear(request)
    set_status(state, feature, "pending")


def _permitted(state: State, feature: str, action: Action) -> FeatureRecord:
    record = state.record(feature)
    require(action in allowed(record))
    return record
