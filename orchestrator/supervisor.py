"""Starts, watches and stops the feature-loop subprocesses."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterable

import msgspec
import psutil

from feature_loop.assignment import Assignment
from feature_loop.store.logs import LOOP_LOG
from orchestrator.nursery import nursery

_STOP_SECONDS = 30  # a loop saves its work first, which in a large repository takes a moment


class Child:
    """Its socket stays open for its life: when that ends, the loop knows that this process has."""

    def __init__(self, assignment: Assignment, wake: Callable[[], None]) -> None:
        self.code: int | None = None
        self._process: psutil.Process | None = None
        self._stopping = False
        folder = assignment.project.logs(assignment.feature).folder
        folder.mkdir(parents=True, exist_ok=True)
        line, theirs = socket.socketpair()
        with theirs, (folder / LOOP_LOG).open("ab") as log, contextlib.suppress(ConnectionError):
            nursery().request(theirs, log.fileno())
        self._thread = threading.Thread(
            target=self._attend, args=[line, msgspec.json.encode(assignment), wake], daemon=True
        )
        self._thread.start()

    def ask_to_stop(self) -> None:
        self._stopping = True
        if self._process:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.terminate()

    def wait_or_kill(self) -> None:
        self._thread.join(_STOP_SECONDS)
        if self._thread.is_alive() and self._process:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.kill()
            self._thread.join()

    def _attend(self, line: socket.socket, assignment: bytes, wake: Callable[[], None]) -> None:
        code = 1  # unless it starts
        with line, line.makefile("rb") as reader, contextlib.suppress(ConnectionError):
            line.sendall(assignment + b"\n")
            if pid := reader.readline():
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._process = psutil.Process(int(pid))
                if self._stopping:
                    self.ask_to_stop()
                code = int(reader.readline() or 0)  # with the nursery dead, only its record can say how it ended
        self.code = code
        wake()


class Supervisor:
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
        self.ask_to_stop(self.children)
        for child in self.children.values():
            child.wait_or_kill()
        self.children.clear()
