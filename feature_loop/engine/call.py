"""The one path of an agent call: reserve, call, book, save."""

import os
import posixpath
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, Unpack

from feature_loop.agents.base import Outcome, ProviderFault, Reader, Request, Speaker
from feature_loop.agents.configured import ConfiguredAgent
from feature_loop.config import Step
from feature_loop.engine.budget import Account, estimate_tokens, presumption
from feature_loop.engine.fallback import HandOver, after_a_fault, next_agent, note_fault, note_start
from feature_loop.engine.signals import Signal, read_signals, without_signals
from feature_loop.errors import RalphError, Stopped
from feature_loop.events import Facts, Kind
from feature_loop.project.project import Project
from feature_loop.sandboxes import key_proxy
from feature_loop.sandboxes.base import Cancellation, Command, Deadline, Dialogue, Sandbox, Stream, capture
from feature_loop.sandboxes.lines import Excerpt, Lines
from feature_loop.store.journal import TRANSCRIPT
from feature_loop.store.lifecycle import Halt, stop_the_run
from feature_loop.text import clip, one_line

GRACE_SECONDS = 5  # from the agent's result to its exit
_CANNOT_RUN = (126, 127)  # a shell's exit codes for a program that is not executable, or not there
_KILLED = 128  # a shell adds a signal's number to this
_ACTIVITY_EVENTS = 2000  # a call's share of the journal; the transcript has the rest
_WRITE_NEW_FILE = 'file=$(mktemp) && cat >"$file" && echo "$file"'

_Amount = TypeVar("_Amount", int, float)


@dataclass(frozen=True)
class Call:
    """A call that has been counted, and has its money reserved."""

    owner: str  # the feature or loop, whose logs and events these are
    number: int
    step: Step
    prompt: str
    env: Mapping[str, str]
    cap_usd: float | None
    request: Request  # what the config does not say
    folder: str  # of the checkout, to start in
    agent: ConfiguredAgent
    by: str  # names the agent in logs, if there are several


@dataclass(frozen=True)
class Reply:
    """What came of a call."""

    outcome: Outcome
    worked: bool  # the model answered at least once, so the call was not free
    capped: bool = False  # it was ended for reaching its share of the budget
    halt: Halt | None = None  # for trouble that is not the caller's
    exit_code: int | None = None  # None if ralph ended the program
    forgot: bool = False  # the conversation that it was to resume is of no use, which is nobody's failure
    estimated_tokens: int = 0  # for the budget, should the agent not report them all

    @property
    def false_start(self) -> bool:
        """Whether the program gave up by itself, for no known reason, before the agent had said or done anything."""
        gave_up = self.exit_code is not None and 0 < self.exit_code < _KILLED
        return gave_up and not (self.worked or self.capped or self.forgot or self.outcome.fault)

    @property
    def never_ran(self) -> bool:
        """Whether the program could not even be started."""
        return self.false_start and self.exit_code in _CANNOT_RUN


class Caller(ABC):
    """Whoever calls the agent. It says where its account is kept, and how its work is saved."""

    def __init__(
        self, project: Project, cancel: Cancellation, env: Mapping[str, str], peers: int = 1, folder: str = "."
    ) -> None:
        self.project = project
        self.cancel = cancel
        self.env = env
        self.peers = peers  # how many may be drawing on the ledger at once
        self.folder = folder
        self.agents: Sequence[ConfiguredAgent] = project.agents_in_turn
        self.spent_before = Outcome()  # by the conversation that the call resumes

    @abstractmethod
    def account(self, answered: tuple[Step, Reply] | None = None) -> AbstractContextManager[Account]:
        """Open the account, and store it afterwards, along with whatever must be kept of a reply."""

    @abstractmethod
    def workplace(self, call: Call) -> AbstractContextManager[Sandbox]:
        """Give the sandbox for a call, and save its work afterwards, however it ends."""

    @abstractmethod
    def emit(self, kind: Kind, message: str, **facts: Unpack[Facts]) -> None:
        """Tell people what happens."""

    def note_conversation(self, conversation: str) -> None:  # noqa: B027
        """Hear the id of the call's conversation, as soon as the agent names it."""


