"""Starts, watches and stops the feature-loop subprocesses."""

import contextlib
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable

import msgspec

from feature_loop.assignment import Assignment
from feature_loop.store.logs import LOOP_LOG

# Without -P, a folder of the user's named like one of ralph's imports would replace it.
_COMMAND = [sys.executable, "-P", "-m", "feature_loop"]
_STOP_SECONDS = 30  # a loop saves its work first, which in a large repository takes a moment


class Child:
    """One feature loop's process. Its stdin stays open, so that it can tell when the orchestrator has died."""

    def __init__(self, assignment: Assignment, wake: Callable[[], None]) -> None:
        self.code: int | None = None  # set when it has ended
        self._stopping = False
        folder = assignment.project.logs(assignment.feature).folder
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / LOOP_LOG).open("ab") as log:
            self._process = subprocess.Popen(
                _COMMAND,
                cwd=assignment.project.root,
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

    def __init__(self, wake: Callable[[], None]) -> None:
        self.children: dict[str, Child] = {}
        self._wake = wake

    def start(self, assignment: Assignment) -> None:
        self.children[assignment.feature] = Child(assignment, self._wake)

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
