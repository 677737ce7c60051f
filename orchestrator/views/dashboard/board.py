"""Reads what the dashboard shows. While nothing changes, that costs a few `stat` calls."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from feature_loop.errors import RalphError
from feature_loop.events import Event
from feature_loop.project.project import Project
from feature_loop.store.journal import EventReader
from feature_loop.store.loop_state import LOOP_FILE, LoopState, LoopStore
from feature_loop.store.process import Process
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import SCHEMA_VERSION, State
from feature_loop.text import one_line
from orchestrator.board.rows import Row, look, rows_for
from orchestrator.board.scheduler import Policy
from orchestrator.board.snapshot import Watcher
from orchestrator.views.dashboard.rows import Shown, feature_row, loop_row
from orchestrator.views.dashboard.view import is_notable
from orchestrator.views.loops import carry_on_commands

_KEPT_EVENTS = 100  # for each row
_ENDED_LOOPS = 3


@dataclass(frozen=True)
class Picture:
    rows: list[Shown] = field(default_factory=list)
    state: State = field(default_factory=State)
    trouble: str = ""
    preparing: bool = False  # the goal is the end of the analysis


class Board:
    """`names` are some features or one loop; None is everything. With `growing`, a run may take on more."""

    def __init__(
        self, project: Project, names: Collection[str] | None, growing: bool = False, preparing: bool = False
    ) -> None:
        self._project, self._growing, self._preparing = project, growing, preparing
        self._names = None if names is None else set(names)
        self._watcher, self._store = Watcher(project), LoopStore(project.root)
        self._loop_stamps: dict[str, tuple[int, int, int]] = {}
        self._loops: list[LoopState] = []
        self._carry_on: dict[str, str] = {}
        self._lines: list[Row] = []
        self._state, self._trouble = State(), ""
        self._processes: list[Process] = []

    def read(self) -> Picture | None:
        """None if the last picture still holds."""
        died = not all(process.find() for process in self._processes)
        loops_changed = self._loops_changed() or died
        if loops_changed:
            self._read_loops()
        if self._watcher.state_or_base_changed() or died or self._overdue():
            self._read_features()
        elif not loops_changed:
            return None
        records: list[FeatureRecord | LoopState] = [*self._state.features.values(), *self._loops]
        self._processes = [runner.process for runner in self._state.runners]
        self._processes += [record.process for record in records if record.process and record.status == "running"]
        rows = [loop_row(loop, self._carry_on.get(loop.loop_id, "")) for loop in self._loops]
        rows += [feature_row(line, self._state, self._project.config) for line in self._lines]
        return Picture(rows, self._state, one_line(self._trouble), self._preparing)

    def _overdue(self) -> bool:
        """Time passes, and the user edits, without a trace in the state file."""
        standings = [line.standing for line in self._lines]
        unsure = self._trouble or any(
            s.waiting_for == "checkout" or (s.until and s.until <= time.time()) for s in standings
        )
        return bool(unsure) and self._watcher.checkout_due()

    def _loops_changed(self) -> bool:
        files = self._store.root.glob(f"*/{LOOP_FILE}")
        stats = {file.parent.name: file.stat() for file in files if self._wanted(file.parent.name)}
        # Two saves can fall within one tick of the file system's clock.
        stamps = {name: (stat.st_mtime_ns, stat.st_ino, stat.st_size) for name, stat in stats.items()}
        earlier, self._loop_stamps = self._loop_stamps, stamps
        return earlier != stamps

    def _read_loops(self) -> None:
        stored = self._store.all()
        self._carry_on = carry_on_commands(stored)
        loops = [loop for loop in stored if self._wanted(loop.loop_id)]
        ended = [loop for loop in loops if loop.status != "running"][-_ENDED_LOOPS:]
        running = [loop for loop in loops if loop.status == "running"]
        self._loops = sorted([*running, *ended], key=lambda loop: loop.started_at, reverse=True)

    def _read_features(self) -> None:
        self._trouble = ""
        if self._names and self._loops:
            return
        try:
            snapshot, state, plan = look(self._project, Policy(slots=0, prepare=self._preparing), self._warn)
        except RalphError as error:
            if self._lines or not self._loops:  # loops need no backlog, and not even a commit
                self._warn(str(error))
            return
        if self._growing and self._names is not None and any(runner.features is None for runner in state.runners):
            self._names.update(plan.taken)
        self._state = state
        self._lines = rows_for(list(filter(self._wanted, snapshot.features)), snapshot, state, plan)
        if damage := self._project.state.damage():
            self._warn(f"The state file is damaged; the next run rebuilds it from git. ({damage})")
        elif state.schema_version > SCHEMA_VERSION:
            self._warn("The state file is from a newer ralph, so this may be incomplete. Upgrade ralph.")

    def _wanted(self, name: str) -> bool:
        return self._names is None or name in self._names

    def _warn(self, message: str) -> None:
        self._trouble = message


class Feed:
    """The latest events of each row, and of the run."""

    def __init__(self, project: Project) -> None:
        self._follower = EventReader(project.journal)
        self._events: defaultdict[str | None, deque[Event]] = defaultdict(lambda: deque(maxlen=_KEPT_EVENTS))
        self._notable: deque[Event] = deque(maxlen=_KEPT_EVENTS)
        self._add(project.journal.recent())
        self._overlap = True

    def read(self) -> bool:
        """Whether there is news."""
        events = self._follower.new_events()
        if self._overlap:  # what was written between the follower's start and the first reading is in both
            events, self._overlap = [event for event in events if event not in self._events[event.feature]], False
        self._add(events)
        return bool(events)

    def of(self, name: str | None) -> list[Event]:
        return list(self._events[name])

    def headline(self, names: Collection[str | None]) -> Event | None:
        return next((event for event in reversed(self._notable) if event.feature in names), None)

    def _add(self, events: Iterable[Event]) -> None:
        for event in events:
            self._events[event.feature].append(event)
            if is_notable(event):
                self._notable.append(event)
