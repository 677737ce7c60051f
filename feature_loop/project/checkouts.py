"""Makes the places where commands run: an agent's checkout, a clean one for the gates, or the user's own files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from feature_loop.project.project import Project
from feature_loop.sandboxes import create_sandbox
from feature_loop.sandboxes.base import Cancellation, Sandbox, SandboxSpec, UserCheckout
from feature_loop.sandboxes.checkout import Checkout
from feature_loop.store.state_file import STATE_FILE


def agent_checkout(project: Project, feature: str, cancel: Cancellation | None = None) -> Checkout:
    """The checkout in which the agent works on a feature. Nothing is started yet."""
    spec = _spec(project, project.feature_worktree(feature), feature, with_model=True, cancel=cancel)
    return _checkout(project, replace(spec, base=project.base))


def gates_checkout(project: Project, number: int, feature: str | None, cancel: Cancellation | None = None) -> Checkout:
    """A checkout with no way to the model, for a feature's candidate or, with None, for the base."""
    spec = _spec(project, project.worktree(f"gates-{number}"), feature, with_model=False, cancel=cancel)
    return _checkout(project, spec)


def in_place_sandbox(project: Project, loop: str, private: Path) -> Sandbox:
    """A sandbox around the user's own checkout, in which ralph's files are hidden."""
    hidden = [".ralph", STATE_FILE]
    if project.journal.activity.parent.name != ".ralph":
        hidden.append(project.config.activity)
    if project.backend.contained and not project.state.path.exists():
        with project.state.edit():  # only a file that is there can be hidden, and the agent must not write one
            pass
    spec = _spec(project, project.root, loop, with_model=True, cancel=None)
    return create_sandbox(replace(spec, in_place=UserCheckout(private, hidden)))


def _checkout(project: Project, spec: SandboxSpec) -> Checkout:
    sandbox = create_sandbox(spec)
    setup_expires = bool(spec.services if sandbox.contained else spec.teardown)
    return Checkout(project.repo, sandbox, project.config.copy, setup_expires)


def _spec(
    project: Project, path: Path, owner: str | None, with_model: bool, cancel: Cancellation | None
) -> SandboxSpec:
    settings = project.config.sandbox
    hosts = list(settings.allow_hosts)
    if with_model and project.backend.contained:
        hosts = [*project.api_hosts, *hosts]
    return SandboxSpec(
        project.repo,
        path,
        settings,
        project.settings.prepared,
        hosts,
        trusted=owner is None,
        warn=partial(project.journal.emit, "warning", owner),
        cancel=cancel or Cancellation(),
        held_up=partial(_show_hold_up, project, owner),
        with_model=with_model,
        key_routes=project.key_routes if with_model else (),
        services=project.config.services,
        teardown=project.config.teardown,
    )


def _show_hold_up(project: Project, feature: str | None, reason: str | None) -> None:
    """Say in a running feature's status why its sandbox is slow to start."""
    if not feature or project.state.read_feature(feature).status != "running":
        return
    with project.state.edit_feature(feature) as record:
        if record.status == "running":
            record.reason = reason
