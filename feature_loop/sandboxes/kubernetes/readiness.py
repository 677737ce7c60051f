"""What is found out once, before a run's first pod: the rights, the image, and whether the network can be closed."""

import contextlib
import shlex
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from feature_loop.errors import RalphError, UsageError
from feature_loop.repo import decode
from feature_loop.sandboxes.base import Deadline, SandboxSpec
from feature_loop.sandboxes.kubernetes import manifests, pods
from feature_loop.sandboxes.kubernetes.cluster import Cluster, ClusterRefused
from feature_loop.sandboxes.kubernetes.execute import Broken, Shell
from feature_loop.sandboxes.network import Host, is_open

_RIGHTS = {"pods": ("create", "get", "list", "delete"), "pods/exec": ("get", "create")}
_NETWORK_RIGHTS = {"networkpolicies": ("create",), "pods/log": ("get",)}
_PORT = 9418  # of `git daemon`, the one server that every usable image is likely to have
_ANSWER_SECONDS = 3
_ACCEPT = 'To run there all the same, with an open network, set `sandbox.allow_hosts: ["*"]`.'


def check_rights(cluster: Cluster, hosts: Sequence[str]) -> None:
    needed = _RIGHTS if is_open(hosts) else _RIGHTS | _NETWORK_RIGHTS
    if missing := [f"{verb} {kind}" for kind, verbs in needed.items() for verb in verbs if not cluster.may(verb, kind)]:
        raise UsageError(
            f"In the namespace {cluster.namespace}, the context `{cluster.context}` may not: {', '.join(missing)}. "
            "Ask for the Role in ralph's docs/kubernetes-role.yaml."
        )


def check_pods(cluster: Cluster, spec: SandboxSpec, program: str) -> Iterator[str]:
    """Starts pods as a feature's would be, and says what it found: first of the image, then of a closed network."""
    assert spec.images
    if is_open(spec.hosts):
        networks = ["open"]
    else:
        networks = ["open", "open", "closed", *(["proxy"] if spec.hosts else [])]
        _create_shared_policies(cluster)
    try:
        with _trial_pods(cluster, spec, networks) as started:
            _check_image(cluster, spec, started[0], program)
            yield f"A pod of {spec.images.work} started, and has git and the agent"
            if not is_open(spec.hosts):
                _check_enforcement(cluster, *started[:3])
                yield "The cluster enforces NetworkPolicy"
    except Broken as error:
        raise UsageError(f"A pod of {spec.images.work} started, but no command ran in it: {error}.") from error


def make_ready(cluster: Cluster, spec: SandboxSpec, program: str, report: Callable[[str], None]) -> None:
    report(f"Pods go to the namespace {cluster.namespace} of the context `{cluster.context}`")
    try:
        check_rights(cluster, spec.hosts)
        list(check_pods(cluster, spec, program))
    except RalphError as error:
        raise UsageError(str(error)) from error
    if is_open(spec.hosts):
        report('`sandbox.allow_hosts` holds "*", so the agent can reach any address that the cluster lets it')


def _create_shared_policies(cluster: Cluster) -> None:
    for policy in manifests.shared_policies():
        try:
            cluster.create("networkpolicies", policy)
        except ClusterRefused as refusal:
            if refusal.status != 409:  # it is there already
                raise


def _check_image(cluster: Cluster, spec: SandboxSpec, pod: Any, program: str) -> None:
    assert spec.images
    wanted = ["git", *([] if "/" in program and not program.startswith("/") else [program])]
    script = f'for name in {shlex.join(wanted)}; do command -v "$name" >/dev/null || echo "$name"; done'
    if missing := _run(cluster, pod, script)[1].split():
        raise UsageError(f"The image {spec.images.work} has no `{'`, `'.join(missing)}`. Add that, and push it.")
    secret = spec.settings.kubernetes.secret
    if secret and not _run(cluster, pod, f"ls {manifests.SECRET_FOLDER}")[1]:
        raise UsageError(
            f"The Secret {secret} is missing or empty. Create it: kubectl --namespace {cluster.namespace} "
            f"create secret generic {shlex.quote(secret)} --from-literal=NAME=VALUE"
        )


def _check_enforcement(cluster: Cluster, listener: Any, free: Any, closed: Any) -> None:
    """Every cluster accepts a NetworkPolicy, and many ignore it. So one pod listens, and two try to reach it."""
    # It and the free pod may talk whatever else the namespace forbids; it admits the closed one too.
    policy = manifests.policy_for(listener, _PORT)
    policy["spec"]["ingress"] = [{}]
    cluster.create("networkpolicies", policy)
    url = f"git://{Host(listener['status']['podIP'], _PORT)}/ralph"
    with contextlib.closing(Shell(cluster, listener["metadata"]["name"])) as server:
        server.start(b"git init -q --bare /tmp/ralph && exec git daemon --export-all --base-path=/tmp")
        patient = f"for try in $(seq 50); do git ls-remote {url} && exit; sleep 0.2; done; exit 1"
        if _run(cluster, free, patient)[0] != 0:
            raise UsageError(
                "ralph cannot tell whether this cluster enforces NetworkPolicy: one pod could not reach another's "
                f"`git daemon`, which the image may lack. {_ACCEPT}"
            )
        if _run(cluster, closed, f"git --version; git ls-remote {url}", _ANSWER_SECONDS)[0] == 0:
            raise UsageError(
                "This cluster does not enforce NetworkPolicy, or another policy in the namespace opens it, so "
                f"`sandbox.allow_hosts` could not be kept. Use a network plugin that does. {_ACCEPT}"
            )


@contextlib.contextmanager
def _trial_pods(cluster: Cluster, spec: SandboxSpec, networks: list[str]) -> Iterator[list[Any]]:
    assert spec.images
    brief = msgspec.structs.replace(spec.settings.kubernetes, deadline_hours=0.5)
    settings = msgspec.structs.replace(spec.settings, kubernetes=brief)
    starter, instance = pods.Starter(cluster, spec, pull_seconds=0), uuid.uuid4().hex
    wanted = []
    for network in networks:
        name, labels = pods.new_name("check"), pods.labels_for(spec.repo) | {manifests.NETWORK: network}
        labels |= {manifests.INSTANCE: instance} if network == "open" else {}
        wanted.append(
            pods.proxy_for(replace(spec, settings=settings), name, labels)
            if network == "proxy"
            else manifests.work_pod(name, labels, spec.images.work, settings, spec.pod_template, brief.secret)
        )
    try:
        yield [starter.started(pod) for pod in list(map(starter.create, wanted))]
    finally:
        with contextlib.suppress(RalphError):  # their deadline ends them, and the first error says more
            for manifest in wanted:
                cluster.delete_pod(manifest["metadata"]["name"])


def _run(cluster: Cluster, pod: Any, script: str, grace: float | None = None) -> tuple[int | None, str]:
    """`grace` counts from the first output, so that a slow start is not taken for a closed network."""
    said, deadline = bytearray(), Deadline(60)

    def hear(_: str, chunk: bytes) -> None:
        said.extend(chunk)
        deadline.wind_down(grace)

    with contextlib.closing(Shell(cluster, pod["metadata"]["name"])) as shell:
        shell.start(script.encode())
        ended = shell.follow(deadline, hear)
    if ended.code is None and not said:
        raise Broken("it did not answer")
    return ended.code, decode(bytes(said)).strip()
