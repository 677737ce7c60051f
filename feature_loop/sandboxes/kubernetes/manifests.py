"""The objects that ralph makes in a cluster. Pure."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from feature_loop.config import SandboxConfig
from feature_loop.sandboxes import inside, squid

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
    """A missing Secret leaves its folder empty. Kubernetes would wait for it, and say why only in an event."""
    limit = math.ceil(float(settings.memory.lower().rstrip("mgb")) * (1024 if "g" in settings.memory.lower() else 1))
    resources = {
        "limits": {"memory": f"{limit}Mi"} | ({"cpu": str(settings.cpus)} if settings.cpus else {}),
        # An agent mostly waits for its model, so it reserves far less than its builds may take.
        "requests": {"memory": f"{min(limit, max(limit // 4, 128))}Mi", "cpu": str(min(settings.cpus or 1, 0.1))},
    }
    own = {"name": CONTAINER, "image": image, "command": ["sh", "-c", _KEEPER], "args": None, "workingDir": "/"}
    mounts: list[Any] = [{"name": folder, "mountPath": path} for folder, path in _FOLDERS.items()]
    volumes: list[Any] = [{"name": folder, "emptyDir": {}} for folder in _FOLDERS]
    if secret:
        mounts.append({"name": "ralph-secret", "mountPath": SECRET_FOLDER, "readOnly": True})
        volumes.append({"name": "ralph-secret", "secret": {"secretName": secret, "optional": True}})
    defaults = {"spec": {"containers": [{"name": CONTAINER, "resources": resources}]}}
    pod = _pod(name, labels, settings, _merged(defaults, template), own | {"volumeMounts": mounts})
    theirs = {volume.get("name") for volume in pod["spec"].get("volumes", ())}  # a larger disk for `work`, say
    return _merged(pod, {"spec": {"volumes": [volume for volume in volumes if volume["name"] not in theirs]}})


def proxy_pod(
    name: str, labels: Mapping[str, str], image: str, settings: SandboxConfig, template: Any, rules: str
) -> Any:
    """Of the template, it takes only where pods may go and how images are pulled."""
    placing = ("nodeSelector", "tolerations", "affinity", "imagePullSecrets", "priorityClassName")
    spec = {key: value for key, value in template.get("spec", {}).items() if key in placing}
    own = {
        "name": CONTAINER,
        "image": image,
        "command": ["sh", "-ec", _SQUID],
        "env": [{"name": "SQUID_CONF", "value": rules.replace("$", "$$")}],
        "resources": {"limits": {"memory": "512Mi"}, "requests": {"memory": "32Mi", "cpu": "10m"}},
        "readinessProbe": {"tcpSocket": {"port": squid.PORT}, "periodSeconds": 1, "failureThreshold": 30},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    return _pod(name, labels, settings, {"spec": spec | {"volumes": [{"name": "tmp", "emptyDir": {}}]}}, own)


def avoiding(pod: Any, nodes: Sequence[str]) -> Any:
    """The scheduler goes on using a dead node for most of a minute."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    return _merged(pod, {"spec": {"affinity": {"nodeAffinity": wish}}}) if nodes else pod


def shared_policies() -> list[Any]:
    """In place before any pod is, so that a pod's own policy, which may lag, only ever opens a way."""
    return [
        _policy("ralph-closed", {NETWORK: "closed"}, {}),
        _policy("ralph-proxies", {NETWORK: "proxy"}, {"egress": [{}]}),
    ]


def policy_for(owner: Any, port: int) -> Any:
    """Lets the pods of one sandbox reach each other at one port. It goes when its owner does."""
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
    """Items of a list that have the same name are merged. Other lists of objects are joined, and the rest replaced."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    if isinstance(under, list) and isinstance(over, list) and all(isinstance(item, dict) for item in (*under, *over)):
        named = {item["name"]: item for item in over if "name" in item}
        kept = [_merged(item, named.get(item.get("name"), {})) for item in under]
        return kept + [item for item in over if "name" not in item or all(item["name"] != k.get("name") for k in kept)]
    return over
