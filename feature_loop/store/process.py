"""A process, known by more than its pid."""

import os

import msgspec
import psutil


class Process(msgspec.Struct, frozen=True):
    """A pid with its start time, since a pid alone may come to belong to a stranger."""

    pid: int
    started: float  # as the kernel recorded it: seconds after boot on Linux, and after 1970 on macOS

    @classmethod
    def current(cls) -> "Process":
        return cls(os.getpid(), _start_time(psutil.Process()))

    @classmethod
    def from_label(cls, label: str) -> "Process":
        pid, _, started = label.partition(":")
        return cls(int(pid), float(started))

    @property
    def label(self) -> str:
        """The process as one word, which `from_label` reads back."""
        return f"{self.pid}:{self.started}"

    def find(self) -> psutil.Process | None:
        """Return the live process, or None if it has ended."""
        try:
            process = psutil.Process(self.pid)
            same = abs(_start_time(process) - self.started) < 0.05
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None


def _start_time(process: psutil.Process) -> float:
    """Return the start time by which psutil itself tells processes apart.

    The public `create_time` moves when the clock is set, and a live process would then be taken for a stranger.
    """
    return float(process._proc.create_time(monotonic=True))  # type: ignore[attr-defined]
