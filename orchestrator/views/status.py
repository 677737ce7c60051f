"""`ralph status`, in its three forms."""

import os
import shutil
import sys
import time
from typing import Any

import typer
from msgspec.structs import replace

from feature_loop.backlog.features import find_id
from feature_loop.project.project import Project
from feature_loop.store.loop_state import LoopStore
from feature_loop.store.state import State
from feature_loop.text import one_line
from orchestrator.board.morning import review_order
from orchestrator.board.rows import Row, damage_warning, look, rows_for, version_warning
from orchestrator.board.scheduler import Policy
from orchestrator.board.snapshot import Watcher
from orchestrator.views.dashboard.reader import BoardReader
from orchestrator.views.dashboard.view import has_screen
from orchestrator.views.json import show, status_document
from orchestrator.views.loops import describe_named
from orchestrator.views.plain import cost_remark, explain, morning_order, not_in_order, warn
from orchestrator.views.table import feature_table

_WATCH_SECONDS = 0.5


def show_json(project: Project, name: str | None) -> None:
    state, rows = _read(project, name)
    document: dict[str, Any] = status_document(state, rows)
    for feature, words in project.state.unknown_words().items():
        document["features"].get(feature, {}).update(words)
    if name is None:  # the lists outlast a feature's row
        for key, names in (("completed", state.completed), ("failed", state.failed)):
            document[key] = [*(other for other in names if other not in document["features"]), *document[key]]
    show(document)


def show_once(project: Project, name: str | None) -> None:
    """Print the table of features, or describe the one loop that is named."""
    loop = describe_named(project.root, name) if name else None
    print(loop or _page(project, *_read(project, name)))


def watch(project: Project, name: str | None) -> None:
    """Open the dashboard or, with no screen, print the page each time it changes."""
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

    loops = [loop.loop_id for loop in LoopStore(project.root).all()]
    if name and name.lower() in loops:
        names = [name.lower()]
    elif name or not loops:  # a wrong name, or no backlog, is an error and not an empty screen
        rows = _read(project, name)[1]
        names = [rows[0].id] if name else []
    else:
        names = []
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # textual draws on stderr
    return Dashboard(project, BoardReader(project, names or None)).show()


def _read(project: Project, name: str | None) -> tuple[State, list[Row]]:
    if damage := damage_warning(project):
        warn(damage)
    snapshot, state, plan = look(project, Policy(slots=0), warn)
    names = [find_id(name, snapshot.features)] if name else list(snapshot.features)
    return state, rows_for(names, snapshot, state, plan)


def _page(project: Project, state: State, rows: list[Row]) -> str:
    done = sum(row.standing.status == "complete" for row in rows)
    cost = cost_remark(rows)
    heading = f"{done} of {len(rows)} complete on {one_line(project.base)}; {_activity(project, state)}.{cost}"
    unknown = project.state.unknown_words()
    rows = [_in_newer_words(row, unknown[row.id]) if row.id in unknown else row for row in rows]
    reviews = review_order(project, rows)
    notes = [explain(row) for row in not_in_order(rows, reviews) if row.standing.reason or row.record.notes]
    if newer := version_warning(project, state):
        notes.append(newer)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None  # nothing is cut short for grep
    colour = bool(width) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    table = feature_table(rows, width, colour, ascii_only="utf" not in str(sys.stdout.encoding).lower())
    # The terminal wraps the notes: a line break inside a command would make two commands of it when pasted.
    parts = ([heading], table, notes, morning_order(reviews) if reviews else [])
    return "\n\n".join("\n".join(part) for part in parts if part)


def _activity(project: Project, state: State) -> str:
    pids = ", ".join(str(runner.process.pid) for runner in state.runners)
    running = [f"ralph is running (pid {pids})"] if pids else []
    running += [f"the loop {loop.loop_id} is running" for loop in LoopStore(project.root).all() if loop.alive]
    return "; ".join(running) or "ralph is not running"


def _in_newer_words(row: Row, words: dict[str, str]) -> Row:
    """Put a newer ralph's words into the row's reason, and draw no phase in place of an unknown one."""
    said = ", ".join(f"{key} `{word}`" for key, word in words.items())
    standing = replace(row.standing, reason=f"A newer ralph gives it {said}. {row.standing.reason or ''}")
    record = replace(row.record, started_at=None) if "phase" in words else row.record
    return replace(row, standing=standing, record=record)
