"""Describes a sandbox's pods, starts them, and reads their state."""

import contextlib
import hashlib
import os
import re
import socket
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feature_loop.errors import RalphError, Stopped
from feature_loop.git.repo import Repo
from feature_loop.sandboxes import key_proxy, squid
from feature_loop.sandboxes.base import SandboxLost, SandboxSpec
from feature_loop.sandboxes.kubernetes import keys, manifests, services
from feature_loop.sandboxes.kubernetes.cluster import Cluster, ClusterRefused
from feature_loop.sandboxes.kubernetes.execute import Broken, Shell
from feature_loop.sandboxes.network import is_open, parse_host
from feature_loop.sandboxes.services import LOG_LINES, READY_SECONDS, ServiceFailed
from feature_loop.text import one_line

START_SECONDS = 1800  # an autoscaler and a large image both take a while
_ACKNOWLEDGE_SECONDS = 15  # for a node to say that it has a pod
_EXPLAIN_SECONDS = 45  # before a slow start is mentioned
_SUSPECT_SECONDS = 300
_PULL_SECONDS = 120  # a registry may turn away some of fifty pulls at once
_PULLING = ("ErrImagePull", "ImagePullBackOff")
_HOPELESS = ("ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CrashLoopBackOff")


@dataclass(frozen=True)
class Placement:
    """Where a run's pods go, and what they are made from. Fixed at its start, whatever changes in the night."""

    context: str
    namespace: str
    image: str
    template: dict[str, Any]
    secret: dict[str, str] = field(default_factory=dict)  # with `sandbox.hide_key`, from `keys.survey_secret`


def labels_for(repo: Repo, path: Path | None = None) -> dict[str, str]:
    """Return the labels of this checkout's pods, or of one sandbox's."""
    # With the machine's name: a team shares a namespace, and two laptops may have the same paths.
    labels = {manifests.CHECKOUT: _digest(f"{socket.gethostname()}:{repo.root}")}
    if path:
        labels[manifests.SANDBOX] = _digest(str(path))
    return labels


def new_name(stem: str) -> str:
    """Make a name for a pod that no other has had."""
    words = re.findall("[a-z0-9]+", stem.lower()[-40:])
    return "-".join(["ralph", *words, uuid.uuid4().hex[:6]])


def work_manifest(spec: SandboxSpec, name: str, labels: dict[str, str]) -> Any:
    """Describe the pod where a sandbox's commands run. Only one that runs the agent gets the Secret."""
    placement = Placement(**spec.prepared)
    secret = spec.settings.kubernetes.secret if spec.with_model else None
    entries = keys.visible(placement.secret, spec.key_routes) if spec.key_routes else None
    image, template = placement.image, placement.template
    return manifests.work_pod(name, labels, image, spec.settings, template, secret, entries, spec.services)


def proxy_ports(spec: SandboxSpec) -> list[int]:
    """List the ports of a sandbox's proxy pod. With none, it has no such pod."""
    ports = [squid.PORT] if spec.hosts and not is_open(spec.hosts) else []
    return [*ports, key_proxy.PORT] if spec.key_routes else ports


def proxy_manifest(spec: SandboxSpec, name: str, labels: dict[str, str]) -> Any:
    """Describe the pod through which a sandbox reaches its allowed hosts, and the model if its key is hidden."""
    placement = Placement(**spec.prepared)
    servers = {}
    if squid.PORT in proxy_ports(spec):
        rules = squid.configuration(list(dict.fromkeys(map(parse_host, spec.hosts))), everyone=True)
        servers[squid.PORT] = manifests.squid_container(spec.settings.kubernetes.proxy_image, rules)
    if spec.key_routes:
        servers[key_proxy.PORT] = keys.container(spec, labels[manifests.INSTANCE], placement.secret)
    # On an open network ralph makes no policy, so one that an earlier run shared must not shut this pod.
    kind = "open-proxy" if is_open(spec.hosts) else "proxy"
    return manifests.proxy_pod(name, labels | {manifests.NETWORK: kind}, spec.settings, placement.template, servers)


def label(pod: Any, name: str) -> str:
    """Return the value of a pod's label, or "" if it has none."""
    return str(pod["metadata"]["labels"].get(name, ""))


def is_proxy(pod: Any) -> bool:
    return label(pod, manifests.NETWORK) in ("proxy", "open-proxy")


def served_ports(proxy: Any) -> list[int]:
    """List the ports of a proxy pod, which an earlier run may have made with other settings."""
    own = [each for each in proxy["spec"]["containers"] if each["name"] in (manifests.CONTAINER, keys.CONTAINER)]
    return [container["readinessProbe"]["tcpSocket"]["port"] for container in own]


