"""Lists the mounts of a container, which are all that it sees of the host."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from docker.types import Mount

from feature_loop.config import CONFIG_FILE
from feature_loop.git.repo import Repo
from feature_loop.sandboxes.docker.account import Account
from feature_loop.sandboxes.docker.engine import digest
from feature_loop.sandboxes.inside import CACHE, GIT_DIR, HOME, SEED, WORK

OBJECTS = "/ralph/objects"
VIEW = "/ralph/view"  # of the user's git directory
_ALTERNATES = "info/alternates"


@dataclass(frozen=True)
class MountLayout:
    """The mounts of a container that works in a worktree."""

    repo: Repo
    worktree: Path
    private: Path  # beside the worktree's entry in .git, so that it goes when the worktree does
    account: Account
    fills_cache: bool

    @property
    def cache_volume(self) -> str:
        return f"ralph-cache-{digest(self.repo.common_dir)}-{self.account.uid}"

    def prepare(self) -> None:
        """Create what is to be mounted. The host never looks inside the writable folders again."""
        for name in ("git", "home", "cache"):
            (self.private / name).mkdir(parents=True, exist_ok=True)
        for name, text in self._texts().items():
            (self.private / name).write_text(text)
            (self.private / name).chmod(0o644)

    def own_folders(self) -> list[Mount]:
        """Return the mounts that are given to the agent whole."""
        return [Mount(WORK, str(self.worktree), "bind"), *self._private_folders()]

    def _texts(self) -> dict[str, str]:
        """Return the small files to write into the private folder, by name."""
        return {"pointer": f"gitdir: {GIT_DIR}\n", "passwd": self.account.passwd}

    def _private_folders(self) -> list[Mount]:
        folders = {GIT_DIR: self.private / "git", HOME: self.private / "home"}
        if not self.fills_cache:
            folders[CACHE] = self.private / "cache"
        return [Mount(target, str(source), "bind") for target, source in folders.items()]

    def shared_cache(self) -> Mount:
        """Return the package cache's mount.

        It is writable only where the base's own code runs. A candidate's setup is the agent's code.
        """
        if self.fills_cache:
            return Mount(CACHE, self.cache_volume)
        return Mount(SEED, self.cache_volume, read_only=True)

    def mounts(self) -> list[Mount]:
        borrowed = [Mount(target, str(source), "bind", read_only=True) for target, source in self._read_only().items()]
        return [*self.own_folders(), self.shared_cache(), *borrowed]

    def _read_only(self) -> dict[str, Path]:
        """Return the host's paths to mount read-only, by their place inside."""
        files = {f"{WORK}/.git": self.private / "pointer", "/etc/passwd": self.private / "passwd"}
        return files | self.object_stores()

    def object_stores(self) -> dict[str, Path]:
        """Return the repository's object folder, and those that it borrows from, by their place inside."""
        stores = [(self.repo.common_dir / "objects").resolve()]
        for store in stores:
            alternates = store / _ALTERNATES
            lines = os.fsdecode(alternates.read_bytes()).splitlines() if alternates.exists() else []
            named = ((store / line).resolve() for line in lines if line and not line.startswith("#"))
            stores += [other for other in named if other not in stores]
        return {f"{OBJECTS}/{number}": store for number, store in enumerate(stores)}


@dataclass(frozen=True)
class InPlaceLayout(MountLayout):
    """The mounts of a container whose `worktree` is the user's own checkout."""

    hidden: Sequence[str]

    @property
    def view(self) -> Path:
        return self.private / "view"

    def prepare(self) -> None:
        super().prepare()
        (self.private / "empty-folder").mkdir(exist_ok=True)
        (self.private / "empty-folder").chmod(0o755)

    def own_folders(self) -> list[Mount]:
        return self._private_folders()

    def mounts(self) -> list[Mount]:
        # A folder above a hidden file could be renamed, and another put there, unless it is a mount itself.
        pinned = {Path()}
        for name in self._outermost():
            pinned.update(Path(name).parents)
        writable = [Mount(str(WORK / folder), str(self.worktree / folder), "bind") for folder in sorted(pinned)]
        return [*writable, *super().mounts()]

    def _outermost(self) -> list[str]:
        """List the hidden paths that lie inside no other."""
        return [name for name in self.hidden if not any(str(folder) in self.hidden for folder in Path(name).parents)]

    def _texts(self) -> dict[str, str]:
        return super()._texts() | {"pointer": f"gitdir: {VIEW}\n", "empty-file": ""}

    def _read_only(self) -> dict[str, Path]:
        sources = super()._read_only() | {VIEW: self.view, f"{WORK}/{CONFIG_FILE}": self.worktree / CONFIG_FILE}
        if (self.worktree / ".git").is_dir():
            sources[f"{WORK}/.git"] = self.view
        for name in self._outermost():
            empty = "empty-folder" if (self.worktree / name).is_dir() else "empty-file"
            sources[f"{WORK}/{name}"] = self.private / empty
        # These name the host's paths, of which every git command would complain.
        for target, store in self.object_stores().items():
            if (store / _ALTERNATES).exists():
                sources[f"{target}/{_ALTERNATES}"] = self.private / "empty-file"
        return sources
