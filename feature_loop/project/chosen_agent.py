"""The agent or model that a spec's front matter chooses, among those that ralph.yaml allows."""

from collections.abc import Collection, Iterator

from feature_loop.agents.configured import ConfiguredAgent
from feature_loop.backlog.spec import AgentChoice, agent_choice
from feature_loop.errors import UsageError
from feature_loop.project.project import Project
from feature_loop.project.unpushed import backlog_tree, spec_in
from feature_loop.store.lifecycle import pause
from feature_loop.store.record import Work
from feature_loop.text import one_line, some


def agents_for(project: Project, feature: str, work: Work) -> list[ConfiguredAgent]:
    """List the agents that take a feature's calls, in turn. Raise `Halt` if its spec's choice is not allowed."""
    usual = project.agents_in_turn
    if not _offers_a_choice(project):
        return usual
    if work.phase == "wrapup":  # it has landed, so the base has the spec as the agent left it
        spec = project.repo.text(work.spec_seen.blob) if work.spec_seen and work.spec_seen.blob else ""
    else:
        spec = spec_in(project, backlog_tree(project), feature)
    choice = agent_choice(spec)
    chosen = _find(project, choice)
    if not chosen:
        raise pause(_not_allowed(project, choice))
    return [chosen, *(agent for agent in usual if agent.key != chosen.key)]


def choice_warnings(project: Project, features: Collection[str]) -> Iterator[str]:
    """Say which of these features' specs choose what ralph.yaml does not allow."""
    tree = backlog_tree(project)
    unmet: dict[str, AgentChoice] = {}
    for feature in features:
        try:
            choice = agent_choice(spec_in(project, tree, feature))
        except UsageError:  # its own process meets that, and pauses
            continue
        if not _find(project, choice):
            unmet[feature] = choice
    if _offers_a_choice(project):
        yield from (f"{feature} will pause. {_not_allowed(project, choice)}" for feature, choice in unmet.items())
    elif unmet:
        yield (
            f"`agent` or `model` in the spec of {some(list(unmet))} is ignored, since ralph.yaml allows only "
            f"{project.agents[0].label}. If it is meant for ralph, add it to `agent.choices`."
        )


def _offers_a_choice(project: Project) -> bool:
    """Whether ralph.yaml names other agents. If not, these keys of a spec may well be another tool's."""
    return bool(project.config.agent.fallback or project.config.agent.choices)


def _allowed(project: Project) -> list[ConfiguredAgent]:
    """List the configured agents, and then each with every model that it has for some step."""
    by_step = [agent.with_model(model) for agent in project.agents for model in agent.settings.models.values()]
    return [*project.agents, *by_step]


def _find(project: Project, choice: AgentChoice) -> ConfiguredAgent | None:
    for agent in _allowed(project):
        names = [None, *agent.label.split()[: 2 if agent.settings.command else 1]]  # its `name`, or its program
        if choice.agent in names and choice.model in (None, agent.settings.model):
            return agent.with_model(choice.model) if choice.model else agent
    return None


def _not_allowed(project: Project, choice: AgentChoice) -> str:
    written = " and ".join(f"`{key}: {one_line(value, 60)}`" for key, value in choice._asdict().items() if value)
    allowed = ", ".join(dict.fromkeys(agent.label for agent in _allowed(project)))
    return (
        f"Its spec has {written}, and ralph.yaml allows only: {allowed}. Add that to `agent.choices`, "
        "or change the spec's front matter and commit."
    )
