"""Prepares a container engine for a run, diagnoses it, and cleans up after it."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import docker
import psutil
from docker.errors import APIError
from docker.types import Mount
from docker.utils import parse_bytes

from feature_loop.config import CONFIG_FILE, SandboxConfig
from feature_loop.errors import RalphError, UsageError
from feature_loop.git.repo import Repo
from feature_loop.sandboxes.backend import (
    IN_USE,
    RUN_IS_OVER,
    AgentNeeds,
    Cleaning,
    Diagnostic,
    Leftover,
    Observations,
    Reporter,
    api_hosts,
    check_credentials,
)
from feature_loop.sandboxes.base import Prepared, Sandbox, SandboxSpec
from feature_loop.sandboxes.docker import containers, downloads, engine
from feature_loop.sandboxes.docker.account import SECURITY_OPTIONS, Account
from feature_loop.sandboxes.docker.builder import Builder
from feature_loop.sandboxes.docker.egress import Egress
from feature_loop.sandboxes.docker.images import Images, ensure_images, find_dockerfile
from feature_loop.sandboxes.docker.in_place import InPlaceSandbox
from feature_loop.sandboxes.docker.ownership import Ownership
from feature_loop.sandboxes.docker.sandbox import DockerSandbox
from feature_loop.sandboxes.docker.services import ensure_service_images
from feature_loop.sandboxes.network import is_open
from feature_loop.sandboxes.services import Services

# Prints on one line the host's files that it sees, then every interface that has a route.
_PROBE = "echo /probe/*/token; tail -n +2 /proc/net/route | cut -f1 | grep -vx lo; true"
_NOT_BUNDLED = {"go", "cargo", "poetry", "pdm", "pnpm", "bun", "deno", "java", "mvn", "gradle", "bundle", "dotnet"}


class DockerBackend:
    """Gives each sandbox a container on an engine that sees this machine's disk."""

    contained = True
    own_credentials = None

    def __init__(self, repo: Repo, settings: SandboxConfig, services: Services) -> None:
        self._repo = repo
        self._services = services
        self._settings = settings

    def model_variables(self, prepared: Prepared) -> Mapping[str, str]:
        return os.environ

    def check_in_place(self) -> None:
        """Accept: a container can mount the user's checkout."""

    def check_hands_on(self) -> None:
        """Accept: the engine gives a command a terminal."""

    def prepare(self, agents: Sequence[AgentNeeds], worktrees: Path, report: Reporter) -> Prepared:
        """Make the images, and prove that the engine can contain a sandbox."""
        repo, settings = self._repo, self._settings
        client = engine.connect()
        check_credentials(agents, self.contained, report)
        hosts = [*api_hosts(agents), *settings.allow_hosts]
        try:
            with engine.engine_errors():
                engine.remove_orphans(client, repo)
                _check_limits(client, settings, report)
                _check_objects_are_readable(client, repo)
                images = ensure_images(
                    client,
                    root=repo.root,
                    image=settings.image,
                    dockerfile=settings.dockerfile,
                    programs=self._installs(agents),
                    report=report,
                )
                images = replace(images, services=ensure_service_images(client, self._services, report))
                Ownership(client, repo).settle(images.proxy)
                _check_containment(client, repo, [repo.common_dir, worktrees], images, hosts)
        except RalphError as error:
            raise UsageError(str(error)) from error
        if is_open(hosts):
            report('`sandbox.allow_hosts` holds "*", so the agent can reach any address, this machine included')
        return asdict(images)

    def diagnose(self, load_agents: Callable[[], Sequence[AgentNeeds]], programs: Collection[str]) -> list[Diagnostic]:
        return [
            Diagnostic("engine", self._diagnose_engine),
            Diagnostic("image", partial(self._diagnose_image, programs), (CONFIG_FILE, "engine")),
            Diagnostic("version", partial(self._diagnose_version, load_agents), (CONFIG_FILE, "engine")),
        ]

    def leftovers(self, cleaning: Cleaning) -> Iterator[Leftover]:
        """Remove the containers and volumes of dead processes, and give the user's checkout back."""
        try:
            with contextlib.closing(engine.connect()) as client, engine.engine_errors():
                found = engine.owned(client, self._repo)
                if not cleaning.dry_run:
                    engine.remove_orphans(client, self._repo)
                    Ownership(client, self._repo).settle()
        except RalphError as error:
            # A project that uses another kind of sandbox need have no engine at all.
            if self._settings.kind == "docker" or isinstance(error, engine.EngineError):
                cleaning.warn(f"Containers were not cleaned. {str(error).partition('. ')[0]}.")
            return
        for item in found:
            yield Leftover(item.kind, item.name, RUN_IS_OVER if item.orphan else IN_USE, goes=item.orphan)

    def create(self, spec: SandboxSpec) -> Sandbox:
        return InPlaceSandbox(spec) if spec.in_place else DockerSandbox(spec)

    def _diagnose_engine(self) -> Observations:
        with engine.engine_errors():
            client = engine.connect()
            name = "Podman" if engine.is_podman(client) else "Docker"
            answers = f"{name} {client.version()['Version']} answers"
            shortage = _memory_shortage(client, self._settings)
        yield ("warn", f"{answers}. {shortage}") if shortage else ("ok", answers)

    def _diagnose_version(self, load_agents: Callable[[], Sequence[AgentNeeds]]) -> Observations:
        for agent, version in self._with_versions(load_agents()):
            if agent.package:
                yield "ok", downloads.describe_agent(agent.program, version)
            else:
                yield "ok", f"The {agent.program} of the image or the repository, which ralph does not update"

    def _installs(self, agents: Sequence[AgentNeeds]) -> dict[str, str | None]:
        """Say how each program is installed. Two agents may share one, of which only one knows the package."""
        installs: dict[str, str | None] = {}
        for agent, version in self._with_versions(agents):
            program = agent.program
            installs[program] = installs.get(program) or downloads.versioned(agent.package, program, version)
        return installs

    def _with_versions(self, agents: Sequence[AgentNeeds]) -> list[tuple[AgentNeeds, str | None]]:
        """Pair each agent with the version that the settings choose. `sandbox.agent_version` is the first one's."""
        return [(agents[0], self._settings.agent_version), *((agent, None) for agent in agents[1:])]

    def _diagnose_image(self, programs: Collection[str]) -> Observations:
        settings = self._settings
        lacking = ", ".join(sorted(_NOT_BUNDLED.intersection(programs)))
        if settings.image:
            with engine.engine_errors():
                present = Builder(engine.connect(), print).find(settings.image)
            yield "ok", f"{settings.image} {'is on the engine' if present else 'will be pulled by the first run'}"
        elif settings.dockerfile:
            find_dockerfile(self._repo.root, settings.dockerfile)
            yield "ok", f"{settings.dockerfile} is built at the start of each run"
        elif lacking:
            yield "warn", f"The bundled image has no {lacking}. Set `sandbox.image` or `sandbox.dockerfile`."
        else:
            yield "ok", "The bundled one, built on first use"


