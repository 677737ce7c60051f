"""Runs a sandbox's services, as containers that share its loopback.

That network belongs to a container which only sleeps. So the sandbox's own can be restarted, and finds them again.
"""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.types import LogConfig

from feature_loop.config import CONFIG_FILE, ServiceConfig
from feature_loop.errors import Stopped, UsageError
from feature_loop.sandboxes.backend import Reporter
from feature_loop.sandboxes.base import LOOPBACK, Cancellation, Command, Deadline, SandboxLost
from feature_loop.sandboxes.docker import containers, engine
from feature_loop.sandboxes.docker.builder import Builder
from feature_loop.sandboxes.docker.execute import MAX_PROCESSES, ask, memory_kills
from feature_loop.sandboxes.docker.images import Images
from feature_loop.sandboxes.services import (
    LOG_LINES,
    READY_SECONDS,
    ServiceFailed,
    Services,
    arguments,
    describe_loss,
    killed_for_memory,
    ready_command,
    variables,
)
from feature_loop.text import one_line

_HOSTNAME = "ralph-sandbox"  # RabbitMQ and many Java servers do not start unless they can look it up
_CANNOT_RUN = (126, 127)
# RabbitMQ's image exposes these for its cluster and its consoles, and opens some of them before the broker's own.
_SIDE_PORTS = {4369, 15671, 15672, 15691, 15692, 25672}
_LISTENING = re.compile(r":([0-9A-F]{4}) [0-9A-F]+:0000 0A ")  # in /proc/net/tcp
_OWN_PORTS = "Services share one localhost, so each needs a port of its own"


@dataclass(frozen=True)
class Readiness:
    """The signs that a service is ready. With neither, it is enough that it runs."""

    command: list[str] | None  # must exit 0
    ports: frozenset[int]  # one of them must be listened on

    @classmethod
    def of(cls, service: ServiceConfig, image: Mapping[str, Any]) -> "Readiness":
        """Work them out from the settings and from the `Config` of the service's image.

        The ports count beside `ready`, which may be answered by a server that only prepares the data, as MySQL's.
        """
        argv = arguments(service)
        is_other_program = argv and not argv[0].startswith("-") and argv[:1] != (image.get("Cmd") or [])[:1]
        if is_other_program:  # what the image says is about its own
            image = {}
        ports = {int(port.removesuffix("/tcp")) for port in image.get("ExposedPorts") or () if port.endswith("/tcp")}
        ports -= _SIDE_PORTS
        if ports:  # the settings may move it to another
            settings = [*(argv or ()), *(value for key, value in variables(service).items() if "PORT" in key.upper())]
            ports.update(map(int, re.findall(r"\b[0-9]{2,5}\b", " ".join([*settings, service.ready or ""]))))

        kind, *check = (image.get("Healthcheck") or {}).get("Test") or ["NONE"]
        if service.ready:
            return cls(ready_command(service.ready), frozenset(ports))
        if kind == "CMD-SHELL":
            return cls(["sh", "-c", *check], frozenset(ports))
        return cls(check if kind == "CMD" else None, frozenset(ports))


