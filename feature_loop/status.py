"""The words for where a feature stands. `store/lifecycle/` has the moves between them."""

from functools import cache
from typing import Literal, NamedTuple, get_args

Phase = Literal["interview", "analysis", "plan", "branch", "implement", "pr", "merge", "wrapup"]
PHASES: tuple[Phase, ...] = get_args(Phase)
PREPARING: tuple[Phase, ...] = ("interview", "analysis")  # where the questions come up

# These two are public: scripts read them in the JSON.
Status = Literal["pending", "running", "waiting", "needs_input", "paused", "max_iterations", "stopped", "complete"]
WaitingFor = Literal[
    "answer",
    "analysis",
    "audit",
    "approval",
    "checks",
    "queue",
    "dependency",
    "usage_limit",
    "checkout",
    "red_base",
    "held_back",
    "redo",
    "teammate",
]
FAILED: tuple[Status, ...] = ("paused", "max_iterations")

# Why a feature is parked. Code decides by this, and never by the sentence that goes with it.
Cause = Literal[
    "answer",  # the agent has asked something
    "analysis",  # its analysis gives cause to pause
    "audit",  # the audit, the proof or the review has findings that only a person can accept
    "held_back",  # the agent insists on files that were kept off its branch, or the gates need them
    "approval",  # `ralph approve` would let it land
    "forge_rule",  # it needs something that only the forge can give, such as a required review
    "checks",  # the forge is running its checks, or otherwise working on it
    "behind",  # it is in the queue, behind one that waits for the forge, or whose turn it is to resolve a conflict
    "forge_down",  # its own process could not reach the forge
    "queue",
    "dependency",
    "teammate",  # another clone has claimed it, or has finished it on origin
    "undone",  # it has been taken off the base, and nobody has asked for it again
    "provider_limit",
    "hourly_limit",
    "budget_reserved",  # calls in progress hold the rest of the budget
    "checkout",  # the user's checkout is in the way
    "red_base",
    "failure",
    "budget_spent",
    "foreign_branch",  # a branch that ralph did not make has its name
    "pr_closed",
    "pr_ejected",  # from the forge's own merge queue
    "out_of_calls",
    "stop_requested",
    "interrupted",  # its process died, or its run did
    "provider_refused",
    "trouble",  # something that is not the feature's doing stopped the run, such as a full disk
    "withdrawn",  # its issue is closed, or has lost the label. The backlog says so, and never a record.
]


class Shown(NamedTuple):
    """How a cause appears in the public JSON."""

    status: Status
    waiting_for: WaitingFor | None = None


CAUSES: dict[Cause, Shown] = {
    "answer": Shown("needs_input", "answer"),
    "analysis": Shown("needs_input", "analysis"),
    "audit": Shown("needs_input", "audit"),
    "held_back": Shown("needs_input", "held_back"),
    "approval": Shown("waiting", "approval"),
    "forge_rule": Shown("waiting", "approval"),
    "checks": Shown("waiting", "checks"),
    "behind": Shown("waiting", "checks"),
    "forge_down": Shown("waiting", "checks"),
    "queue": Shown("waiting", "queue"),
    "dependency": Shown("waiting", "dependency"),
    "teammate": Shown("waiting", "teammate"),
    "undone": Shown("waiting", "redo"),
    "provider_limit": Shown("waiting", "usage_limit"),
    "hourly_limit": Shown("waiting", "usage_limit"),
    "budget_reserved": Shown("waiting", "usage_limit"),
    "checkout": Shown("waiting", "checkout"),
    "red_base": Shown("waiting", "red_base"),
    "failure": Shown("paused"),
    "budget_spent": Shown("paused"),
    "foreign_branch": Shown("paused"),
    "pr_closed": Shown("paused"),
    "pr_ejected": Shown("paused"),
    "out_of_calls": Shown("max_iterations"),
    "stop_requested": Shown("stopped"),
    "interrupted": Shown("stopped"),
    "provider_refused": Shown("stopped"),
    "trouble": Shown("stopped"),
    "withdrawn": Shown("stopped"),
}


@cache
def usual_cause(status: Status, waiting_for: WaitingFor | None) -> Cause | None:
    """The first cause that is shown this way, for a record that names none."""
    return next((cause for cause, shown in CAUSES.items() if shown == (status, waiting_for)), None)
