"""A feature or a free-standing loop, as one row of the dashboard."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Literal

from feature_loop.config import Config
from feature_loop.engine.retries import Thresholds
from feature_loop.loops.turns import thresholds_for
from feature_loop.status import FAILED, PHASES
from feature_loop.store.loop_state import LoopState
from feature_loop.store.record import Breaker
from feature_loop.store.state import State
from feature_loop.text import count, one_line
from orchestrator.board.rows import Row
from orchestrator.views.plain import status_word

Verb = Literal["diff", "log", "approve", "reject", "answer", "resume", "stop"]
_APPROVABLE = ("approval", "analysis", "audit")


class Mood(IntEnum):
    """The most urgent comes first."""

    ASKING = 0
    FAILED = 1
    RUNNING = 2
    WAITING = 3
    IDLE = 4
    COMPLETE = 5


@dataclass(frozen=True)
class Strikes:
    """The breaker's counter that is nearest to its limit."""

    count: int
    limit: int
    of: str


@dataclass(frozen=True, kw_only=True)
class Shown:
    source: Row | LoopState
    id: str
    title: str
    mood: Mood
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
    next_command: str
    verbs: frozenset[Verb]

    @property
    def needs_person(self) -> bool:
        return self.mood <= Mood.FAILED


def feature_row(line: Row, state: State, config: Config) -> Shown:
    record, standing = line.record, line.standing
    status, waiting_for, begun = standing.status, standing.waiting_for, record.started_at is not None
    most_failures = config.limits.max_failures
    failures = Strikes(record.work.failures, most_failures, "failures")
    strikes = _nearest(record.work.breaker, Thresholds.of_features(most_failures), failures)
    under_way = status in ("pending", "waiting") and waiting_for != "approval" and state.runner_for(line.id)
    applies: dict[Verb, object] = {
        "diff": begun,
        "log": record.calls,
        "approve": waiting_for in _APPROVABLE,
        "reject": begun and status not in ("running", "complete"),
        "answer": status == "needs_input",
        "resume": status in (*FAILED, "stopped") or waiting_for == "usage_limit",
        "stop": status == "running" or (under_way and not standing.prepared),
    }
    return Shown(
        source=line,
        id=line.id,
        title=one_line(line.title),
        mood=_mood(line),
        status=_status(line, state),
        stage=record.work.phase if begun and not standing.at_goal else "",
        place=len(PHASES) if status == "complete" else PHASES.index(record.work.phase) if begun else 0,
        tasks=(record.work.tasks_done, record.work.tasks_total),
        calls=count(record.calls, "call") if record.calls else "",
        started=record.started_at,
        ended=None if status == "running" else record.updated_at or record.started_at,
        cost=record.cost_usd,
        strikes=None if status == "complete" else strikes,
        tripped=status == "paused" and strikes is not None and strikes.count >= strikes.limit,
        reason=one_line(standing.reason or "", 1000),
        until=standing.until,
        next_command=one_line(line.next_command or ""),
        verbs=frozenset(verb for verb, applicable in applies.items() if applicable),
    )


def loop_row(loop: LoopState, next_command: str) -> Shown:
    settings, running, done = loop.config, loop.status == "running", loop.status == "completed"
    if running:
        mood, word = (Mood.WAITING, "waiting") if loop.reason else (Mood.RUNNING, "running")
    elif loop.exit_reason == "interrupted":
        mood, word = Mood.IDLE, "stopped"
    elif done:
        mood, word = Mood.COMPLETE, "complete"
    else:
        mood, word = Mood.FAILED, loop.status.replace("max_iterations_reached", "call limit")
    applies: dict[Verb, object] = {"log": loop.calls, "stop": running}
    return Shown(
        source=loop,
        id=loop.loop_id,
        title=one_line(f"{loop.kind}: {loop.task or loop.file or ''}").removesuffix(":"),
        mood=mood,
        status=word,
        stage=loop.stage,
        tasks=(loop.tasks_completed, loop.tasks_total),
        calls=f"iter {loop.current_iteration}{f'/{settings.max_iterations}' if settings.max_iterations else ''}",
        started=loop.started_at,
        ended=None if running else loop.updated_at,
        cost=loop.cost_usd,
        strikes=None if done else _nearest(loop.breaker, thresholds_for(settings)),
        tripped=loop.tripped is not None,
        reason=one_line(loop.reason or loop.tripped or "", 1000),
        next_command=next_command,
        verbs=frozenset(verb for verb, applicable in applies.items() if applicable),
    )


def _status(line: Row, state: State) -> str:
    waiting_for, queue = line.standing.waiting_for, [entry.feature for entry in state.queue]
    if line.standing.prepared:
        return "prepared"
    if waiting_for == "queue" and line.id in queue:
        return f"queue #{queue.index(line.id) + 1}"
    return waiting_for.replace("_", " ") if waiting_for else status_word(line).replace("max iterations", "call limit")


def _mood(line: Row) -> Mood:
    status, waiting_for = line.standing.status, line.standing.waiting_for
    if line.standing.at_goal:
        return Mood.COMPLETE
    if status in FAILED or line.standing.faulty:
        return Mood.FAILED
    if status == "needs_input" or waiting_for in (*_APPROVABLE, "checkout", "red_base"):
        return Mood.ASKING
    if status == "waiting" and waiting_for != "dependency":
        return Mood.WAITING
    return {"running": Mood.RUNNING, "stopped": Mood.WAITING}.get(status, Mood.IDLE)


def _nearest(breaker: Breaker, limits: Thresholds, *others: Strikes) -> Strikes | None:
    counters = [
        *others,
        Strikes(breaker.stagnant, limits.stagnation, "calls that changed nothing"),
        Strikes(breaker.same_error, limits.same_error, "times the same error"),
        Strikes(breaker.test_only, limits.test_only, "calls that changed only tests"),
        Strikes(breaker.false_claims, limits.false_claims, "false claims of completion"),
    ]
    nearest = max(counters, key=lambda counter: counter.count / counter.limit)
    return nearest if nearest.count else None
