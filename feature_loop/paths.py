"""Where ralph keeps its own files, and the locks that guard them."""

from pathlib import Path

from filelock import FileLock

TEMPLATES = Path(__file__).with_name("templates")

# From the root of the checkout.
OWN_PROMPTS = ".ralph/templates"
LOGS = ".ralph/logs"
LOOPS = ".ralph/loops"

_POLL_SECONDS = 0.003  # most locks are held for a millisecond or two, and the library would wait 50


def file_lock(path: Path, thread_local: bool = True) -> FileLock:
    """Return a lock between processes, not yet taken."""
    return FileLock(path, thread_local=thread_local, poll_interval=_POLL_SECONDS)
