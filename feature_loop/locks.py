"""Locks between processes."""

from pathlib import Path

from filelock import FileLock

_POLL_SECONDS = 0.003  # most are held for a millisecond or two, far less than the library's 50


def file_lock(path: Path, thread_local: bool = True) -> FileLock:
    return FileLock(path, thread_local=thread_local, poll_interval=_POLL_SECONDS)
