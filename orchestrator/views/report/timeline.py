"""Lays the spans on one axis, where the hours in which nothing ran take little room. Pure."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from feature_loop.events import Event
from orchestrator.board.rows import Row
from orchestrator.views.report.spans import Span, run_starts, spans_of

WINDOW_HOURS = 48  # before the last work
_LULL_WIDTH, _ALL_LULLS_WIDTH = 5, 25  # per cent
_SHORTEST_LULL = 60  # seconds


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
    line: Row
    spans: list[Span]

    @property
    def worked(self) -> float:
        return sum(span.end - span.start for span in self.spans if span.working)


@dataclass(frozen=True)
class Timeline:
    rows: list[Track]
    axis: Axis
    lulls: list[Span]
    runs: list[float]  # when each began
    shortened: bool  # earlier work is left out


def draw_timeline(events: list[Event], lines: list[Row], moment: datetime) -> Timeline | None:
    own: defaultdict[str | None, list[Event]] = defaultdict(list)
    for event in events:
        own[event.feature].append(event)
    runs, rows = run_starts(own[None]), []
    for line in lines:
        until = None if line.standing.status == "complete" else moment.timestamp()
        rows.append(Track(line, spans_of(own[line.id], runs, until, line.standing.status == "running")))
    spans = [span for row in rows for span in row.spans]
    if not spans:
        return None
    work = [span for span in spans if span.working] or spans
    cutoff = max(span.end for span in work) - WINDOW_HOURS * 3600
    start = max(cutoff, min(span.start for span in work if span.end > cutoff))
    shortened = any(span.start < start for span in work)
    rows = [Track(r.line, [Span(s.doing, max(s.start, start), s.end) for s in r.spans if s.end > start]) for r in rows]
    rows = sorted((row for row in rows if row.spans), key=lambda row: row.spans[0].start)
    end = max(span.end for span in spans)
    lulls = _lulls([span for span in work if span.end > start], start, end)
    return Timeline(rows, _axis(start, end, lulls), lulls, [run for run in runs if start < run < end], shortened)


def _lulls(work: list[Span], start: float, end: float) -> list[Span]:
    """The stretches without work that would take more room than a lull is given."""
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
    after = min(max(1, bisect_right(given, value)), len(given) - 1)
    share = (value - given[after - 1]) / (given[after] - given[after - 1])
    return wanted[after - 1] + share * (wanted[after] - wanted[after - 1])
