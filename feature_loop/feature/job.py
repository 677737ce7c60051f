"""One feature at work: what the orchestrator assigns, and what every phase has at hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import NamedTuple, Unpack

import msgspec

from feature_loop.backlog import tasks
from feature_loop.backlog.documents import is_blank
from feature_loop.backlog.status import PhaseState, update_status
from feature_loop.checks.gates import Gates
from feature_loop.config import Step
from feature_loop.engine.call import Attempt
from feature_loop.engine.signals import Signal
from feature_loop.events import Facts, Kind, now
from feature_loop.forges import FORGES
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project, RunSettings
from feature_loop.project.workspace import Workspace
from feature_loop.sandboxes.base import Cancellation
from feature_loop.status import PHASES
from feature_loop.store.record import FeatureRecord
from feature_loop.store.state import State


class Assignment(msgspec.Struct, frozen=True):
    """What the orchestrator hands a feature's process, as JSON."""

    settings: RunSettings
    feature: str
    title: str
    row: str  # the feature's id as the index writes it
    peers: int = 1  # how many features may be calling the agent at once
    prepare: bool = False  # stop after the analysis
    requires: tuple[str, ...] = ()  # the features that it depends on
    parents: dict[str, str] = {}  # in a stack: its unlanded ancestors' tested commits, oldest first


class Lead(NamedTuple):
    """A call that has got further than the phase that made it."""

    step: Step  # the furthest that it reached
    attempt: Attempt


class Job:
    """A running feature.

    It owns `work`, and phases change that in memory. Each transaction writes all of it, so a crash loses a whole
    step or none of it. Call `save` before anything slow, and after anything that only another agent call could redo.
    """

    def __init__(self, project: Project, assignment: Assignment, record: FeatureRecord, cancel: Cancellation) -> None:
        self.project = project
        self.config = project.config
        self.repo = project.repo
        self.id = assignment.feature
        self.title = assignment.title
        self.row = assignment.row
        self.peers = assignment.peers
        self.preparing = assignment.prepare
        self.requires = assignment.requires
        self.parents = assignment.parents
        self.cancel = cancel
        self.record = record  # as of the last transaction
        self.work = record.work
        self.folder = project.folder(self.id)
        self.branch = Branch(project, self.id)
        self.workspace = Workspace(project, self.id, self.branch, cancel)
        self.gates = Gates(project, self.id, cancel)
        self.forge = FORGES[self.config.forge](project)
        self.lead: Lead | None = None  # not stored: without it, the phases still judge the evidence
        self._saved = msgspec.to_builtins(self.work)

    @contextmanager
    def transaction(self) -> Iterator[State]:
        """Change the state under its lock, and write the work with it."""
        with self.project.state.edit() as state:
            record = state.record(self.id)
            record.work = self.work
            record.updated_at = now()
            yield state
        self.record = record
        self._saved = msgspec.to_builtins(self.work)

    def save(self) -> None:
        """Write the work, if it has changed."""
        if msgspec.to_builtins(self.work) != self._saved:
            with self.transaction():
                pass

    def emit(self, kind: Kind, message: str, **facts: Unpack[Facts]) -> None:
        self.project.journal.emit(kind, self.id, message, **facts)

    def signal(self, name: Signal, message: str, kind: Kind = "signal", **facts: Unpack[Facts]) -> None:
        """Print a `<phase>` signal, and record it as an event."""
        print(f"<phase>{name}</phase>", flush=True)
        facts["signal"] = name
        self.emit(kind, message, **facts)

    def document(self, name: str, commit: str | None = None) -> str:
        """Read a document of the feature's. One that is missing, or still a blank template, is empty."""
        own = f"{self.folder}/{name}"
        template = f"{self.config.features_dir}/_template/{name}"
        texts = self.repo.documents(commit or self.branch.tip(), own, template)
        text = texts.get(own, "")
        return "" if is_blank(text, texts.get(template)) else text

    def has_code(self) -> bool:
        return self.branch.has_built(self.branch.fork_point())

    def open_tasks(self) -> list[tasks.Task]:
        return tasks.remaining(self.tasks())

    def tasks(self, commit: str | None = None) -> list[tasks.Task]:
        return tasks.parse_tasks(self.document("tasks.md", commit))

    def count_tasks(self) -> None:
        """Update the counts of tasks. One that disappeared, or was made optional, stays in the total, and not done."""
        counted = tasks.counted(self.tasks())
        self.work.tasks_done = sum(task.state == "done" for task in counted)
        self.work.tasks_total = len(counted) + len(tasks.vanished(self.work.planned, counted))

    def status_page(self, old: str | None, phases_complete: int) -> str:
        """status.md with its table of phases brought up to date."""
        states: list[PhaseState] = []
        for number in range(len(PHASES)):
            if number < phases_complete:
                states.append("complete")
            else:
                states.append("active" if number == phases_complete else "pending")
        return update_status(old, self.id, states, date.today())

    def restore_shared_files(self) -> None:
        """Undo the agent's changes to the index and the learnings, and say so."""
        restored = self.branch.restore_shared_files()
        if restored:
            self.emit("warning", f"Undid the agent's change to {', '.join(restored)}, which only ralph edits")
