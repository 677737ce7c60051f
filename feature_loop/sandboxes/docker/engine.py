"""Reaches the container engine, and finds and removes what ralph made there."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import docker
import requests
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, NotFound

from feature_loop.errors import MissingPrerequisite, RalphError, Trouble, UsageError
from feature_loop.git.repo import Repo
from feature_loop.store.process import Process

REPOSITORY = "ralph.repository"
SANDBOX = "ralph.sandbox"
OWNER = "ralph.owner"  # the process that answers for it; anything without this label outlives the run
JOINS = "container:"  # starts the mode of a container that shares another's namespace
_API_SECONDS = 120
_CONFLICT = 409
_OR_ON_THE_HOST = "To run on this machine instead, uncontained, pass `--sandbox host`."


class EngineError(RalphError):
    pass


class EngineGone(EngineError, Trouble):
    """The engine itself no longer answers."""


def connect() -> docker.DockerClient:
    """Connect to the local engine, or raise UsageError."""
    address, tls = _address()
    if tls or address.startswith(("ssh:", "https:")):
        raise UsageError(
            f"The container engine at {address} is reached over {'ssh' if address.startswith('ssh:') else 'TLS'}, and "
            "ralph needs one that sees this machine's disk. Point DOCKER_HOST at a local socket, or run ralph on that "
            f"machine. {_OR_ON_THE_HOST}"
        )
    try:
        return docker.DockerClient(address, timeout=_API_SECONDS)
    except DockerException as error:
        cause = "you may not use its socket" if "Permission denied" in str(error) else "nothing answers"
        raise MissingPrerequisite(
            f"No container engine at {address}: {cause}. Start Docker or Podman, or set DOCKER_HOST. {_OR_ON_THE_HOST}"
        ) from error


def _address() -> tuple[str, bool]:
    """Return the engine's address, and whether it needs TLS.

    That is where the docker command would go, or else the first well-known socket that exists.
    """
    if address := os.environ.get("DOCKER_HOST"):
        return address, not address.startswith("unix:") and bool(os.environ.get("DOCKER_TLS_VERIFY"))
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        context = ContextAPI.get_context(name)
    except Exception as error:  # the SDK raises the bare class for a damaged file
        raise UsageError(f"The docker context cannot be read: {error}. Set DOCKER_HOST instead.") from error
    if name and not context:
        raise UsageError(f"DOCKER_CONTEXT names `{name}`, which does not exist. See `docker context ls`.")
    if context and context.Name != "default" and context.Host:
        return str(context.Host), context.TLSConfig is not None
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}"))
    sockets = [Path("/var/run/docker.sock"), runtime / "docker.sock", runtime / "podman" / "podman.sock"]
    present = filter(os.path.exists, sockets)
    return f"unix://{next(present, sockets[0])}", False


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    """Turn the SDK's errors into EngineError."""
    try:
        yield
    except APIError as error:
        raise EngineError(f"The container engine refused: {error.explanation}. The work is kept.") from error
    except (DockerException, requests.RequestException, ConnectionError) as error:
        raise EngineGone("The container engine stopped answering. The work is kept. Start the engine again.") from error


def is_podman(client: docker.DockerClient) -> bool:
    return "podman" in str(client.version().get("Components")).lower()


def digest(path: Path) -> str:
    """Return a short name for a path, fit for a label."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


def labels_for(repo: Repo, path: Path) -> dict[str, str]:
    """Return the labels that tie a container to a repository, a sandbox and this process."""
    return {REPOSITORY: digest(repo.common_dir), SANDBOX: digest(path), OWNER: Process.current().label}


def remove_labelled(client: docker.DockerClient, labels: Mapping[str, str]) -> None:
    """Remove the containers and volumes that have all of these labels."""
    wanted: dict[str, str | list[str] | bool] = {"label": [f"{key}={value}" for key, value in labels.items()]}
    guests: list[str] = []
    owners: list[str] = []  # of a network: they go last, since Podman keeps one that another has joined
    for container in client.api.containers(all=True, filters=wanted):
        with _unless_already_going():
            network = client.api.inspect_container(container["Id"])["HostConfig"]["NetworkMode"]
            (guests if network.startswith(JOINS) else owners).append(container["Id"])
    for container_id in [*guests, *owners]:
        with _unless_already_going():
            client.api.remove_container(container_id, v=True, force=True)
    for volume in client.api.volumes(filters=wanted)["Volumes"] or ():
        with _unless_already_going():
            client.api.remove_volume(volume["Name"], force=True)


@dataclass(frozen=True)
class Owned:
    """A container or a volume, with the process that answers for it."""

    kind: str
    name: str
    owner: str
    orphan: bool  # its process is dead


def owned(client: docker.DockerClient, repo: Repo) -> list[Owned]:
    """List this repository's containers and volumes that should end with their process."""
    wanted: dict[str, str | list[str] | bool] = {"label": [f"{REPOSITORY}={digest(repo.common_dir)}", OWNER]}
    found = []
    for container in client.api.containers(all=True, filters=wanted):
        name = "".join(container["Names"] or ()).lstrip("/")
        owner = container["Labels"][OWNER]
        found.append(Owned("container", name, owner, _is_dead(owner)))
    for volume in client.api.volumes(filters=wanted)["Volumes"] or ():
        owner = volume["Labels"][OWNER]
        found.append(Owned("volume", volume["Name"], owner, _is_dead(owner)))
    return found


def remove_orphans(client: docker.DockerClient, repo: Repo) -> None:
    """Remove this repository's containers and volumes whose process is dead."""
    for owner in {item.owner for item in owned(client, repo) if item.orphan}:
        remove_labelled(client, {REPOSITORY: digest(repo.common_dir), OWNER: owner})


def _is_dead(owner: str) -> bool:
    return Process.from_label(owner).find() is None


@contextlib.contextmanager
def _unless_already_going() -> Iterator[None]:
    """Ignore the error of removing what is gone, or is being removed."""
    try:
        yield
    except APIError as error:
        if not isinstance(error, NotFound) and error.status_code != _CONFLICT:
            raise


if __name__ == "__main__":  # run by a lifeline, with labels as KEY=VALUE
    remove_labelled(connect(), dict(label.split("=", 1) for label in sys.argv[1:]))
