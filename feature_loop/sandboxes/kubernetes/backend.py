"""Prepares a cluster for a run, diagnoses it, and cleans up after it."""

import contextlib
import os
import shlex
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from feature_loop.config import CONFIG_FILE, SandboxConfig
from feature_loop.errors import RalphError, Stopped, UsageError
from feature_loop.git.repo import Repo, decode
from feature_loop.sandboxes import company, key_proxy
from feature_loop.sandboxes.backend import (
    IN_USE,
    RUN_IS_OVER,
    AgentNeeds,
    Cleaning,
    Diagnostic,
    Leftover,
    NoAgent,
    Observations,
    Reporter,
    Tenant,
    api_hosts,
    check_credentials,
    held_if_free,
    try_removal,
)
from feature_loop.sandboxes.base import Cancellation, Deadline, Prepared, Sandbox, SandboxSpec
from feature_loop.sandboxes.kubernetes import keys, manifests, pods
from feature_loop.sandboxes.kubernetes.cluster import Cluster, ClusterRefused
from feature_loop.sandboxes.kubernetes.execute import Broken, Shell
from feature_loop.sandboxes.kubernetes.sandbox import NO_HANDS_ON, KubernetesSandbox
from feature_loop.sandboxes.network import Host, is_open

_RIGHTS = {"pods": ("create", "get", "list", "delete"), "pods/exec": ("get", "create")}
_NETWORK_RIGHTS = {"networkpolicies": ("create",), "pods/log": ("get",)}
_PORT = 9418  # of `git daemon`, the one server that every usable image is likely to have
_ANSWER_SECONDS = 3
_ACCEPT = 'To run there all the same, with an open network, set `sandbox.allow_hosts: ["*"]`.'


class KubernetesBackend:
    """Gives each sandbox a pod in one namespace of a cluster."""

    contained = True

    def __init__(self, repo: Repo, settings: SandboxConfig) -> None:
        self._repo = repo
        self._settings = settings

    @property
    def own_credentials(self) -> str | None:
        secret = self._settings.kubernetes.secret
        return f"the Secret {secret}" if secret else None

    def model_variables(self, prepared: Prepared) -> Mapping[str, str]:
        return prepared.get("secret", {}) if self.own_credentials else os.environ

    def check_in_place(self) -> None:
        raise UsageError("A pod cannot work in your checkout. Give the loop --worktree, or another --sandbox.")

    def check_hands_on(self) -> None:
        raise UsageError(NO_HANDS_ON)

    def prepare(self, agents: Sequence[AgentNeeds], worktrees: Path, report: Reporter) -> Prepared:
        """Fix where the run's pods go, and prove the rights, the image and the closed network with trial pods."""
        cluster, placement = self._connect()
        if not self.own_credentials:
            check_credentials(agents, self.contained, report)
        spec = self._trial_spec(placement, agents, report)
        report(f"Pods go to the namespace {cluster.namespace} of the context `{cluster.context}`")
        try:
            _check_rights(cluster, spec.hosts)
            list(_check_pods(cluster, spec, agents))
            for health, found in self._check_key_proxy(cluster, spec, agents):
                if health == "warn":
                    report(found)
        except RalphError as error:
            raise UsageError(str(error)) from error
        if is_open(spec.hosts):
            report('`sandbox.allow_hosts` holds "*", so the agent can reach any address that the cluster lets it')
        if company.find_proxy(os.environ):
            report("Pods connect directly, and not through the proxy in https_proxy or http_proxy")
        return spec.prepared

    def diagnose(self, load_agents: Callable[[], Sequence[AgentNeeds]], programs: Collection[str]) -> list[Diagnostic]:
        return [
            Diagnostic("context", self._diagnose_context, (CONFIG_FILE,)),
            Diagnostic("rights", self._diagnose_rights, ("context",)),
            Diagnostic("pods", partial(self._diagnose_pods, load_agents), ("rights",)),
        ]

    def leftovers(self, cleaning: Cleaning) -> Iterator[Leftover]:
        """Remove this checkout's pods that no run is using and that hold no work."""
        if self._settings.kind != "kubernetes":  # the kubeconfig's cluster may be none of ralph's business
            return
        tenants = {
            pods.labels_for(self._repo, path)[manifests.SANDBOX]: tenant for path, tenant in cleaning.tenants.items()
        }
        try:
            cluster, _ = self._connect()
            groups = defaultdict(list)  # a pod with its proxy; a trial pod belongs to no sandbox, and is alone
            for pod in cluster.pods(pods.labels_for(self._repo)):
                groups[pods.label(pod, manifests.SANDBOX) or pod["metadata"]["name"]].append(pod)
            for key, group in groups.items():
                yield from _clean_group(cluster, group, tenants.get(key), cleaning.dry_run)
        except RalphError as error:
            cleaning.warn(f"Pods were not cleaned. {error}")

    def create(self, spec: SandboxSpec) -> Sandbox:
        return KubernetesSandbox(spec)

    def _connect(self) -> tuple[Cluster, pods.Placement]:
        """Check the settings, and resolve them to a cluster and a placement."""
        image, settings = self._settings.image, self._settings.kubernetes
        if not find_spec("kubernetes"):
            raise UsageError(
                "`sandbox.kind: kubernetes` needs ralph's extra. Install it as 'ralph-feature-loop[kubernetes]'."
            )
        if not image:
            raise UsageError(
                f"A cluster cannot build an image. Set `sandbox.image` in {CONFIG_FILE} to one with git and the agent."
            )
        cluster = Cluster(settings.context, settings.namespace)
        template = manifests.read_template(self._repo.root, settings.pod_template)
        return cluster, pods.Placement(cluster.context, cluster.namespace, image, template)

    def _trial_spec(self, placement: pods.Placement, agents: Sequence[AgentNeeds], warn: Reporter) -> SandboxSpec:
        hosts = [*api_hosts(agents), *self._settings.allow_hosts]
        prepared = asdict(placement)
        return SandboxSpec(self._repo, self._repo.root, self._settings, prepared, hosts, with_model=True, warn=warn)

    def _check_key_proxy(self, cluster: Cluster, spec: SandboxSpec, agents: Sequence[AgentNeeds]) -> Observations:
        """Start a key proxy if there is a key to hide, or say that the Secret has none. After `_check_pods`."""
        if not self._settings.hide_key:
            return
        variables = self.model_variables(spec.prepared)
        if routes := [route for agent in agents if (route := agent.key_route(variables))]:
            key_proxy.check(routes, {})
            with _trial_pods(cluster, replace(spec, key_routes=routes), ["proxy"]):
                yield "ok", f"A key proxy of {self._settings.kubernetes.key_proxy_image} started"
        elif self.own_credentials and not isinstance(agents[0], NoAgent):
            notice = f"`sandbox.hide_key` hides only an API key of claude or codex, and {self.own_credentials} has none"
            yield "warn", f"{notice} in use. The agent can read all that it holds."

    def _diagnose_context(self) -> Observations:
        cluster, _ = self._connect()
        cluster.request("GET", "/version")
        yield "ok", f"`{cluster.context}` answers; pods go to the namespace {cluster.namespace}"

    def _diagnose_rights(self) -> Observations:
        cluster, _ = self._connect()
        _check_rights(cluster, self._settings.allow_hosts)
        yield "ok", "It may do all that ralph needs"

    def _diagnose_pods(self, load_agents: Callable[[], Sequence[AgentNeeds]]) -> Observations:
        """Try pods as `prepare` does, but give up where a run would wait."""
        cluster, placement = self._connect()
        agents = load_agents()
        obstacles = []
        cancel = Cancellation()

        def give_up(obstacle: str) -> None:
            obstacles.append(obstacle)
            cancel.request()

        spec = replace(self._trial_spec(placement, agents, give_up), cancel=cancel)
        try:
            for found in _check_pods(cluster, spec, agents):
                yield "ok", found
            yield from self._check_key_proxy(cluster, spec, agents)
        except Stopped:
            yield "warn", f"Not tried, and a run would wait. {obstacles[0]}"


