"""Hooks for Claude Code, as the JSON that its `--settings` takes."""

import difflib
import json
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from feature_loop.errors import UsageError
from feature_loop.text import clip, one_line

ASK_FOR_STATUS = (
    "Your message lacks the ---LOOP_STATUS--- block that your instructions describe. "
    "Reply with that block and nothing else. Your message is kept."
)
SETTINGS_LIMIT = 100_000  # bytes; Linux takes 128 KiB in one argument
_TASK_LIMIT = 4000  # characters

# Matched against the hook's input, one line of JSON, in which a message's own quotation marks are escaped.
_MAY_STOP = '"stop_hook_active": ?true|--- ?(LOOP|RALPH)_STATUS ?---.*--- ?END_(LOOP|RALPH)_STATUS ?---'

_EVENTS = (
    *("Setup", "SessionStart", "SessionEnd", "InstructionsLoaded", "UserPromptSubmit", "UserPromptExpansion"),
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "PermissionRequest", "PermissionDenied"),
    *("Stop", "StopFailure", "SubagentStart", "SubagentStop", "TaskCreated", "TaskCompleted", "TeammateIdle"),
    *("PreCompact", "PostCompact", "PreModelSwitch", "PostModelSwitch", "Elicitation", "ElicitationResult"),
    *("ConfigChange", "CwdChanged", "DirectoryAdded", "FileChanged", "WorktreeCreate", "WorktreeRemove"),
    *("Notification", "MessageDisplay", "Interrupt", "PreSkillShellCommand"),
)
_EXAMPLE = '{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "./check.sh"}]}]}}'

_Text = Annotated[str, Meta(min_length=1)]


def default_hooks(task: str) -> str:
    """Return hooks that ask once for a missing status block, and restate the task after compaction.

    They need only sh and grep, so they run in any image.
    """
    refusal = json.dumps({"decision": "block", "reason": ASK_FOR_STATUS})
    reminder = f"The conversation was shortened. Your task is still this:\n\n{clip(task, _TASK_LIMIT)}"
    stop = f"grep -Eiq {shlex.quote(_MAY_STOP)} || {_printing(refusal)}"
    events = {
        "Stop": [{"hooks": [{"type": "command", "command": stop}]}],
        "SessionStart": [{"matcher": "compact", "hooks": [{"type": "command", "command": _printing(reminder)}]}],
    }
    return _settings(events)


def read_hooks_file(path: Path) -> str:
    """Read and check a user's hooks. Of a whole settings file, only the hooks are taken.

    They are checked here because Claude Code would ignore bad ones without a word.
    """
    document = _read_json(path)
    wrapped = isinstance(document, dict) and "hooks" in document
    events = document["hooks"] if wrapped else document
    if not isinstance(events, dict):
        raise UsageError(f"The hooks in {path} must be an object with a key for each event, such as {_EXAMPLE}")
    strays = [key for key in document if key in _EVENTS]
    if wrapped and strays:
        raise UsageError(f"{path} has `{strays[0]}` beside `hooks`. Move it inside.")
    for event, groups in events.items():
        _check_event(path, event, groups)
    settings = _settings(events)
    if len(settings) > SETTINGS_LIMIT:
        raise _too_large(path)
    return settings


class _Handler(Struct, kw_only=True, rename="camel"):
    """The fields that all hooks share. Unknown ones pass unchecked, since Claude Code keeps adding them."""

    timeout: Annotated[float, Meta(gt=0)] = 600
    status_message: str = ""
    once: bool = False
    condition: str = msgspec.field(default="", name="if")


class _Command(_Handler, tag="command"):
    command: _Text
    args: list[str] = []
    shell: Literal["bash", "powershell"] = "bash"
    in_background: bool = msgspec.field(default=False, name="async")


class _Http(_Handler, tag="http"):
    url: Annotated[str, Meta(pattern="^https?://")]
    headers: dict[str, str] = {}
    allowed_env_vars: list[str] = []


class _McpTool(_Handler, tag="mcp_tool"):
    server: _Text
    tool: _Text


class _Prompt(_Handler, tag="prompt"):
    prompt: _Text
    model: str = ""


class _Subagent(_Prompt, tag="agent"):
    pass


class _Group(Struct):
    hooks: list[_Command | _Http | _McpTool | _Prompt | _Subagent]
    matcher: str = ""


def _printing(text: str) -> str:
    """Return a shell command that prints the text."""
    # Claude Code fills in placeholders such as ${CLAUDE_PROJECT_DIR} before the shell sees the quotes.
    quoted = shlex.quote(text.replace("\0", "")).replace("${", "$''{")
    return f"printf '%s\\n' {quoted}"


def _settings(events: dict[str, Any]) -> str:
    return json.dumps({"hooks": events}, separators=(",", ":"))


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(SETTINGS_LIMIT + 1)
    except FileNotFoundError:
        raise UsageError(f"The hooks file {path} does not exist. Create it, or correct the path.") from None
    except OSError as error:
        raise UsageError(f"The hooks file {path} cannot be read: {error.strerror}.") from error
    if len(content) > SETTINGS_LIMIT:
        raise _too_large(path)
    try:
        text = content.decode("utf-8-sig")
        if not text.strip():
            raise UsageError(f"The hooks file {path} is empty. For no hooks at all, put {{}} in it.")
        document = json.loads(text)
        json.dumps(document, allow_nan=False)
    except UnicodeDecodeError:
        raise UsageError(f"The hooks file {path} is not UTF-8 text. Save it in that encoding.") from None
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path} is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})."
        ) from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not valid JSON: a number is out of range, or the nesting too deep.") from None
    return document


def _check_event(path: Path, event: str, groups: object) -> None:
    if event not in _EVENTS:
        known = {name.lower(): name for name in _EVENTS}
        close = difflib.get_close_matches(event.lower(), known, n=1)
        cure = f"Did you mean `{known[close[0]]}`?" if close else f"The events are: {', '.join(sorted(_EVENTS))}."
        raise UsageError(f"{path}: Claude Code has no hook event `{one_line(event, 80)}`. {cure}")
    try:
        msgspec.convert(groups, list[_Group])
    except (msgspec.ValidationError, UnicodeError) as error:
        problem = one_line(str(error).replace("`$", f"`{event}"), 200)
        raise UsageError(f"{path}: `{event}` has the wrong shape: {problem}. A good file: {_EXAMPLE}") from None


def _too_large(path: Path) -> UsageError:
    return UsageError(f"{path} is over the limit of {SETTINGS_LIMIT:,} bytes. Move long commands into scripts.")
