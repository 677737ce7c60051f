"""A pod's life: made, waited for with the reason shown, judged alive, and removed."""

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
    """A team shares a namespace, and two laptops may have the same paths."""
    own = {manifests.CHECKOUT: _digest(f"{socket.gethostname()}:{repo.root}")}
    return own | ({manifests.SANDBOX: _digest(str(path))} if path else {})


def new_name(stem: str) -> str:
    return f"ralph-{'-'.join(re.findall('[a-z0-9]+', stem.lower()[-40:]))}-{uuid.uuid4().hex[:6]}".replace("--", "-")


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
    """A pod of a node that is gone is not ready either, but nobody is left to say that its container has ended."""
    return pod is not None and may_hold_work(pod) and "running" not in container_status(pod).get("state", {})


def fate(pod: Any) -> str | None:
    """What the cluster says of its end."""
    if pod and _condition(pod, "DisruptionTarget").get("reason") == "DeletionByTaintManager":
        return "its node no longer answers"
    if pod and (said := pod["status"].get("message") or _condition(pod, "DisruptionTarget").get("message")):
        return one_line(said)
    return "it was deleted" if not pod or pod["metadata"].get("deletionTimestamp") else None


def container_status(pod: Any) -> Any:
    return next((c for c in pod["status"].get("containerStatuses", ()) if c["name"] == manifests.CONTAINER), {})


def may_hold_work(pod: Any) -> bool:
    """It has files, or is the proxy of a pod that has."""
    return pod["status"].get("phase") == "Running" and not pod["metadata"].get("deletionTimestamp")


class Starter:
    def __init__(self, cluster: Cluster, spec: SandboxSpec, pull_seconds: float = _PULL_SECONDS) -> None:
        self._cluster, self._spec, self._pull_seconds = cluster, spec, pull_seconds
        self._suspects = spec.repo.common_dir / "ralph" / "lost-nodes"  # a file each, which every feature loop sees
        self._said: set[str] = set()
        self._shown: str | None = None

    def suspect(self, pod: Any) -> None:
        if node := pod["spec"].get("nodeName"):
            self._suspects.mkdir(parents=True, exist_ok=True)
            (self._suspects / node).touch()

    def create(self, manifest: Any) -> Any:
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
        name, began, placed, pulling = pod["metadata"]["name"], time.monotonic(), None, None
        while not is_ready(pod):
            if pod is None or pod["metadata"].get("deletionTimestamp") or pod["status"].get("phase") == "Failed":
                raise SandboxLost(
                    f"The pod {name} ended before it was ready: {(fate(pod) or 'it failed').rstrip('.')}."
                )
            now, (reason, trouble) = time.monotonic(), _trouble(pod)
            pulling = pulling or (now if reason in _PULLING else None)
            if reason in _HOPELESS or (reason in _PULLING and pulling and now >= pulling + self._pull_seconds):
                raise RalphError(trouble)
            placed = placed or (now if pod["spec"].get("nodeName") else None)
            if placed and not pod["status"].get("startTime") and now > placed + _ACKNOWLEDGE_SECONDS:
                self.suspect(pod)
                raise SandboxLost(f"The node {pod['spec']['nodeName']} never took up the pod {name}.")
            self._wait(began, trouble or _obstacle(pod, now - began), seconds=min(0.05 + (now - began) / 10, 3))
            pod = self._cluster.get("pods", name)
        self._show(None)
        return pod

    def _wait(self, began: float, obstacle: str | None, seconds: float) -> None:
        if obstacle and (gist := obstacle.partition(". ")[0]) not in self._said:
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
    """Of any of its containers: the kubelet's word for it, and a sentence."""
    for status in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())):
        waiting, image = status.get("state", {}).get("waiting", {}), status["image"]
        detail = status.get("lastState", {}).get("terminated", {}).get("message") or waiting.get("message", "")
        if (reason := waiting.get("reason")) in _PULLING:
            cure = "Check its name, or add `imagePullSecrets` to the pod template."
            return reason, f"The image {image} cannot be pulled. {one_line(detail, 400).rstrip('.')}. {cure}"
        if reason in _HOPELESS:
            return reason, f"A pod of {image} cannot start: {reason}. {one_line(detail, 400)}"
    return None, None


def _obstacle(pod: Any, waited: float) -> str | None:
    if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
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
