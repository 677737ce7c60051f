"""The shape of a free-standing loop's loop_state.json, and the folder under .ralph/loops that holds it."""

import json
import math
import os
import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import field

from feature_loop.config import LoopConfig, SandboxKind
from feature_loop.errors import UsageError
from feature_loop.events import now
from feature_loop.paths import LOOPS, durable_folder, read_if_there
from feature_loop.store.durable import DurableFile, next_revision, replace_file
from feature_loop.store.process import Process
from feature_loop.store.record import AuditRecord, Breaker, ReviewRecord
from feature_loop.store.state import Ledger

SCHEMA_VERSION = 1
LOOP_FILE = "loop_state.json"
KEPT_ITERATIONS = 10
LoopKind = Literal["iterate", "tasks", "run", "review-fix", "auto", "reflect"]
LoopStage = Literal["init", "plan", "execute", "review", "fix", "check", "reflect"]
LoopStatus = Literal["running", "completed", "max_iterations_reached", "failed", "paused"]

_MOODS = ("amber", "brisk", "calm", "deft", "eager", "fair", "glad", "keen", "lucid", "merry", "nimble", "quiet")
_BIRDS = ("crane", "dove", "egret", "finch", "heron", "ibis", "jay", "kite", "lark", "owl", "robin", "swift", "wren")


class Iteration(msgspec.Struct):
    number: int
    started_at: datetime
    ended_at: datetime
    outcome: Literal["progress", "no_progress", "error"]
    steps: list[str] = []  # those finished
    errors: list[str] = []
    files_modified: int = 0
    summary: str = ""


class Earlier(msgspec.Struct):
    """The iterations that are no longer listed."""

    iterations: int = 0
    with_progress: int = 0
    with_errors: int = 0


class LoopAudit(AuditRecord):
    """The test audit's record, with what a loop's work is compared to."""

    start: str | None = None  # the snapshot before the first call that could change files
    tests_run: dict[str, int] = field(default_factory=dict)  # by gate, on that snapshot
    last: str | None = None  # the snapshot after the last call
    by_the_user: list[str] = field(default_factory=list)  # the keys of findings made while it was stopped
    shown: list[str] = field(default_factory=list)  # the keys of the findings that it ended on


