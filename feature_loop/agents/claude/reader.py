"""Turns Claude Code's stream-json output into activity and an outcome."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from feature_loop.agents.base import (
    TEXT_LIMIT,
    Activity,
    Outcome,
    ProviderFault,
    conversation_id,
    describe_exit,
    too_old,
    whole_characters,
)
from feature_loop.agents.claude.hooks import ASK_FOR_STATUS

_BILLING = ProviderFault("billing", "The provider refused to bill the account.")
_ACCOUNT = ProviderFault("billing", "The provider refused the account.")
# By claude's code or class of error. Any other, such as a prompt that is too long, is the call's own failure.
_FAULTS = {
    "authentication_failed": ProviderFault("authentication", "The provider refused claude's credentials."),
    "cloud_credential_error": ProviderFault("authentication", "claude could not get its cloud credentials."),
    "billing_error": _BILLING,
    "account_on_hold": _ACCOUNT,
    "oauth_org_not_allowed": _ACCOUNT,
    "org_disabled_credential": _ACCOUNT,
    "verification_required": _ACCOUNT,
    "claude_code_version_too_old": ProviderFault("outdated", "This claude is too old for the model."),
    "model_not_found": ProviderFault("unknown_model", "The provider does not know the model."),
    "rate_limit": ProviderFault("usage_limit", "The provider is limiting requests."),
    "overloaded": ProviderFault("overload", "The provider is overloaded."),
    "server_error": ProviderFault("overload", "The provider failed to answer."),
}
# A spend limit comes as a plain 400, which only the provider's own words tell from a bad request.
_SPEND_LIMIT = re.compile(
    r"API Error: 400 (You have reached your specified (workspace )?API usage limits|You.re out of extra usage)"
)
_REFUSED_OPTION = re.compile(r"^error: (?:unknown )?option '(--[\w-]+)", re.MULTILINE)
_ASK_FOR_STRUCTURE = "[structured-output-enforce]"  # how claude's own reminder begins

# The inputs that say most about a tool call, best first.
_TELLING_INPUTS = ("command", "file_path", "notebook_path", "pattern", "url", "query", "description")
_DENIED_TOOLS_LIMIT = 100


class _Block(Struct):
    """One shape for every kind of content, so that a new kind does not spoil its message."""

    type: str = ""
    text: str = ""
    name: str = ""
    input: Any = None
    content: Any = None


class _Message(Struct):
    content: list[_Block] | str = ""

    @property
    def blocks(self) -> list[_Block]:
        return [_Block("text", self.content)] if isinstance(self.content, str) else self.content


class _Assistant(Struct, tag="assistant"):
    message: _Message
    parent_tool_use_id: str | None = None  # set on a subagent's messages
    error: str | None = None  # set when claude words an API failure as a message
    api_error: Any = None  # claude's code for it, which is finer than the class
    api_error_type: Any = None  # the provider's class


class _User(Struct, tag="user"):
    message: _Message


class _System(Struct, tag="system"):
    subtype: str = ""
    error: str | None = None
    error_status: int | None = None
    attempt: int | None = None
    tool_name: str | None = None
    session_id: Any = None


class _RateLimitInfo(Struct, rename="camel"):
    status: str = ""
    resets_at: float | None = None


class _RateLimit(Struct, tag="rate_limit_event"):
    rate_limit_info: _RateLimitInfo


class _ModelUsage(Struct, rename="camel"):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0

    @property
    def all_input_tokens(self) -> int:
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens


class _Denial(Struct):
    tool_name: str = ""


class _Result(Struct, tag="result"):
    subtype: str = "success"
    is_error: bool = False
    result: str | None = None
    errors: list[str] | None = None
    total_cost_usd: float | None = None
    # Unlike `usage`, this adds up all turns and subagents.
    model_usage: dict[str, _ModelUsage] | None = msgspec.field(default=None, name="modelUsage")
    permission_denials: list[_Denial] | None = None
    structured_output: Any = None
    terminal_reason: Any = None

    @property
    def failed(self) -> bool:
        # An API failure has the subtype "success".
        return self.is_error or self.subtype != "success"


class _CostState(Struct, tag="cost-state"):
    """A transcript's line, from which claude takes up its totals when it resumes."""

    total_cost_usd: float = msgspec.field(name="totalCostUSD")
    model_usage: dict[str, _ModelUsage] | None = msgspec.field(default=None, name="modelUsage")


