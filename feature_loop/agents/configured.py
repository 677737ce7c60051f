"""The agents that ralph.yaml names: the first, its fallbacks, and those that a spec may choose."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from msgspec.structs import asdict, replace

from feature_loop.agents import AGENTS
from feature_loop.agents.base import Agent
from feature_loop.config import AgentConfig, AgentSettings, OtherAgent


@dataclass(frozen=True)
class ConfiguredAgent:
    """An agent with its settings. With another model it is another one, which has its own usage limit."""

    settings: AgentSettings

    @cached_property
    def driver(self) -> Agent:
        return AGENTS[self.settings.name](self.settings.command)

    @property
    def key(self) -> str:
        """What the ledger knows it by."""
        return shlex.join([self.settings.name, self.settings.model or "", *self.settings.command])

    @property
    def label(self) -> str:
        """What people know it by, such as `claude opus`. The first word is its `name`."""
        program = PurePosixPath(self.settings.command[0]).name if self.settings.command else None
        return " ".join(filter(None, [self.settings.name, program, self.settings.model]))

    def with_model(self, model: str) -> "ConfiguredAgent":
        """The same agent, with this model for every step."""
        return ConfiguredAgent(replace(self.settings, model=model, models={}))


def in_turn(config: AgentConfig, *more: OtherAgent) -> list[ConfiguredAgent]:
    """List the first agent, its fallbacks and these others, each once."""
    agents: dict[str, ConfiguredAgent] = {}
    for settings in (config, *(_completed(other, config) for other in (*config.fallback, *more))):
        agent = ConfiguredAgent(settings)
        agents.setdefault(agent.key, agent)
    return list(agents.values())


def _completed(other: OtherAgent, first: AgentConfig) -> AgentSettings:
    """Take what an entry leaves out from the first agent, if it is the same program."""
    given = {key: value for key, value in asdict(other).items() if value}
    if other.name not in (None, first.name) or other.command not in ((), first.command):
        return replace(AgentSettings(first.name), **given)
    if other.model:
        given.setdefault("models", {})
    return replace(first, **given)
