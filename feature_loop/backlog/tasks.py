"""tasks.md: the units of work, from checkboxes or from tables."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from feature_loop.backlog import markdown
from feature_loop.backlog.documents import is_unfilled
from feature_loop.backlog.inline import fold, plain
from feature_loop.backlog.legend import LEGEND, read_legend, vocabulary_of
from feature_loop.backlog.markdown import Document, Heading, Item, Table, is_caption, is_under
from feature_loop.backlog.vocabulary import STATUS_COLUMN, Progress, Vocabulary, known_word

TaskState = Literal["open", "begun", "done", "blocked", "skipped"]

_MARKS: dict[str, TaskState] = {"x": "done", "X": "done", "-": "begun"}
_STATES: dict[Progress | None, TaskState] = {
    "in_progress": "begun",
    "in_review": "begun",
    "complete": "done",
    "blocked": "blocked",
    "skipped": "skipped",
}
_BOX = re.compile(r"\[(?P<mark>[^\[\]\n]{0,12})\](?![(\[])(?P<optional>\\?\*(?=\s))?\s*(?P<title>.+)")
_LABEL = re.compile(r"(?:task )?([a-z]{0,4}-?\d+(?:\.\d+)*[a-z]?)(?:[.:)]|\b)(?:\s+|$)", re.IGNORECASE)
_CHECKLIST = re.compile(
    r"(?:pre ?implementation(?: checks)?|definition of done(?: dod)?|dod)"
    r"(?: checklist| criteria)?(?: v?\d[\d ]*| (?:for|per|in|of|at|this) .*)?"
)
_SUMMARY = re.compile(r"(?:\w+ )?(?:summary|overview|progress|resumen)(?: tracking)?")
_TITLE_COLUMN = "task|tasks|task name|task description|tarea|tarefa|aufgabe|tache|step|title|description|descripcion"
_LABEL_COLUMN = "id|#|task id|no|task|step"


@dataclass(frozen=True)
class Task:
    """A checkbox or a table row of tasks.md."""

    title: str
    state: TaskState
    optional: bool
    line: int


def parse_tasks(text: str) -> list[Task]:
    """Return the top-level tasks, in order. One is done only if its required subtasks are done or skipped."""
    return [Task(box.task.title, box.state(), box.task.optional, box.task.line) for box in _units(text)]


def state_of(progress: Progress | None) -> TaskState:
    """Return the task state that a status means. An unknown status is open."""
    return _STATES.get(progress, "open")


def skipped(text: str) -> list[str]:
    """Return the titles of the skipped tasks, at any depth."""
    return [task.title for unit in _units(text) for task in unit.walk() if task.state == "skipped"]


def remaining(tasks: Sequence[Task]) -> list[Task]:
    """Return the required tasks that are neither done nor skipped."""
    return [task for task in tasks if not task.optional and task.state not in ("done", "skipped")]


def counted(tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks that a tally includes. An optional one counts only once it is done."""
    return [task for task in tasks if not task.optional or task.state == "done"]


def vanished(planned_titles: Sequence[str], tasks: Sequence[Task]) -> list[str]:
    """Return the planned titles that no task carries any more. A task accounts for only one."""
    missing = [(title, _split_title(title)) for title in planned_titles]
    unclaimed = [_split_title(task.title) for task in tasks]
    # Wording is tried before labels, which renumbering shifts.
    rules: list[Callable[[_Title, _Title], bool]] = [
        lambda was, now: was == now,
        lambda was, now: bool(was.words) and was.words == now.words,
        lambda was, now: bool(was.words) and now.words.startswith(f"{was.words} "),
        lambda was, now: bool(was.label) and was.label == now.label,
    ]
    for is_same in rules:
        for title, planned in list(missing):
            if found := next((task for task in unclaimed if is_same(planned, task)), None):
                unclaimed.remove(found)
                missing.remove((title, planned))
    return [title for title, _ in missing]


class _Title(NamedTuple):
    label: str  # such as "2.1" or "t003"; may be empty
    words: str  # the rest, folded


def _split_title(title: str) -> _Title:
    title = plain(title)
    if label := _LABEL.match(title):
        return _Title(label[1].casefold(), fold(title[label.end() :]))
    return _Title("", fold(title))


