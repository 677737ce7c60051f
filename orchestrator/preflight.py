"""Everything that is checked before a run changes or spends anything."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from feature_loop.config import CONFIG_FILE, Config
from feature_loop.errors import RalphError, UsageError
from feature_loop.folders import OWN_PROMPTS
from feature_loop.landing.gates import Gates, code_key, remember_pass
from feature_loop.project import Project
from feature_loop.sandboxes.base import Cancellation, Images
from feature_loop.sandboxes.network import parse_host

if TYPE_CHECKING:
    from feature_loop.sandboxes.kubernetes.cluster import Cluster


def check_prerequisites(project: Project, with_worktrees: bool = True) -> None:
    check_gates(project.config)
    check_agent(project)
    check_hosts(project.config)
    if (project.root / OWN_PROMPTS).is_dir():
        from feature_loop.engine.prompts import check_overrides  # only then does this process need Jinja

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
    if project.config.sandbox.kind == "kubernetes":
        return _prepare_cluster(project, report)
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
    return project.updated(images=images)


def open_cluster(project: Project) -> tuple[Project, "Cluster"]:
    """The project with its context, namespace, images and template fixed for the run."""
    settings = project.config.sandbox
    if not find_spec("kubernetes"):
        raise UsageError(
            "`sandbox.kind: kubernetes` needs ralph's extra. Install it as 'ralph-feature-loop[kubernetes]'."
        )
    if not settings.image:
        raise UsageError(
            f"A cluster cannot build an image. Set `sandbox.image` in {CONFIG_FILE} to one with git and the agent."
        )
    from feature_loop.sandboxes.kubernetes import cluster
    from feature_loop.sandboxes.kubernetes.manifests import read_template

    found = cluster.Cluster(settings.kubernetes.context, settings.kubernetes.namespace)
    named = msgspec.structs.replace(settings.kubernetes, context=found.context, namespace=found.namespace)
    config = msgspec.structs.replace(project.config, sandbox=msgspec.structs.replace(settings, kubernetes=named))
    template = read_template(project.root, named.pod_template)
    images = Images(settings.image, named.proxy_image)
    return project.updated(config=config, images=images, pod_template=template), found


def _prepare_cluster(project: Project, report: Callable[[str], None]) -> Project:
    project, cluster = open_cluster(project)
    from feature_loop.sandboxes.kubernetes import readiness

    if not project.has_cluster_secret and (notice := project.agent.check_credentials(os.environ, contained=True)):
        report(notice)
    spec = replace(project.spec(project.root, None, with_model=True), warn=report)
    readiness.make_ready(cluster, spec, project.agent.program, report)
    return project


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
