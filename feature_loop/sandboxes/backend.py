"""What every kind of sandbox offers around a run: preparing for one, diagnosing, and cleaning up."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from filelock import FileLock, Timeout

from feature_loop.errors import RalphError
from feature_loop.key_route import KeyRoute
from feature_loop.sandboxes.base import Prepared, Sandbox, SandboxSpec

Reporter = Callable[[str], None]
Health = Literal["ok", "warn", "FAIL", "skip"]
Observations = Iterator[tuple[Health, str]]

IN_USE = "a running ralph is using it"
RUN_IS_OVER = "its run is over"


class AgentNeeds(Protocol):
    """The part of an agent that says what its sandbox must provide."""

    @property
    def program(self) -> str: ...

    @property
    def package(self) -> str | None: ...

    def api_hosts(self, environ: Mapping[str, str]) -> list[str]: ...

    def key_route(self, environ: Mapping[str, str]) -> KeyRoute | None: ...

    def check_credentials(self, environ: Mapping[str, str], contained: bool) -> str | None: ...


class NoAgent:
    """What a sandbox must provide where no agent runs."""

    program = "sh"
    package = None

    def api_hosts(self, environ: Mapping[str, str]) -> list[str]:
        return []

    def key_route(self, environ: Mapping[str, str]) -> KeyRoute | None:
        return None

    def check_credentials(self, environ: Mapping[str, str], contained: bool) -> str | None:
        return None


@dataclass(frozen=True)
class Diagnostic:
    """One check of `ralph doctor`. `look` yields what it found, or raises the error that a run would."""

    name: str
    look: Callable[[], Observations]
    needs: tuple[str, ...] = ()  # the diagnostics that must not have failed


@dataclass(frozen=True)
class Leftover:
    """Something that a run left behind, and why it goes or stays."""

    kind: str
    name: str
    why: str
    goes: bool = False
    failed: bool = False  # it should have gone, and could not be removed


@dataclass(frozen=True)
class Tenant:
    """The feature or gate run that a sandbox is for."""

    lock: FileLock  # held while the sandbox is in use
    unfinished: str | None = None  # if its files may be work, the command that takes that in


@dataclass(frozen=True)
class Cleaning:
    """What `ralph clean` tells a back end."""

    tenants: Mapping[Path, Tenant]  # by `SandboxSpec.path`
    dry_run: bool
    warn: Reporter


class Backend(Protocol):
    """One kind of sandbox, for one repository and its settings. Making a back end contacts nothing."""

    @property
    def contained(self) -> bool:
        """Whether its sandboxes are cut off from this machine's files, programs and network."""

    @property
    def own_credentials(self) -> str | None:
        """Where it keeps the model's credentials itself, for people to read. If so, this machine's stay here."""

    def model_variables(self, prepared: Prepared) -> Mapping[str, str]:
        """Return the variables that decide an agent's `KeyRoute`: this machine's, or stand-ins for its own."""

    def check_in_place(self) -> None:
        """Raise UsageError if its sandboxes cannot work in the user's own checkout."""

    def check_hands_on(self) -> None:
        """Raise UsageError if its sandboxes cannot `attach`."""

    def prepare(self, agents: Sequence[AgentNeeds], worktrees: Path, report: Reporter) -> Prepared:
        """Get ready for a run, and return what its sandboxes need as `SandboxSpec.prepared`.

        `worktrees` is an existing folder at or above theirs. Raises UsageError if an agent could not work here.
        """

    def diagnose(self, load_agents: Callable[[], Sequence[AgentNeeds]], programs: Collection[str]) -> list[Diagnostic]:
        """List the checks of whether a run could start here. They leave nothing behind.

        `programs` are those of setup and the gates. The agents are loaded only by a check that needs them, so that a
        mistake in their settings fails no other.
        """

    def leftovers(self, cleaning: Cleaning) -> Iterator[Leftover]:
        """List what its sandboxes have left apart from worktrees, and remove what is idle and holds no work.

        A back end that cannot be reached warns, and does not raise.
        """

    def create(self, spec: SandboxSpec) -> Sandbox:
        """Return a sandbox that is not yet open."""


def check_credentials(agents: Sequence[AgentNeeds], contained: bool, report: Reporter) -> None:
    """Raise UsageError if this machine's credentials will not serve an agent, and pass on their notices."""
    for agent in agents:
        if notice := agent.check_credentials(os.environ, contained):
            report(notice)


def api_hosts(agents: Sequence[AgentNeeds]) -> list[str]:
    """Return the hosts at which these agents' models are."""
    return list(dict.fromkeys(host for agent in agents for host in agent.api_hosts(os.environ)))


def try_removal(kind: str, name: str, why: str, remove: Callable[[], str | None]) -> Leftover:
    """Call `remove`, and say how it went. It may decline by returning its reason."""
    try:
        excuse = remove()
    except (RalphError, OSError) as error:
        return Leftover(kind, name, f"it could not be removed: {error}", failed=True)
    if excuse:
        return Leftover(kind, name, excuse)
    return Leftover(kind, name, why, goes=True)


@contextlib.contextmanager
def held_if_free(lock: FileLock) -> Iterator[bool]:
    """Hold the lock unless someone else does, and yield whether it was taken."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(Timeout):
            held.enter_context(lock.acquire(blocking=False))
        yield lock.is_locked
