"""`ralph status`, in its three forms."""

import os
import shutil
import sys
import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from feature_loop.backlog.features import find_id
from feature_loop.paths import LOOPS
from feature_loop.project.project import Project
from feature_loop.store.state import SCHEMA_VERSION, State
from feature_loop.text import dollars, one_line
from orchestrator.board.rows import Row, look, rows_for, total_cost
from orchestrator.board.scheduler import Policy
from orchestrator.board.snapshot import Watcher
from orchestrator.views.json import show, status_document
from orchestrator.views.plain import explain, warn
from orchestrator.views.table import feature_table

if TYPE_CHECKING:
    from feature_loop.store.loop_state import LoopState

_WATCH_SECONDS = 0.5


def show_json(project: Project, name: str | None) -> None:
    state, lines = _read(project, name)
    document: dict[str, Any] = status_document(state, lines)
    for feature, words in project.state.unknown_words().items():
        document["features"].get(feature, {}).update(words)
    if name is None:  # the lists outlast a feature's row
        for key, names in (("completed", state.completed), ("failed", state.failed)):
            document[key] = [*(other for other in names if other not in document["features"]), *document[key]]
    show(document)


def show_once(project: Project, name: str | None) -> None:
    print(_page(project, *_read(project, name)))


def watch(project: Project, name: str | None) -> None:
    import typer

    from orchestrator.views.dashboard.view import has_screen

    if has_screen():
        raise typer.Exit(_show_dashboard(project, name))
    watcher, shown = Watcher(project), ""
    while True:
        if watcher.state_or_base_changed() or watcher.checkout_due():
            earlier, shown = shown, _page(project, *_read(project, name))
            if shown != earlier:
                print(shown, end="\n\n", flush=True)
        time.sleep(_WATCH_SECONDS)


def _show_dashboard(project: Project, name: str | None) -> int:
    from orchestrator.views.dashboard.app import Dashboard
    from orchestrator.views.dashboard.board import Board

    loops = [loop.loop_id for loop in _loops(project)]
    if name and name.lower() in loops:
        names = [name.lower()]
    elif name or not loops:  # a wrong name, or no backlog, is an error and not an empty screen
        lines = _read(project, name)[1]
        names = [lines[0].id] if name else []
    else:
        names = []
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # textual draws on stderr
    return Dashboard(project, Board(project, names or None)).show()


def _read(project: Project, name: str | None) -> tuple[State, list[Row]]:
    if damage := project.state.damage():
        warn(f"{project.state.path.name} is damaged ({one_line(damage)}). The next run rebuilds it from git.")
    snapshot, state, plan = look(project, Policy(slots=0), warn)
    names = [find_id(name, snapshot.features)] if name else list(snapshot.features)
    return state, rows_for(names, snapshot, state, plan)


def _page(project: Project, state: State, lines: list[Row]) -> str:
    done = sum(line.standing.status == "complete" for line in lines)
    cost = f" Cost: {dollars(total_cost(lines))}." if any(line.record.calls for line in lines) else ""
    heading = f"{done} of {len(lines)} complete on {one_line(project.base)}; {_activity(project, state)}.{cost}"
    unknown = project.state.unknown_words()
    lines = [_in_newer_words(line, unknown[line.id]) if line.id in unknown else line for line in lines]
    notes = [explain(line) for line in lines if line.standing.reason]
    if state.schema_version > SCHEMA_VERSION:
        notes.append(f"{project.state.path.name} is from a newer ralph, so this may be incomplete. Upgrade ralph.")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None  # nothing is cut short for grep
    colour = bool(width) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    table = feature_table(lines, width, colour, ascii_only="utf" not in str(sys.stdout.encoding).lower())
    # The terminal wraps the notes: a line break inside a command would make two commands of it when pasted.
    return "\n\n".join("\n".join(rows) for rows in ([heading], table, notes) if rows)


def _activity(project: Project, state: State) -> str:
    pids = ", ".join(str(runner.process.pid) for runner in state.runners)
    running = [f"ralph is running (pid {pids})"] if pids else []
    if (project.root / LOOPS).is_dir():
        running += [f"the loop {loop.loop_id} is running" for loop in _loops(project) if loop.alive]
    return "; ".join(running) or "ralph is not running"


def _loops(project: Project) -> list["LoopState"]:
    from feature_loop.store.loop_state import LoopStore

    return LoopStore(project.root).all()


def _in_newer_words(line: Row, words: dict[str, str]) -> Row:
    """The table has no place for them, so they go into the reason; and no phase is drawn in place of an unknown one."""
    said = ", ".join(f"{key} `{word}`" for key, word in words.items())
    standing = replace(line.standing, reason=f"A newer ralph gives it {said}. {line.standing.reason or ''}")
    record = replace(line.record, started_at=None) if "phase" in words else line.record
    return replace(line, standing=standing, record=record)