_Event = _Assistant | _User | _System | _RateLimit | _Result

_decoder: msgspec.json.Decoder[_Event] = msgspec.json.Decoder(_Event)


class ClaudeReader:
    """Follows one call's events: what the agent does, whether the provider fails, and the result."""

    def __init__(self) -> None:
        self.conversation: str | None = None
        self._result: _Result | None = None
        self._fault: ProviderFault | None = None  # the provider's last failure, until the model answers again
        self._resets_at: float | None = None
        self._denied_tools: list[str] = []
        self._last_said = ""
        self._before_reminder = ""  # the message after which it was asked for a status block, or for structure

    @property
    def finished(self) -> bool:
        # claude would go on trying a refused key for three minutes.
        return self._result is not None or (self._fault is not None and self._fault.kind == "authentication")

    def feed(self, line: str) -> list[Activity]:
        event = _parse_event(line)
        match event:
            case _Assistant():
                return self._read_assistant(event)
            case _User():
                if any(map(_is_reminder, event.message.blocks)):
                    self._before_reminder = self._last_said
                return [_tool_result(block) for block in event.message.blocks if block.type == "tool_result"]
            case _System(subtype="init"):
                self.conversation = self.conversation or conversation_id(event.session_id)
            case _System(subtype="api_retry"):
                self._fault = _FAULTS.get(event.error or "")
                return [_retry_notice(event)]
            case _System(subtype="permission_denied", tool_name=str(tool)):
                self._note_denial(tool)
                return [Activity("notice", f"Permission to use {tool} was denied.")]
            case _RateLimit(rate_limit_info=limit):
                # Healthy calls report their limits too, and a rejected one can go on at extra cost.
                self._resets_at = limit.resets_at if limit.status == "rejected" else None
            case _Result():
                self._result = event
                for denial in event.permission_denials or ():
                    self._note_denial(denial.tool_name)
        return []

    def outcome(self, exit_code: int | None, stderr: str) -> Outcome:
        outcome = replace(_spending(self._result), denied_tools=tuple(self._denied_tools))
        if self._result is None:
            if exit_code and not self.conversation and (refused := _REFUSED_OPTION.search(stderr)):
                return too_old("claude", refused[1])
            # A program that died by itself in mid-retry was not ended by the provider.
            fault = self._current_fault() if exit_code is None or self.finished else None
            error = describe_exit("claude", exit_code, stderr, before="it gave a result")
            return replace(outcome, error=fault.message if fault else error, fault=fault)
        if self._result.failed:
            full = self._result.terminal_reason in ("prompt_too_long", "blocking_limit")
            error = _describe_failure(self._result)
            return replace(outcome, error=error, fault=self._current_fault(), context_full=full)
        if isinstance(self._result.structured_output, dict):
            outcome = replace(outcome, structured=self._result.structured_output)
        error_after_result = describe_exit("claude", exit_code, stderr) if exit_code else None
        message = "\n\n".join(filter(None, [self._before_reminder, self._result.result]))
        return replace(outcome, final_message=message, error=error_after_result)

    def _read_assistant(self, event: _Assistant) -> list[Activity]:
        blocks = event.message.blocks
        if event.error is None:
            self._fault = None
            if event.parent_tool_use_id is None:
                self._follow_message(blocks)
            return list(filter(None, map(_said_or_done, blocks)))
        words = " ".join(block.text for block in blocks).strip()
        if event.parent_tool_use_id is None:  # the main agent outlives a subagent's failure
            fault = _read_fault(event, words)
            self._fault = replace(fault, message=words) if fault and words else fault
        return [Activity("notice", words or event.error)]

    def _follow_message(self, blocks: list[_Block]) -> None:
        for block in blocks:
            if block.type == "text":
                self._last_said = block.text
            elif block.type == "tool_use":  # it went back to work, so those were not its last words
                self._last_said = self._before_reminder = ""

    def _current_fault(self) -> ProviderFault | None:
        if self._fault and self._fault.kind == "usage_limit":
            return replace(self._fault, resets_at=self._resets_at)
        return self._fault

    def _note_denial(self, tool: str) -> None:
        if tool and tool not in self._denied_tools and len(self._denied_tools) < _DENIED_TOOLS_LIMIT:
            self._denied_tools.append(tool)


