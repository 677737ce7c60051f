"""Which features may be built on their parents' unlanded work, and which must catch up with it. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from feature_loop.backlog.spec import wording
from feature_loop.project.stack import footing_key, tested_commit
from feature_loop.store.record import FeatureRecord
from orchestrator.board.causes import MEANINGS
from orchestrator.board.snapshot import Snapshot


@dataclass(frozen=True)
class Footing:
    """What a feature can be built on now."""

    parents: dict[str, str] = field(default_factory=dict)  # its unlanded ancestors' tested commits, oldest first
    obstacle: str | None = None  # the ancestor that cannot be built on, and why


def footings(snapshot: Snapshot, records: Mapping[str, FeatureRecord]) -> dict[str, Footing]:
    """Find the footing of each feature that has not landed."""
    found: dict[str, Footing] = {}
    for name in snapshot.order:
        if name not in snapshot.merged:
            found[name] = _footing(snapshot, records, name, found)
    return found


def must_move(snapshot: Snapshot, record: FeatureRecord, footing: Footing) -> bool:
    """Whether a parked feature has to run, because what it stands on, or was held by, has changed.

    A parent's landing is no reason, since the queue tests the feature on the base. Only a PR must then be moved.
    """
    if record.cause == "dependency":
        return record.work.held_at != footing_key(snapshot.base, footing.parents)
    if not tested_commit(record):
        return False
    if not footing.parents:
        return bool(record.pull and record.pull.base)
    return not footing.parents.items() <= record.work.built_on.items()


def free_to_land(snapshot: Snapshot, names: Iterable[str]) -> set[str]:
    """Those of the features whose parents have all landed. The queue passes over the others."""
    return {name for name in names if not snapshot.unmet(name)}


def spec_is_newer(snapshot: Snapshot, name: str, record: FeatureRecord) -> bool:
    """Whether the user has reworded the spec since the feature last saw it."""
    seen, spec = record.work.spec_seen, snapshot.specs.get(name)
    return bool(seen and spec and wording(spec) != seen.wording)


def _footing(
    snapshot: Snapshot, records: Mapping[str, FeatureRecord], name: str, known: Mapping[str, Footing]
) -> Footing:
    parents: dict[str, str] = {}
    for parent in snapshot.unmet(name):
        if parent not in known:  # it is in a cycle, or in no row
            return Footing(obstacle=f"{parent}, which cannot start")
        record, beneath = records.get(parent) or FeatureRecord(), known[parent]
        commit = tested_commit(record)
        if snapshot.features[parent].row.status == "blocked":
            return Footing(obstacle=f"{parent}, which is blocked in the index")
        if parent in snapshot.elsewhere:
            return Footing(obstacle=f"{parent}, which {snapshot.elsewhere[parent].aside}")
        if snapshot.awaits_redo(parent):
            return Footing(obstacle=f"{parent}, which {MEANINGS['undone'].headline}")
        if parent in snapshot.holds:
            return Footing(obstacle=f"{parent}, which {MEANINGS[snapshot.holds[parent][0]].headline}")
        if beneath.obstacle and record.status in ("pending", "waiting"):
            return beneath
        if commit is None:
            return Footing(obstacle=f"{parent}, which {_doing(record)}")
        if must_move(snapshot, record, beneath) or spec_is_newer(snapshot, parent, record):
            return Footing(obstacle=f"{parent}, which has yet to be brought up to date")
        parents |= beneath.parents | {parent: commit}
    return Footing(parents)


def _doing(record: FeatureRecord) -> str:
    if record.cause:
        return MEANINGS[record.cause].headline
    return "is being built" if record.status == "running" else "has yet to be built and tested"