def make_call(caller: Caller, step: Step, prompt: str, request: Request | None = None) -> Reply:
    """Call the first agent that is at no limit, and the next if it meets one. Raise `Halt` if no call may be made."""
    while True:
        with caller.account() as account:
            ledger = account.ledger
        reply = call_once(caller, next_agent(ledger, caller.agents, time.time()), step, prompt, request or Request())
        if not isinstance(reply.halt, HandOver):
            return reply


def call_once(caller: Caller, agent: ConfiguredAgent, step: Step, prompt: str, request: Request) -> Reply:
    """Make one agent call. Raise `Halt` if a budget or the hourly limit forbids it.

    It is counted before it is made, and booked before its work is saved, so that no crash can make it free.
    """
    if caller.cancel.requested:
        raise Stopped
    project, settings = caller.project, agent.settings
    with caller.account() as account:
        cap = account.reserve(agent, project.config.limits, caller.peers, time.time())
    several = len(project.agents) > 1
    by = f", by {agent.label}" if several else ""
    model = settings.models.get(step, settings.model)
    caller.emit("call", f"Call {account.iteration}: {step}{by}", step=step, agent=settings.name, model=model)
    env = {**caller.env, "RALPH_STEP": step, "RALPH_ITERATION": str(account.iteration)}
    call = Call(account.name, account.spend.calls, step, prompt, env, cap, request, caller.folder, agent, by)

    with caller.workplace(call) as sandbox:
        reply = _call_agent(caller, sandbox, call)
        if reply.false_start and agent.key != project.agents[0].key:
            # It may have a bad key, and no way to say so. The feature is not to blame, and the first can be waited for.
            as_a_limit = ProviderFault("usage_limit", reply.outcome.error or "It failed at once.")
            reply = replace(reply, outcome=replace(reply.outcome, fault=as_a_limit))
        with caller.account(answered=(step, reply)) as account:
            presumed = account.book(agent, reply.outcome, reply.worked, reply.estimated_tokens)
            fault = reply.outcome.fault
            news = fault and note_fault(account.ledger, fault, agent, project.agents, time.time())
            halt = _halt_for(caller, account, reply)
        if presumed:
            caller.emit("warning", presumption(presumed))
    if news and halt and halt.reason != news:  # a wait for this same agent says it
        caller.emit("warning", f"{news} {halt.reason}" if isinstance(halt, HandOver) else news)
    return replace(reply, halt=halt)


def _halt_for(caller: Caller, account: Account, reply: Reply) -> Halt | None:
    """Return the halt for a call that failed through no fault of the caller's."""
    project, outcome = caller.project, reply.outcome
    if outcome.fault:
        return after_a_fault(account.ledger, caller.agents, time.time())
    error = one_line(outcome.error or "", 500).rstrip(".")
    if reply.never_ran:
        return stop_the_run(f"The agent's program cannot be started: {error}. {project.agent.install_hint}")
    if caller.cancel.requested or reply.forgot:  # neither says anything about the agent
        return None
    if note_start(account.ledger, account.name, reply.false_start, project.config.limits.max_failures):
        return stop_the_run(f"The agent fails at once, whatever the feature: {error}")
    return None


@dataclass(frozen=True)
class Attempt:
    """A call, with what it did to the tree."""

    outcome: Outcome
    signals: frozenset[Signal]
    before: str  # the branch's tip, or the snapshot, when the call began
    changed: list[str]  # paths
    worked: bool
    capped: bool

    @classmethod
    def of(cls, reply: Reply, before: str, changed: list[str]) -> "Attempt":
        signals = read_signals(reply.outcome.final_message)
        return cls(reply.outcome, signals, before, changed, reply.worked, reply.capped)

    @property
    def denial(self) -> str:
        tools = ", ".join(self.outcome.denied_tools)
        return f"The agent changed nothing, and was denied {tools}. Add that to `agent.allowed_tools` in ralph.yaml."

    @property
    def claimed(self) -> bool:
        return any(signal.endswith("_COMPLETE") for signal in self.signals)


