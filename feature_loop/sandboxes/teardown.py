"""Runs `teardown` for a checkout on the host that has had `setup`, even if ralph is killed in between.

A record is written before setup, and removed after teardown. Whoever finds one whose process is dead carries it out.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from feature_loop.git.repo import Repo, decode
from feature_loop.paths import file_lock, read_if_there
from feature_loop.sandboxes.reaper import MARK, reap
from feature_loop.store.durable import replace_file
from feature_loop.store.process import Process
from feature_loop.text import one_line

_SECONDS = 120


class Teardown(msgspec.Struct, frozen=True):
    """A teardown that is still to be run."""

    command: str
    checkout: str
    variables: dict[str, str]
    inherited: list[str]  # the names of more, whose values may be secret and so are not written down
    mark: str  # of the processes that setup starts
    owner: Process

    def record(self, file: Path) -> None:
        replace_file(file, msgspec.json.encode(self), file.with_suffix(".draft"))


def record_file(repo: Repo, checkout: Path) -> Path:
    """Return where a checkout's teardown is recorded. It outlasts the worktree, which a person may delete."""
    return _folder(repo) / f"{hashlib.sha256(os.fsencode(checkout)).hexdigest()[:16]}.json"


def abandoned(repo: Repo) -> Iterator[tuple[Path, Teardown]]:
    """List the records whose process is dead."""
    for file in sorted(_folder(repo).glob("*.json")):
        pending = _read(file)
        if pending and not pending.owner.find():
            yield file, pending


def carry_out(file: Path, mark: str | None = None) -> str | None:
    """Run the recorded teardown, if any, and end what setup left running. Returns a warning if it failed.

    With `mark`, a record of any later setup is left alone.
    """
    if not file.exists():
        return None
    with file_lock(file.with_suffix(".lock")):  # whoever comes next waits for the end of it
        pending = _read(file)
        if pending is None or mark not in (None, pending.mark):
            return None
        failure = _run(pending)
        reap(pending.mark)
        file.unlink()
    if failure:
        port = pending.variables.get("RALPH_PORT")
        return f"Teardown in {pending.checkout} {failure}. Remove by hand what setup made with RALPH_PORT={port}."
    return None


def _run(pending: Teardown) -> str | None:
    """Run the command, and say how it failed if it did."""
    env = {name: os.environ[name] for name in pending.inherited if name in os.environ}
    env |= {**pending.variables, MARK: pending.mark}
    with tempfile.TemporaryDirectory(prefix="ralph-") as nowhere, tempfile.TemporaryFile() as output:
        try:
            code = subprocess.call(
                ["sh", "-ec", pending.command],
                cwd=pending.checkout if Path(pending.checkout).is_dir() else nowhere,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # out of the reach of a second Ctrl-C
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"ran past its limit of {_SECONDS} seconds"
        output.seek(0)
        last_line = decode(output.read()).strip().rpartition("\n")[2]
    return f"exited with {code} ({one_line(last_line, 200) or 'no output'})" if code else None


def _read(file: Path) -> Teardown | None:
    content = read_if_there(file)
    return msgspec.json.decode(content, type=Teardown) if content else None


def _folder(repo: Repo) -> Path:
    return repo.common_dir / "ralph" / "teardown"


if __name__ == "__main__":  # run by a lifeline
    carry_out(Path(sys.argv[1]), sys.argv[2])
