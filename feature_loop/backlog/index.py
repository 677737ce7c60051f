"""The rows of `_index.md`, and the one edit that ralph makes to them."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Literal

from msgspec import Struct

from feature_loop.backlog import markdown
from feature_loop.backlog.columns import Columns, feature_tables
from feature_loop.backlog.editing import replace_cells, split_lines
from feature_loop.backlog.ids import ID, PLACEHOLDER_ID
from feature_loop.backlog.inline import first_link, fold, plain, remembered, says_nothing, without_struck
from feature_loop.backlog.legend import Entry, read_legend, vocabulary_of
from feature_loop.backlog.markdown import TableRow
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


class Row(Struct, frozen=True):
    id: str
    title: str
    link: str | None
    status: RowStatus | None  # None: a word that ralph does not know
    status_text: str
    priority: int  # lower goes first
    depends_on: tuple[str, ...]
    line: int
    source: str  # the line as written, without its ending


def parse_index(text: str, statuses: Statuses | None = None) -> list[Row]:
    return [row for row, _, _ in Index(text, statuses).rows]


def mark_complete(text: str, row_id: str, today: datetime.date, statuses: Statuses | None = None) -> str:
    """Change that row's status, phase and date, in the file's own words, and nothing else."""
    index = Index(text, statuses)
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


class Index:
    def __init__(self, text: str, statuses: Statuses | None) -> None:
        document = markdown.parse(text)
        self.legend = read_legend(document)
        self.vocabulary = Vocabulary(
            {**vocabulary_of(self.legend).legend, **{fold(w) or w: s for w, s in (statuses or {}).items()}}
        )
        self.tables = tables = feature_tables(document, self.vocabulary)
        if not tables:
            raise UsageError(_why_no_table(document))
        read_status = cache(self.vocabulary.read)
        self.rows = [
            (row, cells, columns)
            for columns in tables
            for cells in columns.table.rows
            if (row := _read_row(cells, columns, read_status, document.lines[cells.line - 1]))
        ]
        self.finished = [(cells, columns) for row, cells, columns in self.rows if row.status == "complete"]

    def complete_status(self, current: str) -> str:
        """As finished rows have it, or else as the legend does, in the style of the current cell."""
        precedents = (cells.cell(columns.status) for cells, columns in self.finished)
        reusable = (cell for cell in precedents if not split_note(plain(cell))[1] and not first_link(cell))
        entry = next((entry for entry in self.legend if entry.progress == "complete"), None)
        choices = (_most_common(reusable), _restyle(current, entry))
        return next((choice for choice in choices if self.vocabulary.read(choice) == "complete"), "Complete")

    def pending_status(self) -> str:
        precedents = (cells.cell(columns.status) for row, cells, columns in self.rows if row.status == "pending")
        reusable = (cell for cell in precedents if not split_note(plain(cell))[1] and not first_link(cell))
        entry = next((f"{e.emoji} {e.word}".strip() for e in self.legend if e.progress == "pending"), "")
        done = _most_common(plain(cells.cell(columns.status)) for cells, columns in self.finished)
        word = word_like(done, "pending")
        styled = word if done.islower() else word.capitalize()
        return _most_common(reusable) or entry or (styled if done and not emoji_in(done) else f"⚪ {styled}")

    def complete_phase(self) -> str:
        precedents = (cells.cell(columns.phase) for cells, columns in self.finished)
        return _most_common(cell for cell in precedents if _is_last_phase(cell)) or "Merged"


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
    cells: TableRow, columns: Columns, read_status: Callable[[str], Progress | None], source: str
) -> Row | None:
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
    if progress != "complete" and not fold(without_struck(cells.cell(columns.id) or name)) and "~~" in source:
        progress, status_text = None, f"{status_text} (struck out)"
    links = (first_link(cells.cell(column)) for column in (columns.id, columns.title, columns.link))
    return Row(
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
    # A remark in brackets is dropped, but any id in it still counts.
    text = re.sub(r"\([^()]*\)", lambda remark: f",{','.join(ID.findall(remark[0]))},", _RANGE.sub(_spell_out, text))
    pieces = (piece.strip() for piece in re.split(r"[,;/+&]| and ", text))
    return tuple(dict.fromkeys(name for piece in pieces if fold(piece) for name in ID.findall(piece) or [piece]))


def _spell_out(span: re.Match[str]) -> str:
    scheme, first, last = span.groups()
    return ",".join(f"{scheme}{number:0{len(first)}}" for number in range(int(first), int(last) + 1)) or span[0]


def _restyle(current: str, entry: Entry | None) -> str:
    """A complete status with the emoji, language, letter case and emphasis of the current status."""
    if current == "[ ]":
        return "[x]"
    text = plain(current)
    emoji, words = emoji_in(text), split_note(text)[0]
    parts = []
    if emoji:
        parts.append(entry.emoji if entry and entry.emoji else "🟢" if emoji[0] in "⚪🟡🔵🔴" else "✅")
    if fold(words) or not emoji:
        word = entry.word if entry and entry.word else word_like(words, "complete").capitalize()
        is_shouted = words.isupper() and fold(words) not in ("wip", "qa")
        parts.append(word.upper() if is_shouted else word.lower() if words.islower() else word)
    emphasis = next((mark for mark in ("**", "`") if current.startswith(mark) and current.endswith(mark)), "")
    return emphasis + " ".join(parts) + emphasis


def _is_last_phase(cell: str) -> bool:
    return Vocabulary().read(cell) == "complete" or phase_number(cell) == 8


def _most_common(cells: Iterable[str]) -> str:
    return next((cell for cell, _ in Counter(cells).most_common(1)), "")
