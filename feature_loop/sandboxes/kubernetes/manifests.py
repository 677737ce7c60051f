"""Builds the objects that ralph makes in a cluster, and reads the user's template for its pods."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from feature_loop.bounded_yaml import load_yaml
from feature_loop.config import SandboxConfig, ServiceConfig
from feature_loop.errors import UsageError
from feature_loop.sandboxes import inside
from feature_loop.sandboxes.base import LOOPBACK
from feature_loop.sandboxes.kubernetes import services as sidecars
from feature_loop.sandboxes.services import Services
from feature_loop.text import one_line

CONTAINER = "ralph"
SECRET_FOLDER = "/ralph/secret"
MANAGED = {"app.kubernetes.io/managed-by": "ralph"}
CHECKOUT, SANDBOX, INSTANCE, NETWORK = (f"ralph/{name}" for name in ("checkout", "sandbox", "instance", "network"))

_PROXY = "ralph-proxy"  # in a template, the container that adjusts the proxies
_UID = 10001
_FOLDERS = {"work": inside.WORK, "home": inside.HOME, "tmp": "/tmp"}
_FOLDERS |= {name: f"/ralph/{name}" for name in ("git", "cache", "own")}
# As the first process it cannot be killed from inside, and `wait` collects whatever is orphaned.
_KEEPER = "trap exit TERM; while :; do sleep 86400 & wait; done"
_SQUID = (
    'PATH=$PATH:/usr/sbin; printf %s "$SQUID_CONF" >/tmp/squid.conf; squid -N -d 0 -f /tmp/squid.conf | cat; exit 1'
)
_SMALL_REQUESTS = {"memory": "32Mi", "cpu": "10m"}
# A template may say anything but what would undo the containment.
_CONTAINED = {
    "automountServiceAccountToken": False,
    "enableServiceLinks": False,
    "hostNetwork": False,
    "hostPID": False,
    "hostIPC": False,
    "shareProcessNamespace": False,  # or the sweep after a command would reach the services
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
    name: str,
    labels: Mapping[str, str],
    image: str,
    settings: SandboxConfig,
    template: Any,
    secret: str | None,
    entries: Collection[str] | None = None,
    services: Mapping[str, ServiceConfig] = {},
) -> Any:
    """Describe the pod where commands run: ralph's defaults, the user's template, and the containment over both.

    It gets these `entries` of the Secret, or with None all of them.
    """
    own = {"name": CONTAINER, "image": image, "command": ["sh", "-c", _KEEPER], "args": None, "workingDir": "/"}
    mounts: list[Any] = [{"name": folder, "mountPath": path} for folder, path in _FOLDERS.items()]
    volumes: list[Any] = [{"name": folder, "emptyDir": {}} for folder in _FOLDERS]
    if secret and (entries is None or entries):  # to Kubernetes, an empty list means all
        # Optional, since Kubernetes would wait for a missing Secret, and say why only in an event.
        source: dict[str, Any] = {"secretName": secret, "optional": True}
        if entries:
            source["items"] = [{"key": entry, "path": entry} for entry in entries]
        mounts.append({"name": "ralph-secret", "mountPath": SECRET_FOLDER, "readOnly": True})
        volumes.append({"name": "ralph-secret", "secret": source})
    defaults = _merged(_defaults(settings, template, services), template)
    # A template may adjust what this pod does not have.
    defaults["spec"]["containers"] = [each for each in defaults["spec"]["containers"] if not _adjusts(each)]
    pod = _pod(name, labels, settings, defaults, [own | {"volumeMounts": mounts}])
    theirs = {volume.get("name") for volume in pod["spec"].get("volumes", ())}  # a larger disk for `work`, say
    return _merged(pod, {"spec": {"volumes": [volume for volume in volumes if volume["name"] not in theirs]}})


def _defaults(settings: SandboxConfig, template: Any, services: Services) -> Any:
    """Describe the parts of a work pod that the template may overrule."""
    resources = _resources(settings)
    containers = [{"name": CONTAINER, "resources": resources}]
    for name, service in services.items():
        container = _literal(sidecars.container(name, service))
        if "startupProbe" in _container_of(template, container["name"]):  # a probe may be of one kind only
            del container["startupProbe"]["exec"]
        containers.append(container | {"resources": resources | {"requests": _SMALL_REQUESTS}})
    names = {"hostAliases": [{"ip": LOOPBACK, "hostnames": list(services)}]} if services else {}
    return {"spec": {"containers": containers, **names}}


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
    name: str, labels: Mapping[str, str], settings: SandboxConfig, template: Any, servers: Mapping[int, Any]
) -> Any:
    """Describe a proxy's pod, with these containers by their ports.

    Of the template, it takes what a cluster may demand of every pod, and nothing that would run or be mounted there.
    """
    taken = ("nodeSelector", "tolerations", "affinity", "imagePullSecrets", "priorityClassName", "securityContext")
    spec = {key: value for key, value in template.get("spec", {}).items() if key in taken}
    common = {
        "resources": {"limits": {"memory": "512Mi", "cpu": "500m"}, "requests": _SMALL_REQUESTS},
        "securityContext": _container_of(template, CONTAINER).get("securityContext", {}),
    }
    common = _merged(common, {key: value for key, value in _container_of(template, _PROXY).items() if key in common})
    containers = []
    for port, server in servers.items():
        running = {
            "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 30},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": server["name"], "mountPath": "/tmp"}],
        }
        containers.append(_literal(server) | common | running)
    # In memory, so that no key is written to a node's disk.
    spec["volumes"] = [{"name": each["name"], "emptyDir": {"medium": "Memory"}} for each in containers]
    metadata = {"labels": template.get("metadata", {}).get("labels", {})}
    return _pod(name, labels, settings, {"metadata": metadata, "spec": spec}, containers)


def squid_container(image: str, rules: str) -> Any:
    """Describe what is particular to the container that enforces the allowed hosts."""
    env = [{"name": "SQUID_CONF", "value": rules}]
    return {"name": CONTAINER, "image": image, "command": ["sh", "-ec", _SQUID], "env": env}


def _literal(value: Any) -> Any:
    """Keep Kubernetes from expanding `$(NAME)` and `$$` in a container's commands and variables."""
    return json.loads(json.dumps(value).replace("$", "$$"))


