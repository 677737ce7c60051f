"""What each cause of a wait means to a person. Every view takes its words and its urgency from here."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from feature_loop.status import Cause, Status
from feature_loop.store.lifecycle import Action

Verb = Literal[Action, "show", "logs", "undo", "redo"]  # each is the name of a command


class Mood(IntEnum):
    """How urgent a row is. The most urgent comes first."""

    ASKING = 0
    FAILED = 1
    RUNNING = 2
    WAITING = 3
    IDLE = 4
    COMPLETE = 5

    @property
    def needs_person(self) -> bool:
        """Whether nothing will move the row on until a person acts."""
        return self in (Mood.ASKING, Mood.FAILED)


@dataclass(frozen=True)
class Meaning:
    mood: Mood
    headline: str  # follows the feature's name
    topic: str = ""  # the heading that it goes under, if it needs a person
    steps: tuple[Verb, ...] = ()  # what to do next, in order; none if the reason itself says how
    approving: str = "land it"  # what `approve` does, where it is a step
    ends_with_run: bool = False  # the person stopped it, or the run's closing message tells of it


_REVIEW: tuple[Verb, ...] = ("show", "approve")
_MEND: tuple[Verb, ...] = ("logs", "resume")

# Topics are listed in the order in which they first appear here.
MEANINGS: dict[Cause, Meaning] = {
    "answer": Meaning(Mood.ASKING, "has a question", "Question", ("answer",)),
    "analysis": Meaning(Mood.ASKING, "needs its analysis reviewed", "Analysis", _REVIEW, "accept the analysis"),
    "audit": Meaning(Mood.ASKING, "needs a finding reviewed", "Finding", _REVIEW, "accept the findings"),
    "held_back": Meaning(Mood.ASKING, "wants files that were held back", "Files to allow", _REVIEW, "allow them"),
    "approval": Meaning(Mood.ASKING, "is ready for approval", "Approval", _REVIEW),
    "forge_rule": Meaning(Mood.ASKING, "is ready for approval", "Approval"),
    "failure": Meaning(Mood.FAILED, "is paused", "Paused", _MEND),
    "budget_spent": Meaning(Mood.FAILED, "is paused", "Paused"),
    "foreign_branch": Meaning(Mood.FAILED, "is paused", "Paused", ("resume",)),
    "pr_closed": Meaning(Mood.FAILED, "is paused", "Paused", _MEND),
    "pr_ejected": Meaning(Mood.FAILED, "is paused", "Paused", _MEND),
    "out_of_calls": Meaning(Mood.FAILED, "has used all its calls", "Paused", _MEND),
    "checkout": Meaning(Mood.ASKING, "waits for your checkout", "Held back"),
    "red_base": Meaning(Mood.ASKING, "waits for the base to pass", "Held back"),
    "undone": Meaning(Mood.ASKING, "was undone", "Undone", ("redo",)),
    "stop_requested": Meaning(Mood.ASKING, "was stopped", "Stopped", ("resume",), ends_with_run=True),
    "interrupted": Meaning(Mood.ASKING, "was interrupted", "Stopped", ("resume",), ends_with_run=True),
    "provider_refused": Meaning(Mood.ASKING, "was refused by the provider", "Stopped", ("resume",), ends_with_run=True),
    "trouble": Meaning(Mood.ASKING, "was stopped by trouble outside it", "Stopped", ends_with_run=True),
    "checks": Meaning(Mood.WAITING, "waits for the forge's checks"),
    "behind": Meaning(Mood.WAITING, "waits behind another feature"),
    "forge_down": Meaning(Mood.WAITING, "waits for the forge to answer"),
    "queue": Meaning(Mood.WAITING, "is in the merge queue"),
    "provider_limit": Meaning(Mood.WAITING, "waits for a limit"),
    "hourly_limit": Meaning(Mood.WAITING, "waits for a limit"),
    "budget_reserved": Meaning(Mood.WAITING, "waits for a limit"),
    "teammate": Meaning(Mood.IDLE, "is left to a teammate"),
    "dependency": Meaning(Mood.IDLE, "waits for another feature"),
    "withdrawn": Meaning(Mood.IDLE, "is stopped"),
}

# For a feature that is not parked, or whose record names a wait that this ralph does not know.
WITHOUT_CAUSE: dict[Status, Meaning] = {
    "pending": Meaning(Mood.IDLE, "is pending"),
    "running": Meaning(Mood.RUNNING, "is running"),
    "complete": Meaning(Mood.COMPLETE, "is complete"),
    "waiting": Meaning(Mood.WAITING, "is waiting"),
    "needs_input": MEANINGS["answer"],
    "paused": MEANINGS["failure"],
    "max_iterations": MEANINGS["out_of_calls"],
    "stopped": MEANINGS["stop_requested"],
}
PREPARED = Meaning(Mood.COMPLETE, "is prepared")
FAULTY = Meaning(Mood.FAILED, "is held back by a fault in the backlog", "Held back")
