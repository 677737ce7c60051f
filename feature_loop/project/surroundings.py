"""Checks of what every feature needs from the machine and the repository.

They are made before a run, and again after a failure, to find out whether the feature is to blame for it.
"""

import os
import shlex
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from feature_loop.backlog.features import branch_name
from feature_loop.config import CONFIG_FILE
from feature_loop.errors import MissingPrerequisite, RalphError, Trouble
from feature_loop.project.checkouts import agent_checkout
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.sandboxes.checkout import Checkout

_LEAST_FREE_BYTES = 10 << 20  # not zero: a write that has failed often gives back what it had taken


def check_surroundings(project: Project, feature: str) -> None:
    """Raise `Trouble` if something outside the feature keeps it from being built."""
    check_room(project)
    check_worktrees_place(project)
    project.base_tip()
    check_branch_names(project, [feature])


def worktrees_place(project: Project) -> Path:
    """Return the folder that will hold the worktrees, or the nearest one above it that exists."""
    return next(folder for folder in project.worktree("").parents if folder.exists())


def check_worktrees_place(project: Project) -> None:
    """Refuse a place where no worktree can be made."""
    place = worktrees_place(project)
    if not place.is_dir() or not os.access(place, os.W_OK):
        raise MissingPrerequisite(
            f"Worktrees cannot be made in {place}. Set `worktrees` in {CONFIG_FILE} to a writable folder."
        )


def check_room(project: Project) -> None:
    """Refuse a full disk under the checkout, its git directory or the worktrees."""
    for place in (project.root, project.repo.common_dir, worktrees_place(project)):
        usage = shutil.disk_usage(place)
        if usage.total and usage.free < _LEAST_FREE_BYTES:  # some network file systems report no sizes
            raise MissingPrerequisite(f"The disk that holds {place} is full. Free some space.")


def check_branch_names(project: Project, features: Collection[str]) -> None:
    """Refuse a branch beside which git could not have a feature's: no ref can be both a name and a folder."""
    branches = project.repo.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/").split("\n")
    names = set(branches)
    folders = {str(folder): branch for branch in branches for folder in PurePosixPath(branch).parents}
    for feature in features:
        wanted = branch_name(feature)
        above = [str(folder) for folder in PurePosixPath(wanted).parents if str(folder) in names]
        other = above[0] if above else folders.get(wanted)
        if other:
            rename = shlex.join(["git", "branch", "-m", other, f"{other.replace('/', '-')}-old"])
            raise MissingPrerequisite(
                f"git cannot have the branch {wanted} beside your branch {other}. Rename yours with `{rename}`."
            )


@contextmanager
def rehearsal(project: Project, cancel: Cancellation) -> Iterator[Checkout]:
    """Do on the base what every feature does: name a branch, check out, copy, and take a checkpoint.

    Yields the checkout, and then removes it. No file is changed in it, so the repository gains no commit.
    """
    name = f"_rehearsal-{os.getpid()}"
    tip, checkout = project.base_tip(), agent_checkout(project, name, cancel)
    try:
        try:
            _try_refs(project, branch_name(name), tip)
            checkout.load(tip)
            checkout.copy_in()
            checkout.checkpoint("A rehearsal")
        except RalphError as error:
            cause = str(error).replace(", whose files are kept", "")
            raise Trouble(f"No feature can work in a checkout of {project.base}. {cause}") from error
        yield checkout
    finally:
        checkout.sandbox.destroy()


def _try_refs(project: Project, branch: str, commit: str) -> None:
    """Have git do all that creating a feature's refs takes, short of writing them."""
    refs = [f"refs/heads/{branch}", f"refs/ralph/{branch}/fork"]
    project.repo.update_refs("start", *(f"create {ref} {commit}" for ref in refs), "prepare", "abort")