def _call_agent(caller: Caller, sandbox: Sandbox, call: Call) -> Reply:
    """Run the agent's program in the sandbox, and read its output."""
    limits, cancel = caller.project.config.limits, caller.cancel
    # An agent is silent while it waits for a command, and must outlast that command's own limit.
    idle_minutes = max(limits.idle_minutes, round(call.request.command_seconds * 1.25 / 60, 2))
    deadline = Deadline(limits.timeout_minutes * 60, idle_minutes * 60, cancel)
    reader = call.agent.driver.reader()
    with _command(caller.project, sandbox, call, reader) as command:
        listener = _Listener(caller, call, deadline, reader, command.dialogue)
        ended = sandbox.run(command, deadline, listener.hear)

    outcome = _own_share(listener.outcome(ended.code), caller.spent_before)
    if ended.ending == "timeout":
        error = f"The call was ended after {limits.timeout_minutes:g} minutes, its time limit."
        outcome = replace(outcome, error=error)
    if ended.ending == "idle":
        outcome = replace(outcome, error=f"The call was ended after {idle_minutes:g} minutes with no output.")
    reached_cap = call.cap_usd is not None and (outcome.cost_usd or 0) >= call.cap_usd
    # In a dialogue the program names its failure, and then exits as usual, or stays until it is ended.
    named_a_failure = command.dialogue and outcome.error and (ended.code == 0 or ended.ending == "lingered")
    code = 1 if named_a_failure else ended.code
    reply = Reply(
        outcome,
        worked=listener.worked or outcome.uncounted_tokens,
        capped=reached_cap and bool(outcome.error),
        exit_code=code,
        estimated_tokens=estimate_tokens(call.prompt, caller.spent_before, listener.tool_calls),
    )
    # An unknown id or a damaged transcript has many wordings, and all of them come before the model answers.
    useless = outcome.context_full or (outcome.error and not reply.worked)
    explained = outcome.fault or reply.never_ran or cancel.requested
    return replace(reply, forgot=bool(call.request.resume and useless and not explained))


def _own_share(outcome: Outcome, before: Outcome) -> Outcome:
    """Take what a resumed conversation had already cost out of the totals that the agent reports."""
    return replace(
        outcome,
        cost_usd=_since(outcome.cost_usd, before.cost_usd),
        input_tokens=_since(outcome.input_tokens, before.input_tokens),
        output_tokens=_since(outcome.output_tokens, before.output_tokens),
    )


def _since(total: _Amount | None, before: _Amount | None) -> _Amount | None:
    if total is None or before is None or total < before:  # a smaller total was counted from nothing
        return total
    return total - before


def agent_variables(project: Project, agent: ConfiguredAgent, sandbox: Sandbox) -> dict[str, str]:
    """Return the user's variables that the agent's program gets, some of which say where its own files are."""
    return {**project.variables_for(agent), **_credentials(project, agent, sandbox)}


def _credentials(project: Project, agent: ConfiguredAgent, sandbox: Sandbox) -> dict[str, str]:
    if project.backend.own_credentials:
        return {}
    credentials = agent.driver.credentials(os.environ, sandbox.contained)
    return key_proxy.without_keys(credentials, project.key_routes, os.environ)


@contextmanager
def _command(project: Project, sandbox: Sandbox, call: Call, reader: Reader) -> Iterator[Command]:
    """Give the agent's command, with the files that it needs in the sandbox meanwhile."""
    agent, settings = call.agent.driver, call.agent.settings
    needs_path = call.request.independent or isinstance(reader, Speaker)
    request = replace(
        call.request,
        model=settings.models.get(call.step, settings.model),
        effort=settings.effort.get(call.step),
        fallback_model=settings.fallback_model,
        allowed_tools=settings.allowed_tools,
        contained=sandbox.contained,
        key_hidden=bool(project.key_route(agent)),
        budget_usd=call.cap_usd,
        checkout=capture(sandbox, Command(["sh", "-c", "pwd -P"])) if needs_path else "",
    )
    invocation = agent.invocation(request)
    files = {
        option: capture(sandbox, Command(["sh", "-c", _WRITE_NEW_FILE], stdin=text.encode()))
        for option, text in invocation.files.items()
    }
    argv = [*invocation.argv, *(f"{option}={path}" for option, path in files.items())]
    if call.folder != ".":
        argv = ["sh", "-c", 'cd "./$0" && exec "$@"', call.folder, *argv]
    prompt = "\n\n".join(filter(None, [invocation.preamble, call.prompt]))
    credentials = _credentials(project, call.agent, sandbox)
    if credentials and sandbox.contained:
        for name, path in agent.credential_files(os.environ).items():
            files[name] = credentials[name] = _carry_in(sandbox, name, path)
    variables = project.variables_for(call.agent)
    env = {**project.repo.identity, **variables, **credentials, **invocation.env, **call.env}
    stdin, dialogue = prompt.encode(errors="replace"), None
    if isinstance(reader, Speaker):
        dialogue = Dialogue(interrupt=reader.cancel)
        in_folder = replace(request, checkout=posixpath.normpath(f"{request.checkout}/{call.folder}"))
        stdin = f"{reader.begin(in_folder, stdin.decode(), dialogue.say)}\n".encode()
    # Interrupted, an agent still says what it has cost.
    interrupt_first = agent.reports_cost or dialogue is not None
    yield Command(argv, stdin, env, for_model=True, interrupt_first=interrupt_first, dialogue=dialogue)
    if files:
        with suppress(RalphError):  # the call is still to be booked
            capture(sandbox, Command(["rm", "-f", "--", *files.values()]))


