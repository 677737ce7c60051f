"""Codex: its command line, how it reaches its model, and the events of `codex exec --json`."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from feature_loop.agents.base import (
    TEXT_LIMIT,
    Activity,
    History,
    Invocation,
    Outcome,
    ProviderFault,
    Reader,
    Request,
    conversation_id,
    describe_exit,
    too_old,
)
from feature_loop.config import AgentSettings
from feature_loop.errors import UsageError
from feature_loop.key_route import KeyRoute
from feature_loop.text import clip

_KEY = "CODEX_API_KEY"  # `codex exec` does not read OPENAI_API_KEY
_HOME = "CODEX_HOME"
_BASE_URL = "CODEX_BASE_URL"  # ralph's own: OPENAI_BASE_URL may be set for a host that must not get this key
_IMAGE_SETTINGS = "/etc/codex/config.toml"
_ROUTE = KeyRoute(
    "codex",
    "https://api.openai.com/v1",
    _BASE_URL,
    {_KEY: "Authorization: Bearer "},
    ("responses", "responses/compact", "models", "alpha/search"),
)
# Codex reads no variable for its base, and only the sandbox knows the address.
_AT_BASE_URL = f'shift; exec "$0" exec "--config=openai_base_url=${_BASE_URL}" "$@"'
_STATUS = r"(?:unexpected status|exceeded retry limit, last status:) "

# Each must match from the start: further on, an error may quote anything.
_FAULTS = {
    r"You.ve hit your usage limit|rate limit exceeded": ProviderFault("usage_limit", ""),
    rf"{_STATUS}429|stream disconnected before completion: Rate limit": ProviderFault("usage_limit", ""),
    rf"{_STATUS}401|Your access token could not be refreshed": ProviderFault("authentication", ""),
    r"Missing environment variable": ProviderFault("authentication", ""),
    rf"{_STATUS}402|Quota exceeded|To use Codex with your ChatGPT plan": ProviderFault("billing", ""),
    r"Your workspace is out of credits|You hit your spend cap": ProviderFault("billing", ""),
    r"The (?:requested )?model \S+ does not exist": ProviderFault("unknown_model", ""),
    r'(?:\{"detail": ?")?The \S+ model is not supported': ProviderFault("unknown_model", ""),
    rf"{_STATUS}5\d\d|We.re currently experiencing high demand": ProviderFault("overload", ""),
    r"Selected model is at capacity|Connection failed|request timed out": ProviderFault("overload", ""),
    r"stream disconnected before completion(?!: Incomplete response)": ProviderFault("overload", ""),
}
_RETRY = re.compile(r"Reconnecting\.\.\. [^(]*\((.*)\)", re.DOTALL)
# "1:39 PM" for today, or "Dec 27th, 2026 11:37 PM".
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3} \d\d?)\w\w(, \d{4}) )?(\d\d?:\d\d [AP]M)")
_CONTEXT_FULL = "Codex ran out of room in the model's context window"
_REFUSED_OPTION = re.compile(r"^error: unexpected argument '([\w-]+)", re.MULTILINE)
_TRANSCRIPT = 'sessions/*/*/*/rollout-*-"$id".jsonl'


class CodexAgent:
    """Runs Codex as `codex exec --json`."""

    program = "codex"
    install_hint = "Install Codex with `npm install -g @openai/codex`."
    package: str | None = "npm:@openai/codex"
    reports_cost = False
    reports_tokens = True
    version_command: Sequence[str] | None = ("codex", "--version")

    def check_settings(self, settings: AgentSettings) -> None:
        if settings.allowed_tools:
            raise UsageError(
                "The `codex` agent cannot be held to a list of tools. Remove `agent.allowed_tools` from ralph.yaml."
            )
        if settings.fallback_model:
            raise UsageError("The `codex` agent has no fallback model. Remove `agent.fallback_model` from ralph.yaml.")

    def history(self, contained: bool) -> History | None:
        # Its databases hold a copy, of which deleting leaves traces. In a container they hold nothing else.
        forget = "rm -f ./*.sqlite*" if contained else 'codex delete --force "$id"'
        return History("${CODEX_HOME:-$HOME/.codex}", _TRANSCRIPT, f"{forget}; rm -f {_TRANSCRIPT}", _spent_so_far)

    def credentials(self, environ: Mapping[str, str], contained: bool = False) -> dict[str, str]:
        names = [_KEY] if contained else [_KEY, _HOME]
        return {name: environ[name] for name in names if environ.get(name)}

    def credential_files(self, environ: Mapping[str, str]) -> dict[str, str]:
        # A login's refresh token works once, so a copy that renewed itself would sign the host out.
        return {}

    def check_credentials(self, environ: Mapping[str, str], contained: bool) -> str | None:
        if contained:
            if not environ.get(_KEY):
                raise UsageError(
                    "codex has no credentials that work in a container. A login stays on the host, and codex does not "
                    f"read OPENAI_API_KEY. Set {_KEY} to an API key; or for a ChatGPT plan use --sandbox host."
                )
            return f"{_KEY} will be billed: codex's login stays on the host." if _has_login(environ) else None
        if environ.get(_KEY) and _has_login(environ):
            return f"{_KEY} is set, so it will be billed, not codex's login. To use the login, unset {_KEY}."
        if environ.get("OPENAI_API_KEY") and not environ.get(_KEY):
            return f"codex uses its own login, not OPENAI_API_KEY. To have that key billed, set {_KEY} to it."
        return None

    def api_hosts(self, environ: Mapping[str, str]) -> list[str]:
        return ["api.openai.com"]

    def key_route(self, environ: Mapping[str, str]) -> KeyRoute | None:
        if not environ.get(_KEY):
            return None
        if url := environ.get(_BASE_URL, "").strip():
            return replace(_ROUTE, url=url)
        return replace(_ROUTE, gateway_setting=(_IMAGE_SETTINGS, "openai_base_url"))

    def invocation(self, request: Request) -> Invocation:
        argv = [self.program, "exec", "--json", "--skip-git-repo-check", _permissions(request)]
        if not request.remember:
            argv.append("--ephemeral")
        if request.effort:
            argv.append(f"--config=model_reasoning_effort={request.effort}")
        if request.independent:
            # It reads no settings, hooks, rules or AGENTS.md from a project that it does not trust.
            path = json.dumps(request.checkout, ensure_ascii=False)
            argv.append(f'--config=projects={{{path}={{trust_level="untrusted"}}}}')
            argv.append('--config=approval_policy="never"')  # or there it would ask before every command
            if request.contained:  # there the author could write the user's settings too
                argv += ["--ignore-user-config", "--ignore-rules"]
        if request.model:
            argv.append(f"--model={request.model}")
        env = {}
        if request.contained:
            # Otherwise its plugin catalogue and telemetry would be reported as refused hosts after every call.
            argv += ["--disable=plugins", "--config=analytics.enabled=false"]
            # A limit's reset time comes with no zone, so codex's clock must agree with the reader's.
            env["TZ"] = _own_zone()
        if request.resume:
            argv += ["resume", request.resume]
        if request.key_hidden:
            argv = ["sh", "-c", _AT_BASE_URL, *argv]
        files = {"--output-schema": json.dumps(_strict(request.schema))} if request.schema else {}
        # Its setting `developer_instructions` would replace the user's own, not add to them.
        return Invocation([*argv, "-"], env, preamble=request.system_prompt or "", files=files)

    def reader(self) -> Reader:
        return CodexReader()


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
    thread_id: Any = None
    message: str = ""
    item: _Item = msgspec.field(default_factory=_Item)
    usage: _Usage = msgspec.field(default_factory=_Usage)
    error: _Failure = msgspec.field(default_factory=_Failure)


_decoder = msgspec.json.Decoder(_Event)


class CodexReader:
    """Follows one call's events: what the agent does, whether the provider fails, and the last message."""

    def __init__(self) -> None:
        self.conversation: str | None = None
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
            case "thread.started":
                self.conversation = self.conversation or conversation_id(event.thread_id)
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
            error = f"codex failed: {self._failure.rstrip('.')}."
            return Outcome(error=error, fault=self._fault, context_full=self._failure.startswith(_CONTEXT_FULL))
        if self._usage is None:
            if exit_code and not self.conversation and (refused := _REFUSED_OPTION.search(stderr)):
                return too_old("codex", refused[1])
            # A program that died by itself in mid-retry was not ended by the provider.
            if exit_code is None and self._fault:
                return Outcome(error=self._fault.message, fault=self._fault)
            return Outcome(error=describe_exit("codex", exit_code, stderr, before="it gave a result"))
        outcome = Outcome(self._message, input_tokens=self._usage.input_tokens, output_tokens=self._usage.output_tokens)
        with suppress(ValueError, msgspec.DecodeError, RecursionError):  # under a schema, the message is the JSON
            outcome = replace(outcome, structured=msgspec.json.decode(self._message, type=dict[str, Any]))
        return replace(outcome, error=describe_exit("codex", exit_code, stderr)) if exit_code else outcome

    def _note_error(self, message: str) -> str:
        message = clip(message, TEXT_LIMIT)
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
            return [Activity("notice", clip(item.message, TEXT_LIMIT))]
        self._fault = None
        match item.type:
            case "agent_message" if item.text.strip():
                self._message = item.text
                return [Activity("text", item.text)]
            case "command_execution":
                return [Activity("tool_result", clip(item.aggregated_output, TEXT_LIMIT))]
            case "file_change":
                return [_tool(f"edit: {', '.join(change.path for change in item.changes)}")]
            case "web_search":
                return [_tool(f"search: {item.query}")]
        return []


