"""Notices, at the price of a few `stat` calls, when there is anything new to look at."""

import time
from pathlib import Path

from feature_loop import worktrees
from feature_loop.project import Project

_CHECKOUT_SECONDS = 2


class Watcher:
    def __init__(self, project: Project) -> None:
        self._project = project
        git = project.repo.common_dir
        refs = [
            git / "refs" / "heads" / project.base,
            git / project.base_ref,
            git / "packed-refs",
            git / "reftable" / "tables.list",
        ]
        self._paths = [project.state.path, *refs]
        self._stamps: list[tuple[int, int] | None] = []
        self._checkout = ""
        self._next_look = 0.0

    def state_or_base_changed(self) -> bool:
        earlier, self._stamps = self._stamps, [_stamp(path) for path in self._paths]
        return earlier != self._stamps

    def checkout_due(self) -> bool:
        """Looking at the user's files takes git, so it is done seldom, and only while something waits on them."""
        if due := time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _CHECKOUT_SECONDS
        return due

    def checkout_changed(self) -> bool:
        repo = self._project.repo
        status = repo.git("status", "--porcelain", "--branch", "--ignore-submodules")
        earlier, self._checkout = self._checkout, "\n".join([status, *worktrees.linked_branches(repo)])
        return earlier != self._checkout


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
