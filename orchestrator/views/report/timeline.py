"""Reads from the journal what each feature did and when, and lays it on an axis where idle hours are short. Pure."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from feature_loop.events import Event
from feature_loop.status import PHASES
from orchestrator.board.causes import MEANINGS
from orchestrator.board.rows import Row

_AT_WORK = (*PHASES, "working")  # the last is for a call whose event names no step
_SILENCE = 300  # seconds without a word, across the start of a run, that mean that the loop had died
_AFTER_SIGNAL: dict[str | None, str] = {
    **{f"{done.upper()}_COMPLETE": following for done, following in pairwise(PHASES)},
    "MERGE_WAITING": "waiting",
}
WINDOW_HOURS = 48  # before the last work
_LULL_WIDTH, _ALL_LULLS_WIDTH = 5, 25  # per cent
_SHORTEST_LULL = 60  # seconds


@dataclass
class Span:
    doing: str  # a phase, "working", "you", "waiting" or "paused"
    start: float  # epoch seconds
    end: float

    @property
    def working(self) -> bool:
        return self.doing in _AT_WORK


def run_starts(events: list[Event]) -> list[float]:
    """Return when each run began."""
    return sorted(event.time.timestamp() for event in events if event.features is not None)


def spans_of(events: list[Event], runs: list[float], until: float | None, running: bool) -> list[Span]:
    """Turn one feature's events into spans. With `until`, it is unfinished, and its last span lasts until then."""
    spans: list[Span] = []
    doing, since = None, 0.0
    for event in events:
        moment = max(since, event.time.timestamp())  # the clock may have been set back
        restarted = bisect_right(runs, since) != bisect_right(runs, moment) or event.type == "decision"
        died = doing in _AT_WORK and restarted and moment - since > _SILENCE
        _extend(spans, "paused" if died else doing, since, moment)
        doing, since = _doing_after(event, doing), moment
    if until is not None:
        _extend(spans, "paused" if doing in _AT_WORK and not running else doing, since, until)
    return spans


def _extend(spans: list[Span], doing: str | None, start: float, end: float) -> None:
    if doing is None or end <= start:
        return
    if spans and (spans[-1].doing, spans[-1].end) == (doing, start):
        spans[-1].end = end
    else:
        spans.append(Span(doing, start, end))


def _doing_after(event: Event, doing: str | None) -> str | None:
    """Return what the feature does once this event has happened."""
    match event.type:
        case "started":
            return PHASES[0]
        case "call":
            if event.step is None:
                return "working"
            return event.step if event.step in PHASES else "implement"  # a fix, a review or a conflict
        case "signal":
            return _AFTER_SIGNAL.get(event.signal, doing)
        case "waiting":
            for_person = MEANINGS[event.cause].mood.needs_person if event.cause else event.signal is not None
            return "you" if for_person else "waiting"
        case "decision" | "landed":  # for a slot, or for the next run
            return "waiting"
        case "paused":
            return "paused"
        case "complete":
            return None
    return doing


@dataclass(frozen=True)
class Axis:
    times: list[float]  # epoch seconds; between two of these the scale is even
    places: list[float]  # per cent

    def place(self, time: float) -> float:
        return round(_between(time, self.times, self.places), 2)

    def time(self, place: float) -> float:
        return _between(place, self.places, self.times)


@dataclass(frozen=True)
class Track:
    """One feature's spans."""

    row: Row
    spans: list[Span]

    @property
    def worked(self) -> float:
        return sum(span.end - span.start for span in self.spans if span.working)

    def since(self, start: float) -> "Track":
        spans = [Span(span.doing, max(span.start, start), span.end) for span in self.spans if span.end > start]
        return Track(self.row, spans)


@dataclass(frozen=True)
class Timeline:
    tracks: list[Track]
    axis: Axis
    lulls: list[Span]
    runs: list[float]  # when each began
    shortened: bool  # earlier work is left out


def draw_timeline(events: list[Event], rows: list[Row], moment: datetime) -> Timeline | None:
    """Lay out what each feature did up to `moment`. Return None if the journal has nothing to draw."""
    own: defaultdict[str | None, list[Event]] = defaultdict(list)
    for event in events:
        own[event.feature].append(event)
    runs, tracks = run_starts(own[None]), []
    for row in rows:
        until = None if row.standing.status == "complete" else moment.timestamp()
        tracks.append(Track(row, spans_of(own[row.id], runs, until, row.standing.status == "running")))
    spans = [span for track in tracks for span in track.spans]
    if not spans:
        return None
    work = [span for span in spans if span.working] or spans
    cutoff = max(span.end for span in work) - WINDOW_HOURS * 3600
    start = max(cutoff, min(span.start for span in work if span.end > cutoff))
    shortened = any(span.start < start for span in work)
    tracks = [track.since(start) for track in tracks]
    tracks = sorted((track for track in tracks if track.spans), key=lambda track: track.spans[0].start)
    end = max(span.end for span in spans)
    lulls = _lulls([span for span in work if span.end > start], start, end)
    return Timeline(tracks, _axis(start, end, lulls), lulls, [run for run in runs if start < run < end], shortened)


def _lulls(work: list[Span], start: float, end: float) -> list[Span]:
    """Find the stretches without work that would take more room than a lull is given."""
    gaps, reached = [], start
    for span in [*sorted(work, key=lambda span: span.start), Span("", end, end)]:
        if span.start > reached:
            gaps.append(Span("waiting", reached, span.start))
        reached = max(reached, span.end)
    busy = end - start - sum(gap.end - gap.start for gap in gaps)
    return [gap for gap in gaps if gap.end - gap.start > max(_SHORTEST_LULL, busy * _LULL_WIDTH / 100)]


def _axis(start: float, end: float, lulls: list[Span]) -> Axis:
    width = min(_LULL_WIDTH, _ALL_LULLS_WIDTH / max(1, len(lulls)))
    scale = (100 - width * len(lulls)) / (end - start - sum(lull.end - lull.start for lull in lulls))
    times, places = [start], [0.0]
    for lull in lulls:
        place = places[-1] + (lull.start - times[-1]) * scale
        times += [lull.start, lull.end]
        places += [place, place + width]
    return Axis([*times, end], [*places, 100]) if times[-1] < end else Axis(times, places)


def _between(value: float, given: list[float], wanted: list[float]) -> float:
    """Interpolate from one scale to the other."""
    after = min(max(1, bisect_right(given, value)), len(given) - 1)
    share = (value - given[after - 1]) / (given[after] - given[after - 1])
    return wanted[after - 1] + share * (wanted[after] - wanted[after - 1])
