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
    """A row of the plan."""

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
        """The names by which a dependency can mean this step: 2.1 is `2.1` and `2.*`."""
        parts = self.number.split(".", 5)
        groups = {".".join(parts[:depth]) + ".*" for depth in range(1, len(parts))}
        return {self.number, *groups}

    def needs(self, other: "PlanStep") -> bool:
        """True if this step depends directly on the other."""
        return other is not self and not other.names.isdisjoint(self.deps)


def parse_plan(text: str) -> list[PlanStep]:
    """Return the steps of all the plan's tables, in order."""
    steps = _rows(text)
    known = {name for step in steps for name in step.names}

    def meant(dep: str) -> str:
        return f"{dep}.*" if dep not in known and f"{dep}.*" in known else dep  # as in "Phase 1"

    return [replace(step, deps=tuple(map(meant, step.deps))) for step in steps]


def plan_fault(steps: Sequence[PlanStep]) -> str | None:
    """Say why the plan cannot be followed, or return None if it can."""
    if not steps:
        return "It has no steps in a table of the form `| # | Step | Status | Deps | Notes |`."
    seen: set[str] = set()
    for step in steps:
        if step.number in seen:
            return f"Two steps have the number `{step.number}`."
        seen.add(step.number)
    known = {name for step in steps for name in step.names}
    for step in steps:
        unknown = [dep for dep in step.deps if dep not in known]
        if step.is_open and unknown:
            return f"Step {step.number} depends on {unknown[0]}, which is no step."
    if any(step.is_open for step in steps) and next_step(steps) is None:
        return "Its open steps depend on one another in a circle."
    return None


def next_step(steps: Sequence[PlanStep]) -> PlanStep | None:
    """Return the first open step that waits for no other."""
    unfinished = [step for step in steps if step.is_open]
    pending = Counter(name for step in unfinished for name in step.names)
    for step in unfinished:
        own = Counter(step.names)  # step 2.3 may depend on `2.*`, but does not wait for itself
        if all(pending[dep] == own[dep] for dep in step.deps):
            return step
    return None


def mark(text: str, step: PlanStep, status: str, note: str) -> str:
    """Write a step's status into the plan, and its note if the table has a column for notes."""
    status_column, notes_column = step.columns
    cells = {status_column: status}
    if notes_column is not None:
        cells[notes_column] = note.replace("|", "\\|")
    lines = split_lines(text)
    lines[step.line - 1] = replace_cells(lines[step.line - 1], cells)
    return "".join(lines)


def _rows(text: str) -> list[PlanStep]:
    steps, vocabulary = [], Vocabulary()
    for table in markdown.parse(text).tables:
        number, title, status = table.column("#|no|id"), table.column("step|task"), table.column(STATUS_COLUMN)
        deps, notes = table.column("deps|depends.*|dependenc.*"), table.column("notes?")
        if number is None or title is None or status is None:
            continue
        for row in table.rows:
            name = plain(row.cell(title))
            if not name:
                continue
            label = plain(row.cell(number)).removesuffix(".")
            state = state_of(vocabulary.read(row.cell(status)))
            needed = tuple(_REFERENCE.findall(row.cell(deps).replace("\\", "")))
            steps.append(PlanStep(label, name, state, needed, row.cell(notes), row.line, (status, notes)))
    return steps
