"""tasks.md: the units of work, from checkboxes or from tables."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from feature_loop.backlog import markdown
from feature_loop.backlog.documents import is_unfilled
from feature_loop.backlog.inline import fold, plain
from feature_loop.backlog.legend import LEGEND, read_legend, vocabulary_of
from feature_loop.backlog.markdown import Document, Heading, Item, Table, is_under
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
_CHECKLIST = re.compile("pre ?implementation(?: checklist)?|definition of done(?: dod)?|dod")
_SUMMARY = re.compile(r"(?:\w+ )?(?:summary|overview|progress|resumen)(?: tracking)?")
_TITLE_COLUMN = "task|tasks|task name|task description|tarea|tarefa|aufgabe|tache|step|title|description|descripcion"
_LABEL_COLUMN = "id|#|task id|no|task|step"


@dataclass(frozen=True)
class Task:
    title: str
    state: TaskState
    optional: bool
    line: int


@dataclass(frozen=True)
class _Box:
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


def parse_tasks(text: str) -> list[Task]:
    """The top-level tasks, in order. One is done only if all that it requires is closed too."""
    return [Task(box.task.title, box.state(), box.task.optional, box.task.line) for box in _units(text)]


def state_of(progress: Progress | None) -> TaskState:
    return _STATES.get(progress, "open")


def skipped(text: str) -> list[str]:
    return [task.title for unit in _units(text) for task in unit.walk() if task.state == "skipped"]


def remaining(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if not task.optional and task.state not in ("done", "skipped")]


def counted(tasks: Sequence[Task]) -> list[Task]:
    """Those that a tally includes: an optional one, only once it is done."""
    return [task for task in tasks if not task.optional or task.state == "done"]


def vanished(planned_titles: Sequence[str], tasks: Sequence[Task]) -> list[str]:
    """Each task accounts for one planned title. Wording is tried before labels, which renumbering shifts."""
    missing = [(title, *_label_and_words(title)) for title in planned_titles]
    unclaimed = [_label_and_words(task.title) for task in tasks]
    rules: list[Callable[[tuple[str, str], tuple[str, str]], bool]] = [
        lambda was, now: was == now,
        lambda was, now: bool(was[1]) and was[1] == now[1],
        lambda was, now: bool(was[1]) and now[1].startswith(f"{was[1]} "),
        lambda was, now: bool(was[0]) and was[0] == now[0],
    ]
    for is_same in rules:
        for planned in list(missing):
            if found := next((task for task in unclaimed if is_same(planned[1:], task)), None):
                unclaimed.remove(found)
                missing.remove(planned)
    return [title for title, _, _ in missing]


def _label_and_words(title: str) -> tuple[str, str]:
    title = plain(title)
    label = _LABEL.match(title)
    return (label[1].casefold(), fold(title[label.end() :])) if label else ("", fold(title))


def _units(text: str) -> list[_Box]:
    document = markdown.parse(text)
    vocabulary = vocabulary_of(read_legend(document))
    boxes = _boxes(document, vocabulary)
    labels = {_label_and_words(task.title)[0] for box in boxes for task in box.walk()} - {""}
    tables = [table for table in document.tables if not _summarises(table, boxes)]
    rows = [row for table in tables for row in _rows(table, vocabulary)]
    units = boxes + [row for row in rows if _label_and_words(row.task.title)[0] not in labels]
    is_untouched = all(unit.state() == "open" for unit in units)
    return [] if is_untouched and is_unfilled(document) else sorted(units, key=lambda unit: unit.task.line)


def _boxes(document: Document, vocabulary: Vocabulary) -> list[_Box]:
    units: list[_Box] = []
    nearest: dict[int | None, _Box | None] = {None: None}  # for each item, its own box or the one that it is inside
    for position, item in enumerate(document.items):
        nearest[position] = outer = nearest[item.parent]
        task = _read_box(item, vocabulary)
        # A numbered task under "Legend" is work on a chart's legend, not a key to the marks.
        if task and not _is_in(item, _CHECKLIST) and (_LABEL.match(task.title) or not _is_in(item, LEGEND)):
            nearest[position] = box = _Box(task, item.headings)
            (outer.children if outer else units).append(box)
    return units


def _is_in(item: Item, section: re.Pattern[str]) -> bool:
    return is_under(item.headings, section) or bool(section.fullmatch(fold(item.caption)))


def _read_box(item: Item, vocabulary: Vocabulary) -> Task | None:
    box = _BOX.match(item.text)
    if not box:
        return None
    mark = box["mark"].strip()
    words = fold(mark)
    # [P], [US1] and [Story] are spec-kit's tags, and [1] is a footnote.
    if mark == "P" or words.isdecimal() or (len(set(words)) > 1 and not known_word(words)):
        return None
    state = _MARKS.get(mark) or _STATES.get(vocabulary.read(mark), "open")
    return Task(plain(box["title"]), state, bool(box["optional"]), item.line)


def _summarises(table: Table, boxes: list[_Box]) -> bool:
    """Where a section has both, the checkboxes are the tasks and the table is a view of them."""
    if boxes and is_under(table.headings, _SUMMARY):
        return True
    section = tuple(heading for heading in table.headings if heading.level <= 2)
    return any(box.headings[: len(section)] == section for box in boxes)


def _rows(table: Table, vocabulary: Vocabulary) -> Iterator[_Box]:
    status, title, label = map(table.column, (f"{STATUS_COLUMN}|done", _TITLE_COLUMN, _LABEL_COLUMN))
    if status is None or title is None or _is_about_something_else(table):
        return
    if title == label and (description := table.column("description|descripcion|title")) is not None:
        title = description
    for row in table.rows:
        name = plain(" ".join(row.cell(column) for column in dict.fromkeys((label, title))))
        if fold(row.cell(title)) and fold(name) != "total":
            state = _STATES.get(vocabulary.read(row.cell(status)), "open")
            yield _Box(Task(name, state, optional=False, line=row.line), table.headings)


def _is_about_something_else(table: Table) -> bool:
    """A legend, a tally by phase, or a list of risks can have a status and a description too."""
    subject = table.column("symbol|emoji|icon|mark|phase|section|blocker|risk|depends on|status")
    return is_under(table.headings, _CHECKLIST) or (subject == 0 and table.column("task|step") is None)
