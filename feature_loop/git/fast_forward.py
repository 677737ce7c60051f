"""Moves a branch of the user's forward, along with the checkout that has it."""

import os
from pathlib import Path

from feature_loop.errors import GitError
from feature_loop.git.repo import Repo, decode
from feature_loop.git.worktrees import CheckoutInTheWay, git_lock, holder

_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def advance(repo: Repo, branch: str, old: str, new: str) -> bool:
    """Fast-forward a branch from `old` to `new`, along with its checkout. False if it is no longer at `old`."""
    with git_lock(repo, "advance"):
        held = holder(repo, branch)
        if held is None:
            return repo.swap_ref(f"refs/heads/{branch}", old, new)
        path, git_dir = held
        _require_idle(repo, branch, path, git_dir)
        if repo.tip(branch) != old:
            return False
        return _fast_forward(repo, Repo(path), git_dir, branch, old, new)


def _fast_forward(repo: Repo, checkout: Repo, git_dir: Path, branch: str, old: str, new: str) -> bool:
    """Move a branch and the files of the checkout that has it. False if it is no longer at `old`."""
    if files := _deleted_or_unmerged(repo, checkout, old, new):
        raise _uncommitted(files)
    settings = ("-c", "core.quotePath=false", "-c", f"branch.{branch}.mergeOptions=")
    flags = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures")
    done = checkout.run(*settings, "merge", "--quiet", *flags, new, env=repo.identity)
    if done.returncode == 0:
        return True
    if repo.tip(branch) != old:
        return False
    complaint = decode(done.stderr)
    if "index.lock" in complaint:
        raise _locked(git_dir / "index.lock")
    if files := [line.strip() for line in complaint.splitlines() if line.startswith("\t")]:
        raise _uncommitted(files)
    raise GitError(f"`git merge --ff-only` failed in {checkout.root}: {complaint.strip()}")


def _deleted_or_unmerged(repo: Repo, checkout: Repo, old: str, new: str) -> list[str]:
    """The checkout's unmerged files, and those that the user has deleted and git would quietly bring back."""
    files = {line.split("\t", 1)[1] for line in checkout.paths("ls-files", "--unmerged")}
    missing = {name for name in repo.changed(old, new) if not os.path.lexists(checkout.root / name)}
    if lost := repo.entries(old, missing):
        files |= lost.keys() & checkout.paths("ls-files", "--deleted")  # in a sparse checkout, missing is not deleted
    return sorted(files)


def _require_idle(repo: Repo, branch: str, path: Path, git_dir: Path) -> None:
    """Raise `CheckoutInTheWay` if git is in the middle of something in the checkout."""
    for marker, operation in _OPERATIONS.items():
        if (git_dir / marker).exists():
            raise CheckoutInTheWay(f"You are in the middle of {operation} in {path}. Finish or abort it.")
    # git changes the files first, and would leave them changed on finding that it cannot move the branch.
    for lock in (git_dir / "index.lock", git_dir / "HEAD.lock", repo.common_dir / f"refs/heads/{branch}.lock"):
        if lock.exists():
            raise _locked(lock)


def _uncommitted(files: list[str]) -> CheckoutInTheWay:
    return CheckoutInTheWay(f"Your uncommitted files are in the way: {', '.join(files)}. Commit or move them.")


def _locked(lock: Path) -> CheckoutInTheWay:
    return CheckoutInTheWay(f"Another git command holds {lock}. If none runs, delete it.")
