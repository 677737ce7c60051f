"""What the commands about one feature share."""

from collections.abc import Callable, Sequence
from pathlib import Path

from feature_loop.backlog.features import find_id
from feature_loop.errors import RalphError, UsageError
from feature_loop.git.repo import Repo
from feature_loop.project.project import Project
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.text import command, printable
from orchestrator.board.claims import fetch_for_view
from orchestrator.board.rows import Row, look, rows_for
from orchestrator.board.scheduler import Policy
from orchestrator.start.load_project import open_project
from orchestrator.views.plain import warn


def find_feature(name: str, fetching: bool = False) -> tuple[Project, Row]:
    """Open the project, and return it with the row of the feature that this name stands for."""
    project, rows = find_features([name], fetching)
    return project, rows[0]


def find_features(names: Sequence[str] | None, fetching: bool = False) -> tuple[Project, list[Row]]:
    """Open the project, and return it with a row for each feature named, or for all. Every name must be known."""
    project = open_project()
    if fetching:
        fetch_for_view(project, warn)
    snapshot, state, plan = look(project, Policy(slots=0), warn)
    try:
        ids = [find_id(name, snapshot.features) for name in names] if names else list(snapshot.features)
    except UsageError as error:
        if names and len(names) > 1:
            raise UsageError(f"{error} Nothing was done to any of the features.") from error
        raise
    return project, rows_for(list(dict.fromkeys(ids)), snapshot, state, plan)


def find_afresh(name: str, sandbox: str | None) -> tuple[Project, Row]:
    """Find a feature for a command that changes the repository: with the forge's newest base, and in this sandbox."""
    project = open_project({"sandbox.kind": sandbox} if sandbox else {}, online=True)
    project.state.refuse_newer()
    fetch_for_view(project, warn)
    snapshot, state, plan = look(project, Policy(slots=0))
    return project, rows_for([find_id(name, snapshot.features)], snapshot, state, plan)[0]


def find_loop(name: str) -> tuple[Path, LoopState] | None:
    """Return the checkout and the free-standing loop of this name, if there is one."""
    root = Repo.discover(Path.cwd()).root
    return next(((root, state) for state in LoopStore(root).all() if state.loop_id == name.lower()), None)


def decide_each(project: Project, rows: list[Row], participle: str, decide: Callable[[Row], str]) -> None:
    """Carry out a decision on each feature that can take it. If any cannot, end by saying which were and were not."""
    done, refused = [], []
    for row in rows:
        try:
            message = decide(row)
        except RalphError as error:
            if len(rows) == 1:
                raise
            warn(str(error))
            refused.append(row.id)
        else:
            print(printable(message), flush=True)
            done.append(row.id)
    _say_who_acts(project, done)
    if refused:
        outcome = f"{participle.capitalize()}: {', '.join(done) or 'none'}."
        raise UsageError(f"{outcome} Not {participle}: {', '.join(refused)}.")


def confirm(project: Project, row: Row, message: str) -> None:
    """Say what was recorded, and who will act on it."""
    print(printable(message))
    _say_who_acts(project, [row.id])


def _say_who_acts(project: Project, features: list[str]) -> None:
    _, state, plan = look(project, Policy(slots=0), warn=lambda _: None)
    lines = []
    for feature in features:
        runner, taken = state.runner_for(feature), feature in plan.taken
        if runner and (taken or runner.single):
            lines.append("The run in progress takes it from here.")
        elif taken:
            lines.append("To carry on: ralph orchestrator")
        else:
            lines.append(f"To carry on: {command('feature', feature)}")
    for line in dict.fromkeys(lines):
        print(line, flush=True)
