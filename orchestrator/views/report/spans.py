"""Reads from the journal what each feature was doing, and when. Pure."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise

from feature_loop.events import Event
from feature_loop.status import PHASES

_RUN_BEGINS = re.compile(r"\d+ features? to (?:build|prepare) on ")
_APPROVAL = re.compile("your approval|approving review")
_SILENCE = 300  # seconds without a word, across the start of a run, that mean that the loop had died
_AFTER_SIGNAL: dict[str | None, str] = {
    **{f"{done.upper()}_COMPLETE": following for done, following in pairwise(PHASES)},
    "MERGE_WAITING": "waiting",
}


@dataclass
class Span:
    doing: str  # a phase, "you", "waiting" or "paused"
    start: float  # epoch seconds
    end: float

    @property
    def working(self) -> bool:
        return self.doing in PHASES


def run_starts(events: list[Event]) -> list[float]:
    return sorted(e.time.timestamp() for e in events if e.feature is None and _RUN_BEGINS.match(e.message))


def spans_of(events: list[Event], runs: list[float], until: float | None, running: bool) -> list[Span]:
    """From one feature's events. With `until`, it is unfinished, and its last span lasts until then."""
    spans: list[Span] = []
    doing, since = None, 0.0
    for event in events:
        moment = max(since, event.time.timestamp())  # the clock may have been set back
        restarted = bisect_right(runs, since) != bisect_right(runs, moment) or event.type == "decision"
        died = doing in PHASES and restarted and moment - since > _SILENCE
        _extend(spans, "paused" if died else doing, since, moment)
        doing, since = _doing_after(event, doing), moment
    if until is not None:
        _extend(spans, "paused" if doing in PHASES and not running else doing, since, until)
    return spans


def _extend(spans: list[Span], doing: str | None, start: float, end: float) -> None:
    if doing is None or end <= start:
        return
    if spans and (spans[-1].doing, spans[-1].end) == (doing, start):
        spans[-1].end = end
    else:
        spans.append(Span(doing, start, end))


def _doing_after(event: Event, doing: str | None) -> str | None:
    match event.type:
        case "started":
            return PHASES[0]
        case "call":
            step = event.message.rpartition(" ")[2]
            return step if step in PHASES else "implement"  # a fix, a review or a conflict
        case "signal":
            return _AFTER_SIGNAL.get(event.signal, doing)
        case "waiting":
            return "you" if event.signal or _APPROVAL.search(event.message) else "waiting"
        case "decision" | "landed":  # for a slot, or for the next run
            return "waiting"
        case "paused":
            return "paused"
        case "complete":
            return None
    return doing