def _clean_group(cluster: Cluster, group: list[Any], tenant: Tenant | None, dry_run: bool) -> Iterator[Leftover]:
    """Remove one sandbox's pods, holding its tenant's lock meanwhile, or say why they stay."""
    with contextlib.ExitStack() as held:
        if tenant is None:
            why_kept = _why_keep_unclaimed(group)
        elif not held.enter_context(held_if_free(tenant.lock)):
            why_kept = IN_USE
        elif tenant.unfinished and _has_files(group):
            why_kept = f"it may hold work, which `{tenant.unfinished}` takes in"
        else:
            why_kept = None
        for pod in group:
            name = pod["metadata"]["name"]
            if why_kept:
                yield Leftover("pod", name, why_kept)
            elif dry_run:
                yield Leftover("pod", name, RUN_IS_OVER, goes=True)
            else:
                yield try_removal("pod", name, RUN_IS_OVER, partial(cluster.delete_pod, name))


def _why_keep_unclaimed(group: list[Any]) -> str | None:
    """Say why pods with no known tenant stay. None if the pods alone show that they are abandoned."""
    if all(pod["status"].get("phase") in ("Failed", "Succeeded") for pod in group):
        return None
    newest = max(datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in group)
    if not _has_files(group) and time.time() > newest.timestamp() + pods.START_SECONDS:
        return None
    if pods.label(group[0], manifests.SANDBOX):
        return "it may hold a loop's work, and ends itself at its deadline; see `ralph loop status`"
    return "a run that is starting may be using it, and it ends itself within half an hour"


def _has_files(group: list[Any]) -> bool:
    return any(pods.may_hold_work(pod) and not pods.is_proxy(pod) for pod in group)


