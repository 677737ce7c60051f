"""Holds a run at its telling moments, so that the user's actions fall inside calls, gates and landings."""

import contextlib
import fcntl
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tests.support.shop import Shop

_MOMENT = """#!/bin/sh
: >"$OUT/moments/$1.$$"
while [ -e "$OUT/moments/$1.$$" ]; do sleep 0.03; done
"""
# A landing is held after ralph has made its checks, and before git moves the checkout.
_GIT = """#!/bin/sh
case " $* " in
*" --batch"*) exec {git} "$@" ;;
*" --ff-only "*) "$OUT/moment" landing ;;
esac
exec 9<"$OUT/git.lock"
flock -s 9
exec {git} "$@"
"""
_CLAUDE = """#!/bin/sh
exec 8<"$OUT/call.lock"
flock -s 8
"""


class Moments:
    """Puts a `git` and a `claude` on the project's PATH that the user can take turns with."""

    def __init__(self, shop: Shop) -> None:
        self._out = out = shop.out
        self.command = shlex.quote(str(out / "moment"))  # give it a word for the moment; it returns once released
        (out / "moments").mkdir()
        (out / "git.lock").touch()
        (out / "call.lock").touch()
        agent = (out / "claude").read_text().partition("\n")[2]
        self._install("moment", _MOMENT)
        self._install("git", _GIT.format(git=shlex.quote(str(shutil.which("git")))))
        self._install("claude", _CLAUDE + agent)

    def waiting(self) -> list[Path]:
        """Lists the moments at which something is held. Each is a file, whose stem says what it is."""
        return sorted((self._out / "moments").iterdir())

    def release_all(self) -> None:
        for moment in self.waiting():
            moment.unlink()

    @contextlib.contextmanager
    def between_git_commands(self) -> Iterator[None]:
        """Waits for the git commands of ralph and the agent to end, and keeps new ones waiting."""
        with (self._out / "git.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def between_calls(self) -> IO[str] | None:
        """Keeps new calls waiting until the returned file is closed. Returns None while a call is under way."""
        lock = (self._out / "call.lock").open()
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock

    def _install(self, name: str, script: str) -> None:
        (self._out / name).write_text(script.replace('"$OUT/', shlex.quote(str(self._out)) + '"/'))
        (self._out / name).chmod(0o755)
