"""The board: a row for each feature, which says where it stands, whether it needs a person, and what may be done."""

import time
from collections.abc import Callable
from typing import get_args

import msgspec

from feature_loop.errors import ExitCode, UsageError
from feature_loop.project.project import Project
from feature_loop.status import FAILED, PHASES, Phase
from feature_loop.store import lifecycle
from feature_loop.store.loop_state import LoopStore
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import SCHEMA_VERSION, State
from feature_loop.text import command, one_line
from orchestrator.board.causes import FAULTY, MEANINGS, PREPARED, WITHOUT_CAUSE, Meaning, Mood, Verb
from orchestrator.board.scheduler import Plan, Policy, Standing, plan
from orchestrator.board.snapshot import Snapshot, take_snapshot, with_rowless, with_team, with_uncommitted


class Row(msgspec.Struct, frozen=True):
    """One feature, as every view shows it and every decision checks it."""

    id: str
    title: str
    standing: Standing
    record: FeatureRecord
    landed: bool = False  # git has it on the base
    in_a_run: bool = False  # a live run has it
    unlanded_parents: tuple[str, ...] = ()  # the features that it needs, and that are not on the base

    @property
    def meaning(self) -> Meaning:
        standing = self.standing
        if standing.prepared:
            return PREPARED
        if standing.faulty:
            return FAULTY
        return MEANINGS[standing.cause] if standing.cause else WITHOUT_CAUSE[standing.status]

    @property
    def mood(self) -> Mood:
        return self.meaning.mood

    @property
    def needs_person(self) -> bool:
        return self.mood.needs_person

    @property
    def headline(self) -> str:
        return f"{self.id} {self.meaning.headline}"

    @property
    def status_word(self) -> str:
        if self.standing.cause == "undone":
            return "undone"
        return "held back" if self.standing.faulty else self.standing.status.replace("_", " ")

    @property
    def phase(self) -> Phase | None:
        """The phase that it is in, unless it has not begun or has got as far as the run is to take it."""
        under_way = self.record.started_at and not self.standing.at_goal and self.standing.cause != "undone"
        return self.record.work.phase if under_way else None

    @property
    def phases_done(self) -> int:
        if self.standing.status == "complete":
            return len(PHASES)
        begun = self.record.started_at and self.standing.cause != "undone"
        return PHASES.index(self.record.work.phase) if begun else 0

    @property
    def actions(self) -> dict[Verb, str]:
        """What a person may do now, each with its command."""
        verbs = self._decisions()
        if self.record.started_at or "approve" in verbs:
            verbs.add("show")
        if self.record.calls or self.standing.status in FAILED:
            verbs.add("logs")
        commands = {verb: command(verb, self.id) for verb in get_args(Verb) if verb in verbs}
        if "reject" in commands:
            commands["reject"] = command("reject", self.id, "-m", "what must change")
        return commands

    @property
    def steps(self) -> dict[Verb, str]:
        """The actions that would move it on, in the order in which to take them."""
        actions = self.actions
        return {verb: actions[verb] for verb in self.meaning.steps if verb in actions}

    @property
    def next_command(self) -> str | None:
        """The steps in one line, or the command that starts a feature which the orchestrator leaves alone."""
        if self.meaning is WITHOUT_CAUSE["pending"] and not self.standing.ready:
            return command("feature", self.id)
        return ", then ".join(self.steps.values()) or None

    @property
    def approved(self) -> bool:
        """Whether a person has approved its merge, and it has not been sent back or proposed anew since."""
        work = self.record.work
        return work.approved is not None and work.approved == work.proposed and not work.sent_back

    @property
    def seen_before(self) -> bool:
        """Whether it awaits approval from someone who has approved or sent back an earlier commit of it."""
        look = self.record.work.last_look
        return self.standing.cause == "approval" and look is not None and look.commit != self.record.work.proposed

    @property
    def failed_on_base(self) -> bool:
        """Whether its PR was merged as a tree that ralph had not tested, and that tree then failed."""
        merged = self.record.merged
        results = [gate for gate in self.record.work.gates if merged and gate.commit == merged.commit]
        return bool(results) and not results[-1].passed

    def approval_of(self, commit: str) -> str:
        """Return the command that approves this commit, and is refused if the branch has moved."""
        return command("approve", self.id, "--commit", commit[:12])

    def _decisions(self) -> set[Verb]:
        """Return what the lifecycle allows, corrected by what only git and the runs know."""
        if self.standing.status == "complete":
            return {"undo"} if self.landed else set()
        if self.standing.elsewhere:
            return set()
        if self.standing.cause == "undone":
            return {"redo"}
        # A landing takes a moment and may come to nothing, so it is left to the decision's own transaction.
        verbs: set[Verb] = set(lifecycle.allowed(msgspec.structs.replace(self.record, lander=None)))
        if self.standing.cause in lifecycle.LIMITS:  # the provider's limit is in the ledger, not in the record
            verbs.add("resume")
        if self.landed:
            verbs.discard("reject")
        elif self.record.work.branch:
            verbs.add("redo")
        will_run = self.in_a_run and not self.standing.prepared
        if self.standing.status != "running" and not will_run:
            verbs.discard("stop")
        return verbs


