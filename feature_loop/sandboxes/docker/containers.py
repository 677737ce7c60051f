"""Creates every container, in the user namespace that its engine and its network call for."""

import weakref
from typing import Any

import docker
from docker.errors import ContainerError
from docker.models.containers import RUN_HOST_CONFIG_KWARGS, Container
from docker.types import LogConfig, Mount

from feature_loop.sandboxes.docker.engine import JOINS, is_podman

KEEP_ID = "keep-id"  # rootless Podman's mode in which the user keeps their own ids
NOBODY = "65534:65534"  # the user of all that ralph itself keeps running
SLEEP = ["sleep", "2147483647"]
_modes: weakref.WeakKeyDictionary[docker.DockerClient, str] = weakref.WeakKeyDictionary()


def create(client: docker.DockerClient, image: str, command: list[str] | None = None, **options: Any) -> Container:
    """Create a container, and do not start it. The options are the SDK's, but for `userns_mode` and `ports`.

    One that joins another's network, by `network_mode="container:NAME"`, must name the running container that owns it.
    """
    network = options.get("network_mode", "")
    if network.startswith(JOINS):
        _share_names(client, network.removeprefix(JOINS), options)
    # To remove a container Docker kills it. Podman sends this signal, and waits ten seconds if it is ignored.
    options["stop_signal"] = "SIGKILL"
    host_options = {key: options.pop(key) for key in RUN_HOST_CONFIG_KWARGS if key in options}
    host_config = client.api.create_host_config(**host_options)
    mode = user_namespace(client)
    if mode == KEEP_ID and network.startswith(JOINS):
        mode = network  # runc cannot mount /sys in a network that belongs to another user namespace
    host_config["UsernsMode"] = mode  # set here, since the SDK refuses Podman's modes
    options["use_config_proxy"] = False  # or the SDK adds the proxies of ~/.docker/config.json
    created = client.api.create_container(image, command, host_config=host_config, detach=True, **options)
    return client.containers.get(created["Id"])


def _share_names(client: docker.DockerClient, owner: str, options: dict[str, Any]) -> None:
    """Add the options that give a container the host name and /etc/hosts of the one whose network it joins.

    Docker does that by itself. Podman does not if that network has no way out, and it refuses `extra_hosts` here.
    """
    details = client.api.inspect_container(owner)
    if details["HostConfig"].get("ExtraHosts") and is_podman(client):
        hosts = Mount("/etc/hosts", details["HostsPath"], "bind", read_only=True)
        options["mounts"] = [*options.get("mounts", ()), hosts]
        options["hostname"] = details["Config"]["Hostname"]


def start(client: docker.DockerClient, image: str, command: list[str] | None = None, **options: Any) -> Container:
    """Create a container and start it."""
    container = create(client, image, command, **options)
    container.start()
    return container


def start_idle(client: docker.DockerClient, image: str, **options: Any) -> Container:
    """Start a container that only sleeps, with no rights and nothing to write to."""
    return start(
        client,
        image,
        entrypoint=SLEEP,
        working_dir="/",
        read_only=True,
        user=NOBODY,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        log_config=LogConfig(type="none"),
        **options,
    )


def run(client: docker.DockerClient, image: str, **options: Any) -> bytes:
    """Run a container to its end, remove it, and return its stdout. Raise ContainerError if it fails."""
    # The engine's default driver may be one that cannot be read back.
    container = create(client, image, log_config=LogConfig(type="json-file"), **options)
    try:
        container.start()
        if code := container.wait()["StatusCode"]:
            said = container.logs(stdout=False).decode(errors="replace")
            raise ContainerError(container, code, options.get("entrypoint"), image, said)
        return container.logs(stderr=False)
    finally:
        container.remove(v=True, force=True)


def user_namespace(client: docker.DockerClient) -> str:
    """Return the mode in which a container can have the user's own ids, or "" for the engine's default."""
    if client not in _modes:
        options = client.info().get("SecurityOptions") or ()
        if "name=rootless" in options and is_podman(client):
            _modes[client] = KEEP_ID
        elif "name=userns" in options:
            _modes[client] = "host"  # under `userns-remap` no id is the user's, unless the container opts out
        else:
            _modes[client] = ""
    return _modes[client]