def is_ready(pod: Any) -> bool:
    return (
        pod is not None
        and not pod["metadata"].get("deletionTimestamp")
        and _condition(pod, "Ready").get("status") == "True"
    )


def takes_commands(pod: Any, container: str = manifests.CONTAINER) -> bool:
    """Whether the pod is ready, or this container runs and only a container is in the way, not the node."""
    if pod is None or pod["metadata"].get("deletionTimestamp"):
        return False
    runs = "running" in container_status(pod, container).get("state", {})
    return is_ready(pod) or (runs and _condition(pod, "Ready").get("reason") == "ContainersNotReady")


def is_restarting(pod: Any) -> bool:
    """Whether the pod's container has ended and will be started again.

    A pod of a node that is gone is not ready either, but nobody is left to say that its container has ended.
    """
    return pod is not None and may_hold_work(pod) and "running" not in container_status(pod).get("state", {})


def fate(pod: Any) -> str | None:
    """Return what the cluster says of a pod's end, if anything."""
    if not pod:
        return "it was deleted"
    disruption = _condition(pod, "DisruptionTarget")
    if disruption.get("reason") == "DeletionByTaintManager":
        return "its node no longer answers"
    said = pod["status"].get("message") or disruption.get("message")
    if said:
        return one_line(said)
    return "it was deleted" if pod["metadata"].get("deletionTimestamp") else None


def container_status(pod: Any, name: str = manifests.CONTAINER) -> Any:
    """Return the status of a container in the pod, by default ralph's own."""
    return next((status for status in pod["status"].get("containerStatuses", ()) if status["name"] == name), {})


def may_hold_work(pod: Any) -> bool:
    """Whether the pod runs, and so has files or is the proxy of a pod that has."""
    return pod["status"].get("phase") == "Running" and not pod["metadata"].get("deletionTimestamp")


