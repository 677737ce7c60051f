"""The table of features, for `ralph status`. Rich's own tables would double that command's time."""

from rich.cells import cell_len, set_cell_size

from feature_loop.store.record import PHASES, Status
from feature_loop.text import dollars, one_line
from orchestrator.overview import Line, total_cost
from orchestrator.views.plain import status_word

_BOLD, _DIM, _RED, _GREEN, _YELLOW, _MAGENTA, _CYAN = 1, 2, 31, 32, 33, 35, 36  # as terminals number them
_STYLES: dict[Status, int] = {
    "pending": _DIM,
    "running": _CYAN,
    "waiting": _YELLOW,
    "needs_input": _MAGENTA,
    "paused": _RED,
    "max_iterations": _RED,
    "stopped": _YELLOW,
    "complete": _GREEN,
}
_FIGURES = ("Tasks", "Cost")
_GAP = "  "
_NARROWEST_NAME = 12
_IN_ASCII = str.maketrans("●○·…", "#>.~")


def feature_table(
    lines: list[Line], width: int | None = None, colour: bool = False, ascii_only: bool = False
) -> list[str]:
    titles = ["Feature", "Status", "Phase", "Tasks", *([] if total_cost(lines) is None else ["Cost"]), "Waits for"]
    rows = [{title: (title, _BOLD) for title in titles}, *map(_cells, lines)]
    sizes = {title: max(cell_len(row[title][0]) for row in rows) for title in titles}
    sizes = _fitted(sizes, width) if width else sizes

    def draw(title: str, text: str, style: int) -> str:
        if cell_len(text) > sizes[title]:
            text = set_cell_size(text, sizes[title] - 1) + "…"
        padding = " " * (sizes[title] - cell_len(text))
        text = f"\x1b[{style}m{text}\x1b[0m" if colour and style and text else text
        return padding + text if title in _FIGURES else text + padding

    drawn = [_GAP.join(draw(title, *row[title]) for title in sizes).rstrip() for row in rows]
    return [row.translate(_IN_ASCII) for row in drawn] if ascii_only else drawn


def _fitted(sizes: dict[str, int], width: int) -> dict[str, int]:
    """Names are cut first. Where that is not enough, columns go, from the right."""
    others = {title: size for title, size in sizes.items() if title != "Feature"}
    narrowest = min(sizes["Feature"], _NARROWEST_NAME)
    while (room := width - sum(size + len(_GAP) for size in others.values())) < narrowest and len(others) > 1:
        others.popitem()
    return {"Feature": min(sizes["Feature"], max(room, narrowest)), **others}


def _cells(line: Line) -> dict[str, tuple[str, int]]:
    record, standing = line.record, line.standing
    style = _RED if standing.faulty else _STYLES[standing.status]
    return {
        "Feature": (one_line(line.id), 0),
        "Status": (status_word(line), style),
        "Phase": (_progress(line), style),
        "Tasks": (f"{record.tasks_done}/{record.tasks_total}" if record.tasks_total else "-", 0),
        "Cost": ("-" if record.cost_usd is None else dollars(record.cost_usd), 0),
        "Waits for": ((standing.waiting_for or "").replace("_", " "), _DIM),
    }


def _progress(line: Line) -> str:
    if line.standing.status == "complete":
        return "●" * len(PHASES)
    if not line.record.started_at:
        return "·" * len(PHASES)
    done = "●" * PHASES.index(line.record.phase)
    return f"{done + '○':·<{len(PHASES)}} {line.record.phase}"
