"""The client's side of one turn of the Agent Client Protocol: a session, its model, one prompt, and what comes back.

The package gives the messages. Its connection is not used, since that would own the process and an event loop.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

import msgspec
from acp import PROTOCOL_VERSION, RequestError, schema
from acp.utils import serialize_params, validate_model

from feature_loop.agents.base import (
    TEXT_LIMIT,
    Activity,
    Outcome,
    ProviderFault,
    Request,
    describe_exit,
    whole_characters,
)
from feature_loop.agents.command import TAIL_LIMIT
from feature_loop.text import clip, one_line

_INITIALIZE, _NEW_SESSION, _SET_MODEL, _PROMPT = 1, 2, 3, 4  # the ids of ralph's requests, which go one at a time
_TOOLS_KEPT = 100
_COUNTS_LAST_REPLY = "OpenCode"  # by its own name: the tokens that it gives for a turn are those of the last reply
_WRITING = ("edit", "delete", "move")
# By an error's code: the protocol's own, and the HTTP statuses that Gemini CLI gives. Its 500 may mean anything.
_FAULTS: dict[int, Literal["authentication", "billing", "usage_limit", "overload"]] = {
    RequestError.auth_required().code: "authentication",
    RequestError.quota_exceeded().code: "usage_limit",
    RequestError.overloaded().code: "overload",
    401: "authentication",
    402: "billing",
    429: "usage_limit",
    503: "overload",
    529: "overload",
}


class _Message(msgspec.Struct):
    """A JSON-RPC request, notification or response."""

    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Any = None


class AcpClient:
    """Leads one call. It offers the agent no files and no terminal, so the agent uses those of its sandbox."""

    conversation = None
    _request: Request
    _prompt: str
    _say: Callable[[str], None]

    def __init__(self, program: str) -> None:
        self._program = program
        self._awaited = _INITIALIZE
        self._session = ""
        self._cancelled = False
        self._end: Outcome | None = None
        self._spent = Outcome()
        self._answered = False  # the model has, if only with a thought
        self._counts_last_reply = False
        self._message = ""  # since its last tool call
        self._message_id: str | None = None
        self._tools: dict[int, tuple[str, str]] = {}  # the kind and title of the latest, by the hash of their ids

    @property
    def finished(self) -> bool:
        return self._end is not None

    def begin(self, request: Request, prompt: str, say: Callable[[str], None]) -> str:
        self._request, self._prompt, self._say = request, prompt, say
        nothing = schema.ClientCapabilities(
            fs=schema.FileSystemCapabilities(read_text_file=False, write_text_file=False), terminal=False
        )
        hello = schema.InitializeRequest(protocol_version=PROTOCOL_VERSION, client_capabilities=nothing)
        return _line(id=_INITIALIZE, method="initialize", params=serialize_params(hello))

    def cancel(self) -> None:
        self._cancelled = True
        if self._awaited == _PROMPT and not self.finished:
            notice = schema.CancelNotification(session_id=self._session)
            self._say(_line(method="session/cancel", params=serialize_params(notice)))

    def feed(self, line: str) -> list[Activity]:
        message = _decode(line)
        if message is None or self.finished:
            return []
        if message.method and message.id is not None:
            return self._serve(message)
        if message.method == "session/update":
            return self._follow(message.params)
        # An error with no id says that the agent could not read a request.
        if message.method is None and (message.id == self._awaited or (message.id is None and message.error)):
            self._take_response(message)
        return self._words() if self.finished else []

    def outcome(self, exit_code: int | None, stderr: str) -> Outcome:
        unreported = self._answered and self._spent.input_tokens is None
        spent = replace(self._spent, uncounted_tokens=unreported or (self._counts_last_reply and bool(self._tools)))
        if self._end is None:
            before = "it answered in the Agent Client Protocol" if self._awaited == _INITIALIZE else "it gave a result"
            return replace(spent, error=describe_exit(self._program, exit_code, stderr, before=before))
        error = self._end.error or (describe_exit(self._program, exit_code, stderr) if exit_code else None)
        return replace(spent, final_message=self._end.final_message, error=error, fault=self._end.fault)

    def _take_response(self, response: _Message) -> None:
        try:
            if response.error is not None:
                self._fail(validate_model(response.error, schema.Error))
            elif self._awaited == _PROMPT:
                self._end_turn(response.result)
            elif self._cancelled:
                self._end = Outcome(error=f"{self._program} was stopped before it had the prompt.")
            elif self._awaited == _INITIALIZE:
                self._open_session(response.result)
            elif self._awaited == _NEW_SESSION:
                self._choose_model(response.result)
            else:
                self._give_prompt()
        except ValueError as error:
            self._end = Outcome(error=f"{self._program} broke the Agent Client Protocol: {one_line(str(error), 300)}")

    def _ask(self, number: int, method: str, params: dict[str, Any]) -> None:
        self._awaited = number
        self._say(_line(id=number, method=method, params=params))

    def _open_session(self, result: Any) -> None:
        hello = validate_model(result, schema.InitializeResponse)
        if hello.protocol_version != PROTOCOL_VERSION:
            raise ValueError(f"it speaks version {hello.protocol_version}, and ralph speaks {PROTOCOL_VERSION}.")
        self._counts_last_reply = hello.agent_info is not None and hello.agent_info.name == _COUNTS_LAST_REPLY
        session = schema.NewSessionRequest(cwd=self._request.checkout, mcp_servers=[])
        self._ask(_NEW_SESSION, "session/new", serialize_params(session))

    def _choose_model(self, result: Any) -> None:
        session = validate_model(result, schema.NewSessionResponse)
        self._session, model = session.session_id, self._request.model
        menus = [option for option in session.config_options or () if option.type == "select"]
        menu = next((menu for menu in menus if menu.category == "model"), None)
        if not model:
            self._give_prompt()
        elif menu and model in _choices(menu):
            choice = schema.SetSessionConfigOptionSelectRequest(
                session_id=self._session, config_id=menu.id, value=model
            )
            self._ask(_SET_MODEL, "session/set_config_option", serialize_params(choice))
        elif menu:
            self._refuse_model(f"It offers {', '.join(_choices(menu))}.")
        elif result.get("models"):  # the protocol's earlier way, which Gemini CLI keeps and the package has dropped
            self._ask(_SET_MODEL, "session/set_model", {"sessionId": self._session, "modelId": model})
        else:
            self._refuse_model("It offers no choice, so name the model in `agent.command` and not in `agent.model`.")

    def _refuse_model(self, reason: str) -> None:
        message = clip(f"{self._program} cannot be given the model `{self._request.model}`. {reason}", TEXT_LIMIT)
        self._end = Outcome(error=message, fault=ProviderFault("unknown_model", message))

    def _give_prompt(self) -> None:
        prompt = schema.PromptRequest(session_id=self._session, prompt=[schema.TextContentBlock(text=self._prompt)])
        self._ask(_PROMPT, "session/prompt", serialize_params(prompt))

    def _end_turn(self, result: Any) -> None:
        reason = validate_model(result, schema.PromptResponse).stop_reason
        if self._spent.input_tokens is None:
            with suppress(ValueError):  # most agents give it here, though the package has dropped it
                self._count(validate_model(result.get("usage"), schema.Usage))
        error = None if reason == "end_turn" else f"{self._program} stopped early, for the reason `{reason}`."
        self._end = Outcome(self._message.lstrip("\n").rstrip(), error)

    def _fail(self, error: schema.Error) -> None:
        details = "" if error.data is None else f" ({json.dumps(error.data, ensure_ascii=False)})"
        message = clip(f"{self._program} failed: {error.message.rstrip('.')}{details}.", TEXT_LIMIT)
        if error.code in _FAULTS:
            self._end = Outcome(error=message, fault=ProviderFault(_FAULTS[error.code], message, _reset(error.data)))
        elif self._awaited == _SET_MODEL:
            self._refuse_model(message)
        else:
            self._end = Outcome(error=message)

    def _serve(self, request: _Message) -> list[Activity]:
        """Answer one of the agent's requests. Only those for permission are served."""
        refusal = RequestError.method_not_found(clip(str(request.method), 100))
        if request.method == "session/request_permission":
            try:
                return self._permit(request.id, validate_model(request.params, schema.RequestPermissionRequest))
            except ValueError:
                refusal = RequestError.invalid_params()
        self._say(_line(id=request.id, error=refusal.to_error_obj()))
        return [Activity("notice", f"Refused the agent's request {clip(str(request.method), 100)}")]

    def _permit(self, number: int | str | None, asked: schema.RequestPermissionRequest) -> list[Activity]:
        kind, title = self._describe(asked.tool_call)
        if self._cancelled:
            wanted = []
        elif self._request.read_only and kind in _WRITING:
            wanted = ["reject_once"]
        elif self._request.contained:
            wanted = ["allow_once", "allow_always"]
        else:  # an agent may write "always" into the user's own settings
            wanted = ["allow_once", "reject_once"]
        option = next((option for want in wanted for option in asked.options if option.kind == want), None)
        answer = schema.AllowedOutcome(option_id=option.option_id) if option else schema.DeniedOutcome()
        self._say(_line(id=number, result=serialize_params(schema.RequestPermissionResponse(outcome=answer))))
        allowed = option and option.kind != "reject_once"
        return [] if allowed else [Activity("notice", f"Denied {kind}: {title}")]

    def _follow(self, params: Any) -> list[Activity]:
        """Take one update of the session."""
        try:
            notification = validate_model(params, schema.SessionNotification)
        except ValueError:  # of a kind that came after the package
            return []
        if self._awaited != _PROMPT or notification.session_id != self._session:
            return []
        match update := notification.update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._answered = True
                self._add_words(text, update.message_id)
            case schema.AgentThoughtChunk():
                self._answered = True
            case schema.ToolCallStart():
                words = self._words()
                self._message = ""  # it went back to work, so those were not its last words
                return [*words, *self._follow_tool(update)]
            case schema.ToolCallProgress():
                return self._follow_tool(update)
            case schema.UsageUpdate(cost=cost, cumulative_usage=usage):
                if cost and cost.currency == "USD" and cost.amount >= 0:
                    self._spent = replace(self._spent, cost_usd=cost.amount)
                if usage:
                    self._count(usage)
        return []

    def _add_words(self, text: str, message_id: str | None) -> None:
        if self._message and message_id != self._message_id:
            self._message += "\n\n"
        self._message_id = message_id
        self._message += text
        if len(self._message) > TAIL_LIMIT:
            # The mark also keeps the end of a long line from passing for a signal.
            self._message = "…" + self._message[-TAIL_LIMIT // 2 :]

    def _words(self) -> list[Activity]:
        """Return the message whole. Shown chunk by chunk, a secret in it would not be masked."""
        return [Activity("text", self._message)] if self._message.strip() else []

    def _describe(self, call: schema.ToolCall | schema.ToolCallUpdate) -> tuple[str, str]:
        """Return a tool call's kind and title, which an update gives only if they have changed."""
        kind, title = self._tools.get(hash(call.tool_call_id), ("other", ""))
        return call.kind or kind, clip(call.title or title, TEXT_LIMIT)

    def _follow_tool(self, call: schema.ToolCall | schema.ToolCallUpdate) -> list[Activity]:
        kind, title = self._describe(call)
        known = self._tools.pop(hash(call.tool_call_id), None)
        self._tools[hash(call.tool_call_id)] = kind, title
        if len(self._tools) > _TOOLS_KEPT:
            del self._tools[next(iter(self._tools))]
        shown = [] if known == (kind, title) else [Activity("tool", f"{kind}: {title}")]
        if call.status in ("completed", "failed"):
            blocks = [part.content for part in call.content or () if part.type == "content"]
            text = "\n".join(block.text for block in blocks if block.type == "text")
            shown.append(Activity("tool_result", clip(text or call.status, TEXT_LIMIT)))
        return shown

    def _count(self, usage: schema.Usage | schema.CumulativeUsage) -> None:
        given = usage.output_tokens or 0
        taken = max(0, usage.total_tokens - given) if usage.input_tokens is None else usage.input_tokens
        if usage.total_tokens > taken + given:  # OpenCode counts these apart
            taken += (usage.cached_read_tokens or 0) + (usage.cached_write_tokens or 0)
            given += usage.thought_tokens or 0
        self._spent = replace(self._spent, input_tokens=taken, output_tokens=given)


def _line(**message: Any) -> str:
    return json.dumps({"jsonrpc": "2.0", **message})


def _decode(line: str) -> _Message | None:
    try:
        return msgspec.json.decode(whole_characters(line), type=_Message)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _choices(menu: schema.SessionConfigOptionSelect) -> list[str]:
    values = []
    for entry in menu.options:
        options = entry.options if isinstance(entry, schema.SessionConfigSelectGroup) else [entry]
        values += [option.value for option in options]
    return values


def _reset(data: Any) -> float | None:
    """Return when a limit ends, if the error's data says."""
    try:
        return datetime.fromisoformat(data["resetsAt"]).timestamp()
    except (TypeError, LookupError, ValueError, OverflowError):
        return None
