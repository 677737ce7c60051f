"""Places where the agent, setup and gates run. Only this package knows which kinds there are."""

from collections.abc import Iterator, Mapping
from typing import get_args

from feature_loop.config import SandboxConfig, SandboxKind, ServiceConfig
from feature_loop.git import worktrees
from feature_loop.git.repo import Repo
from feature_loop.sandboxes.backend import Backend, Cleaning, Leftover
from feature_loop.sandboxes.base import Sandbox, SandboxSpec
from feature_loop.sandboxes.host import HostBackend

KINDS: tuple[SandboxKind, ...] = get_args(SandboxKind)


def backend_for(repo: Repo, settings: SandboxConfig, services: Mapping[str, ServiceConfig] = {}) -> Backend:
    """Return the back end that the settings choose. It prepares for these services, and diagnoses them."""
    return _backend(settings.kind, repo, settings, services)


def create_sandbox(spec: SandboxSpec) -> Sandbox:
    """Return a sandbox, not yet open, of the kind that the spec's settings choose."""
    if not spec.in_place:
        worktrees.follow_move(spec.repo, spec.path.parent)
    return backend_for(spec.repo, spec.settings).create(spec)


def clean_backends(repo: Repo, settings: SandboxConfig, cleaning: Cleaning) -> Iterator[Leftover]:
    """Have every back end clean up, since an earlier run may have used another than the settings choose."""
    for kind in KINDS:
        yield from _backend(kind, repo, settings).leftovers(cleaning)


def _backend(
    kind: SandboxKind, repo: Repo, settings: SandboxConfig, services: Mapping[str, ServiceConfig] = {}
) -> Backend:
    if kind == "docker":
        from feature_loop.sandboxes.docker.backend import DockerBackend

        return DockerBackend(repo, settings, services)
    if kind == "kubernetes":
        from feature_loop.sandboxes.kubernetes.backend import KubernetesBackend

        return KubernetesBackend(repo, settings)
    return HostBackend(repo, services)
