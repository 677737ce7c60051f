"""From a loop's command line to its exit code."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import typer
from filelock import Timeout

from feature_loop.agents.base import Request
from feature_loop.config import load_config
from feature_loop.errors import ExitCode, UsageError
from feature_loop.events import Event
from feature_loop.loops import kinds, reflect
from feature_loop.loops.loop import Loop
from feature_loop.project import Project
from feature_loop.repo import Repo
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.journal import Follower
from feature_loop.store.loop_state import Kind, LoopState, LoopStore
from feature_loop.text import one_line
from orchestrator.loops import history, requests
from orchestrator.preflight import check_prerequisites, prepare_sandbox
from orchestrator.presence import kept_awake, stopped_by_signals
from orchestrator.views.base import View
from orchestrator.views.display import Display, choose_display
from orchestrator.views.plain import warn

_TICK_SECONDS = 0.1


def launch(kind: Kind, flags: dict[str, Any], task: str | None = None, file: Path | None = None) -> ExitCode:
    repo = Repo.discover(Path.cwd())
    config, store = load_config(repo.root), LoopStore(repo.root)
    loops, carry_on, output_format = store.all(warn), flags.pop("carry_on", False), flags.pop("output_format")
    if carry_on:
        state = requests.unfinished(kind, loops, repo, task, file)
        state.sandbox = state.sandbox or state.config.sandbox  # an older ralph kept only the flag
        requests.refuse_to_move(state, flags)
    else:
        state = requests.fresh(kind, store.new_name(), repo, task, file)
    state.config = settings = requests.settings_for(kind, config, flags, state.config if carry_on else None)
    display = choose_display(settings.verbose, settings.quiet, settings.json, output_format)
    config = requests.config_for(config, settings)
    requests.keep_to_its_sandbox(state, config.sandbox.kind)
    hooks = requests.hooks_for(repo.root, state, config.agent.name)
    if not settings.reset_circuit:
        requests.refuse_while_tripped(state, loops)
    project = Project(str(repo.root), config, config.base or repo.current_branch() or "HEAD")
    if kind == "reflect" and not reflect.last_run(project):
        raise UsageError("Nothing has run here yet, so there is nothing to reflect on.")
    if not state.branch and kind != "reflect":
        _mind_the_others(state, loops, display, may_move=not carry_on)
    if not carry_on:
        requests.choose_start(repo, config, state)
    if not state.branch:
        project.backend.check_in_place()
    check_prerequisites(project, with_worktrees=bool(state.branch))
    # What the agent would refuse is said now, before the loop is recorded.
    project.agent.invocation(Request(contained=project.backend.contained, skip_permissions=settings.skip_permissions))
    view = display.view(project, [state.loop_id])
    project = prepare_sandbox(project, lambda message: view.event(Event(type="info", message=one_line(message))))
    project.hide_own_files()
    try:
        claim = project.lock(f"loop-{state.loop_id}").acquire(blocking=False)
    except Timeout as error:
        raise UsageError(f"{state.loop_id} is running already. See `ralph loop status`.") from error
    with claim:
        if settings.reset_circuit:
            history.close_breakers(store, requests.same_work(state, loops))
        code = _run(Loop(_on_its_branch(project, state), state, hooks, Cancellation()), view)
    history.finish(state, code, display)
    return code


def _mind_the_others(state: LoopState, loops: list[LoopState], display: Display, may_move: bool) -> None:
    busy = [other.loop_id for other in loops if other.alive and not other.branch and other.kind != "reflect"]
    if not busy or state.config.worktree or state.config.branch:
        return
    warn(f"The loop {', '.join(busy)} is already changing these files. With --worktree, this one would have its own.")
    choices = ["worktree", "go on", "abort"][not may_move :]
    while display.interactive:
        answer = str(typer.prompt(f"What now? ({', '.join(choices)})", default=choices[0])).strip().lower()
        choice = next((choice for choice in choices if answer and choice.startswith(answer)), None)
        if choice == "abort":
            raise typer.Abort
        if choice:
            state.config = msgspec.structs.replace(state.config, worktree=choice == "worktree")
            return


def _on_its_branch(project: Project, state: LoopState) -> Project:
    if not state.branch:
        return project
    if not project.repo.tip(state.branch):
        if state.calls:
            raise UsageError(
                f"The branch {state.branch} is gone, so {state.loop_id} cannot carry on. Start a new loop."
            )
        project.repo.swap_ref(f"refs/heads/{state.branch}", None, state.first_snapshot or "")
    return replace(project, base=state.branch)


def _run(loop: Loop, view: View) -> ExitCode:
    """The loop has a thread of its own, so that this one can take signals and show events."""
    events = Follower(loop.project.journal)
    with stopped_by_signals(loop.cancel, lambda: None), kept_awake(), view, ThreadPoolExecutor(1) as worker:
        ending, over = worker.submit(kinds.run, loop), False
        try:
            while not over:
                over = bool(wait([ending], _TICK_SECONDS).done)
                for event in events.new_events():
                    if event.feature == loop.name:
                        view.event(event)
                view.update([])
        finally:
            loop.cancel.request()  # the output was closed, say
    return ending.result()
