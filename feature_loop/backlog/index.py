"""Reads the rows of `_index.md`, and edits them with every other byte left alone."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import cache
from typing import Literal

from msgspec import Struct

from feature_loop.backlog import markdown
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
from feature_loop.backlog.markdown import Document, Table, TableRow
from feature_loop.backlog.status import phase_number
from feature_loop.backlog.vocabulary import STATUS_COLUMN, Progress, Vocabulary, emoji_in, split_note, word_like
from feature_loop.errors import UsageError

_ID = r"id|feature ?id|feat id|key|slug|编号"
_NUMBER = "#|no|nr|number"
_NAME = (
    "feature|feature name|title|name|titel|titulo|titre|titolo|nombre|nome?|funcionalidade?|fonctionnalite|funktion"
    "|функция|название|功能|機能|기능"
)
_DESCRIPTION = "description|descripcion|descricao|beschreibung|summary"
_LINK = "folder|directory|path|link|specs?|file|docs?|carpeta|ordner"
_PRIORITY = "priority|prio|pri|prioridade?|prioritat|priorite|priorita|приоритет|优先级|優先度|우선순위"
_DEPENDS_ON = (
    r"depends(?: ?on)?|dependency|dependencies|deps?|requires|blocked by|prerequisites?|needs|after|depende de"
    r"|abhangig.*|dipendenze|зависимости|依赖|依存|의존성|dependencias?|dependances?|depends? .*|dependencies .*"
)
_PHASE = "phase|current phase|fase"
_UPDATED = "updated|last updated?|updated at|updated on|modified|actualizado|atualizado|aktualisiert|mis a jour"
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


def add_row(
    text: str, feature: str, title: str, needs: Sequence[str], today: date, statuses: Statuses, priority: str = ""
) -> str:
    """Add a pending row to the last table that has unfinished features. For a priority, the table may gain a column."""
    index = _Index(text, statuses)
    unfinished = [columns for row, _, columns in index.rows if row.status != "complete"]
    columns = (unfinished or index.tables)[-1]
    if priority and columns.priority is None:
        return add_row(_with_priority_column(text, columns.table), feature, title, needs, today, statuses, priority)
    cells = dict.fromkeys(range(len(columns.table.header)), "-")
    values = {
        columns.title: title.replace("\\", "\\\\").replace("|", "\\|").replace("<", "\\<").replace("[", "\\["),
        columns.id: f"[{feature}](./{feature}/)",
        columns.status: index.pending_status(),
        columns.priority: priority or "-",
        columns.depends_on: ", ".join(needs) or "-",
        columns.updated: today.isoformat(),
    }
    cells |= {column: value for column, value in values.items() if column is not None}
    return insert_lines(text, _last_line(columns), [f"| {' | '.join(cells.values())} |"])


def is_priority(word: str) -> bool:
    """Whether this is one word that the index reads as a priority, such as P1, 2 or high."""
    return bool(re.fullmatch(r"[Pp]?[0-9]{1,5}|[^\W\d_]+", word)) and _priority(fold(word)) != NO_PRIORITY


def _with_priority_column(text: str, table: Table) -> str:
    """Add a last column to a table's header. Its rows stay as they are: a missing cell is an empty one."""
    lines = split_lines(text)
    for number, cell in ((table.line - 1, " Priority |"), (table.line, "---|")):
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


class _FeatureTable(Struct, frozen=True):
    """A table that lists features, and the position of each column that ralph uses."""

    table: Table
    id: int
    status: int
    title: int | None
    link: int | None
    priority: int | None
    depends_on: int | None
    phase: int | None
    updated: int | None


class _Index:
    """A parsed index: its rows, and the words in which it writes a status."""

    def __init__(self, text: str, statuses: Statuses | None) -> None:
        document = markdown.parse(text)
        self.legend = read_legend(document)
        configured = {fold(word) or word: status for word, status in (statuses or {}).items()}
        self.vocabulary = Vocabulary({**vocabulary_of(self.legend).legend, **configured})
        self.tables = _feature_tables(document, self.vocabulary)
        if not self.tables:
            raise UsageError(_why_no_table(document))
        read_status = cache(self.vocabulary.read)
        self.rows: list[tuple[IndexRow, TableRow, _FeatureTable]] = []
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


