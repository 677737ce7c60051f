"""Codex: its command line, and how it reaches its model."""

import time
from collections.abc import Mapping
from pathlib import Path

from feature_loop.agents.base import Invocation, Reader, Request
from feature_loop.agents.codex_reader import CodexReader
from feature_loop.errors import UsageError

_KEY = "CODEX_API_KEY"  # `codex exec` does not read OPENAI_API_KEY
_HOME = "CODEX_HOME"


class CodexAgent:
    program = "codex"
    install_hint = "Install Codex with `npm install -g @openai/codex`."
    package: str | None = "npm:@openai/codex"
    reports_cost = False

    def credentials(self, environ: Mapping[str, str], contained: bool = False) -> dict[str, str]:
        return {name: environ[name] for name in ([_KEY] if contained else [_KEY, _HOME]) if environ.get(name)}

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

    def invocation(self, request: Request) -> Invocation:
        argv = [self.program, "exec", "--json", "--ephemeral", "--skip-git-repo-check", _permissions(request)]
        if request.model:
            argv.append(f"--model={request.model}")
        env = {}
        if request.contained:
            # Otherwise its plugin catalogue and telemetry would be reported as refused hosts after every call.
            argv += ["--disable=plugins", "--config=analytics.enabled=false"]
            # A limit's reset time comes with no zone, so codex's clock must agree with the reader's.
            env["TZ"] = _own_zone()
        # Its setting `developer_instructions` would replace the user's own, not add to them.
        return Invocation([*argv, "-"], env, preamble=request.system_prompt or "")

    def reader(self) -> Reader:
        return CodexReader()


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
    """In POSIX form, which needs no zone files and counts westward."""
    offset = time.strftime("%z")
    return f"<{offset}>{'+' if offset[0] == '-' else '-'}{offset[1:3]}:{offset[3:5]}"
