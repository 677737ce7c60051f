"""Builds the objects that ralph makes in a cluster, and reads the user's template for its pods."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from feature_loop.bounded_yaml import load_yaml
from feature_loop.config import SandboxConfig
from feature_loop.errors import UsageError
from feature_loop.sandboxes import inside, network
from feature_loop.text import one_line

CONTAINER = "ralph"
SECRET_FOLDER = "/ralph/secret"
MANAGED = {"app.kubernetes.io/managed-by": "ralph"}
CHECKOUT, SANDBOX, INSTANCE, NETWORK = (f"ralph/{name}" for name in ("checkout", "sandbox", "instance", "network"))

_UID = 10001
_FOLDERS = {"work": inside.WORK, "home": inside.HOME, "tmp": "/tmp"}
_FOLDERS |= {name: f"/ralph/{name}" for name in ("git", "cache", "own")}
# As the first process it cannot be killed from inside, and `wait` collects whatever is orphaned.
_KEEPER = "trap exit TERM; while :; do sleep 86400 & wait; done"
_SQUID = (
    'PATH=$PATH:/usr/sbin; printf %s "$SQUID_CONF" >/tmp/squid.conf; squid -N -d 0 -f /tmp/squid.conf | cat; exit 1'
)
# A template may say anything but what would undo the containment.
_CONTAINED = {
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "hostNetwork": False,
    "hostPID": False,
    "hostIPC": False,
    "shareProcessNamespace": False,
    "restartPolicy": "Always",  # the files outlive a container that is killed for its memory
    "securityContext": {"runAsNonRoot": True},
}
_UNPRIVILEGED = {
    "allowPrivilegeEscalation": False,
    "privileged": False,
    "runAsNonRoot": True,
    "procMount": "Default",
    "capabilities": {"drop": ["ALL"], "add": None},
}
# Otherwise a pod that was starting when its node died would be waited for, for five minutes more.
_LEAVE_A_DEAD_NODE = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    for state in ("not-ready", "unreachable")
]


def work_pod(
    name: str, labels: Mapping[str, str], image: str, settings: SandboxConfig, template: Any, secret: str | None
) -> Any:
    """Describe the pod where commands run: ralph's defaults, the user's template, and the containment over both."""
    own = {"name": CONTAINER, "image": image, "command": ["sh", "-c", _KEEPER], "args": None, "workingDir": "/"}
    mounts: list[Any] = [{"name": folder, "mountPath": path} for folder, path in _FOLDERS.items()]
    volumes: list[Any] = [{"name": folder, "emptyDir": {}} for folder in _FOLDERS]
    if secret:
        # Optional, since Kubernetes would wait for a missing Secret, and say why only in an event.
        mounts.append({"name": "ralph-secret", "mountPath": SECRET_FOLDER, "readOnly": True})
        volumes.append({"name": "ralph-secret", "secret": {"secretName": secret, "optional": True}})
    defaults = {"spec": {"containers": [{"name": CONTAINER, "resources": _resources(settings)}]}}
    pod = _pod(name, labels, settings, _merged(defaults, template), own | {"volumeMounts": mounts})
    theirs = {volume.get("name") for volume in pod["spec"].get("volumes", ())}  # a larger disk for `work`, say
    return _merged(pod, {"spec": {"volumes": [volume for volume in volumes if volume["name"] not in theirs]}})


def _resources(settings: SandboxConfig) -> Any:
    memory = settings.memory.lower()
    size = float(memory.rstrip("mgb"))
    megabytes = math.ceil(size * 1024 if "g" in memory else size)
    limits = {"memory": f"{megabytes}Mi"}
    if settings.cpus:
        limits["cpu"] = str(settings.cpus)
    # An agent mostly waits for its model, so it reserves far less than its builds may take.
    reserved = min(megabytes, max(megabytes // 4, 128))
    return {"limits": limits, "requests": {"memory": f"{reserved}Mi", "cpu": str(min(settings.cpus or 1, 0.1))}}


def proxy_pod(
    name: str, labels: Mapping[str, str], image: str, settings: SandboxConfig, template: Any, rules: str
) -> Any:
    """Describe a proxy's pod. Of the template, it takes only where pods may go and how images are pulled."""
    placing = ("nodeSelector", "tolerations", "affinity", "imagePullSecrets", "priorityClassName")
    spec = {key: value for key, value in template.get("spec", {}).items() if key in placing}
    own = {
        "name": CONTAINER,
        "image": image,
        "command": ["sh", "-ec", _SQUID],
        "env": [{"name": "SQUID_CONF", "value": rules.replace("$", "$$")}],
        "resources": {"limits": {"memory": "512Mi"}, "requests": {"memory": "32Mi", "cpu": "10m"}},
        "readinessProbe": {"tcpSocket": {"port": network.PROXY_PORT}, "periodSeconds": 1, "failureThreshold": 30},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    return _pod(name, labels, settings, {"spec": spec | {"volumes": [{"name": "tmp", "emptyDir": {}}]}}, own)


def avoiding(pod: Any, nodes: Sequence[str]) -> Any:
    """Have a pod prefer other nodes than these. The scheduler goes on using a dead node for most of a minute."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    return _merged(pod, {"spec": {"affinity": {"nodeAffinity": wish}}}) if nodes else pod


def shared_policies() -> list[Any]:
    """Describe the policies that close every sandbox's network, and let proxies out.

    They are in place before any pod is, so that a pod's own policy, which may lag, only ever opens a way.
    """
    return [
        _policy("ralph-closed", {NETWORK: "closed"}, {}),
        _policy("ralph-proxies", {NETWORK: "proxy"}, {"egress": [{}]}),
    ]


def policy_for(owner: Any, port: int) -> Any:
    """Describe a policy that lets the pods of one sandbox reach each other at one port. It goes with its owner."""
    metadata = owner["metadata"]
    own = {INSTANCE: metadata["labels"][INSTANCE]}
    peers, ports = [{"podSelector": {"matchLabels": own}}], [{"port": port, "protocol": "TCP"}]
    rules = {"ingress": [{"from": peers, "ports": ports}], "egress": [{"to": peers, "ports": ports}]}
    reference = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    return _merged(_policy(metadata["name"], own, rules), {"metadata": {"ownerReferences": [reference]}})


def _policy(name: str, selected: Mapping[str, str], rules: Mapping[str, Any]) -> Any:
    spec = {"podSelector": {"matchLabels": selected}, "policyTypes": ["Ingress", "Egress"], **rules}
    return {"metadata": {"name": name, "labels": MANAGED}, "spec": spec}


def _pod(name: str, labels: Mapping[str, str], settings: SandboxConfig, template: Any, container: Any) -> Any:
    """Lay what the containment requires over a template."""
    identity = {"runAsUser": _UID, "runAsGroup": _UID, "fsGroup": _UID, "seccompProfile": {"type": "RuntimeDefault"}}
    required = {
        "metadata": {"name": name, "labels": {**MANAGED, **labels}},
        "spec": {
            **_CONTAINED,
            "containers": [container],
            "activeDeadlineSeconds": math.ceil(settings.kubernetes.deadline_hours * 3600),
            "tolerations": _LEAVE_A_DEAD_NODE,
        },
    }
    pod = _merged(_merged({"spec": {"securityContext": identity}}, template), required)
    for kind in pod["spec"].keys() & {"containers", "initContainers"}:
        pod["spec"][kind] = [_merged(each, {"securityContext": _UNPRIVILEGED}) for each in pod["spec"][kind]]
    return pod


def _merged(under: Any, over: Any) -> Any:
    """Merge one manifest over another.

    Items of a list that have the same name are merged. Other lists of objects are joined, and the rest replaced.
    """
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    if isinstance(under, list) and isinstance(over, list) and all(isinstance(item, dict) for item in (*under, *over)):
        named = {item["name"]: item for item in over if "name" in item}
        kept = [_merged(item, named.get(item.get("name"), {})) for item in under]
        taken = [item.get("name") for item in kept]
        added = [item for item in over if "name" not in item or item["name"] not in taken]
        return kept + added
    return over


class _Named(msgspec.Struct):
    name: str


class _PodSpec(msgspec.Struct, rename="camel"):
    """The parts of a pod's spec that ralph merges into. The cluster judges the rest."""

    containers: list[_Named] = []
    init_containers: list[_Named] = []
    volumes: list[_Named] = []
    security_context: dict[str, Any] = {}


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Pod(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)


def read_template(root: Path, file: str | None) -> dict[str, Any]:
    """Read the user's pod template, and refuse what would undo the containment and cannot be overruled.

    The file holds a Pod, a PodTemplate, or just a pod's `metadata` and `spec`.
    """
    if file is None:
        return {}
    source = f"`sandbox.kubernetes.pod_template` ({file})"
    try:
        # Through JSON, which is how it is sent: a date becomes text.
        as_json = json.dumps(load_yaml((root / file).read_bytes()), default=str)
        document = _without_nulls(json.loads(as_json))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{source} cannot be read: {one_line(str(error))}") from error
    pod = document.get("template", document) if isinstance(document, dict) else None
    if not isinstance(pod, dict) or not pod.keys() & {"spec", "metadata"}:
        raise UsageError(f"{source} must be a pod's `metadata` and `spec`.")
    try:
        known = msgspec.convert(pod, _Pod)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source} is not a pod: {one_line(str(error))}") from error
    if known.spec.containers and _Named(CONTAINER) not in known.spec.containers:
        raise UsageError(f"{source} must call the agent's container `{CONTAINER}`. Any other is a sidecar.")
    spec = pod.get("spec", {})
    breaches = sorted(set(_breaches(spec)))
    if breaches:
        raise UsageError(f"{source} would undo the containment. Take out: {', '.join(breaches)}.")
    labels = {key: value for key, value in known.metadata.labels.items() if not key.startswith("ralph/")}
    return {"metadata": {"labels": labels, "annotations": known.metadata.annotations}, "spec": spec}


def _without_nulls(value: Any) -> Any:
    """Drop the null values, each of which would erase one of ralph's defaults."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _breaches(value: Any) -> Iterator[str]:
    """Yield the settings, at any depth, that would undo the containment."""
    if isinstance(value, list):
        for item in value:
            yield from _breaches(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("hostPath", "hostPort"):
                yield f"`{key}`"
            elif (key, item) in (("runAsUser", 0), ("type", "Unconfined")):
                yield f"`{key}: {item}`"
            yield from _breaches(item)