def read_fault(error: str, now: datetime) -> ProviderFault | None:
    """Recognise a provider's failure in an error. Return None for the call's own, such as too long a prompt.

    `now` is in local time, as the reset times in Codex's errors are.
    """
    retry = _RETRY.fullmatch(error)
    words = retry[1] if retry else error
    for pattern, fault in _FAULTS.items():
        if re.match(pattern, words):
            resets_at = _reset(words, now) if fault.kind == "usage_limit" else None
            return replace(fault, message=words, resets_at=resets_at)
    return None


def _spent_so_far(transcript: bytes) -> Outcome:
    """Return a transcript's last totals."""
    for line in reversed(transcript.splitlines()):
        with suppress(ValueError, LookupError, TypeError, msgspec.DecodeError, RecursionError):
            usage = msgspec.convert(json.loads(line)["payload"]["info"]["total_token_usage"], _Usage)
            return Outcome(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    return Outcome()


def _strict(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a schema as OpenAI's strict mode wants it: every property is required, and there are no others."""
    strict = {key: value for key, value in schema.items() if key != "default"}
    for key in ("properties", "$defs"):
        if key in schema:
            strict[key] = {name: _strict(part) for name, part in schema[key].items()}
    if "properties" in schema:
        strict |= {"required": list(schema["properties"]), "additionalProperties": False}
    if "enum" in schema and all(isinstance(choice, str) for choice in schema["enum"]):
        strict["type"] = "string"
    if "items" in schema:
        strict["items"] = _strict(schema["items"])
    if "anyOf" in schema:
        strict["anyOf"] = [_strict(part) for part in schema["anyOf"]]
    return strict


def _permissions(request: Request) -> str:
    # Codex's own sandbox needs namespaces, which a container does not allow.
    if request.read_only and not request.contained:
        return "--sandbox=read-only"
    if request.contained or request.skip_permissions:
        return "--dangerously-bypass-approvals-and-sandbox"
    # Under workspace-write, .git is read-only and every commit fails.
    return "--sandbox=danger-full-access"


def _has_login(environ: Mapping[str, str]) -> bool:
    home = environ.get(_HOME) or (environ.get("HOME") and f"{environ['HOME']}/.codex")
    return bool(home and Path(home, "auth.json").is_file())


def _own_zone() -> str:
    """Return this machine's time zone in POSIX form, which needs no zone files."""
    offset = time.strftime("%z")
    sign = "+" if offset.startswith("-") else "-"  # POSIX counts westward
    return f"<{offset}>{sign}{offset[1:3]}:{offset[3:5]}"


def _tool(text: str) -> Activity:
    return Activity("tool", clip(text, TEXT_LIMIT))


def _reset(words: str, now: datetime) -> float | None:
    match = _RESET.search(words)
    if not match:
        return None
    day = match[1] + match[2] if match[1] else now.strftime("%b %d, %Y")
    try:
        # Codex drops the seconds, so the limit may last to the end of that minute.
        return (datetime.strptime(f"{day} {match[3]}", "%b %d, %Y %I:%M %p") + timedelta(minutes=1)).timestamp()
    except (ValueError, OverflowError):
        return None
