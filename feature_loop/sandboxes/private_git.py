"""The git directory of a worktree on the host. It borrows the user's objects and settings, and can change neither."""

import os
import shutil
from pathlib import Path

from feature_loop.git.repo import PRIVATE_GIT_DIR, Repo, decode
from feature_loop.git.worktrees import remove_tree

# Not for SHA-1, where `git init` would set the version back to 0, and git would then refuse the extension.
_FORMAT = """[core]
repositoryFormatVersion = 1
[extensions]
objectFormat = {format}
"""
_CONFIG = """[core]
repositoryFormatVersion = 0
[include]
path = ../../../config
[core]
bare = false
logAllRefUpdates = true
sparseCheckout = false
[lfs]
storage = lfs
[gc]
auto = 0
[maintenance]
auto = false
"""
_SHOWN_REFS = ("refs/heads/", "refs/tags/", "refs/remotes/")
# All else in the user's git directory was put there by another tool. Names in capitals are git's too.
_GITS_OWN = (
    *("branches", "common", "config", "description", "fsmonitor", "gc.", "hooks", "index", "info", "lfs", "logs"),
    *("lost-found", "modules", "objects", "packed-refs", "ralph", "rebase-", "refs", "reftable", "remotes"),
    *("rr-cache", "sequencer", "shallow", "sharedindex.", "worktrees"),
)
_LARGEST_TOOL_FOLDER = 1 << 20  # bytes: enough for keys and scripts, and not for a store of content
_OF_THE_ENTRY = ("HEAD", "commondir", "gitdir", "locked", "config.worktree", "ralph-owner", "ralph-mark")


class PrivateGit:
    """Lies in the worktree's entry in the user's git directory, so that it goes when the worktree does."""

    def __init__(self, repo: Repo, entry: Path) -> None:
        self.path = entry / PRIVATE_GIT_DIR
        self._repo = repo
        self._entry = entry

    def prepare(self, worktree: Path) -> None:
        """Create it or mend it, and renew what it copies from the user's."""
        if not self.path.exists():
            self._create()
        elif self._repo.run("config", "--file", str(self.path / "config"), "--list").returncode:
            self._write_config(self.path)  # the agent has spoilt it, which would stop every checkpoint
        self._note_place(worktree)
        for name in ("shallow", "info/attributes", "hooks", *_tool_files(self._repo.common_dir)):
            _copy(self._repo.common_dir / name, self.path / name)
        if not (self._repo.common_dir / "shallow").exists():
            (self.path / "shallow").unlink(missing_ok=True)

    def copy_refs(self, commit: str, base: str | None) -> None:
        """Show the agent the user's branches and tags, of which it can move only its copies.

        The base is shown as far as `commit` has it. If the agent merged newer commits of the user's, or rebased on
        them, they would count as its own change, and land even after the user had dropped them.
        """
        listing = self._repo.run("for-each-ref", "--format=%(objectname) %(refname)", *_SHOWN_REFS).stdout
        bases = [f"refs/heads/{base}", f"refs/remotes/origin/{base}"] if base else []
        for ref in bases:
            if tip := self._repo.resolve(ref):
                shared = commit if tip == commit else decode(self._repo.run("merge-base", tip, commit).stdout).strip()
                listing = listing.replace(os.fsencode(f"{tip} {ref}\n"), os.fsencode(f"{shared or tip} {ref}\n"))
                (self.path / ref).unlink(missing_ok=True)  # the agent's own move of it would hide the copy
        draft = self.path / "packed-refs.ralph"
        draft.write_bytes(listing)
        draft.replace(self.path / "packed-refs")

    def _create(self) -> None:
        draft = self.path.with_suffix(".new")
        if draft.exists():
            remove_tree(draft)
        for folder in ("refs", "info", "objects/info"):
            (draft / folder).mkdir(parents=True)
        # Relative, like the path in the settings, so that both survive a move of the repository.
        (draft / "objects/info/alternates").write_text("../../../../objects\n")
        self._write_config(draft)
        # An older ralph worked in the entry itself, and may have left commits, an index and an open merge there.
        for file in self._entry.iterdir():
            if file.is_file() and file.name not in _OF_THE_ENTRY:
                shutil.copy2(file, draft)
        head = self._repo.resolve(f"worktrees/{self._entry.name}/HEAD")
        (draft / "HEAD").write_text(f"{head or 'ref: refs/heads/unborn'}\n")
        draft.rename(self.path)

    def _write_config(self, git_dir: Path) -> None:
        object_format = self._repo.object_format
        extension = "" if object_format == "sha1" else _FORMAT.format(format=object_format)
        (git_dir / "config").write_text(_CONFIG + extension)

    def _note_place(self, worktree: Path) -> None:
        """After a move, drop what holds absolute paths. That includes what setup built, such as a virtualenv."""
        note = self.path / "ralph-place"
        place = os.fsencode(f"{worktree}\0{self.path}")
        if note.exists() and note.read_bytes() != place:
            (self.path / "ralph-setup").unlink(missing_ok=True)
            self._write_config(self.path)  # `git init` puts the worktree's path there
        if not note.exists() or note.read_bytes() != place:
            (self.path / "ralph-config").unlink(missing_ok=True)
            note.write_bytes(place)


def _tool_files(git_dir: Path) -> list[str]:
    """List what other tools keep in the git directory, where a filter such as git-crypt looks for its key."""
    found = [path for path in git_dir.iterdir() if not path.name.startswith(_GITS_OWN) and not path.name.isupper()]
    return [path.name for path in found if _is_small(path)]


def _is_small(path: Path) -> bool:
    size = path.lstat().st_size
    for child in path.rglob("*"):
        size += child.lstat().st_size
        if size > _LARGEST_TOOL_FOLDER:
            break
    return size <= _LARGEST_TOOL_FOLDER


def _copy(source: Path, target: Path) -> None:
    """Copy a file or a folder, if there is one. A link is copied as what it leads to, so nothing writes through it."""
    if source.is_file():
        target.unlink(missing_ok=True)
        shutil.copy(source, target)
    elif source.is_dir():
        target.mkdir(exist_ok=True)
        for child in source.iterdir():
            if child.suffix != ".sample":
                _copy(child, target / child.name)
