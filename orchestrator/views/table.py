"""The table of features, for `ralph status`, and the colours and phase dots that the dashboard shares with it."""

import io

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feature_loop.status import PHASES
from feature_loop.store.record import FeatureRecord
from feature_loop.text import dollars, one_line
from orchestrator.board.causes import Mood
from orchestrator.board.rows import Row, total_cost

COLOURS = {
    Mood.ASKING: "yellow",
    Mood.FAILED: "red",
    Mood.RUNNING: "cyan",
    Mood.WAITING: "magenta",
    Mood.IDLE: "dim",
    Mood.COMPLETE: "green",
}
_FIGURES = ("Tasks", "Cost")
_GAP = 2
_NARROWEST_NAME = 12
_IN_ASCII = str.maketrans("●○·…", "#>.~")


def feature_table(
    rows: list[Row], width: int | None = None, colour: bool = False, ascii_only: bool = False
) -> list[str]:
    """Draw the table as lines of text. Without a width, nothing is cut short."""
    titles = ["Feature", "Status", "Phase", "Tasks", "Cost", "Waits for"]
    if total_cost(rows) is None:
        titles.remove("Cost")
    cells = [{title: _styled(title, "bold") for title in titles}, *map(_cells, rows)]
    sizes = {title: max(line[title].cell_len for line in cells) for title in titles}
    if width:
        sizes = _fitted(sizes, width)

    table = Table.grid(padding=(0, _GAP, 0, 0))
    for title, size in sizes.items():
        table.add_column(max_width=size, no_wrap=True, justify="right" if title in _FIGURES else "left")
    for line in cells:
        table.add_row(*(line[title] for title in sizes))

    output = io.StringIO()
    console = Console(
        file=output,
        width=sum(size + _GAP for size in sizes.values()),
        height=len(cells),  # given only a width, rich takes a dumb terminal's size instead
        color_system="standard" if colour else None,
    )
    console.print(table)
    drawn = output.getvalue().translate(_IN_ASCII) if ascii_only else output.getvalue()
    return [line.rstrip() for line in drawn.splitlines()]


def phase_dots(row: Row) -> Text:
    """Draw a dot for each phase, and name the present one."""
    reached = "●" * row.phases_done + ("○" if row.phase else "")
    ahead = "·" * (len(PHASES) - len(reached))
    return Text.assemble((reached, COLOURS[row.mood]), (ahead, "dim"), f" {row.phase}" if row.phase else "")


def _fitted(sizes: dict[str, int], width: int) -> dict[str, int]:
    """Fit the columns into the width, by cutting names and then dropping columns from the right."""
    others = {title: size for title, size in sizes.items() if title != "Feature"}
    narrowest = min(sizes["Feature"], _NARROWEST_NAME)
    room = width - sum(size + _GAP for size in others.values())
    while room < narrowest and len(others) > 1:
        _, size = others.popitem()
        room += size + _GAP
    return {"Feature": min(sizes["Feature"], max(room, narrowest)), **others}


def _cells(row: Row) -> dict[str, Text]:
    """Return a feature's cells, by the title of their column."""
    record, standing = row.record, row.standing
    return {
        "Feature": Text(one_line(row.id)),
        "Status": _styled(row.status_word, COLOURS[row.mood]),
        "Phase": phase_dots(row),
        "Tasks": Text(f"{record.work.tasks_done}/{record.work.tasks_total}" if record.work.tasks_total else "-"),
        "Cost": Text(_spend(record)),
        "Waits for": _styled((standing.waiting_for or "").replace("_", " "), "dim"),
    }


def _styled(text: str, style: str) -> Text:
    """Style the text but not the padding after it, so that a line's trailing spaces can be stripped."""
    return Text.assemble((text, style))


def _spend(record: FeatureRecord) -> str:
    """Give the cost and, where that leaves some calls out, the tokens."""
    tokens = record.input_tokens + record.output_tokens
    figures = []
    if record.cost_usd is not None:
        figures.append(dollars(record.cost_usd) + ("+" if record.unpriced_calls else ""))
    if record.unpriced_calls and tokens:
        figures.append(f"{tokens:,} tokens")
    return ", ".join(figures) or "-"
