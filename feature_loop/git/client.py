"""Runs git and reads objects through GitPython, whose long-lived `git cat-file` spares a process for each read.

Only its `Git` class is used: its repository, commit and tree classes know neither SHA-256 nor reftable.
"""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from feature_loop.errors import GitError


@contextmanager
def _no_search_for_git() -> Iterator[None]:
    """Keep GitPython's import from trying git, and failing without it. `Repo.discover` checks git, and gives advice."""
    settings = {"GIT_PYTHON_GIT_EXECUTABLE": os.devnull, "GIT_PYTHON_REFRESH": "quiet"}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


with _no_search_for_git():
    from git import Git, GitCommandNotFound

# With husky, a hook written on a feature branch would otherwise run here.
_NO_PROGRAMS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "maintenance.auto=false")
# An id must mean one content: what is remembered, tested and pushed would otherwise differ after a `git replace`.
SAFE_OPTIONS = ("--no-replace-objects", *_NO_PROGRAMS)
# Git's own defaults, for the settings that would change what ralph reads, or the commits and merges that it writes.
_DEFAULTS = {
    "color.diff": "false",
    "color.grep": "false",
    "color.ui": "false",
    "core.abbrev": "auto",
    "core.quotePath": "true",
    "diff.algorithm": "myers",
    "diff.context": "3",
    "diff.dstPrefix": "b/",
    "diff.ignoreSubmodules": "untracked",
    "diff.interHunkContext": "0",
    "diff.mnemonicPrefix": "false",
    "diff.noprefix": "false",
    "diff.orderFile": os.devnull,
    "diff.relative": "false",
    "diff.renames": "true",
    "diff.srcPrefix": "a/",
    "diff.submodule": "short",
    "diff.suppressBlankEmpty": "false",
    "format.pretty": "medium",
    "grep.patternType": "basic",
    "i18n.commitEncoding": "UTF-8",
    "i18n.logOutputEncoding": "UTF-8",
    "log.follow": "false",
    "log.showSignature": "false",
    "merge.default": "text",
    "merge.directoryRenames": "conflict",
    "merge.renames": "true",
    "merge.renormalize": "false",
    "status.showUntrackedFiles": "normal",
}
_OPTIONS = [*SAFE_OPTIONS, *(word for name, value in _DEFAULTS.items() for word in ("-c", f"{name}={value}"))]
_KEPT_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_SET_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
# GitPython never empties a reader's stderr, so enough warnings would block it.
_WITHOUT_STDERR = ("/bin/sh", "-c", 'exec "$@" 2>/dev/null', "sh")

_Answer = TypeVar("_Answer")


class Header(NamedTuple):
    oid: str
    kind: str
    size: int


class _NoSuchObject(Exception):
    pass


class GitClient(Git):
    """Git for one checkout. Threads may share it. Its readers see refs as they are at each question."""

    def __init__(self, root: Path) -> None:
        # Not as the working directory: GitPython expands `$NAME` in that, and uses the current one if it is gone.
        super().__init__()
        self._root = root
        self._lock = threading.Lock()

    def run(
        self, args: Sequence[str], stdin: bytes, env: Mapping[str, str], seconds: float | None
    ) -> subprocess.CompletedProcess[bytes]:
        """Run one command to its end. Past `seconds`, kill it and raise `subprocess.TimeoutExpired`."""
        started = self._start(args, env)
        assert started.proc
        with started.proc as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=seconds)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # with what it waits for, such as ssh or gpg
                raise
            except BaseException:
                process.kill()
                raise
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def header(self, name: str) -> Header | None:
        """The id, kind and size of the named object, or None if there is none."""
        answer = self._ask(self.get_object_header, name)
        return Header(*answer) if answer else None

    def contents(self, name: str) -> bytes | None:
        """The bytes of the named object, or None if there is none."""
        return self._ask(self._whole_object, name)

    def close(self) -> None:
        """End the readers. A later question starts another."""
        self.clear_cache()

    def restart(self) -> None:
        """Have the next question start new readers, once any other thread has had its answer."""
        with self._lock:
            self.close()

    def _start(self, args: Sequence[str], env: Mapping[str, str], wrapper: Sequence[str] = ()) -> Git.AutoInterrupt:
        env = {**_SET_VARIABLES, **env}
        command = [*wrapper, *_unset_inherited(env), "git", "-C", str(self._root), *_OPTIONS, *args]
        # Its own session keeps Ctrl-C from interrupting a write to the user's checkout.
        try:
            return self.execute(command, subprocess.PIPE, as_process=True, env=env, start_new_session=True)
        except GitCommandNotFound as error:
            raise GitError("git could not be started. Check that it is on the PATH.") from error

    def _ask(self, question: Callable[[str], _Answer], name: str) -> _Answer | None:
        if "\n" in name:
            return None
        with self._lock:
            if any(reader and reader.poll() is not None for reader in (self.cat_file_header, self.cat_file_all)):
                self.close()
            try:
                return question(name)
            except _NoSuchObject:
                return None
            except (EOFError, BrokenPipeError) as error:
                self.close()
                raise GitError(
                    f"git could not read {name}. In a partial clone, check that the remote can be reached. "
                    "Otherwise check the repository with `git fsck`."
                ) from error

    def _whole_object(self, name: str) -> bytes:
        _, _, size, data = self.get_object_data(name)
        if len(data) < size:
            raise EOFError
        return data

    # The rest replaces parts of GitPython's readers.

    def _call_process(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Start a reader with the options and variables of every other command."""
        assert method == "cat_file", "Other commands go through `run`."
        mode = "--batch" if kwargs.get("batch") else "--batch-check"
        return self._start(["cat-file", mode], {}, _WITHOUT_STDERR)

    def _prepare_ref(self, ref: object) -> bytes:
        """Encode a question, whose name need not be UTF-8."""
        return os.fsencode(f"{ref}\n")

    def _parse_object_header(self, header_line: str | bytes) -> tuple[str, str, int]:
        """Parse `OID KIND SIZE`, with an id of any length, or `NAME missing`."""
        words = os.fsdecode(header_line).split()
        if not words:
            raise EOFError
        if not words[-1].isdigit():
            raise _NoSuchObject
        oid, kind, size = words
        return oid, kind, int(size)


def _unset_inherited(given: Mapping[str, str]) -> list[str]:
    """The start of a command that drops git's inherited variables, since GitPython can only add to the environment.

    Run from a hook or an alias, GIT_DIR and GIT_INDEX_FILE would point every command at the wrong place.
    """
    options = []
    for name in os.environ:
        if name.startswith("GIT_") and not name.startswith(_KEPT_VARIABLES) and name not in given:
            options += ["-u", name]
    return ["/usr/bin/env", *options] if options else []
