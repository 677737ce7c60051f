"""Ends runs and feature loops from outside. Only a process known by its pid and start time is ever signalled."""

import contextlib
import time
from pathlib import Path

import psutil

from feature_loop.errors import UsageError
from feature_loop.project import Project
from feature_loop.repo import Repo
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.store.process import Process
from feature_loop.store.record import STOPPED
from feature_loop.store.state_file import StateFile

_PATIENCE_SECONDS = 40


def stop_all() -> bool:
    """Whether anything was running. It needs only the state file, so a broken ralph.yaml cannot prevent it."""
    file = StateFile(root := Repo.discover(Path.cwd()).root)
    free_standing = [state.process for state in LoopStore(root).all() if state.process]
    runners = _end([*(runner.process for runner in file.read().runners), *free_standing])
    loops = _end([record.process for record in file.read().features.values() if record.process])
    return runners or loops


def stop_loop(state: LoopState) -> bool:
    return _end([state.process] if state.process else [])


def stop_feature(project: Project, feature: str) -> bool:
    """Whether it was running, or was going to."""
    state = project.state.read()
    state.forget_the_dead()
    if not state.runner_for(feature) and not state.record(feature).alive:
        return False
    with project.state.edit() as state:
        record = state.record(feature)
        process = record.process
        if record.being_landed:
            raise UsageError(f"{feature} is being landed, so it is too late for that. See: ralph status {feature}")
        if not record.alive:
            if record.status not in ("pending", "waiting", "running") or record.waiting_for == "approval":
                return False
            state.dequeue(feature)
            record.settle("stopped", reason=STOPPED)
            project.journal.emit("paused", feature, STOPPED)
    if process and _end([process]):
        stop_feature(project, feature)  # it may have reached the queue just before the signal
    return True


def _end(processes: list[Process]) -> bool:
    living = [found for process in processes if (found := process.find())]
    for process in living:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
            process.resume()  # after Ctrl-Z it would never see the signal
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while remaining := [found for process in processes if (found := process.find())]:
        if time.monotonic() > give_up:
            with contextlib.suppress(psutil.NoSuchProcess):
                remaining[0].kill()
        time.sleep(0.02)
    return bool(living)
