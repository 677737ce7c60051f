"""Places where the agent, setup and gates run. Each kind is imported only when it is used."""

from collections.abc import Callable

from feature_loop.sandboxes.base import Sandbox, Spec


def _host(spec: Spec) -> Sandbox:
    from feature_loop.sandboxes.host import HostSandbox

    return HostSandbox(spec)


def _docker(spec: Spec) -> Sandbox:
    from feature_loop.sandboxes.docker import in_place, sandbox

    return in_place.InPlaceSandbox(spec) if spec.private else sandbox.DockerSandbox(spec)


def _kubernetes(spec: Spec) -> Sandbox:
    from feature_loop.sandboxes.kubernetes.sandbox import KubernetesSandbox

    return KubernetesSandbox(spec)


SANDBOXES: dict[str, Callable[[Spec], Sandbox]] = {"docker": _docker, "host": _host, "kubernetes": _kubernetes}
