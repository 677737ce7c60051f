"""Runs commands in a worktree on this machine. That separates features from each other, and contains nothing."""

import contextlib
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

from feature_loop.config import CONFIG_FILE
from feature_loop.git import worktrees
from feature_loop.git.repo import Repo
from feature_loop.sandboxes.backend import (
    AgentNeeds,
    Cleaning,
    Diagnostic,
    Leftover,
    Observations,
    Reporter,
    check_credentials,
)
from feature_loop.sandboxes.base import (
    LAST_WORDS_SECONDS,
    Cancellation,
    Command,
    Deadline,
    Exit,
    ExitReason,
    HandsOn,
    Output,
    Prepared,
    Sandbox,
    SandboxSpec,
    git_variables,
)
from feature_loop.sandboxes.inside import fetch_commit
from feature_loop.sandboxes.private_git import PrivateGit
from feature_loop.sandboxes.reaper import MARK, Lifeline, reap
from feature_loop.sandboxes.services import Services

ORDINARY_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
_TICK_SECONDS = 0.1
_NOT_FOUND = 127
_PRINT_MISSING = 'for name; do command -v "$name" >/dev/null || echo "$name"; done'  # the shell knows its own words too


class HostBackend:
    """Runs everything as the user, with the user's own programs."""

    contained = False
    own_credentials = None

    def __init__(self, services: Services) -> None:
        self._services = services

    def check_in_place(self) -> None:
        """Accept: the user's checkout is a folder like any other."""

    def check_hands_on(self) -> None:
        """Accept: a command can share this process's terminal."""

    def prepare(self, agent: AgentNeeds, worktrees: Path, report: Reporter) -> Prepared:
        check_credentials(agent, self.contained, report)
        return {}

    def diagnose(self, load_agent: Callable[[], AgentNeeds], programs: Collection[str]) -> list[Diagnostic]:
        return [Diagnostic("tools", partial(_diagnose_tools, programs), (CONFIG_FILE,))]

    def leftovers(self, cleaning: Cleaning) -> Iterator[Leftover]:
        """List nothing: there are only worktrees, and `remove_worktree` ends what still runs in one."""
        return iter(())

    def create(self, spec: SandboxSpec) -> Sandbox:
        return HostSandbox(spec)


def _diagnose_tools(programs: Collection[str]) -> Observations:
    done = subprocess.run(["/bin/sh", "-c", _PRINT_MISSING, "sh", *sorted(programs)], capture_output=True, text=True)
    missing = ", ".join(done.stdout.split())
    if missing:
        yield "warn", f"Setup or a gate runs {missing}, which is not on the PATH. Install it, unless setup does."
    else:
        yield "ok", "The programs of setup and the gates are on the PATH"


def remove_worktree(repo: Repo, path: Path) -> None:
    """Delete the worktree of a sandbox of any kind, and end its stray processes. No git runs in it."""
    HostSandbox(SandboxSpec(repo, path)).destroy()


