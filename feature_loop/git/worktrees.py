"""Git's worktrees: ralph's own, which it makes and removes, and the user's."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from feature_loop.errors import RalphError
from feature_loop.git.repo import OWNER_FILE, PRIVATE_GIT_DIR, Repo, decode
from feature_loop.paths import file_lock


class CheckoutInTheWay(RalphError):
    """Moving a branch would disturb a checkout of the user's."""


def git_lock(repo: Repo, name: str) -> FileLock:
    """A lock that every checkout of the repository shares."""
    return file_lock(repo.common_dir / "ralph" / "locks" / f"{name}.lock")


def feature_lock(repo: Repo, feature: str) -> FileLock:
    """The lock held by whoever works on the feature. It has its own folder, since a feature may have any name."""
    return file_lock(repo.common_dir / "ralph" / f"{feature}.lock")


def _linked(repo: Repo) -> Iterator[tuple[str, str]]:
    """Each linked worktree's path and git directory. As strings, since this is asked at every move of a branch."""
    with suppress(FileNotFoundError), os.scandir(repo.common_dir / "worktrees") as entries:
        for entry in entries:
            if pointer := _name_in(f"{entry.path}/gitdir"):  # to the worktree's .git, and perhaps relative
                yield os.path.dirname(os.path.join(entry.path, pointer)), entry.path


def _name_in(file: str | Path) -> str:
    """Read the path or ref in one of git's files. Empty if there is no file, as in a half-made worktree."""
    try:
        with open(file, "rb") as reader:
            return os.fsdecode(reader.read()).rstrip("\n")
    except OSError:
        return ""


def _git_dir(repo: Repo, path: Path) -> Path | None:
    """The git directory of the linked worktree at this path, whoever made it."""
    for place, git_dir in _linked(repo):
        if place.endswith(path.name) and Path(place).resolve() == path:
            return Path(git_dir)
    return None


def made_here(repo: Repo) -> set[Path]:
    """The worktrees that ralph made from this checkout, by the paths that they were made at."""
    with git_lock(repo, "worktrees"):
        own = (place for place, git_dir in _linked(repo) if _name_in(f"{git_dir}/{OWNER_FILE}") == str(repo.root))
        return {Path(os.path.normpath(place)) for place in own}


def own_git_dir(repo: Repo, path: Path) -> Path | None:
    """The git directory of the worktree at this path, if ralph made it."""
    git_dir = _git_dir(repo, path)
    return git_dir if git_dir and (git_dir / OWNER_FILE).exists() else None


def ensure(repo: Repo, path: Path, commit: str) -> Path:
    """Make an empty, detached worktree unless there is one, and return its git directory."""
    if git_dir := own_git_dir(repo, path):
        if (path / ".git").exists() or (path.is_dir() and any(path.iterdir())):
            _keep_from_pruning(git_dir)
            return git_dir
        remove(repo, path)  # it was deleted by hand
    if path.exists() and any(child.name != ".git" or not _git_dir(repo, path) for child in path.iterdir()):
        raise RalphError(f"{path} is in the way: it is not a worktree of ralph's. Move it, or set `worktrees`.")
    # Two `git worktree add` at once can each trip over the other's half-written entry.
    with git_lock(repo, "worktrees"):
        (path / ".git").unlink(missing_ok=True)
        repo.git("worktree", "add", "--force", "--detach", "--no-checkout", str(path), commit)
    if (git_dir := _git_dir(repo, path)) is None:
        raise RalphError(f"{path} is in the way: it is a link. Remove it, or set `worktrees`.")
    (git_dir / OWNER_FILE).write_bytes(os.fsencode(repo.root))
    _keep_from_pruning(git_dir)
    return git_dir


def _keep_from_pruning(git_dir: Path) -> None:
    """Lock a worktree. After a move, `git worktree prune` would delete its entry, and the agent's commits in that."""
    (git_dir / "locked").write_text("ralph keeps work here; `ralph clean` removes it")


def pin(repo: Repo, git_dir: Path, commit: str) -> None:
    """Keep the user's `git gc` from a commit that a worktree's own git directory borrows. The reflog keeps the last."""
    if _name_in(git_dir / "HEAD") != commit:
        (git_dir / "HEAD.lock").unlink(missing_ok=True)
        repo.git(
            f"--git-dir={git_dir}", "update-ref", "--no-deref", "--create-reflog", "HEAD", commit, env=repo.identity
        )


def follow_move(repo: Repo, folder: Path) -> None:
    """If the checkout has been moved or renamed, bring its worktrees to `folder`, under its new name."""
    if not any(_has_moved(repo, git_dir) for _, git_dir in _linked(repo)):
        return
    with git_lock(repo, "worktrees"):
        for place, git_dir in list(_linked(repo)):
            if _has_moved(repo, git_dir):
                _relocate(repo, Path(os.path.normpath(place)), Path(git_dir), folder)


