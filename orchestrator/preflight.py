"""Everything that is checked before a run changes or spends anything."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from feature_loop.config import CONFIG_FILE, Config, load_config, override
from feature_loop.engine.prompts import check_overrides
from feature_loop.errors import RalphError, UsageError
from feature_loop.landing.gates import Gates, code_key, remember_pass
from feature_loop.project import Project, base_ref
from feature_loop.repo import Repo
from feature_loop.sandboxes.base import Cancellation
from feature_loop.sandboxes.hosts import parse_host
from feature_loop.store.state_file import StateFile


def open_project(flags: dict[str, object] | None = None, online: bool = False) -> Project:
    """Only with `online` is a remote forge asked anything."""
    repo = Repo.discover(Path.cwd())
    config = override(load_config(repo.root), flags or {})
    return Project(str(repo.root), config, find_base(repo, config, online))


def find_base(repo: Repo, config: Config, online: bool = False) -> str:
    return _remote_base(repo, config, online) if config.forge == "github" else _base_branch(repo, config)


def _remote_base(repo: Repo, config: Config, online: bool) -> str:
    if not online:
        head = repo.run("symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD").stdout.decode().strip()
        base = config.base or StateFile(repo.root).read().base or head.removeprefix("origin/") or repo.current_branch()
        if not base or not repo.resolve(base_ref(config, base)):
            raise UsageError(
                f"origin/{base or 'HEAD'} is not here. Run `git fetch origin`, or set `base` in {CONFIG_FILE}."
            )
        return base
    from feature_loop.forges.github import access, origin

    default = access.check_rights(access.connect(repo), config.merge.method)
    try:
        tip = origin.Origin(repo).fetch(base := config.base or default)
    except RalphError as error:
        raise UsageError(f"{error} Nothing was started.") from error
    if tip is None:
        raise UsageError(f"origin has no branch `{base}`. Push it, or correct `base` in {CONFIG_FILE}.")
    return base


def _base_branch(repo: Repo, config: Config) -> str:
    if not repo.resolve("HEAD") and not config.base:
        raise UsageError("This repository has no commits yet. Make one: git add -A && git commit -m 'Start'")
    state = StateFile(repo.root).read()
    # Someone who checks out a feature's branch to review it has not chosen a new base.
    under_way = any(record.status != "complete" and record.started_at for record in state.features.values())
    remembered = state.base if state.base and (under_way or state.runners) and repo.tip(state.base) else None
    base = config.base or remembered or repo.current_branch()
    if base is None:
        raise UsageError(f"HEAD is detached, so there is no base. Check out a branch, or set `base` in {CONFIG_FILE}.")
    if not repo.tip(base):
        raise UsageError(f"There is no local branch `{base}`. Create it, or correct `base` in {CONFIG_FILE}.")
    return base


def check_prerequisites(project: Project, with_worktrees: bool = True) -> None:
    check_gates(project.config)
    check_agent(project)
    check_hosts(project.config)
    check_overrides(project.root)
    if with_worktrees:
        check_worktrees(project)


def check_gates(config: Config) -> None:
    if config.merge.auto and not config.gates:
        raise UsageError(
            f"--auto-merge would land work that nothing has checked. Add a gate to {CONFIG_FILE}, such as "
            "`gates: {test: make test}`."
        )


def check_agent(project: Project) -> None:
    config, agent = project.config, project.agent
    if config.agent.name == "command" and (config.agent.model or config.agent.models or config.agent.allowed_tools):
        raise UsageError("The `command` agent cannot be given a model or tools by ralph. Put them in `agent.command`.")
    if config.agent.name == "codex" and config.agent.allowed_tools:
        raise UsageError(
            f"The `codex` agent cannot be held to a list of tools. Remove `agent.allowed_tools` from {CONFIG_FILE}."
        )
    if (config.limits.budget_usd or config.limits.feature_budget_usd) and not agent.reports_cost:
        raise UsageError(f"The `{config.agent.name}` agent reports no cost, so a budget could not be kept. Remove it.")
    on_host = config.sandbox.kind == "host"
    if on_host and not (shutil.which(agent.program) or os.access(project.root / agent.program, os.X_OK)):
        raise UsageError(f"The agent's program, `{agent.program}`, is not on the PATH. {agent.install_hint}")


def check_hosts(config: Config) -> None:
    for entry in config.sandbox.allow_hosts:
        parse_host(entry)


def check_worktrees(project: Project) -> None:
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
    return next(folder for folder in project.worktree("").parents if folder.exists())


def prepare_sandbox(project: Project, report: Callable[[str], None]) -> Project:
    """Check the credentials, and make the containers' images. Never falls back to the host."""
    contained = project.config.sandbox.kind != "host"
    if contained:
        from feature_loop.sandboxes.docker import engine, readiness  # the SDK is slow to import

        client = engine.connect()
    if notice := project.agent.check_credentials(os.environ, contained):
        report(notice)
    if not contained:
        return project
    agent, settings, place = project.agent, project.config.sandbox, _worktrees_place(project)
    hosts = [*agent.api_hosts(os.environ), *settings.allow_hosts]
    images = readiness.make_ready(client, project.repo, place, settings, agent.program, agent.package, hosts, report)
    return replace(project, images=images)


def base_is_known_green(project: Project) -> bool:
    nothing_to_run = not (project.config.gates or project.config.setup)
    return nothing_to_run or code_key(project, project.base_tip()) in project.state.read().passes


def check_base(project: Project, cancel: Cancellation) -> None:
    """On a red base every feature would fail, at the user's expense."""
    tip = project.base_tip()
    key = code_key(project, tip)
    verdict = Gates(project, None, cancel).trial(tip)
    failure = verdict.failure
    if failure and failure.gate is None:
        raise UsageError(f"{failure}\n\nCorrect `setup` in {CONFIG_FILE}. No agent was called.")
    if failure:
        raise RalphError(
            f"{project.base} is red before any work. {failure}\n\nThat was in a clean checkout of {tip[:8]}; `setup`, "
            f"`copy` and `agent.env` in {CONFIG_FILE} supply what one lacks. No agent was called. "
            "Mend it, or pass --allow-red-base."
        )
    with project.state.edit() as state:
        remember_pass(state, key, verdict)