class LoopState(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    loop_id: str
    kind: LoopKind
    status: LoopStatus = "running"
    exit_reason: str | None = None
    reason: str | None = None  # a sentence: why it ended, or what it waits for
    stage: LoopStage = "init"
    task: str = ""
    config: LoopConfig = field(default_factory=LoopConfig)
    branch: str | None = None  # None is in place
    started_at: datetime = field(default_factory=now)
    updated_at: datetime = field(default_factory=now)
    current_iteration: int = 0
    consecutive_failures: int = 0
    completion_detected: bool = False
    tripped: str | None = None  # why the breaker is open
    tasks_completed: int = 0
    files_modified: int = 0
    skipped: list[str] = []
    rate_limit_hit: bool = False
    cost_usd: float | None = None
    earlier: Earlier = field(default_factory=Earlier)
    iterations: list[Iteration] = []

    # The keys below are private.
    revision: int = 0  # rises with each write, so that an older copy of the file is known for one
    process: Process | None = None
    sandbox: SandboxKind | None = None  # the kind that it began in
    folder: str = "."  # where in the checkout the agent starts
    file: str | None = None  # of its tasks, or its plan
    fork: str | None = None  # the commit that a review compares with
    first_snapshot: str | None = None
    tasks_total: int = 0
    planned: list[str] = []
    awaited: list[str] = []  # tasks that it has seen open, and not yet seen done
    excused: list[str] = []  # tasks that the user had marked as skipped
    given_up: list[str] = []  # a plan's numbers, or titles of tasks, that the ladder skipped or the agent dropped
    climbing: str | None = None  # the step on the ladder
    rung: int = 0  # its failures
    claimed: bool = False  # and not yet checked
    feedback: str | None = None
    final_status: str | None = None  # the agent's last STATUS
    breaker: Breaker = field(default_factory=Breaker)
    review: ReviewRecord = field(default_factory=ReviewRecord)
    audit: LoopAudit | None = None  # None for a loop that an earlier ralph began, which is not audited
    gate_seconds: dict[str, float] = {}  # how long each gate last took
    crashed: bool = False  # its last process died
    ledger: Ledger = field(default_factory=Ledger)
    calls: int = 0
    calls_by_minute: dict[int, int] = {}  # of the last hour: 60 entries, however many the calls
    charged_usd: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    presumed_tokens: int = 0  # charged for calls that reported none
    calls_by_agent: dict[str, int] = {}  # by its label
    unpriced_calls: int = 0  # that did work, by agents that report no cost

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.find() is not None

    @property
    def recent_calls(self) -> list[float]:
        return [minute * 60.0 for minute in Counter(self.calls_by_minute).elements()]

    @recent_calls.setter
    def recent_calls(self, moments: list[float]) -> None:
        self.calls_by_minute = dict(Counter(math.ceil(moment / 60) for moment in moments))

    def add_iteration(self, iteration: Iteration) -> None:
        self.iterations.append(iteration)
        while len(self.iterations) > KEPT_ITERATIONS:
            old = self.iterations.pop(0)
            self.earlier.iterations += 1
            if old.outcome == "progress":
                self.earlier.with_progress += 1
            if old.errors:
                self.earlier.with_errors += 1

    def clear_counters(self) -> None:
        self.breaker, self.consecutive_failures = Breaker(), 0
        self.climbing, self.rung, self.review.rounds = None, 0, 0


class LoopStore:
    """Reads and writes loops. Each one's files are written only by its own process, or while it has none."""

    def __init__(self, root: Path) -> None:
        self._checkout = root
        self.root = root / LOOPS
        self.copies = durable_folder(root) / "loops"

    def files(self) -> list[Path]:
        """List each loop's state file and its copy. Any of them may be missing."""
        files = map(self._file, self.names())
        return [path for file in files for path in (file.path, file.copy)]

    def names(self) -> list[str]:
        """List the loops that have a folder, in the checkout or among the copies."""
        names: set[str] = set()
        for folder in (self.root, self.copies):
            with suppress(FileNotFoundError), os.scandir(folder) as entries:
                names.update(entry.name for entry in entries if entry.is_dir())
        return sorted(names)

    def box(self, name: str) -> Path:
        """Return the folder of an in-place loop's sandbox, which holds its snapshots."""
        earlier = self.root / name / "box"  # where an earlier ralph began it
        return earlier if earlier.is_dir() else self.copies / name / "box"

    def new_name(self) -> str:
        while True:
            name = f"{random.choice(_MOODS)}-{random.choice(_BIRDS)}-{random.randrange(100, 1000)}"
            if name not in self.names():
                return name

    def save(self, state: LoopState) -> None:
        if state.schema_version > SCHEMA_VERSION:
            raise UsageError(f"The loop {state.loop_id} was run by a newer ralph. Upgrade ralph.")
        state.updated_at = now()
        state.revision = next_revision(state.revision)
        text = json.dumps(msgspec.to_builtins(state), ensure_ascii=False, indent=1)
        self._file(state.loop_id).write(f"{text}\n".encode(errors="replace"))

    def write(self, name: str, file: str, text: str) -> None:
        """Write a file for people into a loop's folder. It has no copy."""
        folder = self.root / name
        replace_file(folder / file, f"{text.rstrip()}\n".encode(errors="replace"), draft=folder / "draft.tmp")

    def all(self, warn: Callable[[str], None] = lambda _: None) -> list[LoopState]:
        """Read every loop, ending with the one that ran last. One whose process has died shows as paused."""
        states = []
        for name in self.names():
            state = self._read(name, warn)
            if state is None:
                continue
            state.loop_id = name
            if state.status == "running" and not state.alive:
                state.status, state.exit_reason, state.process = "paused", "interrupted", None
                state.crashed = True
                state.reason = "Its process ended unexpectedly. The work is kept."
            states.append(state)
        return sorted(states, key=_written_at)

    def _file(self, name: str) -> DurableFile:
        return DurableFile(self._checkout, f"{LOOPS}/{name}/{LOOP_FILE}")

    def _read(self, name: str, warn: Callable[[str], None]) -> LoopState | None:
        """Read a loop's file, which a person may have edited; or its copy, if the file is gone, damaged or older."""
        file = self._file(name)
        states = []
        for path in (file.path, file.copy):
            content = read_if_there(path)
            if content is None:
                continue
            try:
                states.append(msgspec.json.decode(content.decode("utf-8-sig", "replace"), type=LoopState))
            except (msgspec.DecodeError, RecursionError) as error:
                warn(f"{path} cannot be read ({error}), so it is left as it is. It may be from a newer ralph.")
        return max(states, key=_written_at, default=None)


def _written_at(state: LoopState) -> float:
    """Return when a state was saved, in milliseconds. An earlier ralph wrote no revision."""
    return state.revision or state.updated_at.replace(tzinfo=state.updated_at.tzinfo or UTC).timestamp() * 1000