def _check_rights(cluster: Cluster, hosts: Sequence[str]) -> None:
    """Raise UsageError unless the context may do all that sandboxes with these allowed hosts need."""
    needed = _RIGHTS if is_open(hosts) else _RIGHTS | _NETWORK_RIGHTS
    missing = []
    for kind, verbs in needed.items():
        missing += [f"{verb} {kind}" for verb in verbs if not cluster.may(verb, kind)]
    if missing:
        raise UsageError(
            f"In the namespace {cluster.namespace}, the context `{cluster.context}` may not: {', '.join(missing)}. "
            "Ask for the Role in ralph's docs/kubernetes-role.yaml."
        )


def _check_pods(cluster: Cluster, spec: SandboxSpec, agents: Sequence[AgentNeeds]) -> Iterator[str]:
    """Start pods as a feature's would be, and yield what they show: first of the image, then of a closed network.

    With `sandbox.hide_key`, what they show of the Secret is added to `spec.prepared`.
    """
    image = pods.Placement(**spec.prepared).image
    if is_open(spec.hosts):
        networks = ["open"]
    else:
        networks = ["open", "open", "closed"]
        if spec.hosts:
            networks.append("proxy")
        _create_shared_policies(cluster)
    try:
        with _trial_pods(cluster, spec, networks) as started:
            _check_programs(cluster, started[0], image, [agent.program for agent in agents])
            _check_secret(cluster, started[0], spec.settings.kubernetes.secret)
            if spec.settings.hide_key and spec.settings.kubernetes.secret:
                spec.prepared["secret"] = keys.survey_secret(agents, partial(_run_in_secret, cluster, started[0]))
            yield f"A pod of {image} started, and has git and the agent"
            if not is_open(spec.hosts):
                _check_enforcement(cluster, *started[:3])
                yield "The cluster enforces NetworkPolicy"
    except Broken as error:
        raise UsageError(f"A pod of {image} started, but no command ran in it: {error}.") from error


def _create_shared_policies(cluster: Cluster) -> None:
    for policy in manifests.shared_policies():
        try:
            cluster.create("networkpolicies", policy)
        except ClusterRefused as refusal:
            if refusal.status != 409:  # it is there already
                raise


def _check_programs(cluster: Cluster, pod: Any, image: str, programs: Sequence[str]) -> None:
    in_repository = [program for program in programs if "/" in program and not program.startswith("/")]
    wanted = ["git", *(program for program in programs if program not in in_repository)]
    script = f'for name in {shlex.join(wanted)}; do command -v "$name" >/dev/null || echo "$name"; done'
    missing = _run(cluster, pod, script)[1].split()
    if missing:
        raise UsageError(f"The image {image} has no `{'`, `'.join(missing)}`. Add that, and push it.")


def _check_secret(cluster: Cluster, pod: Any, secret: str | None) -> None:
    if secret and not _run(cluster, pod, f"ls {manifests.SECRET_FOLDER}")[1]:
        raise UsageError(
            f"The Secret {secret} is missing or empty. Create it: kubectl --namespace {cluster.namespace} "
            f"create secret generic {shlex.quote(secret)} --from-literal=NAME=VALUE"
        )


def _run_in_secret(cluster: Cluster, pod: Any, script: str) -> str:
    return _run(cluster, pod, f"cd {manifests.SECRET_FOLDER} && {{ {script}; }}")[1]


def _check_enforcement(cluster: Cluster, listener: Any, free: Any, closed: Any) -> None:
    """Raise UsageError unless a closed pod really is cut off.

    Every cluster accepts a NetworkPolicy, and many ignore it. So one pod listens, and two try to reach it.
    """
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
    """Start a short-lived pod for each of these networks, and delete them afterwards."""
    brief = msgspec.structs.replace(spec.settings.kubernetes, deadline_hours=0.5)
    spec = replace(spec, settings=msgspec.structs.replace(spec.settings, kubernetes=brief))
    starter = pods.Starter(cluster, spec, pull_seconds=0)
    instance = uuid.uuid4().hex
    wanted = []
    for network in networks:
        labels = pods.labels_for(spec.repo) | {manifests.NETWORK: network}
        if network != "closed":
            labels[manifests.INSTANCE] = instance if network == "open" else uuid.uuid4().hex
        describe = pods.proxy_manifest if network == "proxy" else pods.work_manifest
        wanted.append(describe(spec, pods.new_name("check"), labels))
    try:
        created = [starter.create(manifest) for manifest in wanted]
        yield [starter.started(pod) for pod in created]
    finally:
        with contextlib.suppress(RalphError):  # their deadline ends them, and the first error says more
            for manifest in wanted:
                cluster.delete_pod(manifest["metadata"]["name"])


def _run(cluster: Cluster, pod: Any, script: str, grace: float | None = None) -> tuple[int | None, str]:
    """Run a script in a pod, and return its exit code and output.

    `grace` counts from the first output, so that a slow start is not taken for a closed network.
    """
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
