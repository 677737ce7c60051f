"""task_plan.md: a loop's steps, in a table for each phase."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from feature_loop.backlog import markdown
from feature_loop.backlog.inline import plain, replace_cells, split_lines
from feature_loop.backlog.tasks import TaskState, state_of
from feature_loop.backlog.vocabulary import STATUS_COLUMN, Vocabulary

_REFERENCE = re.compile(r"(?:\b[A-Z])?[0-9]+[a-z]?(?:\.[0-9]+[a-z]?)*(?:\.\*)?")


@dataclass(frozen=True)
class PlanStep:
    number: str
    title: str
    state: TaskState
    deps: tuple[str, ...]  # such as `2.1` or `1.*`
    notes: str
    line: int
    columns: tuple[int, int | None]  # of its status and its notes

    def __str__(self) -> str:
        return f"{self.number} {self.title}"

    @property
    def is_open(self) -> bool:
        return self.state not in ("done", "skipped")

    @property
    def names(self) -> set[str]:
        """The deps that mean it: 2.1 is `2.1` and `2.*`."""
        parts = self.number.split(".", 5)
        return {self.number, *(".".join([*parts[:depth], "*"]) for depth in range(1, len(parts)))}

    def needs(self, other: "PlanStep") -> bool:
        return other is not self and not other.names.isdisjoint(self.deps)


def parse_plan(text: str) -> list[PlanStep]:
    steps = _rows(text)
    known = {name for step in steps for name in step.names}

    def meant(dep: str) -> str:
        return f"{dep}.*" if dep not in known and f"{dep}.*" in known else dep  # as in "Phase 1"

    return [replace(step, deps=tuple(map(meant, step.deps))) for step in steps]


def _rows(text: str) -> list[PlanStep]:
    steps, vocabulary = [], Vocabulary()
    for table in markdown.parse(text).tables:
        number, title, status = table.column("#|no|id"), table.column("step|task"), table.column(STATUS_COLUMN)
        deps, notes = table.column("deps|depends.*|dependenc.*"), table.column("notes?")
        if number is None or title is None or status is None:
            continue
        for row in (row for row in table.rows if plain(row.cell(title))):
            label, name = plain(row.cell(number)).removesuffix("."), plain(row.cell(title))
            state = state_of(vocabulary.read(row.cell(status)))
            needed = tuple(_REFERENCE.findall(row.cell(deps).replace("\\", "")))
            steps.append(PlanStep(label, name, state, needed, row.cell(notes), row.line, (status, notes)))
    return steps


def plan_fault(steps: Sequence[PlanStep]) -> str | None:
    if not steps:
        return "It has no steps in a table of the form `| # | Step | Status | Deps | Notes |`."
    seen: set[str] = set()
    for step in steps:
        if step.number in seen:
            return f"Two steps have the number `{step.number}`."
        seen.add(step.number)
    known = {name for step in steps for name in step.names}
    for step in (step for step in steps if step.is_open):
        if unknown := [dep for dep in step.deps if dep not in known]:
            return f"Step {step.number} depends on {unknown[0]}, which is no step."
    if any(step.is_open for step in steps) and next_step(steps) is None:
        return "Its open steps depend on one another in a circle."
    return None


def next_step(steps: Sequence[PlanStep]) -> PlanStep | None:
    unfinished = [step for step in steps if step.is_open]
    pending = Counter(name for step in unfinished for name in step.names)
    for step in unfinished:
        own = step.names
        if not any(pending[dep] > (dep in own) for dep in step.deps):
            return step
    return None


def mark(text: str, step: PlanStep, status: str, note: str) -> str:
    lines, (status_column, notes_column) = split_lines(text), step.columns
    cells = {status_column: status} | ({} if notes_column is None else {notes_column: note.replace("|", "\\|")})
    lines[step.line - 1] = replace_cells(lines[step.line - 1], cells)
    return "".join(lines)
