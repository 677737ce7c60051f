"""All that a container sees of the host."""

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
class Layout:
    repo: Repo
    worktree: Path
    private: Path  # beside the worktree's entry in .git, so that it goes when the worktree does
    account: Account
    fills_cache: bool

    @property
    def cache_volume(self) -> str:
        return f"ralph-cache-{digest(self.repo.common_dir)}-{self.account.uid}"

    def prepare(self) -> None:
        """The host makes the writable folders, and never looks inside them again."""
        for name in ("git", "home", "cache"):
            (self.private / name).mkdir(parents=True, exist_ok=True)
        for name, text in self._texts().items():
            (self.private / name).write_text(text)
            (self.private / name).chmod(0o644)

    def own_folders(self) -> list[Mount]:
        """Those that are given to the agent whole."""
        return [Mount(WORK, str(self.worktree), "bind"), *self._private_folders()]

    def _texts(self) -> dict[str, str]:
        return {"pointer": f"gitdir: {GIT_DIR}\n", "passwd": self.account.passwd}

    def _private_folders(self) -> list[Mount]:
        folders = {GIT_DIR: self.private / "git", HOME: self.private / "home"}
        folders |= {} if self.fills_cache else {CACHE: self.private / "cache"}
        return [Mount(target, str(source), "bind") for target, source in folders.items()]

    def shared_cache(self) -> Mount:
        """Writable only where the base's own code runs. A candidate's setup is the agent's code."""
        return Mount(CACHE if self.fills_cache else SEED, self.cache_volume, read_only=not self.fills_cache)

    def mounts(self) -> list[Mount]:
        borrowed = [Mount(target, str(source), "bind", read_only=True) for target, source in self._read_only().items()]
        return [*self.own_folders(), self.shared_cache(), *borrowed]

    def _read_only(self) -> dict[str, Path]:
        files = {f"{WORK}/.git": self.private / "pointer", "/etc/passwd": self.private / "passwd"}
        return files | self.object_stores()

    def object_stores(self) -> dict[str, Path]:
        """The repository's objects, and those that it borrows in turn."""
        stores = [(self.repo.common_dir / "objects").resolve()]
        for store in stores:
            alternates = store / _ALTERNATES
            lines = os.fsdecode(alternates.read_bytes()).splitlines() if alternates.exists() else []
            named = ((store / line).resolve() for line in lines if line and not line.startswith("#"))
            stores += [other for other in named if other not in stores]
        return {f"{OBJECTS}/{number}": store for number, store in enumerate(stores)}


@dataclass(frozen=True)
class InPlaceLayout(Layout):
    """`worktree` is the user's own checkout."""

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
        pinned = {Path(), *(folder for name in self._outermost() for folder in Path(name).parents)}
        writable = [Mount(str(WORK / folder), str(self.worktree / folder), "bind") for folder in sorted(pinned)]
        return [*writable, *super().mounts()]

    def _outermost(self) -> list[str]:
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
        lists = [target for target, store in self.object_stores().items() if (store / _ALTERNATES).exists()]
        return sources | {f"{target}/{_ALTERNATES}": self.private / "empty-file" for target in lists}
