"""The coding agents that ralph can drive."""

from collections.abc import Callable, Sequence

from feature_loop.agents.acp import AcpAgent
from feature_loop.agents.base import Agent
from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.agents.codex import CodexAgent
from feature_loop.agents.command import CommandAgent

# By `agent.name`. Each is given `agent.command`, whether it has a use for it or not.
AGENTS: dict[str, Callable[[Sequence[str]], Agent]] = {
    "claude": lambda _argv: ClaudeAgent(),
    "codex": lambda _argv: CodexAgent(),
    "command": CommandAgent,
    "acp": AcpAgent,
}
