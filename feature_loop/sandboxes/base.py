"""What every sandbox offers: a git checkout, and a way to run commands in it with a deadline."""

import io
import re
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal, Protocol

from feature_loop.config import SandboxConfig
from feature_loop.errors import RalphError, Trouble
from feature_loop.git.repo import Repo, decode
from feature_loop.key_route import KeyRoute
from feature_loop.sandboxes.services import Services

Stream = Literal["stdout", "stderr"]
Output = Callable[[Stream, bytes], None]
ExitReason = Literal["exited", "timeout", "idle", "lingered", "cancelled"]
Prepared = dict[str, Any]  # JSON, which only the back end that returned it reads
LAST_WORDS_SECONDS = 1.5
MAX_LOSSES = 6  # of a sandbox, in a row, before a person is needed
LOOPBACK = "127.0.0.1"
_SCRIPT_SECONDS = 600
_PIECE = 1 << 16
_MOST_UNSENT = 16 << 20  # bytes


class Dialogue:
    """Keeps a command's stdin open, so that whoever hears its output can answer, in lines of text."""

    def __init__(self, interrupt: Callable[[], None] = lambda: None) -> None:
        self.interrupt = interrupt  # is called in place of the SIGINT of `interrupt_first`, to say a last word
        self.unsent = bytearray()
        self._ending = False
        self._closed = False

    def say(self, line: str) -> None:
        """Add a line. It is dropped after `end`, or if the command has long stopped reading."""
        if not self._ending and len(self.unsent) < _MOST_UNSENT:
            self.unsent += f"{line}\n".encode()

    def end(self) -> None:
        """Have stdin closed, after what has been said."""
        self._ending = True

    def send(self, write: Callable[[bytes], int], close: Callable[[], None]) -> None:
        """Write the next piece, and close after the last. A sandbox calls this between its reads."""
        try:
            if self.unsent:
                sent = write(bytes(self.unsent[:_PIECE]))
                del self.unsent[:sent]
            if self._ending and not self.unsent and not self._closed:
                self._closed = True
                close()
        except BlockingIOError:
            pass
        except OSError:  # nobody is reading any more
            self.unsent.clear()
            self.end()


@dataclass(frozen=True)
class Command:
    """A program to run in a sandbox."""

    argv: Sequence[str]
    stdin: bytes = b""
    env: Mapping[str, str] = field(default_factory=dict)
    own: bool = False  # one of ralph's scripts, which uses no network
    for_model: bool = False  # the agent itself, which alone gets a cluster's Secret as variables
    sets_up: bool = False  # the project's `setup`, which the spec's `teardown` undoes
    interrupt_first: bool = False  # at the deadline, send SIGINT and listen a moment more before the kill
    dialogue: Dialogue | None = None  # what follows `stdin`


@dataclass(frozen=True)
class HandsOn:
    """A program that a person runs in a sandbox, on this process's own stdin, stdout and stderr."""

    argv: Sequence[str]
    env: Mapping[str, str]
    terminal: bool  # those streams are one, and the program must have one too
    ports: Sequence[int] = ()  # of the sandbox's loopback, to be reached on this machine's


@dataclass(frozen=True)
class Exit:
    """How a command ended."""

    ending: ExitReason
    code: int | None = None  # None unless the command ended by itself


class Cancellation:
    """A request to stop. It is a plain flag, since a signal handler that sets it may take no lock."""

    requested = False

    def request(self) -> None:
        self.requested = True

    def sleep(self, seconds: float) -> bool:
        """Sleep until the time is up or a stop is requested. Returns False in the second case."""
        until = time.monotonic() + seconds
        while not self.requested:
            left = until - time.monotonic()
            if left <= 0:
                break
            time.sleep(min(left, 0.1))
        return not self.requested


class Deadline:
    """Decides when to end a command. Its monotonic clock stands still while the machine sleeps."""

    def __init__(self, seconds: float, idle_seconds: float | None = None, cancel: Cancellation | None = None) -> None:
        self._heard = time.monotonic()
        self._end = self._heard + seconds
        self._idle_seconds = idle_seconds
        self._cancel = cancel
        self._grace: float | None = None

    def heard_output(self) -> None:
        """Start the idle time afresh."""
        self._heard = time.monotonic()

    def wind_down(self, grace_seconds: float | None) -> None:
        """Wait only this much longer, since the result is in. None takes that back; a repeat changes nothing."""
        if grace_seconds is None:
            self._grace = None
        elif self._grace is None:
            self._grace = time.monotonic() + grace_seconds

    def reached(self) -> ExitReason | None:
        """Return why the command must end now, or None if it may go on."""
        moment = time.monotonic()
        if self._cancel and self._cancel.requested:
            return "cancelled"
        if self._grace and moment > min(self._grace, self._end):
            return "lingered"
        if moment > self._end:
            return "timeout"
        if self._idle_seconds and moment > self._heard + self._idle_seconds:
            return "idle"
        return None


