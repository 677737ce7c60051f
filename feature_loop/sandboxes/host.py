"""Runs commands in a worktree on this machine. That separates features from each other, and contains nothing."""

import contextlib
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from feature_loop.config import CONFIG_FILE
from feature_loop.git import worktrees
from feature_loop.git.repo import PRIVATE_GIT_DIR, Repo
from feature_loop.paths import read_if_there
from feature_loop.sandboxes import teardown
from feature_loop.sandboxes.backend import (
    RUN_IS_OVER,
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
from feature_loop.sandboxes.bundle import fetch_commit
from feature_loop.sandboxes.ports import PortBlock
from feature_loop.sandboxes.private_git import PrivateGit
from feature_loop.sandboxes.reaper import MARK, Lifeline, reap
from feature_loop.sandboxes.services import Services
from feature_loop.store.process import Process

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

    def __init__(self, repo: Repo, services: Services) -> None:
        self._repo = repo
        self._services = services

    def model_variables(self, prepared: Prepared) -> Mapping[str, str]:
        return os.environ

    def check_in_place(self) -> None:
        """Accept: the user's checkout is a folder like any other."""

    def check_hands_on(self) -> None:
        """Accept: a command can share this process's terminal."""

    def prepare(self, agents: Sequence[AgentNeeds], worktrees: Path, report: Reporter) -> Prepared:
        check_credentials(agents, self.contained, report)
        if self._services:
            report(_without_services(self._services))
        for file, pending in teardown.abandoned(self._repo):
            if warning := teardown.carry_out(file, pending.mark):
                report(warning)
        return {}

    def diagnose(self, load_agents: Callable[[], Sequence[AgentNeeds]], programs: Collection[str]) -> list[Diagnostic]:
        checks = [Diagnostic("tools", partial(_diagnose_tools, programs), (CONFIG_FILE,))]
        if self._services:
            checks.append(Diagnostic("services", partial(_diagnose_services, self._services)))
        return checks

    def leftovers(self, cleaning: Cleaning) -> Iterator[Leftover]:
        """Run the teardowns that killed processes left. `remove_worktree` ends whatever else runs in a worktree."""
        for file, pending in teardown.abandoned(self._repo):
            if not cleaning.dry_run and (warning := teardown.carry_out(file, pending.mark)):
                cleaning.warn(warning)
            yield Leftover("setup", pending.checkout, RUN_IS_OVER, goes=True)

    def create(self, spec: SandboxSpec) -> Sandbox:
        return HostSandbox(spec)


def _diagnose_tools(programs: Collection[str]) -> Observations:
    done = subprocess.run(["/bin/sh", "-c", _PRINT_MISSING, "sh", *sorted(programs)], capture_output=True, text=True)
    missing = ", ".join(done.stdout.split())
    if missing:
        yield "warn", f"Setup or a gate runs {missing}, which is not on the PATH. Install it, unless setup does."
    else:
        yield "ok", "The programs of setup and the gates are on the PATH"


def _diagnose_services(services: Services) -> Observations:
    yield "warn", _without_services(services)


def _without_services(services: Services) -> str:
    return (
        f"The host sandbox starts no `services`, so not {', '.join(services)}. Use `--sandbox docker`, or have `setup` "
        "start what the tests need on $RALPH_PORT, and `teardown` stop it."
    )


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
        self._teardown = spec.teardown
        self._teardown_file = teardown.record_file(spec.repo, spec.path)
        self._teardown_lifeline: Lifeline | None = None  # from setup until teardown
        self._ports: PortBlock | None = None
        self._warn = spec.warn
        self._git_variables: dict[str, str] = {}
        self._git: PrivateGit | None = None
        self._shared: list[str] = []  # commits that both sides have: the last sent, and the last received

    def exists(self) -> bool:
        return self._path.is_dir() and worktrees.own_git_dir(self._repo, self._path) is not None

    def open(self, commit: str) -> str:
        if self._lifeline is None:
            self._tear_down()  # for an earlier owner, whose servers have the ports
        git_dir = self._private or worktrees.ensure(self._repo, self._path, commit)
        git_dir.mkdir(parents=True, exist_ok=True)
        self._reap_earlier_owner(git_dir)
        (git_dir / "ralph-mark").write_text(self._mark)
        if self._lifeline is None:
            self._lifeline = Lifeline(reap.__module__, self._mark)
            self._take_ports(git_dir)
        if not self._private:
            self._git = PrivateGit(self._repo, git_dir)
            self._git.prepare(self._path)
            self._shared = [commit]
            git_dir = self._git.path
        self._git_variables = git_variables(str(git_dir))
        return str(git_dir)

    def run(self, command: Command, deadline: Deadline, output: Output) -> Exit:
        env = self._variables(command.env)
        lasts = command.sets_up and self._teardown is not None
        if lasts:
            env[MARK] = self._promise_teardown(env)
        # A file, unlike a pipe, cannot block on a program that never reads its input.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(command.stdin)
            stdin.seek(0)
            try:
                process = subprocess.Popen(
                    command.argv,
                    cwd=self._path,
                    env=env,
                    stdin=subprocess.PIPE if command.dialogue else stdin,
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
            answer = _answering(process, command)
            ending: ExitReason = "cancelled"
            try:
                if self._lifeline and not lasts:
                    self._lifeline.pass_on(str(process.pid))  # which is also its session's id
                ending = _watch(process, pipes, deadline, output, answer)
                if ending != "exited" and command.interrupt_first:
                    if command.dialogue:
                        command.dialogue.interrupt()
                    else:
                        process.send_signal(signal.SIGINT)
                    _watch(process, pipes, Deadline(LAST_WORDS_SECONDS), output, answer)
            finally:
                if not (command.own and ending == "exited"):  # ralph's scripts detach nothing, and the search is slow
                    reap(self._mark, None if lasts else process.pid)
                if self._lifeline:
                    self._lifeline.pass_on("")  # the id may soon be a stranger's
                if not (lasts and ending == "exited"):
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
            draining = Deadline(1)
            while _pump(pipes, output, timeout=0) and not draining.reached():
                pass
            if lasts:
                for key in pipes.get_map().values():  # a server that writes to a closed pipe is killed
                    threading.Thread(target=_discard, args=[os.dup(key.fd)], daemon=True).start()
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
        if self._teardown_lifeline:
            self._tear_down()
        if self._ports:
            self._ports.release()
        if self._lifeline:
            self._lifeline.release()
            self._lifeline = None

    def destroy(self) -> None:
        self._tear_down()
        self.close()
        if self._private:
            shutil.rmtree(self._private, ignore_errors=True)
        elif git_dir := worktrees.own_git_dir(self._repo, self._path):
            self._reap_earlier_owner(git_dir)
            worktrees.remove(self._repo, self._path)

    def _variables(self, own: Mapping[str, str]) -> dict[str, str]:
        ordinary = {name: os.environ[name] for name in ORDINARY_VARIABLES if name in os.environ}
        port = {"RALPH_PORT": str(self._ports.first)} if self._ports else {}
        return {**ordinary, **self._git_variables, **own, **port, MARK: self._mark}

    def _take_ports(self, git_dir: Path) -> None:
        """Hold a block of ports: the one that this checkout had before, unless another has taken it."""
        file = git_dir / "ralph-port"
        recorded = read_if_there(file) or b""
        earlier = int(recorded) if recorded.isdigit() else None
        self._ports = PortBlock(self._path, earlier)
        if earlier and earlier != self._ports.first:  # setup may have written the port into a file, so it is due again
            (git_dir / PRIVATE_GIT_DIR / "ralph-setup").unlink(missing_ok=True)
        file.write_text(str(self._ports.first))

    def _promise_teardown(self, env: Mapping[str, str]) -> str:
        """Undo any earlier setup, and see to it that the next is undone too. Returns the mark for its processes."""
        assert self._teardown
        self._tear_down()
        mark = uuid.uuid4().hex
        inherited = [name for name in env if env[name] == os.environ.get(name)]
        own = {name: value for name, value in env.items() if name not in inherited}
        pending = teardown.Teardown(self._teardown, str(self._path), own, inherited, mark, Process.current())
        pending.record(self._teardown_file)
        self._teardown_lifeline = Lifeline(teardown.__name__, str(self._teardown_file), mark)
        return mark

    def _tear_down(self) -> None:
        """Run the teardown that is due in this place, whichever process ran the setup."""
        if warning := teardown.carry_out(self._teardown_file):
            self._warn(warning)
        if self._teardown_lifeline:
            self._teardown_lifeline.release()
            self._teardown_lifeline = None

    def _reap_earlier_owner(self, git_dir: Path) -> None:
        """End the processes that an earlier sandbox in this place left running."""
        file = git_dir / "ralph-mark"
        mark = file.read_text() if file.exists() else ""
        if mark and mark != self._mark:
            reap(mark)


def _answering(process: subprocess.Popen[bytes], command: Command) -> Callable[[], None]:
    """Return what sends the next piece of the command's dialogue, and never waits."""
    if not (command.dialogue and process.stdin):
        return lambda: None
    command.dialogue.unsent[:0] = command.stdin
    os.set_blocking(process.stdin.fileno(), False)
    return partial(command.dialogue.send, partial(os.write, process.stdin.fileno()), process.stdin.close)


def _watch(
    process: subprocess.Popen[bytes],
    pipes: selectors.BaseSelector,
    deadline: Deadline,
    out: Output,
    answer: Callable[[], None],
) -> ExitReason:
    """Wait for the process itself, not for its pipes, which a child may hold open."""
    while process.poll() is None:
        if ending := deadline.reached():
            return ending
        answer()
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


def _discard(pipe: int) -> None:
    """Read a pipe to its end, and close it."""
    while os.read(pipe, 1 << 16):
        pass
    os.close(pipe)
