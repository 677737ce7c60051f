"""What a run knows at one moment, and how it keeps that up to date."""

from collections.abc import Callable
from dataclasses import dataclass

from feature_loop.errors import UsageError
from feature_loop.project.project import Project
from feature_loop.store.state import Runner, State
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Plan
from orchestrator.board.snapshot import Snapshot, take_snapshot, with_rowless, with_team, with_uncommitted
from orchestrator.board.stacks import free_to_land


@dataclass(frozen=True)
class Look:
    """What a run knows at one moment, and the plan that follows from it."""

    state: State
    snapshot: Snapshot
    plan: Plan
    rows: list[Row]
    others: list[Runner]  # the other live runs
    reserved: list[str]  # the features that those are to start

    def others_have(self, name: str) -> bool:
        return any(runner.has(name) for runner in self.others)

    @property
    def own(self) -> list[str]:
        """The features that the plan takes, but for those that are a teammate's."""
        return [name for name in self.plan.taken if name not in self.snapshot.elsewhere]

    def landable(self) -> set[str]:
        """Name the features that this run may land: its own, and the unfinished ones of other runs."""
        names = set(self.plan.taken)
        for name, feature in self.snapshot.features.items():
            if feature.row.status in ("pending", "in_progress") and self.others_have(name):
                names.add(name)
        return free_to_land(self.snapshot, names - self.snapshot.holds.keys())

    def dependency_in_other_hands(self) -> bool:
        """Whether another run, here or in another clone, may yet finish a feature that one of this run's waits for."""
        standings = self.plan.standings
        waiting = (name for name in self.plan.taken if standings[name].waiting_for == "dependency")
        required = {needed for name in waiting for needed in self.snapshot.features[name].requires}
        hopeful = ("pending", "running", "waiting", "needs_input")
        required = {name for name in required if standings[name].cause != "undone"}
        in_other_hands = (name for name in required if self.others_have(name) or name in self.snapshot.elsewhere)
        return any(standings[name].status in hopeful for name in in_other_hands)


class Backlog:
    """Keeps a snapshot up to date, and asks git again only about what has changed."""

    def __init__(self, project: Project, snapshot: Snapshot, warn: Callable[[str], None]) -> None:
        self._project = project
        self._warn = warn
        self._committed = take_snapshot(project, project.state.read())
        self._snapshot = snapshot  # with the user's uncommitted edits

    def refresh(self, state: State) -> Snapshot:
        """Take in new commits, and return the snapshot."""
        try:
            committed = take_snapshot(self._project, state, self._committed)
        except UsageError as error:  # someone committed a broken index; go on with the last good one
            committed = self._committed
            self._warn(str(error))
        if committed is not self._committed:
            self._committed = committed
            self.reread_checkout()
        self._snapshot = with_team(self._project, with_rowless(self._snapshot, state.features))
        return self._snapshot

    def reread_checkout(self) -> bool:
        """Take in the user's uncommitted edits, and return whether the snapshot has changed."""
        earlier = self._snapshot
        self._snapshot = with_team(self._project, with_uncommitted(self._project, self._committed))
        return self._snapshot != earlier
