"""Places where the agent, setup and gates run."""

from collections.abc import Callable

from feature_loop.sandboxes.base import Sandbox, Spec
from feature_loop.sandboxes.host import HostSandbox


def _docker(spec: Spec) -> Sandbox:
    from feature_loop.sandboxes.docker import in_place, sandbox  # the SDK is slow to import

    return in_place.InPlaceSandbox(spec) if spec.private else sandbox.DockerSandbox(spec)


def _kubernetes(spec: Spec) -> Sandbox:
    from feature_loop.sandboxes.kubernetes.sandbox import KubernetesSandbox  # an optional extra

    return KubernetesSandbox(spec)


SANDBOXES: dict[str, Callable[[Spec], Sandbox]] = {"docker": _docker, "host": HostSandbox, "kubernetes": _kubernetes}
