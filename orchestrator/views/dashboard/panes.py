"""The main screen. Only the rows in sight are drawn, so 200 cost no more than 10."""

from collections.abc import Callable

from rich.console import Console
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from feature_loop.events import Event
from feature_loop.text import one_line
from orchestrator.board.causes import Mood
from orchestrator.board.rows import Row
from orchestrator.views.dashboard import drawing
from orchestrator.views.dashboard.reader import Feed, Listed, Picture
from orchestrator.views.table import COLOURS

_REASON_LINES = 3


class Canvas(Widget):
    """Shows the lines that `draw(width, height)` gives, and repaints only when they differ."""

    def __init__(self, draw: Callable[[int, int], list[Text]]) -> None:
        super().__init__()
        self._draw = draw
        self._strips: list[Strip] = []

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        lines = self._draw(*self.size) if self.size.area else []
        earlier, self._strips = self._strips, [self.strip(line) for line in lines]
        if earlier != self._strips:
            self.refresh()

    def strip(self, line: Text) -> Strip:
        segments = Text.assemble(line).render(self.app.console)
        return Strip(segments).adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width, self.rich_style)


class Listing:
    """The rows in the order shown, and the one selected. The selection stays with its row, wherever that moves."""

    def __init__(self) -> None:
        self.picture = Picture()
        self.filter = ""
        self.room = 1
        self._selected: str | None = None
        self._steered = False
        self._top = 0

    @property
    def rows(self) -> list[Listed]:
        """The rows that match the filter: in the backlog's order while they all fit, or else by urgency."""
        wanted = self.filter.lower()
        rows = [row for row in self.picture.rows if wanted in f"{row.id} {row.title} {row.status}".lower()]
        return rows if len(rows) <= self.room else sorted(rows, key=lambda row: row.mood)

    @property
    def selected(self) -> Listed | None:
        """The selected row. Until the user chooses, it moves on from a row where nothing happens."""
        rows = self.rows
        row = next((row for row in rows if row.id == self._selected), None)
        urgent = min(rows, key=lambda row: row.mood, default=None)
        if row is None or (urgent and not self._steered and row.mood >= Mood.IDLE > urgent.mood):
            row = urgent
        self._selected = row.id if row else self._selected
        return row

    def move(self, steps: int) -> None:
        if row := self.selected:
            rows = self.rows
            self._choose(rows[max(0, min(len(rows) - 1, rows.index(row) + steps))])

    def move_to_next_in_need(self) -> None:
        if row := self.selected:
            rows = self.rows
            after = rows.index(row) + 1
            self._choose(next((other for other in rows[after:] + rows[:after] if other.needs_person), row))

    def window(self) -> tuple[list[Listed], int, int]:
        """The rows in sight, and how many are above and below them."""
        rows, row = self.rows, self.selected
        place = rows.index(row) if row else 0
        self._top = max(0, place - self.room + 1, min(self._top, place, len(rows) - self.room))
        return rows[self._top : self._top + self.room], self._top, max(0, len(rows) - self._top - self.room)

    def _choose(self, row: Listed) -> None:
        self._selected, self._steered = row.id, True


def table(listing: Listing, feed: Feed, width: int, height: int) -> list[Text]:
    listing.room = max(1, height // 2 - 5)
    (rows, above, below), selected = listing.window(), listing.selected
    columns = drawing.Columns(listing.picture.rows, width)
    lines = [columns.heading()]
    for row in rows:
        doing = "".join(event.message for event in feed.of(row.id)[-1:])
        lines.append(columns.row(row, row is selected, doing))
    notes = [f"{arrow} {hidden} more" for arrow, hidden in (("↑", above), ("↓", below)) if hidden]
    if listing.filter:
        notes.append(f"{len(listing.rows)} with “{one_line(listing.filter)}”; esc shows all")
    return [*lines, Text(f"  {' · '.join(notes)}", "dim")]


def detail(row: Listed, feed: Feed, console: Console, width: int, height: int) -> list[Text]:
    """Draw where the row stands, and under that as much of its latest activity as fits."""
    lines = [drawing.rule(Text.assemble((one_line(row.id), "bold"), f"  {row.title}"), width)]
    lines += [] if row.place is None else [drawing.phases(row)]
    lines += filter(None, [drawing.facts(row)])
    if row.reason:
        reason = list(Text(row.reason, COLOURS[row.mood]).wrap(console, width))
        lines += reason[: _REASON_LINES - 1]
        if rest := reason[_REASON_LINES - 1 :]:
            lines.append(drawing.fit(Text(" ").join(rest), width))
    if isinstance(row.source, Row) and row.source.seen_before:
        lines.append(drawing.fit(Text("You have seen it before. Its diff opens with why, and what is new."), width))
    if row.source.next_command:
        lines += Text.assemble(("Next: ", "dim"), one_line(row.source.next_command)).wrap(console, width)
    # Until it has a story of its own, a feature shows the run's.
    events = feed.of(row.id) or ([] if row.place is None or row.mood == Mood.COMPLETE else feed.of(None)[-4:])
    if not row.started and not row.reason and row.mood == Mood.IDLE:
        lines.append(Text("It has not begun.", "dim"))
    return [*lines, Text(), *_activity(events, console, width, height - len(lines) - 1)]


def _activity(events: list[Event], console: Console, width: int, height: int) -> list[Text]:
    lines: list[Text] = []
    for event in reversed(events):
        margin, message = drawing.event_text(event)
        first, *rest = message.wrap(console, max(1, width - len(margin)))
        wrapped = [margin + first, *(Text(" " * len(margin)) + line for line in rest)]
        if len(lines) + len(wrapped) > height:
            return lines or wrapped[: max(0, height)]
        lines[:0] = wrapped
    return lines
