"""Finds the project that a command is about: its checkout, its config and its base."""

from pathlib import Path

from feature_loop.config import CONFIG_FILE, Config, load_config, override
from feature_loop.errors import RalphError, UsageError
from feature_loop.git.repo import Repo
from feature_loop.project.project import Project, base_ref
from feature_loop.store.state_file import StateFile


def open_project(flags: dict[str, object] | None = None, online: bool = False) -> Project:
    """Only with `online` is a remote forge asked anything."""
    repo = Repo.discover(Path.cwd())
    config = override(load_config(repo.root), flags or {})
    return Project(str(repo.root), config, find_base(repo, config, online), repo=repo)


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
    from feature_loop.forges.github import client, origin

    default = client.check_rights(client.connect(repo), config.merge.method)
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