def look(project: Project, policy: Policy, warn: Callable[[str], None] | None = None) -> tuple[Snapshot, State, Plan]:
    """Read git and the state file, and plan from them, changing nothing.

    With `warn`, a broken index is no error, so that a run in progress stays under control.
    """
    state = project.state.read()
    lifecycle.forget_the_dead(state)
    try:
        snapshot = with_uncommitted(project, take_snapshot(project, state))
    except UsageError as error:
        has_work = state.features or LoopStore(project.root).names()  # loops need no backlog
        if not warn or not has_work:
            raise
        warn(str(error))
        snapshot = Snapshot(project.base_tip(), {})
    snapshot = with_team(project, with_rowless(snapshot, state.features))
    return snapshot, state, plan(snapshot, state.features, policy, time.time(), hold=state.ledger.hold)


def rows_for(names: list[str], snapshot: Snapshot, state: State, current: Plan) -> list[Row]:
    """Return the rows of those of these features that the plan knows."""
    return [
        Row(
            name,
            snapshot.features[name].title,
            current.standings[name],
            state.features.get(name) or FeatureRecord(),
            landed=name in snapshot.landed,
            in_a_run=state.runner_for(name) is not None,
            unlanded_parents=tuple(snapshot.unmet(name)),
        )
        for name in names
        if name in current.standings
    ]


def damage_warning(project: Project) -> str | None:
    """Say that the state file cannot be read, if so."""
    damage = project.state.damage()
    if not damage:
        return None
    return f"{project.state.path.name} is damaged ({one_line(damage)}). The next run rebuilds it."


def version_warning(project: Project, state: State) -> str | None:
    """Say that a newer ralph wrote the state file, if so."""
    if state.schema_version <= SCHEMA_VERSION:
        return None
    return f"{project.state.path.name} is from a newer ralph, so this may be incomplete. Upgrade ralph."


def total_cost(rows: list[Row]) -> float | None:
    """Add up the known costs. Return None if none is known."""
    costs = [row.record.cost_usd for row in rows if row.record.cost_usd is not None]
    return round(sum(costs), 6) if costs else None


def exit_code(rows: list[Row]) -> ExitCode:
    """Return the exit code of a run that ends with these rows."""
    statuses = {row.standing.status for row in rows if not row.standing.prepared and row.standing.cause != "withdrawn"}
    if statuses.intersection(FAILED) or any(row.standing.faulty or row.failed_on_base for row in rows):
        return ExitCode.FAILED
    if "needs_input" in statuses:
        return ExitCode.NEEDS_PERSON
    if "stopped" in statuses:
        return ExitCode.INTERRUPTED
    return ExitCode.WAITING if statuses - {"complete"} else ExitCode.OK
