"""Why a feature is parked, and the few steps that all transitions are made of."""

from dataclasses import dataclass

from feature_loop.events import now
from feature_loop.status import CAUSES, Cause, Status
from feature_loop.store.record import FeatureRecord, Work
from feature_loop.store.state import State

STOPPED = "It was stopped. The work is kept."
RUN_STOPPED = "The run was stopped by trouble that is not this feature's. The work is kept."
IN_QUEUE = "It is approved, and in the merge queue."
LIMITS: tuple[Cause, ...] = ("provider_limit", "hourly_limit", "budget_reserved")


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


def require(premise: bool) -> None:
    if not premise:
        raise MovedOn


def start_over(state: State, feature: str) -> FeatureRecord:
    """Replace the record with one that has only its spend, and the notes that no call has had."""
    kept = (
        *("calls", "calls_by_agent", "unpriced_calls", "cost_usd", "charged_usd"),
        *("input_tokens", "output_tokens", "presumed_tokens", "notes"),
    )
    earlier = state.record(feature)
    state.features[feature] = FeatureRecord(**{key: getattr(earlier, key) for key in kept})
    return state.features[feature]


def demand_change(work: Work, request: str) -> None:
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


def set_parked(state: State, feature: str, halt: Halt) -> None:
    set_status(state, feature, halt.status, halt)


def set_status(state: State, feature: str, status: Status, halt: Halt | None = None) -> None:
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
