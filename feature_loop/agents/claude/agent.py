"""Claude Code: its command line."""

import json
import os
from collections.abc import Sequence

from feature_loop.agents.base import History, Invocation, Reader, Request
from feature_loop.agents.claude import access
from feature_loop.agents.claude.reader import ClaudeReader, spent_so_far
from feature_loop.config import AgentSettings
from feature_loop.errors import UsageError

_COMMAND_TIMEOUTS = {"BASH_DEFAULT_TIMEOUT_MS": 120, "BASH_MAX_TIMEOUT_MS": 600}  # with claude's own values, in seconds
_EDIT_TOOLS = ("Edit", "Write", "NotebookEdit")
# These wait for a person, leave the checkout, or plan work for after the call has ended.
_ATTENDED_TOOLS = (
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "PushNotification", "EnterWorktree", "ExitWorktree"),
    *("ScheduleWakeup", "CronCreate", "CronDelete", "CronList", "RemoteTrigger", "Monitor", "Workflow"),
)
_HISTORY = History(
    folder="${CLAUDE_CONFIG_DIR:-$HOME/.claude}",
    transcript='projects/*/"$id".jsonl',
    forget="""
        for file in projects/*/"$id".jsonl; do
            rm -rf "$file" "${file%.jsonl}"
            rmdir "${file%/*}/memory" "${file%/*}" || true
        done
        rm -rf "session-env/$id" "file-history/$id" "tasks/$id"
    """,
    spent=spent_so_far,
)


class ClaudeAgent:
    """Runs Claude Code as `claude -p`, with its events streamed as JSON."""

    program = "claude"
    install_hint = "Install Claude Code with `npm install -g @anthropic-ai/claude-code`."
    package: str | None = "npm:@anthropic-ai/claude-code"
    reports_cost = True
    reports_tokens = True
    version_command: Sequence[str] | None = ("claude", "--version")

    credentials = staticmethod(access.credentials)
    credential_files = staticmethod(access.credential_files)
    check_credentials = staticmethod(access.check_credentials)
    api_hosts = staticmethod(access.api_hosts)
    key_route = staticmethod(access.key_route)

    def check_settings(self, settings: AgentSettings) -> None:
        """Accept: it has a flag for each."""

    def history(self, contained: bool) -> History | None:
        return _HISTORY

    def invocation(self, request: Request) -> Invocation:
        argv = [self.program, "-p", "--output-format", "stream-json", "--verbose"]
        # With no path or git status in the system prompt, all features share its cache.
        argv.append("--exclude-dynamic-system-prompt-sections")
        if not request.remember:
            argv.append("--no-session-persistence")
        # A value is joined to its option, so that it cannot be read as an option itself.
        if request.model:
            argv.append(f"--model={request.model}")
        if request.fallback_model and request.fallback_model != request.model:
            argv.append(f"--fallback-model={request.fallback_model}")
        if request.effort:
            argv.append(f"--effort={request.effort}")
        if request.resume:
            argv.append(f"--resume={request.resume}")
        if request.schema:
            argv.append(f"--json-schema={json.dumps(request.schema)}")
        if request.budget_usd is not None:  # it counts this call alone, even in a resumed conversation
            argv.append(f"--max-budget-usd={request.budget_usd}")
        if request.system_prompt:
            argv.append(f"--append-system-prompt={request.system_prompt}")
        if request.hooks:
            argv.append(f"--settings={request.hooks}")
        argv.append(f"--disallowedTools={','.join(_disallowed_tools(request))}")
        # With a background task, claude stays alive for up to ten minutes after its result.
        env = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "DISABLE_AUTOUPDATER": "1"}
        for name, usual in _COMMAND_TIMEOUTS.items():
            if request.command_seconds > usual:
                env[name] = os.environ.get(name) or str(round(request.command_seconds * 1000))
        if request.contained:
            # Otherwise its telemetry would be reported as refused hosts after every call.
            env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        if request.independent:
            # In a container the author could write the user's settings too.
            argv += [f"--setting-sources={'' if request.contained else 'user'}", "--strict-mcp-config"]
            env["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"
        return Invocation([*argv, *_permissions(request)], env)

    def reader(self) -> Reader:
        return ClaudeReader()


def _disallowed_tools(request: Request) -> list[str]:
    tools = [tool for tool in _ATTENDED_TOOLS if tool not in request.allowed_tools]
    return [*tools, *_EDIT_TOOLS] if request.read_only else tools


def _permissions(request: Request) -> list[str]:
    if request.skip_permissions and not request.contained and os.getuid() == 0:
        raise UsageError(
            "Claude Code refuses to skip its permission checks for root. "
            "Leave out --skip-permissions, run ralph as another user, or use --sandbox docker."
        )
    if request.skip_permissions or (request.contained and not request.allowed_tools):
        return ["--dangerously-skip-permissions"]
    # acceptEdits alone would deny running tests and committing.
    tools = request.allowed_tools or ["Bash"]
    return ["--permission-mode", "acceptEdits", *(f"--allowedTools={tool}" for tool in tools)]