def git_variables(git_dir: str) -> dict[str, str]:
    """Return the variables that give git `Checkout`'s ignore rules in this repository, and in no other."""
    pattern = re.sub(r"([\\*?\[])", r"\\\1", git_dir)
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"includeIf.gitdir:{pattern}.path",
        "GIT_CONFIG_VALUE_0": f"{git_dir}/ralph-config",
    }


class Sandbox(Protocol):
    """A git checkout with a place to run commands in it. `Checkout` moves work in and out."""

    @property
    def contained(self) -> bool:
        """Whether it is cut off from this machine's files, programs and network."""

    @property
    def keeps_running(self) -> bool:
        """Whether it runs on after `close`, holding its files and the settings that it began with."""

    def exists(self) -> bool:
        """Whether an earlier `open`, perhaps by a process now dead, left files."""

    def open(self, commit: str) -> str:
        """Get ready to run commands, keeping any files that are there. Returns the git directory, as seen inside.

        In the user's own checkout, that is a writable folder for ralph's scripts, and the checkout's git is untouched.
        """

    def run(self, command: Command, deadline: Deadline, output: Output) -> Exit:
        """Run in the checkout. On return, everything that the command started has ended.

        Only what `setup` starts for a `teardown` to stop runs on, until `close`.
        """

    def attach(self, use: HandsOn, cancel: Cancellation) -> int | None:
        """Run a person's program in a checkout that is destroyed next. Returns its exit code, or None if cancelled."""

    def send(self, commit: str) -> None:
        """Make a commit of the host's known inside."""

    def receive(self, commit: str) -> None:
        """Make a commit from inside known to the host."""

    def close(self) -> None:
        """Release everything but the files."""

    def destroy(self) -> None:
        """Release the files too."""


@dataclass(frozen=True)
class UserCheckout:
    """How a sandbox uses the user's own checkout, which is taken as it is and never removed."""

    private: Path  # where the sandbox's own files go
    hidden: Sequence[str] = ()  # ralph's own files in the checkout


@dataclass(frozen=True)
class SandboxSpec:
    """What a sandbox of any kind is made from."""

    repo: Repo
    path: Path  # of its worktree, which also tells it from other sandboxes
    settings: SandboxConfig = field(default_factory=SandboxConfig)
    prepared: Prepared = field(default_factory=dict)
    hosts: Sequence[str] = ()  # all that it may reach
    with_model: bool = False  # an agent runs here, and not only gates
    key_routes: Sequence[KeyRoute] = ()  # for the keys that a proxy adds; see `key_proxy`
    trusted: bool = False  # only the base's own code runs here, so others may use what it downloads
    in_place: UserCheckout | None = None  # if set, `path` is the user's own checkout
    warn: Callable[[str], None] = warnings.warn
    cancel: Cancellation = field(default_factory=Cancellation)  # ends a wait for a place to run
    held_up: Callable[[str | None], None] = lambda _: None  # told why that wait goes on, and None at its end
    base: str | None = None  # the branch that the agent's work is to land on
    services: Services = field(default_factory=dict)  # fresh at every `open`, and ready before the first command
    teardown: str | None = None  # for a sandbox that is not contained, and so leaves things behind


class SandboxLost(Trouble):
    """The sandbox's machine has gone, with whatever was not yet handed over. Nobody's work is to blame."""


class CommandFailed(RalphError):
    """One of ralph's own scripts failed in a sandbox."""


def capture(sandbox: Sandbox, command: Command, into: IO[bytes] | None = None, limit: int = 1 << 20) -> str:
    """Run one of ralph's own scripts, and return its stdout unless that goes to a file."""
    stdout = into or io.BytesIO()
    stderr = bytearray()
    too_much = Cancellation()

    def hear(stream: Stream, chunk: bytes) -> None:
        if stream == "stderr":
            stderr[:] = (stderr + chunk)[-4000:]
        elif stdout.tell() > limit:
            too_much.request()
        else:
            stdout.write(chunk)

    ended = sandbox.run(replace(command, own=True), Deadline(_SCRIPT_SECONDS, cancel=too_much), hear)
    if too_much.requested:
        raise CommandFailed(f"It gave more than the limit of {limit >> 20} MB.")
    if ended.code != 0:
        raise CommandFailed(decode(bytes(stderr)).strip() or f"It ended with {ended.code or ended.ending}.")
    return decode(stdout.getvalue()).strip() if isinstance(stdout, io.BytesIO) else ""
