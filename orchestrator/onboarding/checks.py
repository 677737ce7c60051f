"""What `ralph doctor` looks at. A check yields what it found, or raises the error that a run would."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from feature_loop.config import CONFIG_FILE, SandboxKind
from feature_loop.engine.prompts import check_overrides
from feature_loop.errors import Stopped
from feature_loop.landing.audit.commands import words_of
from feature_loop.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.store.state_file import STATE_FILE
from feature_loop.text import count
from orchestrator import preflight
from orchestrator.channels import open_channels
from orchestrator.onboarding.formatters import formatter_warnings
from orchestrator.snapshot import commit_command, take_snapshot, uncommitted_paths

Level = Literal["ok", "warn", "FAIL", "skip"]
Findings = Iterator[tuple[Level, str]]
_NOT_BUNDLED = {"go", "cargo", "poetry", "pdm", "pnpm", "bun", "deno", "java", "mvn", "gradle", "bundle", "dotnet"}


@dataclass(frozen=True)
class Check:
    name: str
    look: Callable[[Project], Findings]
    needs: tuple[str, ...] = ()  # the checks that must not have failed


def _backlog(project: Project) -> Findings:
    features = take_snapshot(project, project.state.read()).features.values()
    if problems := [f"{feature.id}: {feature.problem}" for feature in features if feature.problem]:
        yield from (("FAIL", problem) for problem in problems)
    elif features:
        yield "ok", f"{count(len(features), 'feature')} in {project.config.index_path}"
    else:
        yield "warn", f'{project.config.index_path} has no features on {project.base}. Add one: ralph new "TITLE"'


def _uncommitted(project: Project) -> Findings:
    if paths := uncommitted_paths(project):
        command = commit_command([project.config.features_dir])
        yield (
            "warn",
            f"{count(len(paths), 'file')} of the backlog changed, and ralph reads only commits. Run: {command}",
        )
    else:
        yield "ok", f"No edits to the backlog are waiting on {project.base}"


def _gates(project: Project) -> Findings:
    config = project.config
    preflight.check_gates(config)
    if config.gates:
        yield "ok", f"{', '.join(config.gates)}; a run tries them on the base before it calls the agent"
    else:
        yield "warn", f"There are none, so nothing checks the work. Add `gates: {{test: COMMAND}}` to {CONFIG_FILE}."
    yield from (("warn", warning) for warning in formatter_warnings(project.repo, config))


def _prompts(project: Project) -> Findings:
    check_overrides(project.root)
    if own := sorted(path.name for path in project.root.glob(".ralph/templates/*.md")):
        yield "ok", f"Your own: {', '.join(own)}"


def _agent(project: Project) -> Findings:
    preflight.check_agent(project)
    on_host = project.config.sandbox.kind == "host"
    yield "ok", f"{project.agent.program}, {'on this machine' if on_host else 'which runs from the image'}"


def _credentials(project: Project) -> Findings:
    agent, contained = project.agent, project.config.sandbox.kind != "host"
    if project.has_cluster_secret:
        yield "ok", f"In the Secret {project.config.sandbox.kubernetes.secret}, and not tried"
    elif notice := agent.check_credentials(os.environ, contained):
        yield "warn", notice
    elif names := sorted(agent.credentials(os.environ, contained)):
        yield "ok", f"Set, but not tried: {', '.join(names)}"
    else:
        yield "ok", f"None in the environment; {agent.program} needs none, or its own login, which was not tried"
    if unset := [name for name in project.config.agent.env if name not in os.environ]:
        yield "warn", f"`agent.env` names {', '.join(unset)}, which is not set. Set it, or take it out."


def _programs(project: Project) -> set[str]:
    """Those that setup and the gates start by name."""
    lines = [project.config.setup or "", *project.config.gates.values()]
    commands = ([word for word in words if "=" not in word] for line in lines for words in words_of(line))
    return {words[0] for words in commands if words and re.fullmatch(r"[A-Za-z][\w.+-]*", words[0])}


def _host_tools(project: Project) -> Findings:
    ask = 'for name; do command -v "$name" >/dev/null || echo "$name"; done'  # the shell also knows its own words
    done = subprocess.run(["/bin/sh", "-c", ask, "sh", *sorted(_programs(project))], capture_output=True, text=True)
    if missing := ", ".join(done.stdout.split()):
        yield "warn", f"Setup or a gate runs {missing}, which is not on the PATH. Install it, unless setup does."
    else:
        yield "ok", "The programs of setup and the gates are on the PATH"


def _engine(_: Project) -> Findings:
    from feature_loop.sandboxes.docker import engine  # the SDK is slow to import

    with engine.engine_errors():
        yield "ok", f"Version {engine.connect().version()['Version']} answers"


def _image(project: Project) -> Findings:
    from feature_loop.sandboxes.docker import engine
    from feature_loop.sandboxes.docker.images import Builder, find_dockerfile

    settings = project.config.sandbox
    if settings.image:
        with engine.engine_errors():
            present = Builder(engine.connect(), print, lambda: False).find(settings.image)
        yield "ok", f"{settings.image} {'is on the engine' if present else 'will be pulled by the first run'}"
    elif settings.dockerfile:
        find_dockerfile(project.root, settings.dockerfile)
        yield "ok", f"{settings.dockerfile} is built at the start of each run"
    elif lacking := ", ".join(sorted(_programs(project) & _NOT_BUNDLED)):
        yield "warn", f"The bundled image has no {lacking}. Set `sandbox.image` or `sandbox.dockerfile`."
    else:
        yield "ok", "The bundled one, built on first use"


def _hosts(project: Project) -> Findings:
    config = project.config
    preflight.check_hosts(config)
    hosts = [*project.agent.api_hosts(os.environ), *config.sandbox.allow_hosts]
    if "*" in hosts:
        yield "warn", '"*" lets the agent reach any address. List only the hosts it needs in `sandbox.allow_hosts`.'
    elif config.setup and not config.sandbox.allow_hosts:
        yield "warn", "`setup` can download nothing. If it must, list the registry in `sandbox.allow_hosts`."
    else:
        yield "ok", ", ".join(hosts) or "None"


def _worktrees(project: Project) -> Findings:
    preflight.check_worktrees(project)
    yield "ok", f"In {project.worktree('').parent}"


def _forge(project: Project) -> Findings:
    if project.config.forge == "local":
        yield "ok", "local: review with `ralph show` and `ralph approve`"
        return
    from feature_loop.forges.github import access

    access.check_rights(client := access.connect(project.repo), project.config.merge.method)
    yield "ok", f"gh is signed in, and may push to {client.address}"


def _notify(project: Project) -> Findings:
    channels = open_channels(project.config.notify)
    for channel in channels:
        channel.close()
    yield "ok", f"{count(len(channels), 'valid URL')}; nothing was sent" if channels else "Off"


def _state(project: Project) -> Findings:
    project.state.refuse_newer()
    if damage := project.state.damage():
        cure = "Restore a copy, or let the next run take progress from git, without the costs and approvals."
        yield "warn", f"{STATE_FILE} is damaged ({damage}). {cure}"
    else:
        yield "ok", f"{STATE_FILE} is readable" if project.state.path.exists() else "No run yet"


def _context(project: Project) -> Findings:
    cluster = preflight.open_cluster(project)[1]
    cluster.request("GET", "/version")
    yield "ok", f"`{cluster.context}` answers; pods go to the namespace {cluster.namespace}"


def _rights(project: Project) -> Findings:
    from feature_loop.sandboxes.kubernetes import readiness

    readiness.check_rights(preflight.open_cluster(project)[1], project.config.sandbox.allow_hosts)
    yield "ok", "It may do all that ralph needs"


def _pod(project: Project) -> Findings:
    from feature_loop.sandboxes.kubernetes import readiness

    project, cluster = preflight.open_cluster(project)
    obstacles, cancel = [], Cancellation()

    def give_up(obstacle: str) -> None:
        obstacles.append(obstacle)
        cancel.request()

    spec = replace(project.spec(project.root, None, with_model=True, cancel=cancel), warn=give_up)
    try:
        yield from (("ok", found) for found in readiness.check_pods(cluster, spec, project.agent.program))
    except Stopped:
        yield "warn", f"Not tried, and a run would wait. {obstacles[0]}"


_BY_SANDBOX: dict[SandboxKind, tuple[Check, ...]] = {
    "host": (Check("tools", _host_tools, (CONFIG_FILE,)),),
    "kubernetes": (
        Check("context", _context, (CONFIG_FILE,)),
        Check("rights", _rights, ("context",)),
        Check("pods", _pod, ("rights",)),
        Check("hosts", _hosts, (CONFIG_FILE,)),
    ),
    "docker": (
        Check("engine", _engine),
        Check("image", _image, (CONFIG_FILE, "engine")),
        Check("hosts", _hosts, (CONFIG_FILE,)),
    ),
}


def checks_for(sandbox: SandboxKind) -> list[Check]:
    return [
        Check("backlog", _backlog, ("base",)),
        Check("uncommitted", _uncommitted, ("backlog",)),
        Check("gates", _gates, (CONFIG_FILE,)),
        Check("prompts", _prompts),
        Check("agent", _agent),
        Check("credentials", _credentials),
        *_BY_SANDBOX.get(sandbox, ()),
        Check("worktrees", _worktrees, ("base",)),
        Check("forge", _forge, (CONFIG_FILE,)),
        Check("notify", _notify, (CONFIG_FILE,)),
        Check("state", _state, ("git",)),
    ]
