"""Rows and events as lines of styled text, in the terminal's own colours. `Text` is never read as markup."""

import time
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from rich.cells import cell_len
from rich.text import Text

from feature_loop.events import Event
from feature_loop.status import PHASES
from feature_loop.text import count, dollars, one_line
from orchestrator.board.causes import Mood
from orchestrator.board.rows import Row
from orchestrator.views.dashboard.reader import Listed, Picture
from orchestrator.views.table import COLOURS, phase_dots

STYLES = {mood: f"bold {colour}" if mood.needs_person else colour for mood, colour in COLOURS.items()}
# Each has a mark as well as a colour, for NO_COLOR.
_EVENTS = {
    "agent": (" ", ""),
    "call": ("▸", "cyan"),
    "signal": ("✓", "green"),
    "landed": ("✓", "green"),
    "complete": ("✓", "green"),
    "failure": ("✗", "red"),
    "paused": ("✗", "red"),
    "warning": ("!", "yellow"),
    "waiting": ("…", "yellow"),
    "decision": ("»", "magenta"),
}
_CELLS = {"Status": 11, "Phase": 18, "Tasks": 5, "Time": 5, "Cost": 7, "Brk": 4}
_FIGURES = ("Tasks", "Time", "Cost", "Brk")
_SMALLEST_NOW = 16
_GAP = Text.assemble((" · ", "dim"))


def fit(text: Text, width: int, right: bool = False) -> Text:
    """Cut or pad the text to the width."""
    text = text.copy()
    text.truncate(max(1, width), overflow="ellipsis")
    padding = " " * (width - text.cell_len)
    return Text.assemble(padding, text) if right else Text.assemble(text, padding)


def spread(left: Text, right: Text, width: int) -> Text:
    """Put one text at each end of a line."""
    return Text.assemble(fit(left, width - right.cell_len - 1), " ", right)


def rule(title: Text, width: int) -> Text:
    title = Text.assemble(("── ", "dim"), title)
    title.truncate(max(1, width - 3), overflow="ellipsis")
    return Text.assemble(title, (" " + "─" * (width - title.cell_len - 1), "dim"))


