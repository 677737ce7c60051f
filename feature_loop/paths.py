"""Where ralph keeps its own files, and the locks that guard them."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from filelock import FileLock

TEMPLATES = Path(__file__).with_name("templates")

# From the root of the checkout.
OWN_PROMPTS = ".ralph/templates"
LOGS = ".ralph/logs"
LOOPS = ".ralph/loops"

_POLL_SECONDS = 0.003  # most locks are held for a millisecond or two, and the library would wait 50
_OPEN_ATTEMPTS = 20


def durable_folder(root: Path) -> Path:
    """Return the checkout's own folder in its git directory, which neither `git clean` nor a container reaches."""
    git_dir = root / ".git"
    if git_dir.is_file():  # a linked worktree, or a submodule
        pointer = os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
        git_dir = (root / pointer).resolve()
    return git_dir / "ralph" / "checkout"


def conversation_file(root: Path, feature: str) -> Path:
    """Return where a feature's builder's conversation is kept between calls."""
    return conversations_folder(root) / feature


def conversations_folder(root: Path) -> Path:
    return durable_folder(root) / "conversations"


def read_if_there(path: Path) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def open_with_folder(path: Path, mode: Literal["wb", "ab"]) -> BinaryIO:
    """Open a file to write, and make its folder, which a `git clean` may remove again at any instant."""
    for _ in range(_OPEN_ATTEMPTS):
        with suppress(FileNotFoundError):
            return path.open(mode)
        with suppress(FileNotFoundError, FileExistsError):
            path.parent.mkdir(parents=True)
    return path.open(mode)


def file_lock(path: Path, thread_local: bool = True) -> FileLock:
    """Return a lock between processes, not yet taken."""
    return FileLock(path, thread_local=thread_local, poll_interval=_POLL_SECONDS)
