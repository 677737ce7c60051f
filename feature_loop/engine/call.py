"""Runs the agent once."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from feature_loop.agents.base import Outcome, Request
from feature_loop.config import Step
from feature_loop.engine.signals import Signal, read_signals, without_signals
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation, Command, Deadline, Sandbox, Stream, capture
from feature_loop.sandboxes.lines import Excerpt, Lines
from feature_loop.store.journal import TRANSCRIPT
from feature_loop.text import clip

GRACE_SECONDS = 5  # from the agent's result to its exit
_ACTIVITY_EVENTS = 2000  # a call's share of the journal; the transcript has the rest


@dataclass(frozen=True)
class Call:
    owner: str  # the feature, whose logs and events these are
    number: int
    step: Step
    prompt: str
    env: Mapping[str, str]
    cap_usd: float | None = None
    request: Request = field(default_factory=Request)  # what the config does not say
    folder: str = "."  # of the checkout, to start in


@dataclass(frozen=True)
class Reply:
    outcome: Outcome
    worked: bool  # the model answered at least once, so the call was not free


@dataclass(frozen=True)
class Attempt:
    """A call, with what it did to the tree."""

    outcome: Outcome
    signals: frozenset[Signal]
    before: str  # the branch's tip when the call began
    changed: list[str]  # paths
    worked: bool
    capped: bool  # it was ended for reaching its share of the budget

    @classmethod
    def of(cls, call: Call, reply: Reply, before: str, changed: list[str]) -> "Attempt":
        outcome = reply.outcome
        capped = bool(outcome.error and call.cap_usd and (outcome.cost_usd or 0) >= call.cap_usd)
        return cls(outcome, read_signals(outcome.final_message), before, changed, reply.worked, capped)

    @property
    def denial(self) -> str:
        tools = ", ".join(self.outcome.denied_tools)
        return f"The agent changed nothing, and was denied {tools}. Add that to `agent.allowed_tools` in ralph.yaml."

    @property
    def claimed(self) -> bool:
        return any(signal.endswith("_COMPLETE") for signal in self.signals)


def call_agent(project: Project, sandbox: Sandbox, call: Call, cancel: Cancellation) -> Reply:
    agent, settings, limits = project.agent, project.config.agent, project.config.limits
    model = settings.models.get(call.step, settings.model)
    invocation = agent.invocation(
        replace(
            call.request,
            model=model,
            allowed_tools=settings.allowed_tools,
            contained=sandbox.contained,
            budget_usd=call.cap_usd,
        )
    )
    argv = (
        invocation.argv if call.folder == "." else ["sh", "-c", 'cd "./$0" && exec "$@"', call.folder, *invocation.argv]
    )
    prompt = "\n\n".join(filter(None, [invocation.preamble, call.prompt]))
    credentials = {} if project.backend.own_credentials else agent.credentials(os.environ, sandbox.contained)
    if credentials and sandbox.contained:
        credentials |= {
            name: _carry_in(sandbox, name, path) for name, path in agent.credential_files(os.environ).items()
        }
    env = {**project.repo.identity, **project.passed_variables, **credentials, **invocation.env, **call.env}
    # Interrupted, an agent still says what it has cost.
    command = Command(argv, prompt.encode(errors="replace"), env, for_model=True, interrupt_first=agent.reports_cost)
    deadline = Deadline(limits.timeout_minutes * 60, limits.idle_minutes * 60, cancel)

    listener = _Listener(project, call, deadline)
    ended = sandbox.run(command, deadline, listener.hear)
    outcome = listener.outcome(ended.code)
    if ended.ending == "timeout":
        outcome = replace(
            outcome, error=f"The call was ended after {limits.timeout_minutes:g} minutes, its time limit."
        )
    if ended.ending == "idle":
        outcome = replace(outcome, error=f"The call was ended after {limits.idle_minutes:g} minutes with no output.")
    return Reply(outcome, listener.worked)


def _carry_in(sandbox: Sandbox, name: str, path: str) -> str:
    """A credential that is a file. It lasts as long as the container."""
    inside = f"/tmp/ralph-{name}"
    capture(sandbox, Command(["sh", "-c", 'umask 077; cat >"$0"', inside], stdin=Path(path).read_bytes()))
    return inside


class _Listener:
    """Passes the agent's output to its reader, the logs and the journal."""

    def __init__(self, project: Project, call: Call, deadline: Deadline) -> None:
        self._journal, self._owner, self._deadline = project.journal, call.owner, deadline
        self.worked = False
        self._reader = project.agent.reader()
        self._stderr = Excerpt(head=10, tail=30)
        self._lines = {"stdout": Lines(self._take_stdout), "stderr": Lines(self._take_stderr)}
        self._events_left = _ACTIVITY_EVENTS
        self._logs = project.logs(call.owner)
        self._stem = f"{call.number:03}-{call.step}"
        self._logs.append(f"{self._stem}.prompt.md", call.prompt)
        self._logs.append(TRANSCRIPT, f"\n=== Call {call.number}: {call.step} ===\n")

    def hear(self, stream: Stream, chunk: bytes) -> None:
        self._lines[stream].feed(chunk)

    def outcome(self, exit_code: int | None) -> Outcome:
        for lines in self._lines.values():
            lines.flush()
        outcome = self._reader.outcome(exit_code, str(self._stderr))
        mask = self._logs.mask
        return replace(outcome, final_message=mask(outcome.final_message), error=outcome.error and mask(outcome.error))

    def _take_stdout(self, line: str) -> None:
        self._logs.append(f"{self._stem}.stdout.log", f"{line}\n")
        for activity in self._reader.feed(line):
            self.worked |= activity.kind != "notice"
            text = clip(self._logs.mask(activity.text), 8000)
            prefix = {"text": "", "tool": "→ ", "tool_result": "← ", "notice": "! "}[activity.kind]
            self._logs.append(TRANSCRIPT, f"{prefix}{text}\n")
            if activity.kind != "tool_result" and self._events_left and (said := without_signals(text).strip()):
                self._events_left -= 1
                self._journal.emit("agent", self._owner, said)
        self._deadline.wind_down(GRACE_SECONDS if self._reader.finished else None)

    def _take_stderr(self, line: str) -> None:
        self._stderr.add(self._logs.mask(line))
        self._logs.append(f"{self._stem}.stderr.log", f"{line}\n")
        self._logs.append(TRANSCRIPT, f"! {clip(self._logs.mask(line), 8000)}\n")
