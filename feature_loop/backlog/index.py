"""Reads the rows of `_index.md`, and edits them with every other byte left alone."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import cache
from typing import Literal

from msgspec import Struct

from feature_loop.backlog import markdown
from feature_loop.backlog.columns import FeatureTable, feature_tables, why_no_table
from feature_loop.backlog.ids import ID, PLACEHOLDER_ID
from feature_loop.backlog.inline import (
    append_block,
    first_link,
    fold,
    insert_lines,
    plain,
    remembered,
    replace_cells,
    says_nothing,
    split_lines,
    without_struck,
)
from feature_loop.backlog.legend import LegendEntry, read_legend, vocabulary_of
from feature_loop.backlog.markdown import Table, TableRow
from feature_loop.backlog.status import phase_number
from feature_loop.backlog.vocabulary import Progress, Vocabulary, emoji_in, split_note, word_like
from feature_loop.errors import UsageError

RowStatus = Literal["pending", "in_progress", "in_review", "complete", "blocked"]
Statuses = Mapping[str, RowStatus]  # a team's own words

NO_PRIORITY = 1_000_000
_PRIORITY_WORDS = (
    "critical|critica|kritisch|critique|urgent|highest|must",
    "high|alta|hoch|haute|should",
    "medium|med|normal|media|mittel|moyenne|could",
    "low|baja|baixa|bassa|niedrig|basse",
    "lowest",
)
_RANGE = re.compile(r"\b([A-Za-z]{1,12}-)(\d{1,4}) ?(?:\.{2,3}|\u2026|\u2013|to|through) ?(?:\1)?(\d{1,4})\b")


class IndexRow(Struct, frozen=True):
    """One feature, as the index lists it."""

    id: str
    title: str
    link: str | None
    status: RowStatus | None  # None: a word that ralph does not know
    status_text: str
    priority: int  # lower goes first
    depends_on: tuple[str, ...]
    line: int
    source: str  # the line as written, without its ending


class NewRow(Struct, frozen=True):
    """A row to add."""

    id: str
    title: str
    priority: str
    depends_on: Sequence[str]


def parse_index(text: str, statuses: Statuses | None = None) -> list[IndexRow]:
    """Return the features' rows in file order, or raise UsageError if the index has no table of them."""
    return [row for row, _, _ in _Index(text, statuses).rows]


def mark_complete(text: str, row_id: str, today: date, statuses: Statuses | None = None) -> str:
    """Change that row's status, phase and date, in the file's own words, and nothing else."""
    index = _Index(text, statuses)
    own = [(row, cells, columns) for row, cells, columns in index.rows if row.id == row_id]
    if not own:
        raise UsageError(f"The index has no row for {row_id}. Add the row again and commit it.")
    unfinished = [(cells, columns) for row, cells, columns in own if row.status != "complete"]
    if not unfinished:
        return text
    (cells, columns), *twins = unfinished
    if twins:
        raise UsageError(f"Lines {cells.line} and {twins[0][0].line} of the index are both {row_id}. Remove one.")
    values = {columns.status: index.complete_status(cells.cell(columns.status))}
    # In some indexes Phase is a stage of the roadmap ("MVP", "2"), which finishing does not change.
    phase = plain(cells.cell(columns.phase))
    if columns.phase is not None and (says_nothing(phase) or phase_number(phase) is not None):
        values[columns.phase] = index.complete_phase()
    if columns.updated is not None:
        values[columns.updated] = today.isoformat()
    lines = split_lines(text)
    lines[cells.line - 1] = replace_cells(lines[cells.line - 1], values)
    return "".join(lines)


def mark_pending(text: str, row_ids: Collection[str], statuses: Statuses | None = None) -> str:
    """Make those of these rows pending that are complete, in the file's own words, and clear their last phase."""
    index = _Index(text, statuses)
    lines = split_lines(text)
    for row, cells, columns in index.rows:
        if row.id in row_ids and row.status == "complete":
            values = {columns.status: index.pending_status()}
            if columns.phase is not None and _is_last_phase(cells.cell(columns.phase)):
                values[columns.phase] = "-"
            lines[cells.line - 1] = replace_cells(lines[cells.line - 1], values)
    return "".join(lines)


