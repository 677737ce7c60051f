"""A pod's life: made, waited for with the reason shown, judged alive, and removed."""

import hashlib
import os
import re
import socket
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from feature_loop.errors import RalphError, Stopped
from feature_loop.repo import Repo
from feature_loop.sandboxes.base import Cancellation, SandboxLost
from feature_loop.sandboxes.kubernetes import manifests
from feature_loop.sandboxes.kubernetes.cluster import Cluster, Refused
from feature_loop.text import one_line

_START_SECONDS = 1800  # an autoscaler and a large image both take a while
_ACKNOWLEDGE_SECONDS = 15  # for a node to say that it has a pod
_EXPLAIN_SECONDS = 45  # before a slow start is mentioned
_SUSPECT_SECONDS = 300
_HOPELESS = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CrashLoopBackOff",
)


def labels_for(repo: Repo, path: Path | None = None) -> dict[str, str]:
    """A team shares a namespace, and two laptops may have the same paths."""
    own = {manifests.CHECKOUT: _digest(f"{socket.gethostname()}:{repo.root}")}
    return own | ({manifests.SANDBOX: _digest(str(path))} if path else {})


def new_name(stem: str) -> str:
    return f"ralph-{'-'.join(re.findall('[a-z0-9]+', stem.lower()[-40:]))}-{uuid.uuid4().hex[:6]}".replace("--", "-")


def is_ready(pod: Any) -> bool:
    return (
        pod is not None
        and not pod["metadata"].get("deletionTimestamp")
        and _condition(pod, "Ready").get("status") == "True"
    )


def is_restarting(pod: Any) -> bool:
    """A pod of a node that is gone is not ready either, but nobody is left to say that its container has ended."""
    living = (
        pod is not None and pod["status"].get("phase") == "Running" and not pod["metadata"].get("deletionTimestamp")
    )
    return living and "running" not in container_status(pod).get("state", {})


def container_status(pod: Any) -> Any:
    return next((c for c in pod["status"].get("containerStatuses", ()) if c["name"] == manifests.CONTAINER), {})


class Starter:
    def __init__(self, cluster: Cluster, repo: Repo, say: Callable[[str], None], cancel: Cancellation) -> None:
        self._cluster, self._say, self._cancel = cluster, say, cancel
        self._suspects = repo.common_dir / "ralph" / "lost-nodes"  # a file each, which every feature loop sees
        self._said: set[str] = set()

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
            except Refused as refusal:
                if "exceeded quota" not in str(refusal):
                    raise
                self._wait(began, f"Its pod waits for room in the namespace's quota. {refusal}", seconds=5)

    def started(self, pod: Any) -> Any:
        name, began, placed = pod["metadata"]["name"], time.monotonic(), None
        while not is_ready(pod):
            if pod is None or pod["metadata"].get("deletionTimestamp") or pod["status"].get("phase") == "Failed":
                raise SandboxLost(
                    f"The pod {name} ended before it was ready. {pod['status'].get('message', '') if pod else ''}"
                )
            waiting = container_status(pod).get("state", {}).get("waiting", {})
            if waiting.get("reason") in _HOPELESS:
                image = next(c["image"] for c in pod["spec"]["containers"] if c["name"] == manifests.CONTAINER)
                raise RalphError(
                    f"A pod of {image} cannot start: {waiting['reason']}. {one_line(waiting.get('message', ''))}"
                )
            placed = placed or (time.monotonic() if pod["spec"].get("nodeName") else None)
            if placed and not pod["status"].get("startTime") and time.monotonic() > placed + _ACKNOWLEDGE_SECONDS:
                self.suspect(pod)
                raise SandboxLost(f"The node {pod['spec']['nodeName']} never took up the pod {name}.")
            waited = time.monotonic() - began
            self._wait(began, _obstacle(pod, waiting, waited), seconds=min(0.05 + waited / 10, 3))
            pod = self._cluster.get("pods", name)
        return pod

    def _wait(self, began: float, obstacle: str | None, seconds: float) -> None:
        if obstacle and (gist := obstacle.partition(".")[0]) not in self._said:
            self._said.add(gist)
            self._say(obstacle)
        if time.monotonic() > began + _START_SECONDS:
            raise RalphError(f"No pod could be started in {_START_SECONDS // 60} minutes. {obstacle or ''}")
        if not self._cancel.sleep(seconds):
            raise Stopped


def _obstacle(pod: Any, waiting: Any, waited: float) -> str | None:
    if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
        return f"Its pod cannot be placed yet. {one_line(scheduled.get('message', ''))}"
    if waiting.get("reason") == "ErrImagePull":
        return f"Its image could not be pulled. {one_line(waiting.get('message', ''))}"
    if waited > _EXPLAIN_SECONDS:
        name = pod["metadata"]["name"]
        return f"Its pod is slow to start. A large image or a missing Secret would do that: kubectl describe pod {name}"
    return None


def _condition(pod: Any, kind: str) -> Any:
    return next((condition for condition in pod["status"].get("conditions", ()) if condition["type"] == kind), {})


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
