"""A process, known by more than its pid."""

import os
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    import psutil  # slow to import, and not needed while nothing runs


class Process(msgspec.Struct, frozen=True):
    """A pid alone may come to belong to a stranger."""

    pid: int
    started: float  # seconds after boot, which setting the clock does not change

    @classmethod
    def current(cls) -> "Process":
        import psutil

        return cls(os.getpid(), _start_time(psutil.Process()))

    @classmethod
    def from_label(cls, label: str) -> "Process":
        pid, _, started = label.partition(":")
        return cls(int(pid), float(started))

    @property
    def label(self) -> str:
        return f"{self.pid}:{self.started}"

    def find(self) -> "psutil.Process | None":
        import psutil

        try:
            process = psutil.Process(self.pid)
            same = abs(_start_time(process) - self.started) < 0.05
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None


def _start_time(process: "psutil.Process") -> float:
    import psutil

    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
