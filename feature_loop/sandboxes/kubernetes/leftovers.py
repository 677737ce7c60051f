"""This checkout's pods, by sandbox, for `ralph clean`."""

import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from feature_loop.repo import Repo
from feature_loop.sandboxes.kubernetes import manifests, pods
from feature_loop.sandboxes.kubernetes.cluster import Cluster


@dataclass(frozen=True)
class Group:
    """A pod and its proxy, or one of the pods that a run begins by trying."""

    repo: Repo
    members: list[Any]

    @property
    def names(self) -> list[str]:
        return [pod["metadata"]["name"] for pod in self.members]

    @property
    def running(self) -> bool:
        return any(pods.may_hold_work(pod) and _label(pod, manifests.NETWORK) != "proxy" for pod in self.members)

    @property
    def abandoned(self) -> bool:
        """Whether that can be told from the pods alone."""
        if all(pod["status"].get("phase") in ("Failed", "Succeeded") for pod in self.members):
            return True
        made = max(datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in self.members)
        return not self.running and time.time() > made.timestamp() + pods.START_SECONDS

    @property
    def doubt(self) -> str:
        if _label(self.members[0], manifests.SANDBOX):
            return "it may hold a loop's work, and ends itself at its deadline; see `ralph loop status`"
        return "a run that is starting may be using it, and it ends itself within half an hour"

    def is_for(self, path: Path) -> bool:
        return _label(self.members[0], manifests.SANDBOX) == pods.labels_for(self.repo, path)[manifests.SANDBOX]


def find(cluster: Cluster, repo: Repo) -> list[Group]:
    groups = defaultdict(list)
    for pod in cluster.pods(pods.labels_for(repo)):
        groups[_label(pod, manifests.SANDBOX) or pod["metadata"]["name"]].append(pod)
    return [Group(repo, members) for members in groups.values()]


def _label(pod: Any, name: str) -> str:
    return str(pod["metadata"]["labels"].get(name, ""))
