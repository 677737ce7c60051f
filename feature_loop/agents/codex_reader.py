"""Turns the events of `codex exec --json` into activity and an outcome."""

from dataclasses import replace
from datetime import datetime

import msgspec
from msgspec import Struct

from feature_loop.agents.base import Activity, Outcome, ProviderFault
from feature_loop.agents.codex_faults import read_fault
from feature_loop.agents.exits import describe_exit
from feature_loop.text import clip

_TEXT_LIMIT = 2000  # characters, of a tool's text or an error


class _Change(Struct):
    path: str = ""


class _Item(Struct):
    """One shape for every kind of item."""

    type: str = ""
    text: str = ""
    message: str = ""
    command: str = ""
    aggregated_output: str = ""
    changes: list[_Change] = []
    server: str = ""
    tool: str = ""
    query: str = ""


class _Usage(Struct):
    input_tokens: int | None = None  # cached ones included
    output_tokens: int | None = None


class _Failure(Struct):
    message: str = "it gave no reason"


class _Event(Struct):
    type: str
    message: str = ""
    item: _Item = msgspec.field(default_factory=_Item)
    usage: _Usage = msgspec.field(default_factory=_Usage)
    error: _Failure = msgspec.field(default_factory=_Failure)


_decoder = msgspec.json.Decoder(_Event)


class CodexReader:
    def __init__(self) -> None:
        self._message = ""
        self._usage: _Usage | None = None  # once the turn has completed
        self._failure: str | None = None
        self._fault: ProviderFault | None = None  # the provider's last failure, until the model answers again

    @property
    def finished(self) -> bool:
        return self._usage is not None or self._failure is not None

    def feed(self, line: str) -> list[Activity]:
        try:
            event = _decoder.decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError):
            return []
        match event.type:
            case "item.started":
                return self._started(event.item)
            case "item.completed":
                return self._completed(event.item)
            case "error":  # often only a retry
                return [Activity("notice", self._note_error(event.message))]
            case "turn.failed":
                self._failure = self._note_error(event.error.message)
            case "turn.completed":
                self._usage = event.usage
        return []

    def outcome(self, exit_code: int | None, stderr: str) -> Outcome:
        if self._failure is not None:
            return Outcome(error=f"codex failed: {self._failure.rstrip('.')}.", fault=self._fault)
        if self._usage is None:
            # A program that died by itself in mid-retry was not ended by the provider.
            if exit_code is None and self._fault:
                return Outcome(error=self._fault.message, fault=self._fault)
            return Outcome(error=describe_exit("codex", exit_code, stderr, before="it gave a result"))
        outcome = Outcome(self._message, input_tokens=self._usage.input_tokens, output_tokens=self._usage.output_tokens)
        return replace(outcome, error=describe_exit("codex", exit_code, stderr)) if exit_code else outcome

    def _note_error(self, message: str) -> str:
        message = clip(message, _TEXT_LIMIT)
        self._fault = read_fault(message, datetime.now())
        return message

    def _started(self, item: _Item) -> list[Activity]:
        self._fault = None
        if item.type not in ("command_execution", "mcp_tool_call"):
            return []
        self._message = ""  # it went back to work, so those were not its last words
        return [_tool(f"shell: {item.command}" if item.command else f"{item.server}: {item.tool}")]

    def _completed(self, item: _Item) -> list[Activity]:
        if item.type == "error":  # a warning
            return [Activity("notice", clip(item.message, _TEXT_LIMIT))]
        self._fault = None
        match item.type:
            case "agent_message" if item.text.strip():
                self._message = item.text
                return [Activity("text", item.text)]
            case "command_execution":
                return [Activity("tool_result", clip(item.aggregated_output, _TEXT_LIMIT))]
            case "file_change":
                return [_tool(f"edit: {', '.join(change.path for change in item.changes)}")]
            case "web_search":
                return [_tool(f"search: {item.query}")]
        return []


def _tool(text: str) -> Activity:
    return Activity("tool", clip(text, _TEXT_LIMIT))
