"""What is found out once, before a run's first pod: the rights, the image, and whether the network can be closed."""

import contextlib
import shlex
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from feature_loop.errors import RalphError, UsageError
from feature_loop.repo import decode
from feature_loop.sandboxes.base import Deadline, Spec
from feature_loop.sandboxes.hosts import EVERYWHERE, Host
from feature_loop.sandboxes.kubernetes import manifests, pods
from feature_loop.sandboxes.kubernetes.cluster import Cluster, Refused
from feature_loop.sandboxes.kubernetes.execute import Broken, Execution

_RIGHTS = {"pods": ("create", "get", "list", "delete"), "pods/exec": ("get",)}
_NETWORK_RIGHTS = {"networkpolicies": ("create",), "pods/log": ("get",)}
_PORT = 9418  # of `git daemon`, the one server that every usable image is likely to have
_ANSWER_SECONDS = 3
_ACCEPT = 'To run there all the same, with an open network, set `sandbox.allow_hosts: ["*"]`.'


def check_rights(cluster: Cluster, hosts: Sequence[str]) -> None:
    needed = _RIGHTS if EVERYWHERE in hosts else _RIGHTS | _NETWORK_RIGHTS
    if missing := [f"{verb} {kind}" for kind, verbs in needed.items() for verb in verbs if not cluster.may(verb, kind)]:
        raise UsageError(
            f"In the namespace {cluster.namespace}, the context `{cluster.context}` may not: {', '.join(missing)}. "
            "Ask for the Role in ralph's docs/kubernetes-role.yaml."
        )


def check_image(cluster: Cluster, spec: Spec, program: str) -> None:
    """By starting a pod as a feature's would be, which tries the template and the Secret too."""
    assert spec.images
    wanted = ["git", "head", "tail", *([] if "/" in program and not program.startswith("/") else [program])]
    with _trial_pods(cluster, spec, ["open"], spec.settings.kubernetes.secret) as (pod,):
        code, missing = _run(
            cluster, pod, f'for name in {shlex.join(wanted)}; do command -v "$name" >/dev/null || echo "$name"; done'
        )
    if code != 0 or missing:
        lacks = ", ".join(missing.split()) if code == 0 else f"a working sh ({missing})"
        raise UsageError(f"The image {spec.images.work} lacks {lacks}. Build one that has it, and push it.")


def check_enforcement(cluster: Cluster, spec: Spec) -> None:
    """Every cluster accepts a NetworkPolicy, and many ignore it. So one pod listens, and two try to reach it."""
    for policy in manifests.shared_policies():
        try:
            cluster.create("networkpolicies", policy)
        except Refused as refusal:
            if refusal.status != 409:  # it is there already
                raise
    with _trial_pods(cluster, spec, ["open", "open", "closed"], secret=None) as (listener, free, closed):
        # It and the free pod may talk whatever else the namespace forbids; it admits the closed one too.
        policy = manifests.policy_for(listener, _PORT)
        policy["spec"]["ingress"] = [{}]
        cluster.create("networkpolicies", policy)
        url = f"git://{Host(listener['status']['podIP'], _PORT)}/ralph"
        with contextlib.closing(Execution(cluster, listener["metadata"]["name"], lambda: True)) as server:
            server.start(b"git init -q --bare /tmp/ralph && exec git daemon --export-all --base-path=/tmp", b"")
            patient = f"for try in 1 2 3 4 5 6 7 8 9 10; do git ls-remote {url} && exit; sleep 0.3; done; exit 1"
            if _run(cluster, free, patient, seconds=20)[0] != 0:
                raise UsageError(
                    "ralph cannot tell whether this cluster enforces NetworkPolicy: one pod could not reach another's "
                    f"`git daemon`, which the image may lack. {_ACCEPT}"
                )
            if _run(cluster, closed, f"git ls-remote {url}", _ANSWER_SECONDS)[0] == 0:
                raise UsageError(
                    "This cluster does not enforce NetworkPolicy, or another policy in the namespace opens it, so "
                    f"`sandbox.allow_hosts` could not be kept. Use a network plugin that does. {_ACCEPT}"
                )


def make_ready(cluster: Cluster, spec: Spec, program: str, report: Callable[[str], None]) -> None:
    report(f"Pods go to the namespace {cluster.namespace} of the context `{cluster.context}`")
    try:
        check_rights(cluster, spec.hosts)
        check_image(cluster, spec, program)
        if EVERYWHERE in spec.hosts:
            report('`sandbox.allow_hosts` holds "*", so the agent can reach any address that the cluster lets it')
        else:
            check_enforcement(cluster, spec)
    except (RalphError, Broken) as error:
        raise UsageError(str(error)) from error


@contextlib.contextmanager
def _trial_pods(cluster: Cluster, spec: Spec, networks: list[str], secret: str | None) -> Iterator[list[Any]]:
    assert spec.images
    starter, instance, made = pods.Starter(cluster, spec.repo, spec.warn, spec.cancel), uuid.uuid4().hex, []
    settings = msgspec.structs.replace(
        spec.settings, kubernetes=msgspec.structs.replace(spec.settings.kubernetes, deadline_hours=0.5)
    )
    try:
        for network in networks:
            labels = pods.labels_for(spec.repo) | {manifests.NETWORK: network}
            labels |= {manifests.INSTANCE: instance} if network == "open" else {}
            manifest = manifests.work_pod(
                pods.new_name("check"), labels, spec.images.work, settings, spec.pod_template, secret
            )
            made.append(starter.create(manifest))
        yield [starter.started(pod) for pod in made]
    finally:
        for pod in made:
            cluster.delete_pod(pod["metadata"]["name"])


def _run(cluster: Cluster, pod: Any, script: str, seconds: float = 30) -> tuple[int | None, str]:
    said = bytearray()
    with contextlib.closing(Execution(cluster, pod["metadata"]["name"], lambda: True)) as execution:
        execution.start(script.encode(), b"")
        return execution.follow(Deadline(seconds), lambda _, chunk: said.extend(chunk)).code, decode(
            bytes(said)
        ).strip()
