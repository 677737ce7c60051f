"""Keeps the phase table of status.md up to date. The file is for people: ralph never decides from it."""

import datetime
import re
from collections.abc import Sequence
from typing import Literal

from feature_loop.backlog import markdown
from feature_loop.backlog.inline import append_block, fold, insert_lines, plain, replace_cells, split_lines
from feature_loop.backlog.markdown import Table
from feature_loop.backlog.vocabulary import STATUS_COLUMN, Progress, Vocabulary

PhaseState = Literal["pending", "active", "complete"]

# The name that ralph writes, and the names that it recognises.
_PHASES = {
    "Interview": "interview|entrevista",
    "Think critically": "think|critical|analysis|analisis",
    "Plan": "plan",
    "Branch": "branch|rama",
    "Implement": "implement",
    "PR": r"pr\b|pull request|review",
    "Merge": "merge",
    "Wrap-up": "wrap|cierre",
}
_LABELS: dict[PhaseState, str] = {"pending": "⬜ Pending", "active": "🟡 In Progress", "complete": "✅ Complete"}
_MEANINGS: dict[PhaseState, Progress] = {"pending": "pending", "active": "in_progress", "complete": "complete"}
_PHASE_COLUMN = "phase|fase|stage"
_DATE_COLUMN = "date|fecha|updated|datum"
_CURRENT_STATUS = re.compile(
    r"([^\w>|`]{0,12}Current Status(?: \([^()]*\))?(?::\*\*|\*\*:|:)) *([^\r\n]*)", re.IGNORECASE
)


def update_status(text: str | None, feature_id: str, states: Sequence[PhaseState], today: datetime.date) -> str:
    """Bring status.md in line with the states of the eight phases. A row that is already true is not touched."""
    if not text or not text.strip():
        text = f"# {feature_id}: Status\n\n## Current Status: {_overall(states)}\n"
    text = _with_current_status(text, _overall(states))
    table = _phase_table(text)
    if table is None:
        header = ["Phase", "Status", "Date"]
        rows = [[name, _LABELS[state], _date(state, today)] for name, state in zip(_PHASES, states, strict=True)]
        extended = append_block(text, ["## Phase Progress", "", _row(header), "|---|---|---|", *map(_row, rows)])
        # Below an unclosed code fence it is no table, and every call would add another.
        return extended if _phase_table(extended) else text
    return _with_phases(text, table, states, today)


def phase_number(name: str) -> int | None:
    """Return the number of the phase that a name means, from 1 for the interview to 8 for the wrap-up."""
    words = fold(plain(name)).removeprefix("phase").lstrip("0123456789 ")
    return next((number for number, names in enumerate(_PHASES.values(), 1) if re.match(names, words)), None)


def _phase_table(text: str) -> Table | None:
    for table in markdown.parse(text).tables:
        phases = [phase_number(row.cell(table.column(_PHASE_COLUMN))) for row in table.rows]
        has_columns = None not in (table.column(_PHASE_COLUMN), table.column(STATUS_COLUMN))
        # A table of the plan's own phases ("Phase 1: Models") is not this one.
        if has_columns and 2 * phases.count(None) <= len(phases):
            return table
    return None


def _with_phases(text: str, table: Table, states: Sequence[PhaseState], today: datetime.date) -> str:
    """Correct the table's rows, and add each missing phase below the one before it."""
    phase, status, date = map(table.column, (_PHASE_COLUMN, STATUS_COLUMN, _DATE_COLUMN))
    rows = {phase_number(row.cell(phase)): row for row in reversed(table.rows)}
    lines = split_lines(text)
    additions = []
    above = table.line + 1
    for number, (name, state) in enumerate(zip(_PHASES, states, strict=True), 1):
        wanted = {status: _LABELS[state], date: _date(state, today)}
        values = {column: value for column, value in wanted.items() if column is not None}
        if row := rows.get(number):
            above = row.line
            if Vocabulary().read(row.cell(status)) != _MEANINGS[state]:
                lines[above - 1] = replace_cells(lines[above - 1], values)
        else:
            cells = [name if column == phase else values.get(column, "-") for column in range(len(table.header))]
            additions.append((above, number, _row(cells)))
    text = "".join(lines)
    for after, _, line in sorted(additions, reverse=True):
        text = insert_lines(text, after, [line])
    return text


def _with_current_status(text: str, status: str) -> str:
    document, lines = markdown.parse(text), split_lines(text)
    numbers = [heading.line for heading in document.headings] + [passage.line for passage in document.prose]
    for number in sorted(numbers):
        match = _CURRENT_STATUS.match(lines[number - 1])
        if match and match[2]:
            closing = "**" if match[1].count("**") == 1 else ""
            lines[number - 1] = f"{match[1]} {status}{closing}{lines[number - 1][match.end() :]}"
            break
    return "".join(lines)


def _overall(states: Sequence[PhaseState]) -> str:
    *_, proposed, merged, _ = states
    if set(states) == {"complete"}:
        return "🟢 Complete"
    if set(states) == {"pending"}:
        return "⚪ Pending"
    return "🔵 In Review" if proposed == "complete" and merged != "complete" else "🟡 In Progress"


def _date(state: PhaseState, today: datetime.date) -> str:
    return "-" if state == "pending" else today.isoformat()


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
