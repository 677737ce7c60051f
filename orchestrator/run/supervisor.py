"""Starts, watches and stops the feature-loop subprocesses, and clears up after those that were killed."""

import contextlib
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import msgspec
from filelock import Timeout

from feature_loop.errors import RalphError
from feature_loop.feature.job import Assignment
from feature_loop.git import worktrees
from feature_loop.paths import open_with_folder
from feature_loop.project.checkouts import gates_checkout
from feature_loop.project.project import Project
from feature_loop.project.surroundings import check_surroundings
from feature_loop.store import lifecycle
from feature_loop.store.journal import LOOP_LOG

# Without -P, a folder of the user's named like one of ralph's imports would replace it.
_COMMAND = [sys.executable, "-P", "-m", "feature_loop"]
_STOP_SECONDS = 30  # a loop saves its work first, which in a large repository takes a moment
_MAX_CRASHES = 3


class Child:
    """One feature loop's process. Its stdin stays open, so that it can tell when the orchestrator has died."""

    def __init__(self, project: Project, assignment: Assignment, wake: Callable[[], None]) -> None:
        self.code: int | None = None  # set when it has ended
        self._stopping = False
        with open_with_folder(project.logs(assignment.feature).folder / LOOP_LOG, "ab") as log:
            self._process = subprocess.Popen(
                _COMMAND,
                cwd=project.root,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._thread = threading.Thread(target=self._watch, args=[msgspec.json.encode(assignment), wake], daemon=True)
        self._thread.start()

    def ask_to_stop(self) -> None:
        """Tell it to save its work and end."""
        self._stopping = True
        self._process.terminate()

    def wait_or_kill(self) -> None:
        """Wait for it to end, and kill it if that takes too long."""
        self._thread.join(_STOP_SECONDS)
        if self._thread.is_alive():
            self._process.kill()
            self._thread.join()

    def _watch(self, assignment: bytes, wake: Callable[[], None]) -> None:
        """Send the assignment, wait for the process to end, and wake the orchestrator."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(assignment + b"\n")
            stdin.flush()
            self._process.wait()
        code = self._process.wait()
        if self._stopping and code == -signal.SIGTERM:  # it had not yet set its signal handlers: this is no crash
            code = 0
        self.code = code
        wake()


class Supervisor:
    """The feature loops that this run has started, by feature."""

    def __init__(self, project: Project, wake: Callable[[], None]) -> None:
        self._project = project
        self.children: dict[str, Child] = {}
        self._wake = wake

    def start(self, assignment: Assignment) -> None:
        self.children[assignment.feature] = Child(self._project, assignment, self._wake)

    def exited(self) -> dict[str, int]:
        """The exit code of each loop that has ended since the last look."""
        codes = {name: child.code for name, child in self.children.items() if child.code is not None}
        for name in codes:
            del self.children[name]
        return codes

    def ask_to_stop(self, names: Iterable[str]) -> None:
        for name in names:
            self.children[name].ask_to_stop()

    def stop_all(self) -> None:
        """Stop every loop, and wait until all have ended."""
        self.ask_to_stop(self.children)
        for child in self.children.values():
            child.wait_or_kill()
        self.children.clear()


class Crashes:
    """A feature loop that dies is started again, but not for ever."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._counts: Counter[str] = Counter()

    def attend_to(self, exit_codes: Mapping[str, int]) -> None:
        """Count the crashes among these exits."""
        for name, code in exit_codes.items():
            if code != 0 and lifecycle.is_unsettled(self._project.state.read_feature(name)):
                self._note_crash(name, code)

    def _note_crash(self, name: str, code: int) -> None:
        check_surroundings(self._project, name)  # on a full disk, a process cannot even say why it ends
        journal = self._project.journal
        self._counts[name] += 1
        how = f"was killed by signal {-code}" if code < 0 else f"failed (see .ralph/logs/{name}/{LOOP_LOG})"
        if self._counts[name] < _MAX_CRASHES:
            journal.emit("warning", name, f"Its process {how}; starting it again")
            return
        del self._counts[name]
        reason = f"Its process {how}, {_MAX_CRASHES} times. The work is kept."
        with contextlib.suppress(lifecycle.MovedOn), self._project.state.edit() as state:
            lifecycle.crashed(state, name, reason)
            journal.emit("paused", name, reason, cause="failure")


def remove_abandoned_trials(project: Project) -> None:
    """Remove the clean checkouts that a killed run left. This run may never need as many, and so never reuse them."""
    worktrees.follow_move(project.repo, project.worktree("").parent)
    for slot in project.gate_slots():
        # Timeout: a live trial has it. Any other trouble is reported by the trial that next needs the place.
        with contextlib.suppress(Timeout, RalphError, OSError), project.lock(slot).acquire(blocking=False):
            if (path := project.worktree(slot)).is_dir():
                worktrees.ensure(project.repo, path, project.base_tip())  # claims one that was only half made
            gates_checkout(project, int(slot.removeprefix("gates-")), None).sandbox.destroy()