def _has_moved(repo: Repo, git_dir: str) -> bool:
    """Whether ralph made this worktree from a place where the repository now has no checkout."""
    owner = _name_in(f"{git_dir}/{OWNER_FILE}")
    if owner in ("", str(repo.root)):
        return False
    if not Path(owner, ".git").exists() or Path(owner).samefile(repo.root):  # a link may lead from the old place
        return True
    found = Repo(Path(owner)).run("rev-parse", "--path-format=absolute", "--git-common-dir")
    return os.fsdecode(found.stdout).rstrip("\n") != str(repo.common_dir)


def _relocate(repo: Repo, old: Path, git_dir: Path, folder: Path) -> None:
    """Move a worktree to where it now belongs, and link it and its entry to each other again."""
    owner = Path(_name_in(git_dir / OWNER_FILE))
    new = folder / (repo.root.name + old.name.removeprefix(owner.name))
    # In a copy of the repository, the worktree is still the original's.
    is_copy = (owner / ".git").exists() and not owner.samefile(repo.root)
    if not is_copy and not new.exists():
        for source in (old, folder / old.name):
            if _is_worktree_of(source, git_dir):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.move(source, new)
                break
    if new.exists():
        if not _is_worktree_of(new, git_dir):
            return
        (new / ".git").write_bytes(os.fsencode(f"gitdir: {git_dir}\n"))
    (git_dir / "gitdir").write_bytes(os.fsencode(f"{new}/.git\n"))
    (git_dir / OWNER_FILE).write_bytes(os.fsencode(repo.root))


def _is_worktree_of(path: Path, git_dir: Path) -> bool:
    """Whether the folder's .git names this entry, wherever the repository was then."""
    pointer = _name_in(path / ".git").removesuffix(f"/{PRIVATE_GIT_DIR}")
    return pointer.endswith(f"/worktrees/{git_dir.name}") and not (path / ".git").is_symlink()


def remove(repo: Repo, path: Path) -> None:
    """Delete one of ralph's worktrees. Links inside it are not followed."""
    if git_dir := own_git_dir(repo, path):
        if path.is_dir():
            remove_tree(path)
        # Moved aside first: an entry that is half deleted has no owner, and would stay in `git worktree list`.
        trash = repo.common_dir / "ralph" / "trash"
        with git_lock(repo, "worktrees"):
            trash.mkdir(exist_ok=True)
            git_dir.rename(trash / uuid.uuid4().hex)
            remove_tree(trash)


def remove_tree(path: Path) -> None:
    """Delete a folder and all that is in it, even what is read-only."""
    try:
        shutil.rmtree(path)
    except PermissionError:  # Go's module cache, for one, is read-only
        _make_writable(path)
        shutil.rmtree(path)


def _make_writable(folder: Path) -> None:
    folder.chmod(stat.S_IRWXU)
    for child in folder.iterdir():
        if child.is_dir() and not child.is_symlink():
            _make_writable(child)


def linked_branches(repo: Repo) -> list[str]:
    """The HEADs of the linked worktrees that are on a branch."""
    heads = (_name_in(Path(git_dir, "HEAD")) for _, git_dir in _linked(repo))
    return sorted(head for head in heads if head.startswith("ref:"))


def holder(repo: Repo, branch: str) -> tuple[Path, Path] | None:
    """The path and git directory of the user's checkout that has this branch, if any does."""
    places = {
        Path(place).resolve(): Path(git_dir)
        for place, git_dir in _linked(repo)
        if not os.path.exists(f"{git_dir}/{OWNER_FILE}")
    }
    if repo.common_dir.name == ".git":
        places[repo.common_dir.parent] = repo.common_dir
    if repo.root not in places:  # a submodule, a separate git directory, or a worktree that was moved with `mv`
        places[repo.root] = Path(repo.git("rev-parse", "--absolute-git-dir"))
    for path, git_dir in places.items():
        # During a rebase HEAD is detached, though the branch is still in use.
        rebased = [_name_in(git_dir / kind / "head-name") for kind in ("rebase-merge", "rebase-apply")]
        if f"refs/heads/{branch}" in (_head(repo, git_dir), *rebased) and path.is_dir():
            return path, git_dir
    return None


def _head(repo: Repo, git_dir: Path) -> str:
    """The ref that a checkout's HEAD names. If it is detached, something that is no ref."""
    file = git_dir / "HEAD"
    if file.is_symlink() or not file.exists() or (git_dir / "reftable").exists():
        return decode(repo.run(f"--git-dir={git_dir}", "symbolic-ref", "--quiet", "HEAD").stdout).strip()
    return _name_in(file).removeprefix("ref:").strip()
