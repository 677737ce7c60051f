"""Files that outlast `git clean`: each is in the checkout, for people, and has a copy under the git directory."""

import os
import time
from contextlib import suppress
from pathlib import Path

from feature_loop.errors import RalphError
from feature_loop.paths import durable_folder, open_with_folder, read_if_there


class DurableFile:
    """An ignored file of the checkout's, and its copy.

    The copy is no hard link, since an editor or `cp` that wrote over the file would then write over both.
    """

    def __init__(self, root: Path, name: str, draft: str | None = None) -> None:
        self.path = root / name
        self.copy = durable_folder(root) / name.removeprefix(".ralph/")
        self._draft = root / (draft or f"{name}.tmp")

    def read(self) -> bytes | None:
        """Return the file's content, or the copy's if the file is gone."""
        content = read_if_there(self.path)
        return read_if_there(self.copy) if content is None else content

    def holds(self, content: bytes) -> bool:
        """Whether the file and its copy both have this content."""
        return read_if_there(self.path) == content == read_if_there(self.copy)

    def write(self, content: bytes) -> None:
        """Replace both. Only the copy is synced: it stands in for a file that a power cut has damaged."""
        replace_file(self.path, content, self._draft, sync=False)
        replace_file(self.copy, content, self.copy.with_suffix(".tmp"))


def next_revision(revision: int) -> int:
    """Number the next write of a file. It follows the clock, so it also outranks copies from before a fresh start."""
    return max(revision + 1, time.time_ns() // 1_000_000)


def replace_file(path: Path, content: bytes, draft: Path, sync: bool = True) -> None:
    """Replace a file whole or not at all, by renaming a draft."""
    try:
        while not _try_replace(path, content, draft, sync):
            pass
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise RalphError(
            f"Could not write {path}: {error.strerror}. The earlier state is intact. "
            "Check the disk's free space, and run the same command again."
        ) from error


def _try_replace(path: Path, content: bytes, draft: Path, sync: bool) -> bool:
    """Return False if the draft was removed before it could be renamed."""
    with open_with_folder(draft, "wb") as file:
        file.write(content)
        file.flush()
        if sync:
            os.fsync(file.fileno())
    try:
        draft.replace(path)
    except FileNotFoundError:
        if draft.exists():
            raise
        return False
    return True
