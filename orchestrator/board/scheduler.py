"""Decides what to start. Pure: the same backlog, state and time always give the same plan."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from feature_loop.backlog.features import Feature
from feature_loop.status import CAUSES, PREPARING, Cause, Status, WaitingFor
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import Hold
from orchestrator.board.claims import Elsewhere
from orchestrator.board.snapshot import Snapshot, commit_command
from orchestrator.board.stacks import Footing, footings, must_move, spec_is_newer


@dataclass(frozen=True)
class Policy:
    slots: int
    only: Collection[str] | None = None
    single: bool = False  # `ralph feature`, which takes its feature whatever the row says, short of complete
    auto_merge: bool = False
    prepare: bool = False  # only as far as the analysis, and whatever the dependencies


class Standing(Struct, frozen=True):
    """Where a feature stands, once the backlog, git and the clock are added to its record."""

    status: Status
    cause: Cause | None = None
    reason: str | None = None
    ready: bool = False  # it would start, given a slot
    faulty: bool = False  # the backlog is wrong about it
    until: float | None = None  # when the wait ends by itself, in epoch seconds
    prepared: bool = False  # past its analysis, in a run that goes no further
    elsewhere: Elsewhere | None = None

    @property
    def waiting_for(self) -> WaitingFor | None:
        return CAUSES[self.cause].waiting_for if self.cause else None

    @property
    def at_goal(self) -> bool:
        return self.prepared or self.status == "complete"


class Plan(Struct):
    standings: dict[str, Standing] = {}  # every feature, in the order of work
    taken: list[str] = []  # those that this run is to complete
    start: list[str] = []
    parents: dict[str, dict[str, str]] = {}  # for each that is stacked, the commits that it is to be built on


def plan(
    snapshot: Snapshot,
    records: Mapping[str, FeatureRecord],
    policy: Policy,
    now: float,
    ours: Collection[str] = (),
    reserved: Collection[str] = (),
    hold: Hold | None = None,
) -> Plan:
    """Give every feature its standing, and choose which to start.

    `ours` are the features that this run has going; only they fill its slots. Another run starts `reserved`.
    """
    result = Plan()
    stacked = footings(snapshot, records) if snapshot.stack and not policy.prepare else {}
    result.parents = {name: footing.parents for name, footing in stacked.items() if footing.parents}
    for name in snapshot.order:
        feature, record = snapshot.features[name], records.get(name)
        footing = stacked.get(name)
        standing = Standing("running") if name in ours else _standing(snapshot, feature, record, footing, policy, now)
        if other := snapshot.elsewhere.get(name):
            offer = f" To take it over: {other.take_over}" if other.take_over else ""
            standing = Standing("waiting", "teammate", other.reason + offer, elsewhere=other)
        if standing.ready and hold and hold.until > now:
            standing = Standing("waiting", "provider_limit", hold.reason, until=hold.until)
        analysed = record is not None and record.work.phase not in PREPARING
        excuse = _left_alone(snapshot, feature, record, policy)
        if name in snapshot.holds:
            cause, reason = snapshot.holds[name]
            standing = standing if standing.status == "running" else Standing(CAUSES[cause].status, cause, reason)
        elif record and policy.prepare and analysed and name not in ours and not standing.at_goal:
            standing = Standing(record.status, prepared=True)
        elif excuse and record:
            standing = msgspec.structs.replace(standing, reason=excuse, ready=False)
        elif excuse:
            standing = Standing("pending", reason=excuse)
        elif standing.status != "complete" and (policy.only is None or name in policy.only):
            result.taken.append(name)
        result.standings[name] = standing
    ready = [name for name in result.taken if result.standings[name].ready and name not in reserved]
    # Finish what is begun before beginning more: open branches only grow stale.
    ready.sort(key=lambda name: not _begun(snapshot, name, records.get(name)))
    result.start = ready[: max(0, policy.slots - len(ours))]
    return result


def _begun(snapshot: Snapshot, name: str, record: FeatureRecord | None) -> bool:
    return name in snapshot.branched or name in snapshot.landed or bool(record and record.started_at)


def _left_alone(snapshot: Snapshot, feature: Feature, record: FeatureRecord | None, policy: Policy) -> str | None:
    """Say why the orchestrator does not take this feature, if it does not."""
    row = feature.row
    if policy.single or row.status in ("pending", "complete", None) or feature.id in snapshot.landed:
        return None
    if row.status != "blocked" and record and record.started_at and record.status != "complete":
        return None
    fact = f"says {row.status_text}" if row.line else "is gone"
    return f"Its row {fact}, so the orchestrator leaves it alone."


def _standing(
    snapshot: Snapshot,
    feature: Feature,
    record: FeatureRecord | None,
    footing: Footing | None,  # None without stacks
    policy: Policy,
    now: float,
) -> Standing:
    name, merged = feature.id, snapshot.merged
    if record and record.status == "running":
        return Standing("running", reason=record.reason)
    if snapshot.awaits_redo(name):
        return Standing("waiting", "undone", f"It was taken off the base by {snapshot.undone[name].revert[:8]}.")
    if record and record.status == "complete" and name in merged:
        return Standing("complete")
    # A landed feature whose row is complete may still have been killed before its cleanup.
    untidy = name in snapshot.landed and (record is not None or name in snapshot.branched)
    if feature.row.status == "complete" and not untidy:
        by_hand = name in snapshot.branched and record is not None and record.status != "complete"
        return Standing(
            "complete", reason="Its row was marked complete; ralph did not merge its branch." if by_hand else None
        )
    unmet = snapshot.unmet(name)
    whereabouts = "".join(f" {parent} {other.aside}." for parent in unmet if (other := snapshot.elsewhere.get(parent)))
    held = Standing("waiting", "dependency", f"It needs {', '.join(unmet)} to land first.{whereabouts}")
    if footing and footing.obstacle:
        held = Standing("waiting", "dependency", f"It builds on {footing.obstacle}.")
    is_held = bool(footing.obstacle if footing else unmet)
    needs_undone = name not in snapshot.landed and any(map(snapshot.awaits_redo, unmet))
    if ((footing and is_held) or needs_undone) and record and record.status == "waiting":
        return held
    if record and record.status not in ("pending", "complete") and not _is_moved(snapshot, record, footing, is_held):
        if unmet and record.cause == "queue" and name not in snapshot.landed:  # or the base has dropped one
            approved = Standing("waiting", "dependency", f"It is approved, and lands after {', '.join(unmet)}.")
            if not (footing and spec_is_newer(snapshot, name, record)):
                return approved if footing else held
        elif not _woken(snapshot, name, record, policy, now):
            return Standing(record.status, record.cause, record.reason, until=record.wake_at)
    if name in snapshot.landed:
        return Standing("pending", reason="It has landed; only its wrap-up is left.", ready=True)
    if name in snapshot.uncommitted and not _begun(snapshot, name, record):
        reason = f"Its row or folder has uncommitted changes. Run: {commit_command(snapshot.uncommitted[name])}"
        return Standing("waiting", "checkout", reason)
    if snapshot.is_held_by_clash(name) and not policy.single:
        return Standing("pending", reason=snapshot.clashes[name].message, faulty=True)
    if feature.problem and not (policy.single and feature.row.status is None and feature.has_folder):
        clash = snapshot.clashes.get(name)  # the likelier cause, and it has a cure
        return Standing("pending", reason=clash.message if clash else feature.problem, faulty=True)
    if is_held and not policy.prepare:
        return held
    return Standing("pending", ready=True)


def _is_moved(snapshot: Snapshot, record: FeatureRecord, footing: Footing | None, is_held: bool) -> bool:
    """Return whether its parents give a parked feature cause to run. Stacks may have been turned off under it."""
    return not is_held and must_move(snapshot, record, footing or Footing())


def _woken(snapshot: Snapshot, name: str, record: FeatureRecord, policy: Policy, now: float) -> bool:
    """Return whether what a parked feature waits for has come about."""
    if record.cause == "undone":  # git no longer says so
        return True
    if record.status == "needs_input":
        return snapshot.folders.get(name) != record.work.folder_seen
    if record.waiting_for == "red_base" and record.work.phase == "implement" and snapshot.base != record.work.red_base:
        return True
    if record.waiting_for == "approval":
        outdated = spec_is_newer(snapshot, name, record) or name in snapshot.landed  # by a teammate
        return (policy.auto_merge or outdated) and not record.pull  # a PR is the poller's to move on
    return record.wake_at is not None and record.wake_at <= now
