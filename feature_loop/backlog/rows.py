"""Adds rows to an index, or carries them from one version of it to another, leaving every other byte alone."""

from collections.abc import Collection, Sequence
from datetime import date

from feature_loop.backlog.columns import Columns
from feature_loop.backlog.editing import append_block, insert_lines, split_lines
from feature_loop.backlog.index import Index, Row, Statuses
from feature_loop.backlog.markdown import TableRow
from feature_loop.errors import UsageError


def add_row(text: str, feature: str, title: str, needs: Sequence[str], today: date, statuses: Statuses) -> str:
    """A pending row, below the last table that has unfinished features."""
    index = Index(text, statuses)
    unfinished = [columns for row, _, columns in index.rows if row.status != "complete"]
    columns = (unfinished or index.tables)[-1]
    cells = dict.fromkeys(range(len(columns.table.header)), "-")
    values = {
        columns.title: title.replace("\\", "\\\\").replace("|", "\\|").replace("<", "\\<").replace("[", "\\["),
        columns.id: f"[{feature}](./{feature}/)",
        columns.status: index.pending_status(),
        columns.depends_on: ", ".join(needs) or "-",
        columns.updated: today.isoformat(),
    }
    cells |= {column: value for column, value in values.items() if column is not None}
    return insert_lines(text, _last_line(columns), [f"| {' | '.join(cells.values())} |"])


def carry_rows(onto: str, old: str, new: str, statuses: Statuses, only: Collection[str] | None = None) -> str:
    """Give `onto` the rows that were added or changed between `old` and `new`. A row that it has changed too stays."""
    before = {row.id: row.source for row, _, _ in _rows(old, statuses)}
    source_lines = split_lines(new)
    for row, _, columns in _rows(new, statuses):
        if before.get(row.id) == row.source or (only is not None and row.id not in only):
            continue
        target = _index(onto, statuses)
        present = next((other for other, _, _ in target.rows if other.id == row.id), None) if target else None
        alike = [table for table in target.tables if table.table.header == columns.table.header] if target else []
        if present and present.source == before.get(row.id):
            lines = split_lines(onto)
            lines[present.line - 1] = lines[present.line - 1].replace(present.source, row.source)
            onto = "".join(lines)
        elif present or row.id in before:
            continue
        elif alike:
            onto = insert_lines(onto, _last_line(alike[-1]), [row.source])
        else:
            header = source_lines[columns.table.line - 1 : columns.table.line + 1]
            onto = append_block(onto, [*(line.rstrip("\r\n").lstrip("\ufeff") for line in header), row.source])
    return onto


def _index(text: str, statuses: Statuses) -> Index | None:
    try:
        return Index(text, statuses)
    except UsageError:  # it has no table yet
        return None


def _rows(text: str, statuses: Statuses) -> list[tuple[Row, TableRow, Columns]]:
    return index.rows if (index := _index(text, statuses)) else []


def _last_line(columns: Columns) -> int:
    return columns.table.rows[-1].line if columns.table.rows else columns.table.line + 1