def _carry_in(sandbox: Sandbox, name: str, path: str) -> str:
    """Copy a credential file into the container, and return its path there."""
    inside = f"/tmp/ralph-{name}"
    capture(sandbox, Command(["sh", "-c", 'umask 077; cat >"$0"', inside], stdin=Path(path).read_bytes()))
    return inside


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    """Mask every text in a JSON value."""
    if isinstance(value, dict):
        return {key: _masked(part, mask) for key, part in value.items()}
    if isinstance(value, list):
        return [_masked(part, mask) for part in value]
    return mask(value) if isinstance(value, str) else value


class _Listener:
    """Passes the agent's output to its reader, the logs and the journal."""

    def __init__(
        self, caller: Caller, call: Call, deadline: Deadline, reader: Reader, dialogue: Dialogue | None
    ) -> None:
        project = caller.project
        self._note_conversation = caller.note_conversation
        self._journal, self._owner, self._deadline = project.journal, call.owner, deadline
        self.worked = False
        self.tool_calls = 0
        self._reader, self._dialogue = reader, dialogue
        self._stderr = Excerpt(head=10, tail=30)
        self._lines = {"stdout": Lines(self._take_stdout), "stderr": Lines(self._take_stderr)}
        self._events_left = _ACTIVITY_EVENTS
        self._logs = project.logs(call.owner)
        self._stem = f"{call.number:03}-{call.step}"
        self._logs.append(f"{self._stem}.prompt.md", call.prompt)
        self._logs.append(TRANSCRIPT, f"\n=== Call {call.number}: {call.step}{call.by} ===\n")

    def hear(self, stream: Stream, chunk: bytes) -> None:
        self._lines[stream].feed(chunk)

    def outcome(self, exit_code: int | None) -> Outcome:
        for lines in self._lines.values():
            lines.flush()
        outcome = self._reader.outcome(exit_code, str(self._stderr))
        mask = self._logs.mask
        return replace(
            outcome,
            final_message=mask(outcome.final_message),
            error=outcome.error and mask(outcome.error),
            fault=outcome.fault and replace(outcome.fault, message=mask(outcome.fault.message)),
            structured=_masked(outcome.structured, mask),
        )

    def _take_stdout(self, line: str) -> None:
        self._logs.append(f"{self._stem}.stdout.log", f"{line}\n")
        known = self._reader.conversation
        activities = self._reader.feed(line)
        if self._reader.conversation and not known:
            self._note_conversation(self._reader.conversation)
        for activity in activities:
            self.worked |= activity.kind != "notice"
            self.tool_calls += activity.kind == "tool"
            text = clip(self._logs.mask(activity.text), 8000)
            prefix = {"text": "", "tool": "→ ", "tool_result": "← ", "notice": "! "}[activity.kind]
            self._logs.append(TRANSCRIPT, f"{prefix}{text}\n")
            if activity.kind == "tool_result" or not self._events_left:
                continue
            if said := without_signals(text).strip():
                self._events_left -= 1
                self._journal.emit("agent", self._owner, said)
        self._deadline.wind_down(GRACE_SECONDS if self._reader.finished else None)
        if self._dialogue and self._reader.finished:
            self._dialogue.end()

    def _take_stderr(self, line: str) -> None:
        self._stderr.add(self._logs.mask(line))
        self._logs.append(f"{self._stem}.stderr.log", f"{line}\n")
        self._logs.append(TRANSCRIPT, f"! {clip(self._logs.mask(line), 8000)}\n")
