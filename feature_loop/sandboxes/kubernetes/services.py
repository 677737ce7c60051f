"""Describes a sandbox's services as containers of its pod, and reads their state.

They are ordinary containers, whose startup probes keep the pod from being ready. Init containers with
`restartPolicy: Always` would start one by one, so a service could not wait for one that is listed after it.
"""

from collections.abc import Iterator
from typing import Any

from feature_loop.config import ServiceConfig
from feature_loop.sandboxes.services import (
    READY_SECONDS,
    ServiceFailed,
    Services,
    arguments,
    describe_loss,
    killed_for_memory,
    ready_command,
    variables,
)

PREFIX = "service-"
_UID = 999  # owns the data in the official images of PostgreSQL, MySQL, MariaDB, MongoDB and Redis
# A cluster does not tell an image's ports. This passes once a process of the container listens on any.
_LISTENS = """
own=$(ls -l /proc/[0-9]*/fd 2>/dev/null)
cat /proc/net/tcp* | {
  while read -r _ _ _ state _ _ _ _ _ inode _; do
    case $state$own in 0A*"socket:[$inode]"*) exit 0 ;; esac
  done
  exit 1
}
"""


def container(name: str, service: ServiceConfig) -> dict[str, Any]:
    """Describe a service's container, apart from its resources."""
    if "_" in name:
        raise ServiceFailed(name, "has `_` in its name, which Kubernetes refuses in the name of a host")
    probe = ready_command(service.ready) if service.ready else ["sh", "-c", _LISTENS]
    return {
        "name": PREFIX + name,
        "image": service.image,
        "args": arguments(service) or [],
        "env": [{"name": key, "value": value} for key, value in variables(service).items()],
        # It allows longer than ralph waits, so that a slow service is not taken for one that ended.
        "startupProbe": {
            "exec": {"command": probe},
            "periodSeconds": 1,
            "timeoutSeconds": 30,
            "failureThreshold": 2 * READY_SECONDS,
        },
        "securityContext": {"runAsUser": _UID, "runAsGroup": _UID},
        "terminationMessagePolicy": "FallbackToLogsOnError",  # which needs no right to read logs
    }


def statuses(pod: Any, services: Services) -> Iterator[tuple[str, Any]]:
    """Yield the name and the status of each of these services that the pod reports on."""
    reported = {status["name"]: status for status in pod["status"].get("containerStatuses", ())}
    for name in services:
        if PREFIX + name in reported:
            yield name, reported[PREFIX + name]


def ending(status: Any, memory: str) -> tuple[str, str] | None:
    """Say how a service ended, with the end of its log. One that was started again counts, since it lost its data."""
    ended = status.get("state", {}).get("terminated") or status.get("lastState", {}).get("terminated")
    if not ended:
        return None
    how = f"exited with {ended['exitCode']}"
    if ended.get("reason") == "OOMKilled":
        how = killed_for_memory(memory)
    return how, ended.get("message", "")


def start_failure(name: str, how: str, log: str) -> ServiceFailed:
    """Return the error for a service that did not start, with the likely cause if its log suggests one."""
    if any(words in log.lower() for words in ("permission denied", "not permitted")):
        how += f". In a pod it is not root; the pod template can set `runAsUser` for the container `{PREFIX}{name}`"
    return ServiceFailed(name, how, log)


def loss(pod: Any, services: Services, memory: str) -> str | None:
    """Say which service has ended since the pod was ready, if any has."""
    for name, status in statuses(pod, services):
        if ended := ending(status, memory):
            return describe_loss(name, *ended)
    return None
