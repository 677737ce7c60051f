"""Where every feature stands, in the one form that status, the dashboard and the summary all show."""

import time
from collections.abc import Callable

import msgspec

from feature_loop.errors import ExitCode, UsageError
from feature_loop.paths import LOOPS
from feature_loop.project.project import Project
from feature_loop.status import FAILED
from feature_loop.store import lifecycle
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import State
from orchestrator.board.scheduler import Plan, Policy, Standing, plan
from orchestrator.board.snapshot import Snapshot, take_snapshot, with_rowless, with_uncommitted


class Row(msgspec.Struct, frozen=True):
    id: str
    title: str
    standing: Standing
    record: FeatureRecord

    @property
    def failed_on_base(self) -> bool:
        """Its PR was merged as a tree that ralph had not tested, and that tree then failed."""
        merged = self.record.merged
        results = [gate for gate in self.record.work.gates if merged and gate.commit == merged.commit]
        return bool(results) and not results[-1].passed

    @property
    def next_command(self) -> str | None:
        status, waiting_for = self.standing.status, self.standing.waiting_for
        if self.standing.prepared:
            return None
        if waiting_for == "answer":
            return f"ralph answer {self.id}"
        if waiting_for == "approval" and self.record.cause == "forge_rule":
            return None  # only GitHub can give what it waits for, and its reason has the address
        if waiting_for in ("approval", "analysis", "audit"):
            return f"ralph show {self.id}, then ralph approve {self.id}"
        if self.record.out_of_money:
            return None  # its reason names the setting
        if status in FAILED:
            return f"ralph logs {self.id}, then ralph resume {self.id}"
        if status == "stopped":
            return f"ralph resume {self.id}"
        if status == "pending" and not self.standing.ready and not self.standing.faulty:
            return f"ralph feature {self.id}"
        return None


def rows_for(names: list[str], snapshot: Snapshot, state: State, current: Plan) -> list[Row]:
    return [
        Row(name, snapshot.features[name].title, current.standings[name], state.features.get(name) or FeatureRecord())
        for name in names
        if name in current.standings
    ]


def look(project: Project, policy: Policy, warn: Callable[[str], None] | None = None) -> tuple[Snapshot, State, Plan]:
    """Changes nothing. With `warn`, a broken index is no error, so that a run in progress stays under control."""
    state = project.state.read()
    lifecycle.forget_the_dead(state)
    try:
        snapshot = with_uncommitted(project, take_snapshot(project, state))
    except UsageError as error:
        if not (warn and (state.features or (project.root / LOOPS).is_dir())):  # loops need no backlog
            raise
        warn(str(error))
        snapshot = Snapshot(project.base_tip(), {})
    snapshot = with_rowless(snapshot, state.features)
    return snapshot, state, plan(snapshot, state.features, policy, time.time(), hold=state.ledger.hold)


def total_cost(rows: list[Row]) -> float | None:
    costs = [row.record.cost_usd for row in rows if row.record.cost_usd is not None]
    return round(sum(costs), 6) if costs else None


def exit_code(rows: list[Row]) -> ExitCode:
    statuses = {row.standing.status for row in rows if not row.standing.prepared}
    if statuses.intersection(FAILED) or any(row.standing.faulty or row.failed_on_base for row in rows):
        return ExitCode.FAILED
    if "needs_input" in statuses:
        return ExitCode.NEEDS_PERSON
    if "stopped" in statuses:
        return ExitCode.INTERRUPTED
    return ExitCode.WAITING if statuses - {"complete"} else ExitCode.OK
