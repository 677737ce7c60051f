"""The table of features, for `ralph status`."""

import io

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feature_loop.status import PHASES, Status
from feature_loop.text import dollars, one_line
from orchestrator.board.rows import Row, total_cost
from orchestrator.views.plain import status_word

_STYLES: dict[Status, str] = {
    "pending": "dim",
    "running": "cyan",
    "waiting": "yellow",
    "needs_input": "magenta",
    "paused": "red",
    "max_iterations": "red",
    "stopped": "yellow",
    "complete": "green",
}
_FIGURES = ("Tasks", "Cost")
_GAP = 2
_NARROWEST_NAME = 12
_IN_ASCII = str.maketrans("●○·…", "#>.~")


def feature_table(
    lines: list[Row], width: int | None = None, colour: bool = False, ascii_only: bool = False
) -> list[str]:
    """Draw the table as lines of text. Without a width, nothing is cut short."""
    titles = ["Feature", "Status", "Phase", "Tasks", "Cost", "Waits for"]
    if total_cost(lines) is None:
        titles.remove("Cost")
    rows = [{title: _styled(title, "bold") for title in titles}, *map(_cells, lines)]
    sizes = {title: max(row[title].cell_len for row in rows) for title in titles}
    if width:
        sizes = _fitted(sizes, width)

    table = Table.grid(padding=(0, _GAP, 0, 0))
    for title, size in sizes.items():
        table.add_column(max_width=size, no_wrap=True, justify="right" if title in _FIGURES else "left")
    for row in rows:
        table.add_row(*(row[title] for title in sizes))

    output = io.StringIO()
    console = Console(
        file=output,
        width=sum(size + _GAP for size in sizes.values()),
        height=len(rows),  # given only a width, rich takes a dumb terminal's size instead
        color_system="standard" if colour else None,
    )
    console.print(table)
    drawn = output.getvalue().translate(_IN_ASCII) if ascii_only else output.getvalue()
    return [row.rstrip() for row in drawn.splitlines()]


def _fitted(sizes: dict[str, int], width: int) -> dict[str, int]:
    """Fit the columns into the width, by cutting names and then dropping columns from the right."""
    others = {title: size for title, size in sizes.items() if title != "Feature"}
    narrowest = min(sizes["Feature"], _NARROWEST_NAME)
    room = width - sum(size + _GAP for size in others.values())
    while room < narrowest and len(others) > 1:
        _, size = others.popitem()
        room += size + _GAP
    return {"Feature": min(sizes["Feature"], max(room, narrowest)), **others}


def _cells(line: Row) -> dict[str, Text]:
    """Return a feature's cells, by the title of their column."""
    record, standing = line.record, line.standing
    style = "red" if standing.faulty else _STYLES[standing.status]
    return {
        "Feature": Text(one_line(line.id)),
        "Status": _styled(status_word(line), style),
        "Phase": _styled(_progress(line), style),
        "Tasks": Text(f"{record.work.tasks_done}/{record.work.tasks_total}" if record.work.tasks_total else "-"),
        "Cost": Text("-" if record.cost_usd is None else dollars(record.cost_usd)),
        "Waits for": _styled((standing.waiting_for or "").replace("_", " "), "dim"),
    }


def _styled(text: str, style: str) -> Text:
    """Style the text but not the padding after it, so that a line's trailing spaces can be stripped."""
    return Text.assemble((text, style))


def _progress(line: Row) -> str:
    """Draw a dot for each phase, and name the present one."""
    if line.standing.status == "complete":
        return "●" * len(PHASES)
    if not line.record.started_at:
        return "·" * len(PHASES)
    done = "●" * PHASES.index(line.record.work.phase)
    return f"{done + '○':·<{len(PHASES)}} {line.record.work.phase}"
