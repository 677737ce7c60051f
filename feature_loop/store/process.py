"""A process, known by more than its pid."""

import os

import msgspec
import psutil


class Process(msgspec.Struct, frozen=True):
    """A pid alone may come to belong to a stranger."""

    pid: int
    started: float  # seconds after boot, which setting the clock does not change

    @classmethod
    def current(cls) -> "Process":
        return cls(os.getpid(), _start_time(psutil.Process()))

    def find(self) -> psutil.Process | None:
        try:
            process = psutil.Process(self.pid)
            same = abs(_start_time(process) - self.started) < 0.05
            return process if same and process.status() != psutil.STATUS_ZOMBIE else None
        except psutil.Error:
            return None


def _start_time(process: psutil.Process) -> float:
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
