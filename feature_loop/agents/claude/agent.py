"""Claude Code: its command line."""

import os
from collections.abc import Sequence

from feature_loop.agents.base import Invocation, Reader, Request
from feature_loop.agents.claude import access
from feature_loop.agents.claude.reader import ClaudeReader
from feature_loop.errors import UsageError

_EDIT_TOOLS = "Edit,Write,NotebookEdit"


class ClaudeAgent:
    """Runs Claude Code as `claude -p`, with its events streamed as JSON."""

    program = "claude"
    install_hint = "Install Claude Code with `npm install -g @anthropic-ai/claude-code`."
    package: str | None = "npm:@anthropic-ai/claude-code"
    reports_cost = True
    version_command: Sequence[str] | None = ("claude", "--version")

    credentials = staticmethod(access.credentials)
    credential_files = staticmethod(access.credential_files)
    check_credentials = staticmethod(access.check_credentials)
    api_hosts = staticmethod(access.api_hosts)

    def check_settings(self, names_model: bool, names_tools: bool) -> None:
        """Accept: it has a flag for each."""

    def invocation(self, request: Request) -> Invocation:
        argv = [self.program, "-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]
        # A value is joined to its option, so that it cannot be read as an option itself.
        if request.model:
            argv.append(f"--model={request.model}")
        if request.budget_usd is not None:
            argv.append(f"--max-budget-usd={request.budget_usd}")
        if request.system_prompt:
            argv.append(f"--append-system-prompt={request.system_prompt}")
        if request.hooks:
            argv.append(f"--settings={request.hooks}")
        if request.read_only:
            argv.append(f"--disallowedTools={_EDIT_TOOLS}")
        # With a background task, claude stays alive for up to ten minutes after its result.
        env = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "DISABLE_AUTOUPDATER": "1"}
        if request.contained:
            # Otherwise its telemetry would be reported as refused hosts after every call.
            env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        return Invocation([*argv, *_permissions(request)], env)

    def reader(self) -> Reader:
        return ClaudeReader()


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
