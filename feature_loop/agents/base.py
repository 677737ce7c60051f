"""The Agent seam: a request becomes a command line, and output lines become activity and one outcome."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from feature_loop.config import AgentSettings
from feature_loop.key_route import KeyRoute

STDERR_LIMIT = 4000  # characters; the cause is usually at the end
TEXT_LIMIT = 2000  # characters, of a tool's text or an error
_CONVERSATION_ID = re.compile(r"[0-9A-Za-z][0-9A-Za-z-]{0,99}")


@dataclass(frozen=True)
class Request:
    """How to run one call. The prompt itself goes on stdin, or to the reader if that is a `Speaker`."""

    model: str | None = None
    allowed_tools: Sequence[str] = ()
    contained: bool = False  # in a container the agent needs no permission checks of its own
    key_hidden: bool = False  # the sandbox sets the `url_variable` of its `KeyRoute`
    budget_usd: float | None = None
    system_prompt: str | None = None  # added to the agent's own
    hooks: str | None = None  # Claude Code settings, as JSON
    skip_permissions: bool = False  # on the host too
    read_only: bool = False  # it works among the user's own files, and should change none
    command_seconds: float = 0  # how long one of its commands may need; its own limit is never lowered
    effort: str | None = None
    fallback_model: str | None = None
    remember: bool = False  # leave the conversation in the agent's `History`
    resume: str | None = None  # the id of a conversation there, to go on with
    schema: Mapping[str, Any] | None = None  # a JSON Schema for an object, which is to be the reply
    independent: bool = False  # the checkout's own agent settings must not apply, since its author could write them
    checkout: str = ""  # its real path where the agent runs; given with `independent`, and to a `Speaker`


@dataclass(frozen=True)
class Invocation:
    """The command line that runs one call, and the variables that it adds to the environment."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    preamble: str = ""  # goes before the prompt, for a program that has no other way to take instructions
    files: Mapping[str, str] = field(default_factory=dict)  # texts to put in files, by the option that takes the path


@dataclass(frozen=True)
class Activity:
    """Something that the agent said or did, for people to read."""

    kind: Literal["text", "tool", "tool_result", "notice"]
    text: str


@dataclass(frozen=True)
class ProviderFault:
    """A failure of the model's provider, not of the agent's work. It is read from structured events only."""

    kind: Literal["usage_limit", "overload", "authentication", "billing", "unknown_model", "outdated"]
    message: str
    resets_at: float | None = None  # epoch seconds


@dataclass(frozen=True)
class Outcome:
    """How one call ended, and what it cost."""

    final_message: str = ""
    error: str | None = None  # why the call failed, as a sentence
    fault: ProviderFault | None = None
    denied_tools: tuple[str, ...] = ()
    cost_usd: float | None = None  # None is unknown, never free
    input_tokens: int | None = None  # cache reads and writes included
    output_tokens: int | None = None
    uncounted_tokens: bool = False  # the model is known to have given replies that those two leave out
    structured: dict[str, Any] | None = None  # the reply to a request's schema; not checked against it
    context_full: bool = False  # it failed because the conversation is too long for the model


@dataclass(frozen=True)
class History:
    """Where a program keeps its conversations, each in one file. The texts are shell, in which `$id` names one."""

    folder: str
    transcript: str  # a pattern for the file, from that folder
    forget: str  # removes the conversation, run in that folder
    spent: Callable[[bytes], Outcome]  # what a transcript has cost, which a call that resumes it reports again


class Reader(Protocol):
    """Reads one call's stdout, in bounded memory."""

    @property
    def finished(self) -> bool:
        """Whether the outcome is known, so that the program need not be waited for."""

    @property
    def conversation(self) -> str | None:
        """The conversation's id, once the program has named it."""

    def feed(self, line: str) -> list[Activity]:
        """Take one line, without its line ending."""

    def outcome(self, exit_code: int | None, stderr: str) -> Outcome:
        """Sum the call up. `exit_code` is None if ralph ended the program."""


@runtime_checkable
class Speaker(Protocol):
    """A reader that also answers. The program's stdin has only its lines, and is closed when it has `finished`."""

    def begin(self, request: Request, prompt: str, say: Callable[[str], None]) -> str:
        """Return the opening line. Later ones go to `say`."""

    def cancel(self) -> None:
        """Ask the program to stop, a moment before it is killed."""


class Agent(Protocol):
    """Describes how to run a coding agent and read its output. The sandbox starts the process."""

    @property
    def program(self) -> str: ...

    @property
    def install_hint(self) -> str:
        """What to do if the program is missing, as a sentence."""

    @property
    def package(self) -> str | None:
        """What puts the program into an image, such as `npm:NAME`. None if the image must bring it."""

    @property
    def reports_cost(self) -> bool: ...

    @property
    def reports_tokens(self) -> bool: ...

    @property
    def version_command(self) -> Sequence[str] | None:
        """A command line that starts the program and calls no model. None if ralph knows of none."""

    def check_settings(self, settings: AgentSettings) -> None:
        """Raise UsageError for a setting that it cannot be held to."""

    def history(self, contained: bool) -> History | None:
        """Say where it keeps conversations. None if it cannot resume one."""

    def credentials(self, environ: Mapping[str, str], contained: bool = False) -> dict[str, str]:
        """Return the user's variables by which it reaches its model. If contained, omit those that name a host file."""

    def credential_files(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the host's files that a container needs a copy of, by the variable that must name the copy."""

    def check_credentials(self, environ: Mapping[str, str], contained: bool) -> str | None:
        """Raise UsageError if the model is sure to be out of reach. Return a notice if the bill may surprise."""

    def api_hosts(self, environ: Mapping[str, str]) -> list[str]:
        """Return the hosts at which its model is, as entries of `sandbox.allow_hosts`."""

    def key_route(self, environ: Mapping[str, str]) -> KeyRoute | None:
        """Say where and how it sends its API key. None if it has none, or reaches its model in another way."""

    def invocation(self, request: Request) -> Invocation:
        """Build the command line for a request, or raise UsageError if the program would refuse it."""

    def reader(self) -> Reader:
        """Return a new reader, for one call's output."""


def conversation_id(named: object) -> str | None:
    """Return the id that a program named, if it is fit for a command line and a file's name."""
    return named if isinstance(named, str) and _CONVERSATION_ID.fullmatch(named) else None


def whole_characters(line: str) -> bytes:
    """Mend a line of JSON in which JavaScript has cut a text inside an emoji. msgspec refuses such a half."""
    return json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")


def too_old(program: str, option: str) -> Outcome:
    """Return the outcome of a call whose program refused one of ralph's options."""
    fault = ProviderFault("outdated", f"This {program} is too old for ralph: it refuses `{option}`.")
    return Outcome(error=fault.message, fault=fault)


def describe_exit(program: str, exit_code: int | None, stderr: str, *, before: str | None = None) -> str:
    """Say how the program ended, `before` what, and what it last wrote to stderr."""
    if exit_code is None:
        ending = "was stopped"
    elif exit_code < 0:
        ending = f"was killed by signal {-exit_code}"
    else:
        ending = f"exited with code {exit_code}"
    sentence = f"{program} {ending} before {before}." if before else f"{program} {ending}."

    stderr = stderr.strip()
    if len(stderr) > STDERR_LIMIT:
        stderr = "…" + stderr[-STDERR_LIMIT:]
    return f"{sentence} Its stderr:\n{stderr}" if stderr else sentence
