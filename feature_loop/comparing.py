"""Compares a worktree with a commit, without git: an agent could write there, and git would run what it planted."""

import hashlib
import os
import stat
from pathlib import Path

from feature_loop.repo import Repo
from feature_loop.trees import Entry


def differences(repo: Repo, top: Path, commit: str) -> list[str]:
    """The paths at which the files differ. No link is followed."""
    expected = repo.files(commit)
    folders = {str(parent) for name in expected for parent in Path(name).parents}
    changed, level = [], [top]
    while level:
        extra, children, level = {}, [child for folder in level for child in folder.iterdir()], []
        for child in children:
            name, is_folder = str(child.relative_to(top)), stat.S_ISDIR(child.lstat().st_mode)
            if entry := expected.pop(name, None):
                changed += [] if _matches(child, entry) else [name]
            elif is_folder and name in folders:
                level.append(child)
            elif name != ".git" or is_folder:
                extra[f"./{name}/" if is_folder else f"./{name}"] = child
        # By the rules in the user's checkout, which the agent cannot have changed.
        ignored = repo.run("check-ignore", "--no-index", "-z", "--stdin", stdin=os.fsencode("\0".join(extra))).stdout
        for name in extra.keys() - os.fsdecode(ignored).split("\0"):
            if name.endswith("/"):
                level.append(extra[name])
            else:
                changed.append(name.removeprefix("./"))
    return sorted([*changed, *expected])


def _matches(path: Path, entry: Entry) -> bool:
    info = path.lstat()
    if stat.S_ISDIR(info.st_mode):
        return entry.mode == "160000" and not any(path.iterdir())  # a submodule that nobody has filled
    if stat.S_ISLNK(info.st_mode) and entry.mode == "120000":
        content = os.readlink(os.fsencode(path))  # noqa: PTH115 (a Path would tidy the target)
    elif stat.S_ISREG(info.st_mode) and info.st_size == entry.size:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            content = file.read(entry.size + 1)
    else:
        return False
    blob = b"blob %d\0%s" % (len(content), content)
    return hashlib.new("sha1" if len(entry.oid) == 40 else "sha256", blob).hexdigest() == entry.oid