def add_rows(text: str, rows: Sequence[NewRow], today: date, statuses: Statuses, widen: bool = False) -> str:
    """Add pending rows to the last table that has unfinished features.

    The table may gain a column for a priority and, with `widen`, one for dependencies.
    """
    index = _Index(text, statuses)
    unfinished = [columns for row, _, columns in index.rows if row.status != "complete"]
    columns = (unfinished or index.tables)[-1]
    if columns.priority is None and any(row.priority for row in rows):
        return add_rows(_with_column(text, columns.table, "Priority"), rows, today, statuses, widen)
    if widen and columns.depends_on is None and any(row.depends_on for row in rows):
        return add_rows(_with_column(text, columns.table, "Depends On"), rows, today, statuses)
    pending, lines = index.pending_status(), []
    for row in rows:
        values = {
            columns.title: re.sub(r"[\\|<\[]", r"\\\g<0>", row.title),
            columns.id: f"[{row.id}](./{row.id}/)",
            columns.status: pending,
            columns.priority: row.priority or "-",
            columns.depends_on: ", ".join(row.depends_on) or "-",
            columns.updated: today.isoformat(),
        }
        cells = (values.get(column, "-") for column in range(len(columns.table.header)))
        lines.append(f"| {' | '.join(cells)} |")
    return insert_lines(text, _last_line(columns), lines)


def is_priority(word: str) -> bool:
    """Whether this is one word that the index reads as a priority, such as P1, 2 or high."""
    return bool(re.fullmatch(r"[Pp]?[0-9]{1,5}|[^\W\d_]+", word)) and _priority(fold(word)) != NO_PRIORITY


def _with_column(text: str, table: Table, name: str) -> str:
    """Add a last column to a table's header. Its rows stay as they are: a missing cell is an empty one."""
    lines = split_lines(text)
    for number, cell in ((table.line - 1, f" {name} |"), (table.line, "---|")):
        cells = lines[number].rstrip()
        ending = lines[number][len(lines[number].rstrip("\r\n")) :]
        lines[number] = f"{cells}{'' if cells.endswith('|') else ' |'}{cell}{ending}"
    return "".join(lines)


def carry_rows(onto: str, old: str, new: str, statuses: Statuses, only: Collection[str] | None = None) -> str:
    """Copy into `onto` the rows that were added or changed between `old` and `new`.

    A row that `onto` has changed or removed is left as it is. `only` limits the copying to those ids.
    """
    before = {row.id: row.source for row, _, _ in _try_rows(old, statuses)}
    source_lines = split_lines(new)
    for row, _, columns in _try_rows(new, statuses):
        if before.get(row.id) == row.source or (only is not None and row.id not in only):
            continue
        target = _try_index(onto, statuses)
        present, alike = None, []
        if target:
            present = next((other for other, _, _ in target.rows if other.id == row.id), None)
            alike = [other for other in target.tables if other.table.header == columns.table.header]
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


class _Index:
    """A parsed index: its rows, and the words in which it writes a status."""

    def __init__(self, text: str, statuses: Statuses | None) -> None:
        document = markdown.parse(text)
        self.legend = read_legend(document)
        configured = {fold(word) or word: status for word, status in (statuses or {}).items()}
        self.vocabulary = Vocabulary({**vocabulary_of(self.legend).legend, **configured})
        self.tables = feature_tables(document, self.vocabulary)
        if not self.tables:
            raise UsageError(why_no_table(document))
        read_status = cache(self.vocabulary.read)
        self.rows: list[tuple[IndexRow, TableRow, FeatureTable]] = []
        for columns in self.tables:
            for cells in columns.table.rows:
                if row := _read_row(cells, columns, read_status, document.lines[cells.line - 1]):
                    self.rows.append((row, cells, columns))
        self.finished = [(cells, columns) for row, cells, columns in self.rows if row.status == "complete"]

    def complete_status(self, current: str) -> str:
        """Spell "complete" as finished rows do, or else as the legend does, in the style of the current cell."""
        for choice in (self._usual_status("complete"), _restyle(current, self._legend_entry("complete"))):
            if self.vocabulary.read(choice) == "complete":
                return choice
        return "Complete"

    def pending_status(self) -> str:
        """Spell "pending" as other rows do, or else as the legend does, or else in the style of finished rows."""
        if usual := self._usual_status("pending"):
            return usual
        if entry := self._legend_entry("pending"):
            return f"{entry.emoji} {entry.word}".strip()
        done = _most_common(plain(cells.cell(columns.status)) for cells, columns in self.finished)
        word = word_like(done, "pending")
        if not done.islower():
            word = word.capitalize()
        return word if done and not emoji_in(done) else f"⚪ {word}"

    def complete_phase(self) -> str:
        """Spell the last phase as finished rows do."""
        precedents = (cells.cell(columns.phase) for cells, columns in self.finished)
        return _most_common(cell for cell in precedents if _is_last_phase(cell)) or "Merged"

    def _usual_status(self, status: RowStatus) -> str:
        """Return the most common spelling of a status, among the cells that have no remark or link."""
        reusable = []
        for row, cells, columns in self.rows:
            cell = cells.cell(columns.status)
            if row.status == status and not split_note(plain(cell))[1] and not first_link(cell):
                reusable.append(cell)
        return _most_common(reusable)

    def _legend_entry(self, progress: Progress) -> LegendEntry | None:
        return next((entry for entry in self.legend if entry.progress == progress), None)


