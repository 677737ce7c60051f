"""Describes a sandbox's pods, starts them, and reads their state."""

import hashlib
import os
import re
import socket
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feature_loop.errors import RalphError, Stopped
from feature_loop.git.repo import Repo
from feature_loop.sandboxes import network
from feature_loop.sandboxes.base import SandboxLost, SandboxSpec
from feature_loop.sandboxes.kubernetes import manifests
from feature_loop.sandboxes.kubernetes.cluster import Cluster, ClusterRefused
from feature_loop.sandboxes.network import parse_host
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
    return manifests.work_pod(name, labels, placement.image, spec.settings, placement.template, secret)


def proxy_manifest(spec: SandboxSpec, name: str, labels: dict[str, str]) -> Any:
    """Describe the pod through which a sandbox reaches its allowed hosts."""
    hosts = list(dict.fromkeys(map(parse_host, spec.hosts)))
    rules = network.squid_configuration(hosts, everyone=True)
    image, template = spec.settings.kubernetes.proxy_image, Placement(**spec.prepared).template
    return manifests.proxy_pod(name, labels | {manifests.NETWORK: "proxy"}, image, spec.settings, template, rules)


def label(pod: Any, name: str) -> str:
    """Return the value of a pod's label, or "" if it has none."""
    return str(pod["metadata"]["labels"].get(name, ""))


def is_proxy(pod: Any) -> bool:
    return label(pod, manifests.NETWORK) == "proxy"


def is_ready(pod: Any) -> bool:
    return (
        pod is not None
        and not pod["metadata"].get("deletionTimestamp")
        and _condition(pod, "Ready").get("status") == "True"
    )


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


def container_status(pod: Any) -> Any:
    """Return the status of ralph's own container in the pod."""
    return next((c for c in pod["status"].get("containerStatuses", ()) if c["name"] == manifests.CONTAINER), {})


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
        """Wait until a pod is ready, and return it as it then is."""
        name = pod["metadata"]["name"]
        began = time.monotonic()
        placed_at = pull_failed_at = None
        while not is_ready(pod):
            if pod is None or pod["metadata"].get("deletionTimestamp") or pod["status"].get("phase") == "Failed":
                why = (fate(pod) or "it failed").rstrip(".")
                raise SandboxLost(f"The pod {name} ended before it was ready: {why}.")
            now = time.monotonic()
            reason, trouble = _trouble(pod)
            if reason in _HOPELESS:
                raise RalphError(trouble)
            if reason in _PULLING:
                pull_failed_at = pull_failed_at or now
                if now >= pull_failed_at + self._pull_seconds:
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
        self._show(None)
        return pod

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
