"""Makes a gate of a project's pre-commit hooks, where the sandbox can run them."""

import re
import shlex
from dataclasses import dataclass

from feature_loop.config import CONFIG_FILE
from orchestrator.onboarding.stacks import Part
from orchestrator.onboarding.stacks.base import Folder
from orchestrator.onboarding.stacks.python_checks import HOOKS_FILE

_REPOSITORY_HOST = re.compile(r"""^[ \t-]*repo: *["']?(?:\w+://)?(?:[^/\s]*@)?([\w-]+(?:\.[\w-]+)+)[:/]""", re.M)


@dataclass(frozen=True)
class Hooks:
    """The gate's command, if there can be one, and a note if the user must turn it on or write it."""

    command: str | None = None
    note: str | None = None


def find_hooks(root: Folder, parts: list[Part], features_dir: str, contained: bool) -> Hooks:
    """Propose the gate. A container is not opened to the hooks' hosts unasked: they take uploads from anyone."""
    if not root.has(HOOKS_FILE):
        return Hooks()
    program = next((part.recipe.pre_commit for part in parts if part.recipe.pre_commit), None)
    if not program:
        return Hooks(note=f"The hooks in {HOOKS_FILE} are no gate, since the project does not install pre-commit.")
    settings = root.text(HOOKS_FILE)
    skip = "SKIP=no-commit-to-branch " if "no-commit-to-branch" in settings else ""
    # Not --all-files: ralph edits the backlog without running the gates.
    files = shlex.join(["git", "ls-files", "-z", "--", f":!{features_dir}"])
    command = f"{files} | {skip}xargs -0 {program} run --show-diff-on-failure --files"
    hosts = ", ".join(dict.fromkeys(_REPOSITORY_HOST.findall(settings)))
    if not (hosts and contained):
        return Hooks(command)
    return Hooks(
        command,
        f"The gate `hooks` is commented out in {CONFIG_FILE}, since pre-commit fetches its hooks from {hosts}. "
        "To use it, add that to `sandbox.allow_hosts`, which lets the agent send your code there too.",
    )