@dataclass(frozen=True)
class _Box:
    """A task and the tasks nested in it."""

    task: Task  # as marked, whatever is nested in it
    headings: tuple[Heading, ...]
    children: list["_Box"] = field(default_factory=list)

    def walk(self) -> Iterator[Task]:
        yield self.task
        for child in self.children:
            yield from child.walk()

    def state(self) -> TaskState:
        if self.task.state in ("skipped", "blocked"):
            return self.task.state
        nested = {child.state() for child in self.children if not child.task.optional}
        if "blocked" in nested:
            return "blocked"
        states = {self.task.state, *nested} - {"skipped"}
        return states.pop() if len(states) == 1 else "begun"


def _units(text: str) -> list[_Box]:
    """Return the top-level checkboxes, and the table rows that repeat none of them."""
    document = markdown.parse(text)
    vocabulary = vocabulary_of(read_legend(document))
    boxes = _boxes(document, vocabulary)
    labels = {_split_title(task.title).label for box in boxes for task in box.walk()} - {""}
    tables = [table for table in document.tables if not _summarises(table, boxes)]
    rows = [row for table in tables for row in _rows(table, vocabulary)]
    units = boxes + [row for row in rows if _split_title(row.task.title).label not in labels]
    is_untouched = all(unit.state() == "open" for unit in units)
    return [] if is_untouched and is_unfilled(document) else sorted(units, key=lambda unit: unit.task.line)


def _boxes(document: Document, vocabulary: Vocabulary) -> list[_Box]:
    units: list[_Box] = []
    nearest: dict[int | None, _Box | None] = {None: None}  # for each item, its own box or the one that it is inside
    for position, item in enumerate(document.items):
        nearest[position] = outer = nearest[item.parent]
        task = _read_box(item, vocabulary)
        if task is None or _is_in(item, _CHECKLIST):
            continue
        # A numbered task under "Legend" is work on a chart's legend, not a key to the marks.
        if _is_in(item, LEGEND) and not _LABEL.match(task.title):
            continue
        box = _Box(task, item.headings)
        nearest[position] = box
        siblings = outer.children if outer else units
        siblings.append(box)
    return units


def _is_in(item: Item, section: re.Pattern[str]) -> bool:
    return is_under(item.headings, section) or is_caption(item.caption, section)


def _read_box(item: Item, vocabulary: Vocabulary) -> Task | None:
    box = _BOX.match(item.text)
    if not box:
        return None
    mark = box["mark"].strip()
    words = fold(mark)
    # [P], [US1] and [Story] are spec-kit's tags, and [1] is a footnote.
    if mark == "P" or words.isdecimal() or (len(set(words)) > 1 and not known_word(words)):
        return None
    state = _MARKS.get(mark) or state_of(vocabulary.read(mark))
    return Task(plain(box["title"]), state, bool(box["optional"]), item.line)


def _summarises(table: Table, boxes: list[_Box]) -> bool:
    """True if the table is only a view of the checkboxes: it is a summary, or shares their section."""
    if boxes and is_under(table.headings, _SUMMARY):
        return True
    section = tuple(heading for heading in table.headings if heading.level <= 2)
    return any(box.headings[: len(section)] == section for box in boxes)


def _rows(table: Table, vocabulary: Vocabulary) -> Iterator[_Box]:
    status, title, label = map(table.column, (f"{STATUS_COLUMN}|done", _TITLE_COLUMN, _LABEL_COLUMN))
    if status is None or title is None or _is_about_something_else(table):
        return
    description = table.column("description|descripcion|title")
    if title == label and description is not None:
        title = description
    for row in table.rows:
        name = plain(" ".join(row.cell(column) for column in dict.fromkeys((label, title))))
        if fold(row.cell(title)) and fold(name) != "total":
            state = state_of(vocabulary.read(row.cell(status)))
            yield _Box(Task(name, state, optional=False, line=row.line), table.headings)


def _is_about_something_else(table: Table) -> bool:
    """True of a legend, a tally by phase or a list of risks, which can have a status and a description too."""
    subject = table.column("symbol|emoji|icon|mark|phase|section|blocker|risk|depends on|status")
    return is_under(table.headings, _CHECKLIST) or (subject == 0 and table.column("task|step") is None)
