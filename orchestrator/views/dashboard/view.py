"""A run's end of the dashboard: starts its process, and takes the terminal back when that ends, however it does."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import termios
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec

from feature_loop.errors import ExitCode
from feature_loop.events import Event
from feature_loop.project.project import Project, RunSettings
from feature_loop.text import one_line
from orchestrator.board.rows import Row
from orchestrator.views.plain import PlainView

_ROUTINE = ("agent", "call", "signal", "started", "gate")
_RETOLD_EVENTS = 40
_RETOLD_QUESTION = 100  # characters
_CLOSING_SECONDS = 5
# Undoes the keyboard protocol, the other screen, the hidden cursor, focus, paste and size reports, and no wrapping.
_RESET = "\x1b[<u\x1b[?1049l\x1b[?25h\x1b[?1004l\x1b[?2004l\x1b[?2048l\x1b[?7h\x1b[0m"


@dataclass(frozen=True)
class Subject:
    """All that the dashboard is told: one line on a pipe, which then stays open for as long as it is wanted."""

    settings: RunSettings
    names: list[str]
    preparing: bool


def is_notable(event: Event) -> bool:
    return event.type not in _ROUTINE


def has_screen() -> bool:
    """Return whether a dashboard can be shown. A background job would be suspended once it touched the keyboard."""
    try:
        in_foreground = os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False
    return in_foreground and sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb"


class DashboardView(PlainView):
    """Plain lines before and after the dashboard. What was notable meanwhile is then retold, for the scrollback."""

    def __init__(self, rerun: str, project: Project, names: Sequence[str], preparing: bool) -> None:
        super().__init__(project, rerun, verbose=False)
        self._activity = project.journal.activity
        self._subject = Subject(project.settings, list(names), preparing)
        self._lock = threading.RLock()
        self._held: deque[Event] = deque(maxlen=_RETOLD_EVENTS)
        self._left_out = 0
        self._showing = self._closing = False
        self._pipe: io.FileIO | None = None

    def __enter__(self) -> Self:
        if not has_screen():  # it was sent to the background while the image was built
            return self
        self._modes = termios.tcgetattr(sys.stdin)
        theirs, ours = os.pipe()
        # It inherits the mask. Until it has the keyboard, Ctrl-C is a signal, and meant for this process only.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            command = [sys.executable, "-P", "-m", "orchestrator.views.dashboard", str(theirs)]
            self._child = subprocess.Popen(command, stderr=sys.stdout, pass_fds=[theirs])  # textual draws on stderr
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(theirs)
        self._pipe, self._showing = os.fdopen(ours, "wb", buffering=0), True
        with contextlib.suppress(BrokenPipeError):
            self._pipe.write(msgspec.json.encode(self._subject) + b"\n")
        self._attendant = threading.Thread(target=self._attend, daemon=True)
        self._attendant.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._pipe:
            self._closing = True
            self._pipe.close()
            self._attendant.join(_CLOSING_SECONDS)
            self._child.kill()
            self._attendant.join()

    def event(self, event: Event) -> None:
        with self._lock:
            if not self._showing:
                super().event(event)
            elif is_notable(event):
                if len(self._held) == _RETOLD_EVENTS:
                    self._left_out += 1
                if event.type == "waiting" and event.signal:  # a question, which is put in full afterwards
                    event = msgspec.structs.replace(event, message=one_line(event.message, _RETOLD_QUESTION))
                self._held.append(event)

    def update(self, rows: list[Row]) -> None:
        with self._lock:
            if not self._showing:
                super().update(rows)

    def _attend(self) -> None:
        code = self._child.wait()
        if code == ExitCode.INTERRUPTED:
            os.kill(os.getpid(), signal.SIGINT)
        with self._lock, contextlib.suppress(OSError, termios.error):  # the terminal may be gone
            self._showing = False
            if code < 0:  # killed, so it has put nothing back
                print(_RESET, end="", flush=True)
                termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, self._modes)
            if self._left_out:
                print(f"… {self._left_out} earlier events are in {self._activity.name}")
            for event in self._held:
                super().event(event)
            if code == ExitCode.INTERRUPTED:
                print("Stopping. The work is kept.", flush=True)
            elif not self._closing:
                what = "The dashboard failed, but the run" if code else "The run"
                print(f"{what} goes on. Ctrl-C stops it; `ralph status --watch` shows it.", flush=True)
