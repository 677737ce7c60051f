"""What the commands about one feature share."""

from pathlib import Path

from feature_loop.backlog.features import find_id
from feature_loop.git.repo import Repo
from feature_loop.project.project import Project
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.text import command, printable
from orchestrator.board.rows import Row, look, rows_for
from orchestrator.board.scheduler import Policy
from orchestrator.start.load_project import open_project
from orchestrator.views.plain import warn


def find_feature(name: str) -> tuple[Project, Row]:
    """Open the project, and return it with the row of the feature that this name stands for."""
    project = open_project()
    snapshot, state, plan = look(project, Policy(slots=0), warn)
    return project, rows_for([find_id(name, snapshot.features)], snapshot, state, plan)[0]


def find_loop(name: str) -> tuple[Path, LoopState] | None:
    """Return the checkout and the free-standing loop of this name, if there is one."""
    root = Repo.discover(Path.cwd()).root
    return next(((root, state) for state in LoopStore(root).all() if state.loop_id == name.lower()), None)


def confirm(project: Project, row: Row, message: str) -> None:
    """Say what was recorded, and who will act on it."""
    _, state, plan = look(project, Policy(slots=0), warn=lambda _: None)
    runner, taken = state.runner_for(row.id), row.id in plan.taken
    print(printable(message))
    if runner and (taken or runner.single):
        print("The run in progress takes it from here.")
    elif taken:
        print("To carry on: ralph orchestrator")
    else:
        print(f"To carry on: {command('feature', row.id)}")