def key_line(keys: Iterable[tuple[str, str]]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold"), (f" {meaning}", "dim")) for key, meaning in keys)


def heading(place: str, picture: Picture, width: int) -> Text:
    rows, ledger = picture.rows, picture.state.ledger
    moods = Counter(row.mood for row in rows)
    parts = [Text(f"{moods[Mood.COMPLETE]}/{len(rows)} {'prepared' if picture.preparing else 'complete'}")]
    if waiting := sum(row.needs_person for row in rows):
        parts.append(Text(f"{waiting} for you", STYLES[Mood.ASKING]))
    if moods[Mood.RUNNING]:
        parts.append(Text(f"{moods[Mood.RUNNING]} running", STYLES[Mood.RUNNING]))
    elif not picture.state.runners and all(row.ended or not row.started for row in rows):
        parts.append(Text("not running", "dim"))
    if ledger.budget_usd:
        parts.append(Text(f"{dollars(ledger.spent_usd)} of {dollars(ledger.budget_usd)}"))
    elif costs := [row.cost for row in rows if row.cost is not None]:
        parts.append(Text(dollars(sum(costs))))
    if ledger.budget_tokens:
        parts.append(Text(f"{ledger.spent_tokens:,} of {ledger.budget_tokens:,} tokens"))
    return spread(Text.assemble(("ralph ", "bold"), one_line(place)), _GAP.join(parts), width)


class Columns:
    """Lays out the table. Names get the room that they need, and the rest says what each row is doing."""

    def __init__(self, rows: list[Listed], width: int) -> None:
        self._cells = dict(_CELLS)
        if all(row.cost is None for row in rows):
            del self._cells["Cost"]
        self._gap = Text("  " if width >= 100 else " ")
        room = width - 2 - sum(cell + len(self._gap) for cell in self._cells.values())
        self._name = max(8, min(room, 36, max((cell_len(row.id) + 1 for row in rows), default=0)))
        self._now = room - self._name - 2
        if self._now < _SMALLEST_NOW:
            self._name, self._now = max(8, room), 0
        self._loops_only = bool(rows) and all(row.place is None for row in rows)

    def heading(self) -> Text:
        name, stage = ("Loop", "Stage") if self._loops_only else ("Feature", "Phase")
        titles = {title: Text(stage if title == "Phase" else title) for title in self._cells}
        line = self._line("  ", Text(name), titles, Text("Now"))
        line.stylize("dim")
        return line

    def row(self, row: Listed, selected: bool, doing: str) -> Text:
        done, total = row.tasks
        cells = {
            "Status": Text(row.status, STYLES[row.mood]),
            "Phase": _progress(row),
            "Tasks": Text(f"{done}/{total}" if total else ""),
            "Time": Text(_elapsed(row)),
            "Cost": Text("" if row.cost is None else dollars(row.cost)),
            "Brk": _breaker(row),
        }
        unselected = "dim" if row.mood >= Mood.IDLE else ""
        name = Text(one_line(row.id), "bold reverse" if selected else unselected)
        now = doing if row.mood == Mood.RUNNING else row.reason
        return self._line("▸ " if selected else "  ", name, cells, Text(one_line(now) or row.title, "dim"))

    def _line(self, mark: str, name: Text, cells: dict[str, Text], now: Text) -> Text:
        fitted = [fit(cells[title], width, title in _FIGURES) for title, width in self._cells.items()]
        last = [Text("  "), fit(now, self._now)] if self._now else []
        return Text.assemble(mark, self._gap.join([fit(name, self._name), *fitted]), *last)


def phases(row: Listed) -> Text:
    """Name all eight phases, with the present one marked."""
    place = row.place or 0
    names = [Text(phase, "green" if number < place else "dim") for number, phase in enumerate(PHASES)]
    if row.stage:
        names[place] = Text(f"[{row.stage}]", f"{STYLES[row.mood]} bold")
    return Text.assemble((" → ", "dim")).join(names)


def facts(row: Listed) -> Text:
    done, total = row.tasks
    parts = [Text(part) for part in (row.calls, f"{done} of {count(total, 'task')}" if total else "") if part]
    if strikes := row.strikes:
        words = f"breaker{' open' if row.tripped else ''}: {strikes.count} of {strikes.limit} {strikes.of}"
        parts.append(Text(words, "red" if row.tripped else "yellow"))
    if row.until and (left := round(row.until - time.time())) > 0:
        parts.append(Text(f"going on in {timedelta(seconds=left)}", STYLES[Mood.WAITING]))
    return _GAP.join(parts)


def event_text(event: Event) -> tuple[Text, Text]:
    """Draw an event as its margin and its message."""
    mark, style = _EVENTS.get(event.type, ("·", "dim"))
    margin = Text.assemble((f"{event.time:%H:%M:%S} ", "dim"), (mark, style), " ")
    return margin, Text(one_line(event.message, 600), style)


def _progress(row: Listed) -> Text:
    if isinstance(row.source, Row):
        return phase_dots(row.source)
    return Text.assemble(f"{row.stage:7} ", (row.calls, "dim"))


def _breaker(row: Listed) -> Text:
    if row.tripped:
        return Text("open", STYLES[Mood.FAILED])
    return Text(f"{row.strikes.count}/{row.strikes.limit}", "yellow") if row.strikes else Text()


def _elapsed(row: Listed) -> str:
    if not row.started:
        return ""
    seconds = max(0, int((row.ended.timestamp() if row.ended else time.time()) - row.started.timestamp()))
    minutes, hours = seconds // 60, seconds // 3600
    if hours:
        return f"{hours // 24}d" if hours >= 100 else f"{hours}h{minutes % 60:02}"
    return f"{minutes}m" if minutes else f"{seconds}s"
