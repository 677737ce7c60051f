"""One feature at work: what the orchestrator assigns, and what every phase has at hand."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from typing import Literal

from feature_loop.backlog import tasks
from feature_loop.backlog.documents import is_blank
from feature_loop.backlog.status import update_status
from feature_loop.checks.gates import Gates
from feature_loop.engine.signals import Signal
from feature_loop.events import Kind
from feature_loop.forges import FORGES
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.project.workspace import Workspace
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.record import PHASES, FeatureRecord, Phase


@dataclass(frozen=True)
class Assignment:
    project: Project
    feature: str
    title: str
    row: str  # the feature's id as the index writes it
    peers: int = 1  # how many features may be calling the agent at once
    prepare: bool = False  # stop after the analysis


class Job:
    def __init__(self, assignment: Assignment, cancel: Cancellation) -> None:
        self.project = project = assignment.project
        self.id, self.title, self.row = assignment.feature, assignment.title, assignment.row
        self.config, self.repo, self.cancel = project.config, project.repo, cancel
        self.peers, self.preparing = assignment.peers, assignment.prepare
        self.folder = project.folder(self.id)
        self.branch = Branch(project, self.id)
        self.workspace = Workspace(project, self.id, self.branch, cancel)
        self.gates = Gates(project, self.id, cancel)
        self.forge = FORGES[self.config.forge](project)

    @property
    def record(self) -> FeatureRecord:
        return self.project.state.read_feature(self.id)

    def edit(self) -> AbstractContextManager[FeatureRecord]:
        return self.project.state.edit_feature(self.id)

    def emit(self, kind: Kind, message: str) -> None:
        self.project.journal.emit(kind, self.id, message)

    def signal(self, signal: Signal, message: str) -> None:
        print(f"<phase>{signal}</phase>", flush=True)
        self.project.journal.emit("signal", self.id, message, signal)

    def document(self, name: str) -> str:
        """A document of the feature's. One that is missing, or still a blank template, is empty."""
        own, template = f"{self.folder}/{name}", f"{self.config.features_dir}/_template/{name}"
        texts = self.repo.documents(self.branch.tip(), own, template)
        return "" if is_blank(texts.get(own, ""), texts.get(template)) else texts[own]

    def tasks(self) -> list[tasks.Task]:
        return tasks.parse_tasks(self.document("tasks.md"))

    def count_tasks(self) -> None:
        """A task that disappeared, or was made optional, still counts toward the total, and never as done."""
        counted = tasks.counted(self.tasks())
        with self.edit() as record:
            record.tasks_done = sum(task.state == "done" for task in counted)
            record.tasks_total = len(counted) + len(tasks.vanished(record.planned, counted))

    def status_page(self, old: str | None, phases_complete: int) -> str:
        states: list[Literal["pending", "active", "complete"]] = [
            "complete" if number < phases_complete else "active" if number == phases_complete else "pending"
            for number in range(len(PHASES))
        ]
        return update_status(old, self.id, states, date.today())

    def keep_status_true(self, phase: Phase) -> None:
        old = self.branch.read("status.md")
        if (new := self.status_page(old, PHASES.index(phase))) != old:
            self.branch.write({"status.md": new}, f"begin the {phase} phase")

    def restore_shared_files(self) -> None:
        if restored := self.branch.restore_shared_files():
            self.emit("warning", f"Undid the agent's change to {', '.join(restored)}, which only ralph edits")
