"""The merge queue's rules, as a pure function of what is known. `lander.py` carries them out."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from feature_loop.store.lifecycle import Halt
from feature_loop.store.state import QueueEntry

RED_BASE_SECONDS = 600  # until a red base is tried again: the cause may have been a service that was down
TRIES = 2  # a failure counts only when it repeats


@dataclass(frozen=True)
class Candidate:
    """A commit that the base could become."""

    commit: str
    key: str  # equal keys get equal verdicts


@dataclass(frozen=True)
class Clash:
    """The conflicts that keep an entry from being merged."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class Trial:
    """A run of the gates, on behalf of an entry."""

    key: str
    commit: str = field(compare=False)
    feature: str | None = field(compare=False)  # None for the base


@dataclass(frozen=True)
class Land:
    """Put this entry's candidate on the base."""

    entry: QueueEntry
    candidate: Candidate


@dataclass(frozen=True)
class SendBack:
    """Return this entry to its feature for repair."""

    entry: QueueEntry
    cause: Candidate | Clash  # a candidate that is red on a green base, or a conflict with the base


@dataclass
class QueueStep:
    """What the queue is to do next."""

    action: Land | SendBack | None = None  # at most one; decide again after it
    trials: list[Trial] = field(default_factory=list)  # all that should be running now
    behind_red_base: list[QueueEntry] = field(default_factory=list)


@dataclass(frozen=True)
class Knowledge:
    """The results of the trials so far, by key."""

    passed: Collection[str]
    failures: Mapping[str, int]

    def red(self, key: str) -> bool:
        """Whether the key has failed often enough to count, and has never passed."""
        return key not in self.passed and self.failures.get(key, 0) >= TRIES


def red_base_halt(base: str) -> Halt:
    """Make the wait of a feature that fails the gates where the base fails them too."""
    reason = f"{base} itself fails the gates, so this cannot be judged. Commit a fix to {base}."
    return Halt("red_base", reason, time.time() + RED_BASE_SECONDS)


def control_key(base: Candidate, candidate: Candidate) -> str:
    """Return the key of the base's trial beside a red candidate.

    Each red candidate gets a trial of its own, since an old pass says nothing of a service that has died since.
    """
    return f"{base.key}/{candidate.key}"


def decide(
    base: Candidate,
    entries: Sequence[QueueEntry],
    build: Callable[[str, QueueEntry], Candidate | Clash],
    known: Knowledge,
    depth: int,
) -> QueueStep:
    """Choose the queue's next move. Each entry is built on those ahead of it, and up to `depth` are tested at once."""
    step = QueueStep()
    onto = base
    for entry in entries:
        if len(step.trials) >= depth:
            break
        candidate = build(onto.commit, entry)
        # Only an entry that sits right on the base is ever blamed: one ahead of it might yet leave.
        first = onto is base
        if isinstance(candidate, Clash):
            if first:
                return QueueStep(SendBack(entry, candidate))
        elif not known.red(candidate.key):
            if candidate.key not in known.passed:
                step.trials.append(Trial(candidate.key, candidate.commit, entry.feature))
            elif first:
                return QueueStep(Land(entry, candidate))
            onto = candidate
        elif first:
            control = control_key(base, candidate)
            if control in known.passed:
                return QueueStep(SendBack(entry, candidate))
            if known.red(control):
                step.behind_red_base.append(entry)
            else:
                step.trials.append(Trial(control, base.commit, None))
    return step
