"""What is done once, before a run's first container."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import docker
import psutil
from docker.errors import APIError
from docker.types import LogConfig, Mount

from feature_loop.config import SandboxConfig
from feature_loop.errors import RalphError, UsageError
from feature_loop.repo import Repo
from feature_loop.sandboxes.base import Images
from feature_loop.sandboxes.docker import engine
from feature_loop.sandboxes.docker.account import SECURITY_OPTIONS, Account
from feature_loop.sandboxes.docker.egress import Egress
from feature_loop.sandboxes.docker.images import ensure_images
from feature_loop.sandboxes.docker.ownership import Ownership
from feature_loop.sandboxes.network import is_open

# Prints on one line the host's files that it sees, then every interface that has a route.
_PROBE = "echo /probe/*/token; tail -n +2 /proc/net/route | cut -f1 | grep -vx lo; true"


def make_ready(
    client: docker.DockerClient,
    repo: Repo,
    worktrees: Path,
    settings: SandboxConfig,
    program: str,
    package: str | None,
    hosts: Sequence[str],
    report: Callable[[str], None],
) -> Images:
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
                program=program,
                install=package,
                report=report,
                cancelled=lambda: False,
            )
            Ownership(client, repo).settle(images.proxy)
            _check_containment(client, repo, [repo.common_dir, worktrees], images, hosts)
    except RalphError as error:
        raise UsageError(str(error)) from error
    if is_open(hosts):
        report('`sandbox.allow_hosts` holds "*", so the agent can reach any address, this machine included')
    return images


def _check_limits(client: docker.DockerClient, settings: SandboxConfig, report: Callable[[str], None]) -> None:
    info = client.info()
    if settings.cpus and settings.cpus > info["NCPU"]:
        raise UsageError(f"`sandbox.cpus` is {settings.cpus:g}, and the engine has {info['NCPU']}. Lower it.")
    for key, what in {"MemoryLimit": "memory", "PidsLimit": "processes"}.items():
        if not info.get(key, True):
            report(f"This engine cannot limit a container's {what}; a rootless one needs cgroup v2 for that")


def _check_objects_are_readable(client: docker.DockerClient, repo: Repo) -> None:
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
        mounts = [Mount(f"/probe/{n}", stack.enter_context(_token_in(p)), "bind", True) for n, p in enumerate(places)]
        stack.callback(engine.remove_labelled, client, labels)
        egress.start()
        try:
            seen = client.containers.run(
                images.proxy,
                entrypoint=["sh", "-c", _PROBE],
                labels=labels,
                mounts=mounts,
                userns_mode=Account.on(client).userns_mode,
                network_mode=egress.network_mode,
                cap_drop=["ALL"],
                security_opt=SECURITY_OPTIONS,
                log_config=LogConfig(type="json-file"),  # the SDK returns nothing from most other drivers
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
    for stale in place.glob("ralph-probe-*-*"):  # of a run that was killed here
        with contextlib.suppress(OSError, ValueError):
            if not psutil.pid_exists(int(stale.name.split("-")[2])):
                (stale / "token").unlink(missing_ok=True)
                stale.rmdir()
    with tempfile.TemporaryDirectory(dir=place, prefix=f"ralph-probe-{os.getpid()}-") as folder:
        Path(folder).chmod(0o755)
        Path(folder, "token").touch()
        yield folder