def spent_so_far(transcript: bytes) -> Outcome:
    """Return the totals in a transcript. A claude that writes none there counts each call from nothing."""
    for line in reversed(transcript.splitlines()):
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return _spending(msgspec.json.decode(line, type=_CostState))
    return Outcome()


def _is_reminder(block: _Block) -> bool:
    return ASK_FOR_STATUS in block.text or block.text.startswith(_ASK_FOR_STRUCTURE)


def _read_fault(event: _Assistant, words: str) -> ProviderFault | None:
    """Recognise the provider's failure in a message that claude has marked as an API error."""
    for name in (event.api_error, event.error, event.api_error_type):
        if isinstance(name, str) and name in _FAULTS:
            return _FAULTS[name]
    return _BILLING if _SPEND_LIMIT.match(words) else None


def _parse_event(line: str) -> _Event | None:
    """Parse a line. Return None if it is not JSON, or not an event that ralph knows."""
    try:
        return _decoder.decode(line)
    except (msgspec.ValidationError, RecursionError):
        return None
    except ValueError:
        return _parse_broken_unicode(line)


def _parse_broken_unicode(line: str) -> _Event | None:
    try:
        return _decoder.decode(whole_characters(line))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _spending(result: _Result | _CostState | None) -> Outcome:
    if result is None:
        return Outcome()
    if result.model_usage is None:
        return Outcome(cost_usd=result.total_cost_usd)
    return Outcome(
        cost_usd=result.total_cost_usd,
        input_tokens=sum(usage.all_input_tokens for usage in result.model_usage.values()),
        output_tokens=sum(usage.output_tokens for usage in result.model_usage.values()),
    )


def _describe_failure(result: _Result) -> str:
    reason = result.result or "; ".join(result.errors or ()) or result.subtype
    return f"claude failed: {reason.rstrip('.')}."


def _retry_notice(event: _System) -> Activity:
    status = f", HTTP {event.error_status}" if event.error_status else ""
    return Activity("notice", f"The request failed ({event.error or 'unknown'}{status}); retry {event.attempt or 1}.")


def _said_or_done(block: _Block) -> Activity | None:
    if block.type == "text" and block.text.strip():
        return Activity("text", block.text)
    if block.type == "tool_use":
        inputs = block.input if isinstance(block.input, dict) else {}
        detail = next((inputs[key] for key in _TELLING_INPUTS if key in inputs), None)
        return Activity("tool", _shorten(f"{block.name}: {detail}" if detail else block.name))
    return None


def _tool_result(block: _Block) -> Activity:
    content = block.content
    if isinstance(content, list):
        content = "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)
    return Activity("tool_result", _shorten(str(content or "")))


def _shorten(text: str) -> str:
    """Cut the middle out of a long text, since a command's verdict is often its last line."""
    half = TEXT_LIMIT // 2
    return text if len(text) <= TEXT_LIMIT else f"{text[:half]}\n…\n{text[-half:]}"