def _container_of(template: Any, name: str) -> Any:
    return next((each for each in template.get("spec", {}).get("containers", ()) if each["name"] == name), {})


def _adjusts(container: Any) -> bool:
    """Whether a template's container stands for a service or the proxies, and is none of the user's own."""
    name = container["name"]
    return "image" not in container and (name == _PROXY or name.startswith(sidecars.PREFIX))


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


def policy_for(owner: Any, *numbers: int) -> Any:
    """Describe a policy that lets the pods of one sandbox reach each other at these ports. It goes with its owner."""
    metadata = owner["metadata"]
    own = {INSTANCE: metadata["labels"][INSTANCE]}
    peers = [{"podSelector": {"matchLabels": own}}]
    ports = [{"port": number, "protocol": "TCP"} for number in numbers]
    rules = {"ingress": [{"from": peers, "ports": ports}], "egress": [{"to": peers, "ports": ports}]}
    reference = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    return _merged(_policy(metadata["name"], own, rules), {"metadata": {"ownerReferences": [reference]}})


def _policy(name: str, selected: Mapping[str, str], rules: Mapping[str, Any]) -> Any:
    spec = {"podSelector": {"matchLabels": selected}, "policyTypes": ["Ingress", "Egress"], **rules}
    return {"metadata": {"name": name, "labels": MANAGED}, "spec": spec}


def _pod(name: str, labels: Mapping[str, str], settings: SandboxConfig, template: Any, containers: Any) -> Any:
    """Lay what the containment requires over a template."""
    identity = {"runAsUser": _UID, "runAsGroup": _UID, "fsGroup": _UID, "seccompProfile": {"type": "RuntimeDefault"}}
    required = {
        "metadata": {"name": name, "labels": {**MANAGED, **labels}},
        "spec": {
            **_CONTAINED,
            "containers": containers,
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
    spec = pod.get("spec", {})
    names = [container["name"] for container in spec.get("containers", ()) if not _adjusts(container)]
    if names and CONTAINER not in names:
        raise UsageError(f"{source} must call the agent's container `{CONTAINER}`. Any other is a sidecar.")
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
