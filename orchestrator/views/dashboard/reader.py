"""Follows the board and the journal for the dashboard. While nothing changes, that costs a few `stat` calls."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from feature_loop.config import Config
from feature_loop.engine.retries import Thresholds
from feature_loop.errors import RalphError
from feature_loop.events import Event
from feature_loop.loops.turns import thresholds_for
from feature_loop.project.project import Project
from feature_loop.store.journal import EventReader
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.store.process import Process
from feature_loop.store.record import Breaker, FeatureRecord
from feature_loop.store.state import State
from feature_loop.text import count, one_line
from orchestrator.board.causes import Mood
from orchestrator.board.loops import LoopRow, loop_rows
from orchestrator.board.rows import Row, damage_warning, look, rows_for, version_warning
from orchestrator.board.scheduler import Policy
from orchestrator.board.snapshot import Watcher
from orchestrator.views.dashboard.view import is_notable

_KEPT_EVENTS = 100  # for each row
_ENDED_LOOPS = 3


@dataclass(frozen=True)
class Strikes:
    """The breaker's counter that is nearest to its limit."""

    count: int
    limit: int
    of: str


@dataclass(frozen=True, kw_only=True)
class Listed:
    """A row of the board, with the figures that the dashboard's columns show."""

    source: Row | LoopRow
    id: str
    title: str
    status: str  # or, where it waits, what for
    stage: str
    place: int | None = None  # how many of the eight phases are behind it; a loop has none
    tasks: tuple[int, int]
    calls: str
    started: datetime | None
    ended: datetime | None  # None while its clock runs
    cost: float | None
    strikes: Strikes | None
    tripped: bool
    reason: str
    until: float | None = None

    @property
    def needs_person(self) -> bool:
        return self.source.needs_person

    @property
    def mood(self) -> Mood:
        return self.source.mood


def _listed_feature(row: Row, state: State, config: Config) -> Listed:
    record, standing = row.record, row.standing
    status = standing.status
    most_failures = config.limits.max_failures
    failures = Strikes(record.work.failures, most_failures, "failures")
    strikes = _nearest(record.work.breaker, Thresholds.of_features(most_failures), failures)
    return Listed(
        source=row,
        id=row.id,
        title=one_line(row.title),
        status=_status(row, state),
        stage=row.phase or "",
        place=row.phases_done,
        tasks=(record.work.tasks_done, record.work.tasks_total),
        calls=count(record.calls, "call") if record.calls else "",
        started=record.started_at,
        ended=None if status == "running" else record.updated_at or record.started_at,
        cost=record.cost_usd,
        strikes=None if status == "complete" else strikes,
        tripped=status == "paused" and strikes is not None and strikes.count >= strikes.limit,
        reason=one_line(standing.reason or "", 1000),
        until=standing.until,
    )


def _listed_loop(row: LoopRow) -> Listed:
    loop = row.record
    settings, running, done = loop.config, loop.status == "running", loop.status == "completed"
    return Listed(
        source=row,
        id=loop.loop_id,
        title=one_line(f"{loop.kind}: {loop.task or loop.file or ''}").removesuffix(":"),
        status=row.status_word,
        stage=loop.stage,
        tasks=(loop.tasks_completed, loop.tasks_total),
        calls=f"iter {loop.current_iteration}{f'/{settings.max_iterations}' if settings.max_iterations else ''}",
        started=loop.started_at,
        ended=None if running else loop.updated_at,
        cost=loop.cost_usd,
        strikes=None if done else _nearest(loop.breaker, thresholds_for(settings)),
        tripped=loop.tripped is not None,
        reason=one_line(loop.reason or loop.tripped or "", 1000),
    )


def _status(row: Row, state: State) -> str:
    waiting_for, queue = row.standing.waiting_for, [entry.feature for entry in state.queue]
    if row.standing.prepared:
        return "prepared"
    if waiting_for == "queue" and row.id in queue:
        return f"queue #{queue.index(row.id) + 1}"
    return waiting_for.replace("_", " ") if waiting_for else row.status_word.replace("max iterations", "call limit")


def _nearest(breaker: Breaker, limits: Thresholds, *others: Strikes) -> Strikes | None:
    """Return the counter that is nearest to its limit, unless all are at zero."""
    counters = [
        *others,
        Strikes(breaker.stagnant, limits.stagnation, "calls that changed nothing"),
        Strikes(breaker.same_error, limits.same_error, "times the same error"),
        Strikes(breaker.test_only, limits.test_only, "calls that changed only tests"),
        Strikes(breaker.false_claims, limits.false_claims, "false claims of completion"),
    ]
    nearest = max(counters, key=lambda counter: counter.count / counter.limit)
    return nearest if nearest.count else None


