"""Finds the project that a command is about: its checkout, its config and its base."""

from pathlib import Path

from feature_loop.config import Config, load_config, override
from feature_loop.forges import FORGES
from feature_loop.git.repo import Repo
from feature_loop.project.project import Project


def open_project(flags: dict[str, object] | None = None, online: bool = False) -> Project:
    """Open the project around the current directory, with `flags` laid over its config."""
    repo = Repo.discover(Path.cwd())
    config = override(load_config(repo.root), flags or {})
    return Project(str(repo.root), config, find_base(repo, config, online), repo=repo)


def find_base(repo: Repo, config: Config, online: bool = False) -> str:
    """Name the branch that features land on. A remote forge is asked only if `online`."""
    return FORGES[config.forge].find_base(repo, config, online)
