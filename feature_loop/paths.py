"""Where ralph keeps its own files, and the locks that guard them."""

from pathlib import Path
from typing import TYPE_CHECKING

TEMPLATES = Path(__file__).with_name("templates")

# From the root of the checkout.
OWN_PROMPTS = ".ralph/templates"
LOGS = ".ralph/logs"
LOOPS = ".ralph/loops"


if TYPE_CHECKING:
    from filelock import FileLock

_POLL_SECONDS = 0.003  # most are held for a millisecond or two, far less than the library's 50


def file_lock(path: Path, thread_local: bool = True) -> "FileLock":
    from filelock import FileLock  # slow to import, and a command that only looks takes no lock

    return FileLock(path, thread_local=thread_local, poll_interval=_POLL_SECONDS)
