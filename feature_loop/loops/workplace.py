"""Where a loop works: among the user's own files, or in a worktree on a branch of its own."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from feature_loop.checks.gates import Failure, Gates, by_products_dropped
from feature_loop.git.repo import LARGEST_DOCUMENT, decode
from feature_loop.project.branch import Branch
from feature_loop.project.checkouts import in_place_sandbox
from feature_loop.project.project import Project
from feature_loop.project.workspace import Workspace
from feature_loop.sandboxes.base import Cancellation, Command, Sandbox, capture


class Place(Protocol):
    @property
    def sandbox(self) -> Sandbox: ...

    def open(self, gates: Gates) -> Failure | None:
        """Get ready, and run `setup` if this place needs it."""

    def snapshot(self, message: str) -> str:
        """A name for the files as they are now. Where ralph may commit, it does."""

    def changed(self, old: str, new: str) -> list[str]: ...

    def scratch(self) -> AbstractContextManager[None]:
        """What is written meanwhile is not work, and is undone where that cannot undo a person's edit."""

    def close(self, finished: bool) -> None: ...


class InPlace:
    """ralph never commits, restores or cleans here: there is no telling the user's edits from anyone else's."""

    def __init__(self, project: Project, name: str, private: Path) -> None:
        self.sandbox = in_place_sandbox(project, name, private)
        self._setup = project.config.setup
        self._script = Path(__file__).with_name("snapshot.sh").read_text()
        self._folder = ""

    def open(self, gates: Gates) -> Failure | None:
        self._folder = self.sandbox.open("")
        # On the host, the user's checkout is as they have set it up.
        return gates.run(self.sandbox, "", None, self._setup) if self._setup and self.sandbox.contained else None

    def snapshot(self, message: str) -> str:
        return self._call("take")

    def changed(self, old: str, new: str) -> list[str]:
        return [] if old == new else self._call("compare", old, new).split("\0")[:-1]

    def scratch(self) -> AbstractContextManager[None]:
        return nullcontext()

    def close(self, finished: bool) -> None:
        (self.sandbox.destroy if finished else self.sandbox.close)()  # `--continue` needs the first snapshot

    def _call(self, *args: str) -> str:
        return capture(
            self.sandbox, Command(["sh", "-c", self._script, "ralph-snapshot", self._folder, *args]), limit=64 << 20
        )


class OwnWorktree:
    def __init__(self, project: Project, name: str, branch: str, cancel: Cancellation) -> None:
        self._repo = project.repo
        self._workspace = Workspace(project, name, Branch(project, name, branch), cancel)

    @property
    def sandbox(self) -> Sandbox:
        return self._workspace.checkout.sandbox

    def open(self, gates: Gates) -> Failure | None:
        self._workspace.recover()
        return gates.set_up(self._workspace.checkout, self._workspace.load())

    def snapshot(self, message: str) -> str:
        self._workspace.save(message)
        return self._workspace.load()

    def changed(self, old: str, new: str) -> list[str]:
        return self._repo.changed(old, new)

    @contextmanager
    def scratch(self) -> Iterator[None]:
        with by_products_dropped(self._workspace.checkout, self._workspace.load()):
            yield

    def close(self, finished: bool) -> None:
        try:
            self._workspace.destroy()  # all of it is on the branch, or this refuses
        finally:
            self._workspace.close()


def read_file(sandbox: Sandbox, path: str, limit: int = LARGEST_DOCUMENT) -> str:
    """Inside the sandbox, so that a link planted there leads nowhere on the host. A missing file is empty."""
    content = io.BytesIO()
    capture(sandbox, Command(["sh", "-c", '[ ! -f "$0" ] || cat <"$0"', path]), content, limit)
    return decode(content.getvalue()).rstrip()  # the first line keeps its indentation, which nests a list


def write_file(sandbox: Sandbox, path: str, text: str) -> None:
    ending = "\r\n" if "\r\n" in text else "\n"
    capture(sandbox, Command(["sh", "-c", 'cat >"$0"', path], stdin=(text + ending).encode(errors="replace")))


def remove_file(sandbox: Sandbox, path: str) -> None:
    capture(sandbox, Command(["rm", "-f", "--", path]))


def modified_at(sandbox: Sandbox, path: str) -> float:
    seconds = capture(sandbox, Command(["sh", "-c", '[ ! -f "$0" ] || date -r "$0" +%s', path]))
    return int(seconds) if seconds.isdecimal() else 0
