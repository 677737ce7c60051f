"""Finds the tables of `_index.md` that list features, and what each of their columns holds."""

from msgspec import Struct

from feature_loop.backlog.ids import ID
from feature_loop.backlog.inline import first_link, plain
from feature_loop.backlog.markdown import Document, Table
from feature_loop.backlog.vocabulary import STATUS_COLUMN, Vocabulary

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


class FeatureTable(Struct, frozen=True):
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


def feature_tables(document: Document, vocabulary: Vocabulary) -> list[FeatureTable]:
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


def _feature_table(table: Table, id_column: int, status: int) -> FeatureTable:
    link, priority, depends_on, phase, updated = map(table.column, (_LINK, _PRIORITY, _DEPENDS_ON, _PHASE, _UPDATED))
    taken = {id_column, status, link, priority, depends_on, phase, updated}
    neighbour = id_column + 1 if id_column + 1 < len(table.header) else None
    titles = (table.column(_NAME), table.column(_DESCRIPTION), neighbour)
    title = next((column for column in titles if column is not None and column not in taken), None)
    return FeatureTable(table, id_column, status, title, link, priority, depends_on, phase, updated)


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


def why_no_table(document: Document) -> str:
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
