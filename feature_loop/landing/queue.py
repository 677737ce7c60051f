"""The merge queue's rules, as a pure function of what is known. `lander.py` carries them out."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from feature_loop.store.lifecycle import Halt
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import QueueEntry

RED_BASE_SECONDS = 600  # until a red base is tried again: the cause may have been a service that was down
TRIES = 2  # a failure counts only when it repeats
SLOT_SECONDS = 60  # for which a feature that was sent back to resolve may lack a slot, and keep a firm turn
TURN_SECONDS = 3600  # for which it may stand still, and keep its turn at all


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
class Turn:
    """A feature's claim on the files whose conflicts it resolves, so that it need not resolve them twice."""

    feature: str
    paths: frozenset[str]
    firm: bool = True  # it holds back all that touch the files; otherwise only those that have a conflict anyway
    until: float | None = None  # epoch seconds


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


def turn_of(feature: str, record: FeatureRecord, now: float) -> Turn | None:
    """Return the feature's turn, if it has one and is on its way to the base."""
    paths = frozenset(record.work.turn)
    if not paths or not record.updated_at:
        return None
    since = record.updated_at.timestamp()
    if now >= since + TURN_SECONDS:  # even one in the queue may be held for good, as by a parent that was undone
        return None
    if record.status == "running":
        return Turn(feature, paths) if record.alive else None
    if record.cause == "queue":
        return Turn(feature, paths)
    if record.status == "pending" and now < since + SLOT_SECONDS:
        return Turn(feature, paths, until=since + SLOT_SECONDS)
    if record.status == "pending" or record.cause in ("approval", "forge_rule", "checks", "behind"):
        return Turn(feature, paths, firm=False, until=since + TURN_SECONDS)
    return None


def awaiting_turn(
    entries: Sequence[QueueEntry],
    turns: Collection[Turn],
    touches: Callable[[QueueEntry], Collection[str]],
    clashes: Callable[[QueueEntry], bool],
) -> dict[QueueEntry, Turn]:
    """Find the entries that must wait for another feature's turn. `clashes` is about the base as it is."""
    queued = {entry.feature: entry for entry in entries}
    # One that is back, and conflicts again, waits like any other. So no two can wait for each other.
    live = {turn.feature: turn for turn in turns if not (turn.feature in queued and clashes(queued[turn.feature]))}
    waiting = {}
    for entry in entries:
        if entry.feature in live:
            continue
        for turn in live.values():
            if turn.paths.intersection(touches(entry)) and (turn.firm or clashes(entry)):
                waiting[entry] = turn
                break
    return waiting


def red_base_halt(base: str) -> Halt:
    """Make the wait of a feature that fails the gates where the base fails them too."""
    reason = f"{base} itself fails the gates, so this cannot be judged. Commit a fix to {base}."
    return Halt("red_base", reason, time.time() + RED_BASE_SECONDS)


def starving_halt(base: str) -> Halt:
    """Make the wait of a feature whose trials never end, since the base moves first."""
    return Halt(
        "queue",
        f"It cannot land: {base} keeps moving before the gates finish, and only a tested tree lands. Commit to another "
        f"branch until it has landed, make the gates quicker, or set `base` in ralph.yaml to a quieter branch.",
    )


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