def _check_limits(client: docker.DockerClient, settings: SandboxConfig, report: Reporter) -> None:
    """Refuse more processors than the engine has, and report the limits that it cannot enforce."""
    info = client.info()
    if settings.cpus and settings.cpus > info["NCPU"]:
        raise UsageError(f"`sandbox.cpus` is {settings.cpus:g}, and the engine has {info['NCPU']}. Lower it.")
    for key, what in {"MemoryLimit": "memory", "PidsLimit": "processes"}.items():
        if not info.get(key, True):
            report(f"This engine cannot limit a container's {what}; a rootless one needs cgroup v2 for that")
    if shortage := _memory_shortage(client, settings):
        report(shortage)


def _memory_shortage(client: docker.DockerClient, settings: SandboxConfig) -> str | None:
    """Return a warning if the engine's machine would run out of memory before one container reached its limit."""
    total = client.info()["MemTotal"]
    if total >= parse_bytes(settings.memory):
        return None
    return (
        f"The container engine has {total / 2**30:.1f} GiB of memory for all containers, less than `sandbox.memory`, "
        f"{settings.memory}, so a command may be killed before that limit. If the engine runs in a virtual machine "
        "(Docker Desktop, Colima, `podman machine`), give that more memory."
    )


def _check_objects_are_readable(client: docker.DockerClient, repo: Repo) -> None:
    """Refuse a repository whose objects the container's user could not read."""
    objects, account = repo.common_dir / "objects", Account.on(client)
    if account.is_stand_in and not objects.stat().st_mode & stat.S_IROTH:
        raise UsageError(
            f"Here the agent runs as uid {account.uid}, which may not read {objects}. Allow that with "
            "`chmod -R o+rX` on that folder and `git config core.sharedRepository 0644`."
        )


def _check_containment(
    client: docker.DockerClient, repo: Repo, places: Sequence[Path], images: Images, hosts: Sequence[str]
) -> None:
    """Start the network once, and look from inside: it must have no route, and the engine must see this disk."""
    labels = engine.labels_for(repo, repo.root)
    egress = Egress(client, images.proxy, f"ralph-check-{os.getpid()}", labels, hosts)
    unseen = f"The engine cannot see {' or '.join(map(str, places))}. Use an engine on this machine, and share both."
    with contextlib.ExitStack() as stack:
        mounts = []
        for number, place in enumerate(places):
            folder = stack.enter_context(_token_in(place))
            mounts.append(Mount(f"/probe/{number}", folder, "bind", read_only=True))
        stack.callback(engine.remove_labelled, client, labels)
        egress.start()
        try:
            seen = containers.run(
                client,
                images.proxy,
                entrypoint=["sh", "-c", _PROBE],
                labels=labels,
                mounts=mounts,
                network_mode=egress.network_mode,
                cap_drop=["ALL"],
                security_opt=SECURITY_OPTIONS,
            )
        except APIError as error:
            if "ralph-probe-" in str(error.explanation):
                raise UsageError(unseen) from error
            raise
    tokens, *routes = seen.decode().splitlines()
    if len(tokens.split()) != len(places):
        raise UsageError(unseen)
    if routes and not is_open(hosts):
        raise UsageError(
            "This engine gives a container a route out even when asked not to, so `sandbox.allow_hosts` cannot be "
            'enforced. Use another engine, or accept that with `allow_hosts: ["*"]`.'
        )


@contextlib.contextmanager
def _token_in(place: Path) -> Iterator[str]:
    """Yield a temporary folder in this place, with one file for a container to look for."""
    for stale in place.glob("ralph-probe-*-*"):  # of a run that was killed here
        with contextlib.suppress(OSError, ValueError):
            if not psutil.pid_exists(int(stale.name.split("-")[2])):
                (stale / "token").unlink(missing_ok=True)
                stale.rmdir()
    with tempfile.TemporaryDirectory(dir=place, prefix=f"ralph-probe-{os.getpid()}-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "token").touch()
        yield folder