class ServiceGroup:
    """The services of one sandbox. Whoever gave the labels removes the containers by them, with their volumes."""

    def __init__(
        self, client: docker.DockerClient, services: Services, images: Images, memory: str, labels: Mapping[str, str]
    ) -> None:
        self._client = client
        self._services = services
        self._images = images
        self._memory = memory
        self._labels = dict(labels)
        self._owner = ""  # the name of the container that has the network
        self._containers: dict[str, Container] = {}
        self._readiness: dict[str, Readiness] = {}

    @contextlib.contextmanager
    def starting(
        self, name: str, network_mode: str, extra_hosts: Mapping[str, str], cancel: Cancellation
    ) -> Iterator[str]:
        """Start the services while the caller starts the rest, and then wait until they are ready.

        Yields the mode by which a container joins their network, which is itself made in `network_mode`.
        """
        self._make_network(f"{name}-network", network_mode, extra_hosts)
        deadline = Deadline(READY_SECONDS, cancel=cancel)
        with ThreadPoolExecutor() as pool:
            starts = [pool.submit(self._start, service, f"{name}-service-{service}") for service in self._services]
            yield f"{engine.JOINS}{self._owner}"
        for start in starts:
            start.result()
        for service in self._services:
            self._wait(service, deadline, cancel)
        self._require_running()

    def check(self, after_failure: bool) -> None:
        """Raise SandboxLost if a service has ended, or, `after_failure`, has lost a process for want of memory."""
        for name, container in self._containers.items():
            try:
                ending = self._ending(container)
            except NotFound:
                raise SandboxLost(f"The service `{name}` was removed from outside.") from None
            if not ending and after_failure and memory_kills(self._client.api, str(container.id)):
                ending = killed_for_memory(self._memory)
            if ending:
                raise SandboxLost(describe_loss(name, ending, _log(container)))

    def _make_network(self, name: str, network_mode: str, extra_hosts: Mapping[str, str]) -> None:
        self._owner = name
        containers.start_idle(
            self._client,
            self._images.proxy,
            name=name,
            labels=self._labels,
            network_mode=network_mode,
            hostname=_HOSTNAME,
            extra_hosts={**extra_hosts, **dict.fromkeys([_HOSTNAME, *self._services], LOOPBACK)},
        )

    def _start(self, name: str, container_name: str) -> None:
        service = self._services[name]
        try:
            image = self._client.images.get(self._images.services.get(name, service.image))
            config = image.attrs["Config"]
            self._readiness[name] = Readiness.of(service, config)
            self._containers[name] = containers.start(
                self._client,
                str(image.id),
                arguments(service),
                name=container_name,
                labels=self._labels,
                environment=variables(service),
                user=config.get("User") or "0",  # rootless Podman would choose the user's own id
                # The engine's other rights stay: most images start as root, own their data, and change user.
                cap_drop=["NET_RAW", "MKNOD"],
                security_opt=["no-new-privileges"],
                mem_limit=self._memory,
                memswap_limit=self._memory,
                pids_limit=MAX_PROCESSES,
                network_mode=f"{engine.JOINS}{self._owner}",
                healthcheck={"test": ["NONE"]},
                log_config=LogConfig(type="json-file", config={"max-size": "4m"}),
            )
        except APIError as error:
            raise ServiceFailed(name, f"was refused by the engine ({one_line(str(error.explanation))})") from error

    def _wait(self, name: str, deadline: Deadline, cancel: Cancellation) -> None:
        began = time.monotonic()
        why = "it did not answer"
        while not deadline.reached():
            self._require_running()  # any of them: this one may be waiting for another
            with contextlib.suppress(APIError):  # it is ending, and its log will say why
                unready = self._why_unready(name, deadline)
                if unready is None:
                    return
                why = unready
            cancel.sleep(min((time.monotonic() - began) / 20, 0.5))
        if cancel.requested:
            raise Stopped
        raise ServiceFailed(name, f"was not ready in {READY_SECONDS} seconds ({why})", _log(self._containers[name]))

    def _why_unready(self, name: str, deadline: Deadline) -> str | None:
        """Say which sign of readiness is missing, or return None."""
        readiness, container = self._readiness[name], self._containers[name]
        # One that was moved from its image's port must not pass on the service that has stayed there.
        taken = [other.ports for other in self._readiness.values() if other.ports < readiness.ports]
        ports = readiness.ports.difference(*taken)
        if ports and not ports & self._listening():
            return f"nothing listens on port {' or '.join(map(str, sorted(ports)))}"
        if readiness.command:
            code, said = ask(self._client.api, str(container.id), Command(readiness.command), deadline)
            if code in _CANNOT_RUN and not self._ending(container):
                raise ServiceFailed(name, f"cannot run its `ready` command ({one_line(said)})")
            if code != 0:
                return f"its `ready` command {'failed' if code else 'hangs'}: {one_line(said) or 'no output'}"
        return None

    def _listening(self) -> set[int]:
        _, table = ask(self._client.api, self._owner, Command(["cat", "/proc/net/tcp", "/proc/net/tcp6"]), Deadline(10))
        return {int(port, 16) for port in _LISTENING.findall(table)}

    def _require_running(self) -> None:
        for name, container in self._containers.items():
            if ending := self._ending(container):
                log = _log(container)
                if "already in use" in log.lower():
                    ending += f". {_OWN_PORTS}"
                raise ServiceFailed(name, ending, log)

    def _ending(self, container: Container) -> str | None:
        """Say how a service ended, or return None if it runs."""
        state = self._client.api.inspect_container(str(container.id))["State"]
        if state["Running"]:
            return None
        return killed_for_memory(self._memory) if state["OOMKilled"] else f"exited with {state['ExitCode']}"


def _log(container: Container) -> str:
    return container.logs(tail=LOG_LINES).decode(errors="replace")


def ensure_service_images(client: docker.DockerClient, services: Services, report: Reporter) -> dict[str, str]:
    """Return the id of each service's image, which is pulled if the engine lacks it."""
    builder = Builder(client, report)
    images = {name: builder.obtain(service.image, f"services.{name}.image") for name, service in services.items()}
    _refuse_shared_ports(client, services, images)
    return images


def _refuse_shared_ports(client: docker.DockerClient, services: Services, images: Mapping[str, str]) -> None:
    """Refuse two services on one port, since the one that loses it could pass for ready on the other's answer."""
    ports = {}
    for name, service in services.items():
        ports[name] = Readiness.of(service, client.images.get(images[name]).attrs["Config"]).ports
    for first, second in combinations(services, 2):
        if ports[first] and ports[first] == ports[second]:
            raise UsageError(
                f"The services `{first}` and `{second}` both use port {min(ports[first])}. {_OWN_PORTS}: "
                f"move one with its `command` or `env` in {CONFIG_FILE}."
            )