class Starter:
    """Creates pods and waits for them, showing why a wait goes on."""

    def __init__(self, cluster: Cluster, spec: SandboxSpec, pull_seconds: float = _PULL_SECONDS) -> None:
        self._cluster = cluster
        self._spec = spec
        self._pull_seconds = pull_seconds
        self._suspects = spec.repo.common_dir / "ralph" / "lost-nodes"  # a file each, which every feature loop sees
        self._said: set[str] = set()
        self._shown: str | None = None

    def suspect(self, pod: Any) -> None:
        """Have new pods avoid this pod's node for a while."""
        if node := pod["spec"].get("nodeName"):
            self._suspects.mkdir(parents=True, exist_ok=True)
            (self._suspects / node).touch()

    def create(self, manifest: Any) -> Any:
        """Create a pod, waiting for room in the namespace's quota if need be."""
        recent = [
            file.name for file in self._suspects.glob("*") if file.stat().st_mtime > time.time() - _SUSPECT_SECONDS
        ]
        began = time.monotonic()
        while True:
            try:
                return self._cluster.create("pods", manifests.avoiding(manifest, recent))
            except ClusterRefused as refusal:
                if "exceeded quota" not in str(refusal):
                    raise
                self._wait(began, f"A pod waits for room in the namespace's quota. {refusal}", seconds=5)

    def started(self, pod: Any) -> Any:
        """Wait until a pod is ready, and return it as it then is. A key proxy is given its keys on the way."""
        if is_proxy(pod) and self._spec.key_routes:
            pod = self._until(pod, lambda pod: takes_commands(pod, keys.CONTAINER))
            name = pod["metadata"]["name"]
            content = keys.file_content(self._spec.key_routes, Placement(**self._spec.prepared).secret)
            try:
                Shell(self._cluster, name).write_file(keys.CONTAINER, keys.FILE, content)
            except Broken as cause:
                raise SandboxLost(f"The pod {name} could not be given the API key: {cause}.") from cause
        return self._until(pod, is_ready)

    def _until(self, pod: Any, reached: Callable[[Any], bool]) -> Any:
        name = pod["metadata"]["name"]
        began = time.monotonic()
        placed_at = pull_failed_at = None
        running_since: dict[str, float] = {}
        while not reached(pod):
            if pod is None or pod["metadata"].get("deletionTimestamp") or pod["status"].get("phase") == "Failed":
                why = (fate(pod) or "it failed").rstrip(".")
                raise SandboxLost(f"The pod {name} ended before it was ready: {why}.")
            now = time.monotonic()
            self._check_services(pod, running_since)
            reason, trouble = _trouble(pod)
            if reason in _PULLING:
                pull_failed_at = pull_failed_at or now
            pull_is_over = reason in _PULLING and now >= (pull_failed_at or now) + self._pull_seconds
            if reason in _HOPELESS or pull_is_over:
                self._blame_a_service(pod, reason)
                raise RalphError(trouble)
            node = pod["spec"].get("nodeName")
            if node:
                placed_at = placed_at or now
                if not pod["status"].get("startTime") and now > placed_at + _ACKNOWLEDGE_SECONDS:
                    self.suspect(pod)
                    raise SandboxLost(f"The node {node} never took up the pod {name}.")
            waited = now - began
            self._wait(began, trouble or _obstacle(pod, waited), seconds=min(0.05 + waited / 10, 3))
            pod = self._cluster.get("pods", name)
        self._check_services(pod, running_since)  # one may have been started again meanwhile
        self._show(None)
        return pod

    def _check_services(self, pod: Any, running_since: dict[str, float]) -> None:
        """Raise ServiceFailed if a service has ended, or has run for too long without being ready."""
        now = time.monotonic()
        for name, status in services.statuses(pod, self._spec.services):
            failure = services.ending(status, self._spec.settings.memory)
            is_starting = "running" in status.get("state", {}) and not status.get("ready")
            if is_starting and now > running_since.setdefault(name, now) + READY_SECONDS:
                sign = "its `ready` command fails" if self._spec.services[name].ready else "it listens on no port"
                failure = failure or (f"was not ready in {READY_SECONDS} seconds ({sign}, or it has no sh)", "")
            if failure:
                how, log = failure
                with contextlib.suppress(RalphError):  # with an open network, the Role may leave out logs
                    log = log or self._cluster.log(pod["metadata"]["name"], status["name"], LOG_LINES)
                raise services.start_failure(name, how, log)

    def _blame_a_service(self, pod: Any, reason: str | None) -> None:
        """Raise ServiceFailed if a service is what cannot start for this reason."""
        for name, status in services.statuses(pod, self._spec.services):
            waiting = status.get("state", {}).get("waiting", {})
            if waiting.get("reason") == reason:
                raise ServiceFailed(name, f"could not be made ({reason}: {one_line(waiting.get('message', ''), 400)})")

    def _wait(self, began: float, obstacle: str | None, seconds: float) -> None:
        """Show the obstacle, warn of it once, and sleep. Raises once the wait is too long or is cancelled."""
        if obstacle:
            gist = obstacle.partition(". ")[0]
            if gist not in self._said:
                self._said.add(gist)
                self._spec.warn(obstacle)
        self._show(obstacle)
        if time.monotonic() > began + START_SECONDS:
            raise RalphError(f"No pod could be started in {START_SECONDS // 60} minutes. {obstacle or ''}")
        if not self._spec.cancel.sleep(seconds):
            raise Stopped

    def _show(self, obstacle: str | None) -> None:
        if obstacle != self._shown:
            self._shown = obstacle
            self._spec.held_up(obstacle)


def _trouble(pod: Any) -> tuple[str | None, str | None]:
    """Return the kubelet's word for why one of the pod's containers cannot start, and a sentence for the user."""
    for status in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())):
        waiting, image = status.get("state", {}).get("waiting", {}), status["image"]
        detail = status.get("lastState", {}).get("terminated", {}).get("message") or waiting.get("message", "")
        reason = waiting.get("reason")
        if reason in _PULLING:
            cure = "Check its name, or add `imagePullSecrets` to the pod template."
            return reason, f"The image {image} cannot be pulled. {one_line(detail, 400).rstrip('.')}. {cure}"
        if reason in _HOPELESS:
            return reason, f"A pod of {image} cannot start: {reason}. {one_line(detail, 400)}"
    return None, None


def _obstacle(pod: Any, waited: float) -> str | None:
    """Say why a pod is not ready yet, if that is worth saying."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        verdict = re.split(r" no new claims| preemption:", scheduled.get("message", ""))[0]  # the rest is noise
        return f"A pod cannot be placed yet. {one_line(verdict)}"
    if waited > _EXPLAIN_SECONDS:
        metadata = pod["metadata"]
        command = f"kubectl --namespace {metadata['namespace']} describe pod {metadata['name']}"
        return f"A pod is slow to start. A large image or a missing volume would do that: {command}"
    return None


def _condition(pod: Any, kind: str) -> Any:
    return next((condition for condition in pod["status"].get("conditions", ()) if condition["type"] == kind), {})


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
