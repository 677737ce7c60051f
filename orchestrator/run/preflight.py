"""Everything that is checked before a run changes or spends anything."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from feature_loop.checks.gates import Gates, code_key, remember_pass
from feature_loop.config import CONFIG_FILE, Config
from feature_loop.engine.prompts import check_overrides
from feature_loop.errors import RalphError, UsageError
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.sandboxes.network import parse_host


def check_prerequisites(project: Project, with_worktrees: bool = True) -> None:
    """Raise UsageError for a mistake in the settings that would stop a run later."""
    check_gates(project.config)
    check_agent(project)
    check_hosts(project.config)
    check_overrides(project.root)
    if with_worktrees:
        check_worktrees(project)


def check_gates(config: Config) -> None:
    """Refuse to merge automatically with no gate."""
    if config.merge.auto and not config.gates:
        raise UsageError(
            f"--auto-merge would land work that nothing has checked. Add a gate to {CONFIG_FILE}, such as "
            "`gates: {test: make test}`."
        )


def check_agent(project: Project) -> None:
    """Refuse settings that the agent cannot honour, and an agent that this machine must have and lacks."""
    config, agent = project.config, project.agent
    if config.agent.name == "command" and (config.agent.model or config.agent.models or config.agent.allowed_tools):
        raise UsageError("The `command` agent cannot be given a model or tools by ralph. Put them in `agent.command`.")
    if config.agent.name == "codex" and config.agent.allowed_tools:
        raise UsageError(
            f"The `codex` agent cannot be held to a list of tools. Remove `agent.allowed_tools` from {CONFIG_FILE}."
        )
    if (config.limits.budget_usd or config.limits.feature_budget_usd) and not agent.reports_cost:
        raise UsageError(f"The `{config.agent.name}` agent reports no cost, so a budget could not be kept. Remove it.")
    installed = shutil.which(agent.program) or os.access(project.root / agent.program, os.X_OK)
    if not installed and not project.backend.contained:
        raise UsageError(f"The agent's program, `{agent.program}`, is not on the PATH. {agent.install_hint}")


def check_hosts(config: Config) -> None:
    """Refuse a bad entry in `sandbox.allow_hosts`."""
    for entry in config.sandbox.allow_hosts:
        parse_host(entry)


def check_worktrees(project: Project) -> None:
    """Refuse `copy` files that are missing or tracked, and a place where no worktree can be made."""
    config = project.config
    for name in config.copy:
        if not (project.root / name).exists():
            raise UsageError(f"`copy` in {CONFIG_FILE} names {name}, which does not exist. Create it, or take it out.")
        if project.repo.files(project.repo.resolve(project.base_ref) or "HEAD", name):
            raise UsageError(f"`copy` in {CONFIG_FILE} is for ignored files, and git tracks {name}. Take it out.")
    place = _worktrees_place(project)
    if not place.is_dir() or not os.access(place, os.W_OK):
        raise UsageError(f"Worktrees cannot be made in {place}. Set `worktrees` in {CONFIG_FILE} to a writable folder.")


def _worktrees_place(project: Project) -> Path:
    """Return the folder that will hold the worktrees, or the nearest one above it that exists."""
    return next(folder for folder in project.worktree("").parents if folder.exists())


def prepare_sandbox(project: Project, report: Callable[[str], None]) -> Project:
    """Return the project with its sandbox back end made ready. It never falls back to another."""
    prepared = project.backend.prepare(project.agent, _worktrees_place(project), report)
    return project.updated(prepared=prepared)


def base_is_known_green(project: Project) -> bool:
    """Whether the base needs no trial: it has passed as it is, or there is nothing to run."""
    nothing_to_run = not (project.config.gates or project.config.setup)
    return nothing_to_run or code_key(project, project.base_tip()) in project.state.read().passes


def check_base(project: Project, cancel: Cancellation) -> None:
    """Run setup and the gates on the base, and raise if they fail: every feature would, at the user's expense."""
    tip = project.base_tip()
    key = code_key(project, tip)
    verdict = Gates(project, None, cancel).trial(tip)
    failure = verdict.failure
    if failure and failure.gate is None:
        raise UsageError(f"{failure}\n\nCorrect `setup` in {CONFIG_FILE}. No agent was called.", failure.headline)
    if failure:
        raise RalphError(
            f"{project.base} is red before any work. {failure}\n\nThat was in a clean checkout of {tip[:8]}; `setup`, "
            f"`copy` and `agent.env` in {CONFIG_FILE} supply what one lacks. No agent was called. "
            "Mend it, or pass --allow-red-base.",
            headline=f"{project.base} is red before any work. {failure.headline}",
        )
    with project.state.edit() as state:
        remember_pass(state, key, verdict)