def _try_rows(text: str, statuses: Statuses) -> list[tuple[IndexRow, TableRow, _FeatureTable]]:
    index = _try_index(text, statuses)
    return index.rows if index else []


def _last_line(columns: _FeatureTable) -> int:
    return columns.table.rows[-1].line if columns.table.rows else columns.table.line + 1


def _feature_tables(document: Document, vocabulary: Vocabulary) -> list[_FeatureTable]:
    tables = [(table, _status_by_name(table)) for table in document.tables]
    if all(status is None for _, status in tables):
        tables = [(table, _status_by_content(table, vocabulary)) for table in document.tables]
    candidates = [(table, status) for table, status in tables if status is not None]
    # Names stand in for ids only in an index without ids. Elsewhere such a table is a list of ideas.
    for find_id in (_id_column, _name_column):
        found = []
        for table, status in candidates:
            id_column = find_id(table)
            if id_column is not None:
                found.append(_feature_table(table, id_column, status))
        if found:
            return found
    return []


def _feature_table(table: Table, id_column: int, status: int) -> _FeatureTable:
    link, priority, depends_on, phase, updated = map(table.column, (_LINK, _PRIORITY, _DEPENDS_ON, _PHASE, _UPDATED))
    taken = {id_column, status, link, priority, depends_on, phase, updated}
    neighbour = id_column + 1 if id_column + 1 < len(table.header) else None
    titles = (table.column(_NAME), table.column(_DESCRIPTION), neighbour)
    title = next((column for column in titles if column is not None and column not in taken), None)
    return _FeatureTable(table, id_column, status, title, link, priority, depends_on, phase, updated)


def _status_by_name(table: Table) -> int | None:
    """Find the status column by its header. A column of mere links to status.md files is not one."""
    column = table.column(STATUS_COLUMN)
    cells = [row.cell(column) for row in table.rows]
    all_links = all((first_link(cell) or "").lower().endswith("status.md") for cell in cells)
    if cells and all_links and not any(Vocabulary().read(cell) for cell in cells):
        return None
    return column


def _status_by_content(table: Table, vocabulary: Vocabulary) -> int | None:
    """Find the one column that mostly holds statuses, for a header in a language that ralph does not know."""
    columns = []
    for column in range(len(table.header)):
        statuses = sum(1 for row in table.rows if vocabulary.read(row.cell(column)))
        if column != table.column(_PRIORITY) and statuses > len(table.rows) / 2:
            columns.append(column)
    return columns[0] if len(columns) == 1 else None


def _id_column(table: Table) -> int | None:
    """Find the id column by its header, or else as one in which at least half the cells are ids."""
    named = table.column(_ID)
    if named is not None:
        return named
    others = {table.column(_PRIORITY), table.column(_DEPENDS_ON), table.column(_PHASE)}
    for column in (table.column(_NAME), 0, 1):
        ids = sum(1 for row in table.rows if ID.match(plain(row.cell(column))))
        if column not in others and ids and ids >= len(table.rows) / 2:
            return column
    return None


def _name_column(table: Table) -> int | None:
    return table.column(f"{_NUMBER}|{_NAME}") if table.column(_NAME) is not None else None


def _why_no_table(document: markdown.Document) -> str:
    cause = "The index has no Markdown table"
    if document.lines and "\0" in document.lines[0]:
        return "The index is not UTF-8 text. Save it in that encoding."
    if sum(line.startswith("|") for line in document.lines) > 1:
        cause += " whose header has as many cells as the row of dashes below it"
    if document.tables:
        first = document.tables[0]
        cause = (
            "No table in the index has both an id and a status column"
            f" (the one on line {first.line} has: {', '.join(first.header)})"
        )
    return f"{cause}. List the features under `| ID | Feature | Status |` and `|---|---|---|`, one a row."


def _read_row(
    cells: TableRow, columns: _FeatureTable, read_status: Callable[[str], Progress | None], source: str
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
