"""The table of features, for `ralph status`."""

from rich.table import Table
from rich.text import Text

from feature_loop.store.record import PHASES, Status
from feature_loop.text import dollars, one_line
from orchestrator.overview import Line, total_cost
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


def feature_table(lines: list[Line]) -> Table:
    """Cells are `Text`, so nothing is markup."""
    table = Table(box=None, header_style="bold", pad_edge=False, collapse_padding=True)
    costed = total_cost(lines) is not None
    table.add_column("Feature", no_wrap=True, max_width=32)
    table.add_column("Status", no_wrap=True, min_width=len("complete"))
    table.add_column("Phase", no_wrap=True, min_width=len(PHASES) + len(" implement"))
    for heading in ("Tasks", "Cost") if costed else ("Tasks",):
        table.add_column(heading, no_wrap=True, justify="right")
    table.add_column("Waits for", no_wrap=True)
    for line in lines:
        record, standing = line.record, line.standing
        style = "red" if standing.faulty else _STYLES[standing.status]
        table.add_row(
            Text(one_line(line.id)),
            Text(status_word(line), style),
            _progress(line, style),
            Text(f"{record.tasks_done}/{record.tasks_total}" if record.tasks_total else "-"),
            *([Text("-" if record.cost_usd is None else dollars(record.cost_usd))] if costed else []),
            Text((standing.waiting_for or "").replace("_", " "), "dim"),
        )
    return table


def _progress(line: Line, style: str) -> Text:
    if line.standing.status == "complete":
        return Text("●" * len(PHASES), style)
    if not line.record.started_at:
        return Text("·" * len(PHASES), "dim")
    done = PHASES.index(line.record.phase)
    return Text.assemble(("●" * done + "○", style), ("·" * (len(PHASES) - done - 1), "dim"), f" {line.record.phase}")