@dataclass(frozen=True)
class Picture:
    """All that the main screen shows of the board, at one moment."""

    rows: list[Listed] = field(default_factory=list)
    state: State = field(default_factory=State)
    trouble: str = ""
    preparing: bool = False  # the goal is the end of the analysis


class BoardReader:
    """Reads the board again whenever it may have changed.

    `names` are some features or one loop; None is everything. With `growing`, a run may take on more.
    """

    def __init__(
        self, project: Project, names: Collection[str] | None, growing: bool = False, preparing: bool = False
    ) -> None:
        self._project, self._growing, self._preparing = project, growing, preparing
        self._names = None if names is None else set(names)
        self._watcher, self._store = Watcher(project), LoopStore(project.root)
        self._loop_stamps: dict[str, tuple[int, int, int]] = {}
        self._loops: list[LoopRow] = []
        self._features: list[Row] = []
        self._state, self._trouble = State(), ""
        self._processes: list[Process] = []

    def read(self) -> Picture | None:
        """Return a new picture, or None if the last one still holds."""
        died = not all(process.find() for process in self._processes)
        loops_changed = self._loops_changed() or died
        if loops_changed:
            self._read_loops()
        if self._watcher.state_or_base_changed() or died or self._overdue():
            self._read_features()
        elif not loops_changed:
            return None
        records: list[FeatureRecord | LoopState] = [
            *self._state.features.values(),
            *(row.record for row in self._loops),
        ]
        self._processes = [runner.process for runner in self._state.runners]
        self._processes += [record.process for record in records if record.process and record.status == "running"]
        rows = [_listed_loop(row) for row in self._loops]
        rows += [_listed_feature(row, self._state, self._project.config) for row in self._features]
        return Picture(rows, self._state, one_line(self._trouble), self._preparing)

    def _overdue(self) -> bool:
        """Return whether to look again for what leaves no trace in the state file: time, and the user's edits."""
        standings = [row.standing for row in self._features]
        timed_out = any(standing.until and standing.until <= time.time() for standing in standings)
        unsure = self._trouble or timed_out or any(standing.cause == "checkout" for standing in standings)
        return bool(unsure) and self._watcher.checkout_due()

    def _loops_changed(self) -> bool:
        stamps = {}
        for file in self._store.files():
            if self._wanted(file.parent.name):
                with suppress(FileNotFoundError):
                    stat = file.stat()
                    # Two saves can fall within one tick of the file system's clock.
                    stamps[str(file)] = (stat.st_mtime_ns, stat.st_ino, stat.st_size)
        earlier, self._loop_stamps = self._loop_stamps, stamps
        return earlier != stamps

    def _read_loops(self) -> None:
        rows = [row for row in loop_rows(self._store.all()) if self._wanted(row.id)]
        ended = [row for row in rows if row.record.status != "running"][-_ENDED_LOOPS:]
        running = [row for row in rows if row.record.status == "running"]
        self._loops = sorted([*running, *ended], key=lambda row: row.record.started_at, reverse=True)

    def _read_features(self) -> None:
        self._trouble = ""
        if self._names and self._loops:
            return
        try:
            snapshot, state, plan = look(self._project, Policy(slots=0, prepare=self._preparing), self._warn)
        except RalphError as error:
            if self._features or not self._loops:  # loops need no backlog, and not even a commit
                self._warn(str(error))
            return
        if self._growing and self._names is not None and any(runner.features is None for runner in state.runners):
            self._names.update(plan.taken)
        self._state = state
        self._features = rows_for(list(filter(self._wanted, snapshot.features)), snapshot, state, plan)
        if warning := damage_warning(self._project) or version_warning(self._project, state):
            self._warn(warning)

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
        """Take in the new events, and return whether there were any."""
        events = self._follower.new_events()
        if self._overlap:  # what was written between the follower's start and the first reading is in both
            events, self._overlap = [event for event in events if event not in self._events[event.feature]], False
        self._add(events)
        return bool(events)

    def of(self, name: str | None) -> list[Event]:
        return list(self._events[name])

    def headline(self, names: Collection[str | None]) -> Event | None:
        """Return the latest notable event of any of these rows."""
        return next((event for event in reversed(self._notable) if event.feature in names), None)

    def _add(self, events: Iterable[Event]) -> None:
        for event in events:
            self._events[event.feature].append(event)
            if is_notable(event):
                self._notable.append(event)