class HostSandbox:
    """A worktree, or the user's checkout, whose processes carry a mark by which they are found and ended."""

    contained = False
    keeps_running = False

    def __init__(self, spec: SandboxSpec) -> None:
        self._repo = spec.repo
        self._path = spec.path
        self._base = spec.base
        self._private = spec.in_place.private if spec.in_place else None
        self._mark = uuid.uuid4().hex
        self._lifeline: Lifeline | None = None
        self._git_variables: dict[str, str] = {}
        self._git: PrivateGit | None = None
        self._shared: list[str] = []  # commits that both sides have: the last sent, and the last received

    def exists(self) -> bool:
        return self._path.is_dir() and worktrees.own_git_dir(self._repo, self._path) is not None

    def open(self, commit: str) -> str:
        git_dir = self._private or worktrees.ensure(self._repo, self._path, commit)
        git_dir.mkdir(parents=True, exist_ok=True)
        self._reap_earlier_owner(git_dir)
        (git_dir / "ralph-mark").write_text(self._mark)
        if self._lifeline is None:
            self._lifeline = Lifeline(reap.__module__, self._mark)
        if not self._private:
            self._git = PrivateGit(self._repo, git_dir)
            self._git.prepare(self._path)
            self._shared = [commit]
            git_dir = self._git.path
        self._git_variables = git_variables(str(git_dir))
        return str(git_dir)

    def run(self, command: Command, deadline: Deadline, output: Output) -> Exit:
        # A file, unlike a pipe, cannot block on a program that never reads its input.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(command.stdin)
            stdin.seek(0)
            try:
                process = subprocess.Popen(
                    command.argv,
                    cwd=self._path,
                    env=self._variables(command.env),
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            except OSError as error:
                output("stderr", f"{error}\n".encode())
                return Exit("exited", _NOT_FOUND)
        with process, selectors.DefaultSelector() as pipes:
            assert process.stdout and process.stderr
            pipes.register(process.stdout, selectors.EVENT_READ, "stdout")
            pipes.register(process.stderr, selectors.EVENT_READ, "stderr")
            ending: ExitReason = "cancelled"
            try:
                ending = _watch(process, pipes, deadline, output)
                if ending != "exited" and command.interrupt_first:
                    process.send_signal(signal.SIGINT)
                    _watch(process, pipes, Deadline(LAST_WORDS_SECONDS), output)
            finally:
                if not (command.own and ending == "exited"):  # ralph's scripts detach nothing, and the search is slow
                    reap(self._mark)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            draining = Deadline(1)
            while _pump(pipes, output, timeout=0) and not draining.reached():
                pass
        return Exit(ending, process.returncode if ending == "exited" else None)

    def attach(self, use: HandsOn, cancel: Cancellation) -> int | None:
        """Run in this process's own session, which has the terminal. The ports are this machine's already."""
        try:
            process = subprocess.Popen(use.argv, cwd=self._path, env=self._variables(use.env))
        except OSError as error:
            print(f"{use.argv[0]}: {error.strerror}", file=sys.stderr)
            return _NOT_FOUND
        with process:
            try:
                while process.poll() is None:
                    if not cancel.sleep(_TICK_SECONDS):
                        return None
            finally:
                reap(self._mark)
                process.kill()  # it may have shed the mark
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def send(self, commit: str) -> None:
        """Copy nothing but the user's refs, since the worktree reads the host's objects."""
        assert self._git, "the worktree is not open"
        worktrees.pin(self._repo, self._git.path.parent, commit)
        self._git.copy_refs(commit, self._base)
        self._shared = [commit]

    def receive(self, commit: str) -> None:
        assert self._git, "the worktree is not open"
        fetch_commit(self._repo, self, str(self._git.path), commit, self._shared)
        self._shared[1:] = [commit]

    def close(self) -> None:
        if self._lifeline:
            self._lifeline.release()
            self._lifeline = None

    def destroy(self) -> None:
        self.close()
        if self._private:
            shutil.rmtree(self._private, ignore_errors=True)
        elif git_dir := worktrees.own_git_dir(self._repo, self._path):
            self._reap_earlier_owner(git_dir)
            worktrees.remove(self._repo, self._path)

    def _variables(self, own: Mapping[str, str]) -> dict[str, str]:
        ordinary = {name: os.environ[name] for name in ORDINARY_VARIABLES if name in os.environ}
        return {**ordinary, **self._git_variables, **own, MARK: self._mark}

    def _reap_earlier_owner(self, git_dir: Path) -> None:
        """End the processes that an earlier sandbox in this place left running."""
        file = git_dir / "ralph-mark"
        mark = file.read_text() if file.exists() else ""
        if mark and mark != self._mark:
            reap(mark)


def _watch(
    process: subprocess.Popen[bytes], pipes: selectors.BaseSelector, deadline: Deadline, out: Output
) -> ExitReason:
    """Wait for the process itself, not for its pipes, which a child may hold open."""
    while process.poll() is None:
        if ending := deadline.reached():
            return ending
        if not pipes.get_map():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_TICK_SECONDS)
        elif _pump(pipes, out, _TICK_SECONDS):
            deadline.heard_output()
    return "exited"


def _pump(pipes: selectors.BaseSelector, output: Output, timeout: float) -> bool:
    """Pass on one chunk from each pipe that is ready. Returns whether any was."""
    ready = pipes.select(timeout) if pipes.get_map() else []
    for key, _ in ready:
        if chunk := os.read(key.fd, 1 << 16):
            output(key.data, chunk)
        else:
            pipes.unregister(key.fileobj)
    return bool(ready)
