"""Ends every process that a host sandbox started, even one that detached, and even if ralph itself is killed."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

MARK = "RALPH_SANDBOX"  # inherited by everything that a sandbox starts
_PATIENCE_SECONDS = 5
_WAIT = 'last=; while read -r line; do [ "$line" != released ] || exit 0; last=$line; done; exec "$@" $last'


def reap(mark: str, session: int | None = None) -> None:
    """Kill every process that carries this mark or is in this session, with its descendants.

    The session finds those whose mark cannot be read: macOS withholds the environment of its own programs.
    """
    give_up = time.monotonic() + _PATIENCE_SECONDS
    # A process may fork while its parent is being killed, so look until nothing is left.
    while time.monotonic() < give_up:
        marked = [pid for pid in psutil.pids() if _carries(pid, mark) or _lives_in(pid, session)]
        if not marked:
            return
        for pid in marked:
            _kill_family(pid)
        time.sleep(0.005)


def _kill_family(pid: int) -> None:
    family = []
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        family.append(process)
        family += process.children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()


def _carries(pid: int, mark: str) -> bool:
    try:
        if psutil.LINUX:  # asked of every process after every call, and psutil takes five times as long
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                return f"{MARK}={mark}".encode() in file.read().split(b"\0")
        return psutil.Process(pid).environ().get(MARK) == mark
    except (psutil.Error, OSError):
        return False


def _lives_in(pid: int, session: int | None) -> bool:
    try:
        return bool(session) and os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):
        return False


class Lifeline:
    """Runs a module that cleans up if this process dies. It is a shell that waits on a pipe from here."""

    def __init__(self, module: str, *args: str) -> None:
        self._shell = subprocess.Popen(
            ["sh", "-c", _WAIT, "ralph-lifeline", sys.executable, "-P", "-m", module, *args],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def pass_on(self, word: str) -> None:
        """Give the module one more argument, in place of any given before. An empty word gives none."""
        assert self._shell.stdin
        with contextlib.suppress(BrokenPipeError):  # someone has killed the shell
            self._shell.stdin.write(f"{word}\n".encode())

    def release(self) -> None:
        """End the shell without cleaning up."""
        self._shell.communicate(b"released\n")


if __name__ == "__main__":
    reap(sys.argv[1], *map(int, sys.argv[2:]))
