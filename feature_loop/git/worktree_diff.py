"""Compares a worktree with a commit, without git: an agent could write there, and git would run what it planted."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from feature_loop.git import lfs, submodules
from feature_loop.git.repo import LINK, SUBMODULE, Entry, Repo


def differences(repo: Repo, top: Path, commit: str) -> list[str]:
    """The paths at which the files under `top` differ from the commit. No link is followed."""
    expected = repo.files(commit)
    folders = {str(parent) for name in expected for parent in Path(name).parents}
    stored = {submodule.path: submodule for submodule in submodules.listed(repo, commit) if submodule.is_stored}
    changed = []
    level = [top]  # one depth at a time, so that git is asked once for each what it ignores
    while level:
        children = [child for folder in level for child in folder.iterdir()]
        level = []
        untracked = {}
        for child in children:
            name = str(child.relative_to(top))
            is_folder = stat.S_ISDIR(child.lstat().st_mode)
            if name in expected:
                entry = expected.pop(name)
                if is_folder and name in stored and any(child.iterdir()):
                    inner = differences(stored[name].store, child, entry.oid)
                    changed += [f"{name}/{path}" for path in inner]
                elif not _matches(child, entry) and not _is_lfs_content(repo, child, entry):
                    changed.append(name)
            elif is_folder and name in folders:
                level.append(child)
            elif is_folder:
                untracked[f"./{name}/"] = child
            elif name != ".git":
                untracked[f"./{name}"] = child
        for name in untracked.keys() - _ignored(repo, untracked):
            if name.endswith("/"):
                level.append(untracked[name])
            else:
                changed.append(name.removeprefix("./"))
    return sorted([*changed, *expected])


def _ignored(repo: Repo, names: Iterable[str]) -> list[str]:
    """Those of these names that the user's checkout ignores. The agent cannot have changed its rules."""
    done = repo.run("check-ignore", "--no-index", "-z", "--stdin", stdin=os.fsencode("\0".join(names)))
    return os.fsdecode(done.stdout).split("\0")


def _is_lfs_content(repo: Repo, path: Path, entry: Entry) -> bool:
    """Whether the entry is an LFS pointer to what is at the path."""
    oid = lfs.pointers(repo, {path.name: entry}).get(path.name)
    if oid is None or not stat.S_ISREG(path.lstat().st_mode):
        return False
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == oid


def _matches(path: Path, entry: Entry) -> bool:
    """Whether what is at the path has the entry's contents."""
    info = path.lstat()
    if stat.S_ISDIR(info.st_mode):
        return entry.mode == SUBMODULE and not any(path.iterdir())  # a submodule that nobody has filled
    if stat.S_ISLNK(info.st_mode) and entry.mode == LINK:
        content = os.readlink(os.fsencode(path))  # noqa: PTH115 (a Path would tidy the target)
    elif stat.S_ISREG(info.st_mode) and info.st_size == entry.size:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            content = file.read(entry.size + 1)
    else:
        return False
    blob = b"blob %d\0%s" % (len(content), content)
    return hashlib.new("sha1" if len(entry.oid) == 40 else "sha256", blob).hexdigest() == entry.oid