def _try_index(text: str, statuses: Statuses) -> _Index | None:
    try:
        return _Index(text, statuses)
    except UsageError:  # it has no table yet
        return None


def _try_rows(text: str, statuses: Statuses) -> list[tuple[IndexRow, TableRow, FeatureTable]]:
    index = _try_index(text, statuses)
    return index.rows if index else []


def _last_line(columns: FeatureTable) -> int:
    return columns.table.rows[-1].line if columns.table.rows else columns.table.line + 1


def _read_row(
    cells: TableRow, columns: FeatureTable, read_status: Callable[[str], Progress | None], source: str
) -> IndexRow | None:
    """Read a table row as a feature. Return None for a filler, a repeated header, a placeholder or a total."""
    name, title, status_text = (plain(cells.cell(column)) for column in (columns.id, columns.title, columns.status))
    progress = read_status(cells.cell(columns.status))
    if not fold(name) and progress:
        name = title  # so that a forgotten id is reported
    name = name.lstrip("".join(emoji_in(name)) + "\ufe0f ")
    known_id = ID.match(name)
    is_filler = not known_id and (not fold(name) or not (progress or fold(status_text) or fold(title)))
    is_header = fold(status_text) == columns.table.header[columns.status]
    if is_filler or is_header or PLACEHOLDER_ID.match(name) or fold(name) == "total":
        return None
    if known_id and name[known_id.end() :].startswith((":", " ")) and columns.table.header[columns.id] != "id":
        name, title = known_id[0], name[known_id.end() :].lstrip(": -\u2013\u2014")
    is_struck = "~~" in source and not fold(without_struck(cells.cell(columns.id) or name))
    if is_struck and progress != "complete":
        progress, status_text = None, f"{status_text} (struck out)"
    links = (first_link(cells.cell(column)) for column in (columns.id, columns.title, columns.link))
    return IndexRow(
        id=name,
        title=title or name,
        link=next(filter(None, links), None),
        status=None if progress == "skipped" else progress,
        status_text=status_text,
        priority=_priority(fold(plain(cells.cell(columns.priority)))),
        depends_on=_dependencies(cells.cell(columns.depends_on)),
        line=cells.line,
        source=source,
    )


@remembered
def _priority(words: str) -> int:
    if number := re.search(r"\d{1,5}", words):
        return int(number[0])
    ranks = (rank for rank, names in enumerate(_PRIORITY_WORDS) if re.match(rf"(?:{names})\b", words))
    return next(ranks, NO_PRIORITY)


@remembered
def _dependencies(cell: str) -> tuple[str, ...]:
    text = plain(re.sub(r"(?i)<br ?/?>", ",", without_struck(cell)))
    if says_nothing(text):
        return ()
    text = _RANGE.sub(_spell_out, text)
    # A remark in brackets is dropped, but any id in it still counts.
    text = re.sub(r"\([^()]*\)", lambda remark: f",{','.join(ID.findall(remark[0]))},", text)
    names = []
    for piece in re.split(r"[,;/+&]| and ", text):
        if fold(piece):
            names += ID.findall(piece) or [piece.strip()]
    return tuple(dict.fromkeys(names))


def _spell_out(span: re.Match[str]) -> str:
    """List the ids of a range, such as FEAT-001..003."""
    scheme, first, last = span.groups()
    return ",".join(f"{scheme}{number:0{len(first)}}" for number in range(int(first), int(last) + 1)) or span[0]


def _restyle(current: str, entry: LegendEntry | None) -> str:
    """Spell "complete" with the emoji, language, letter case and emphasis of the current status."""
    if current == "[ ]":
        return "[x]"
    text = plain(current)
    emoji, words = emoji_in(text), split_note(text)[0]
    parts = []
    if emoji and entry and entry.emoji:
        parts.append(entry.emoji)
    elif emoji:
        parts.append("🟢" if emoji[0] in "⚪🟡🔵🔴" else "✅")
    if fold(words) or not emoji:
        word = entry.word if entry and entry.word else word_like(words, "complete").capitalize()
        if words.isupper() and fold(words) not in ("wip", "qa"):
            word = word.upper()
        elif words.islower():
            word = word.lower()
        parts.append(word)
    emphasis = next((mark for mark in ("**", "`") if current.startswith(mark) and current.endswith(mark)), "")
    return emphasis + " ".join(parts) + emphasis


def _is_last_phase(cell: str) -> bool:
    return Vocabulary().read(cell) == "complete" or phase_number(cell) == 8


def _most_common(cells: Iterable[str]) -> str:
    return next((cell for cell, _ in Counter(cells).most_common(1)), "")
