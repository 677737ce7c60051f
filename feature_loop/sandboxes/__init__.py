"""Places where the agent, setup and gates run. Each kind is imported only when it is used."""

from collections.abc import Callable

from feature_loop.sandboxes.base import Sandbox, SandboxSpec


def _host(spec: SandboxSpec) -> Sandbox:
    from feature_loop.sandboxes.host import HostSandbox

    return HostSandbox(spec)


def _docker(spec: SandboxSpec) -> Sandbox:
    from feature_loop.sandboxes.docker import in_place, sandbox

    return in_place.InPlaceSandbox(spec) if spec.private else sandbox.DockerSandbox(spec)


def _kubernetes(spec: SandboxSpec) -> Sandbox:
    from feature_loop.sandboxes.kubernetes.sandbox import KubernetesSandbox

    return KubernetesSandbox(spec)


SANDBOXES: dict[str, Callable[[SandboxSpec], Sandbox]] = {"docker": _docker, "host": _host, "kubernetes": _kubernetes}
