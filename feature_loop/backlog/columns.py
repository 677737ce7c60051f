"""Which tables of an index list features, and which column holds what."""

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


class Columns(Struct, frozen=True):
    table: Table
    id: int
    status: int
    title: int | None
    link: int | None
    priority: int | None
    depends_on: int | None
    phase: int | None
    updated: int | None


def feature_tables(document: Document, vocabulary: Vocabulary) -> list[Columns]:
    tables = [(table, _status_by_name(table)) for table in document.tables]
    if all(status is None for _, status in tables):
        tables = [(table, _status_by_content(table, vocabulary)) for table in document.tables]
    candidates = [(table, status) for table, status in tables if status is not None]
    # Names stand in for ids only in an index without ids. Elsewhere such a table is a list of ideas.
    for find_id in (_id_column, _name_column):
        found = [
            _columns(table, column, status) for table, status in candidates if (column := find_id(table)) is not None
        ]
        if found:
            return found
    return []


def _columns(table: Table, id_column: int, status: int) -> Columns:
    link, priority, depends_on, phase, updated = map(table.column, (_LINK, _PRIORITY, _DEPENDS_ON, _PHASE, _UPDATED))
    taken = {id_column, status, link, priority, depends_on, phase, updated}
    neighbour = id_column + 1 if id_column + 1 < len(table.header) else None
    titles = (table.column(_NAME), table.column(_DESCRIPTION), neighbour)
    title = next((column for column in titles if column is not None and column not in taken), None)
    return Columns(table, id_column, status, title, link, priority, depends_on, phase, updated)


def _status_by_name(table: Table) -> int | None:
    column = table.column(STATUS_COLUMN)
    links = (first_link(row.cell(column)) or "" for row in table.rows)
    is_link_table = bool(table.rows) and all(link.lower().endswith("status.md") for link in links)
    return None if is_link_table and not any(Vocabulary().read(row.cell(column)) for row in table.rows) else column


def _status_by_content(table: Table, vocabulary: Vocabulary) -> int | None:
    """For a header in a language that ralph does not know."""
    columns = [
        column
        for column in range(len(table.header))
        if column != table.column(_PRIORITY)
        and 2 * sum(bool(vocabulary.read(row.cell(column))) for row in table.rows) > len(table.rows)
    ]
    return columns[0] if len(columns) == 1 else None


def _id_column(table: Table) -> int | None:
    if (named := table.column(_ID)) is not None:
        return named
    others = {table.column(_PRIORITY), table.column(_DEPENDS_ON), table.column(_PHASE)}
    for column in (table.column(_NAME), 0, 1):
        ids = (ID.match(plain(row.cell(column))) for row in table.rows)
        if column not in others and 2 * sum(map(bool, ids)) >= max(len(table.rows), 1):
            return column
    return None


def _name_column(table: Table) -> int | None:
    return table.column(f"{_NUMBER}|{_NAME}") if table.column(_NAME) is not None else None
