"""The user's pod template. What manifests.py cannot overrule is refused here."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

from feature_loop.errors import UsageError
from feature_loop.sandboxes.kubernetes.manifests import CONTAINER
from feature_loop.text import one_line


class _Named(msgspec.Struct):
    name: str


class _Spec(msgspec.Struct, rename="camel"):
    """Only what ralph merges into. The cluster judges the rest."""

    containers: list[_Named] = []
    init_containers: list[_Named] = []
    volumes: list[_Named] = []
    security_context: dict[str, Any] = {}


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Pod(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: _Spec = msgspec.field(default_factory=_Spec)


def read_template(root: Path, file: str | None) -> dict[str, Any]:
    """A Pod, a PodTemplate, or just a pod's `metadata` and `spec`."""
    if file is None:
        return {}
    source = f"`sandbox.kubernetes.pod_template` ({file})"
    try:
        # Through JSON, which is how it is sent: a date becomes text, and an alias that holds itself an error.
        document = _without_nulls(json.loads(json.dumps(yaml.safe_load((root / file).read_bytes()), default=str)))
    except (OSError, yaml.YAMLError, ValueError, TypeError) as error:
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
    if breaches := sorted(set(_breaches(spec := pod.get("spec", {})))):
        raise UsageError(f"{source} would undo the containment. Take out: {', '.join(breaches)}.")
    labels = {key: value for key, value in known.metadata.labels.items() if not key.startswith("ralph/")}
    return {"metadata": {"labels": labels, "annotations": known.metadata.annotations}, "spec": spec}


def _without_nulls(value: Any) -> Any:
    """A null would erase one of ralph's defaults."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _breaches(value: Any) -> Iterator[str]:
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
