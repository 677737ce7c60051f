"""Where a loop works: among the user's own files, or in a worktree on a branch of its own."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from feature_loop.checks.gates import Failure, Gates, by_products_dropped
from feature_loop.git.repo import LARGEST_DOCUMENT, Repo, decode
from feature_loop.project.branch import Branch
from feature_loop.project.checkouts import in_place_sandbox
from feature_loop.project.kept import Kept
from feature_loop.project.project import Project
from feature_loop.project.workspace import Workspace
from feature_loop.sandboxes.base import Cancellation, Command, Sandbox, capture

_LARGEST_PACK = 16 << 30  # bytes, of the uncommitted files in two snapshots


class Place(Protocol):
    """Where a loop's files are."""

    kept: Kept | None  # what was held back from its branch, if it has one

    @property
    def sandbox(self) -> Sandbox: ...

    def open(self, gates: Gates) -> Failure | None:
        """Get ready, and run `setup` if this place needs it."""

    def snapshot(self, message: str) -> str:
        """A name for the files as they are now. Where ralph may commit, it does."""

    def changed(self, old: str, new: str) -> list[str]: ...

    def repo_with(self, old: str, new: str) -> AbstractContextManager[Repo]:
        """Give a repository on the host in which these two snapshots can be read."""

    def scratch(self) -> AbstractContextManager[None]:
        """What is written meanwhile is not work, and is undone where that cannot undo a person's edit."""

    def drop_scratch(self) -> None:
        """Within `scratch`, undo now what it would undo at its end."""

    def close(self, finished: bool) -> None: ...


class InPlace:
    """The user's own files. ralph never commits, restores or cleans here: any edit may be theirs."""

    def __init__(self, project: Project, name: str, private: Path) -> None:
        self.sandbox = in_place_sandbox(project, name, private)
        self._repo = project.repo
        self._setup = project.config.setup
        self._script = Path(__file__).with_name("snapshot.sh").read_text()
        self._folder = ""
        self.kept: Kept | None = None

    def open(self, gates: Gates) -> Failure | None:
        self._folder = self.sandbox.open("")
        # On the host, the user's checkout is as they have set it up.
        return gates.run(self.sandbox, "", None, self._setup) if self._setup and self.sandbox.contained else None

    def snapshot(self, message: str) -> str:
        return self._call("take")

    def changed(self, old: str, new: str) -> list[str]:
        return [] if old == new else self._call("compare", old, new).split("\0")[:-1]

    @contextmanager
    def repo_with(self, old: str, new: str) -> Iterator[Repo]:
        # The snapshots cross as a pack: the host's git reads no folder that an agent can write.
        with tempfile.TemporaryDirectory(prefix="ralph-audit-") as folder, closing(Repo(Path(folder))) as repo:
            repo.git("init", "--quiet", "--template=", f"--object-format={self._repo.object_format}")
            objects = repo.common_dir / "objects"
            (objects / "info" / "alternates").write_bytes(bytes(self._repo.common_dir / "objects"))
            pack = objects / "pack" / "snapshots.pack"
            with pack.open("wb") as file:
                capture(self.sandbox, self._command("pack", old, new), file, _LARGEST_PACK)
            repo.git("index-pack", str(pack))
            yield repo

    def scratch(self) -> AbstractContextManager[None]:
        return nullcontext()

    def drop_scratch(self) -> None:
        pass

    def close(self, finished: bool) -> None:
        if finished:
            self.sandbox.destroy()
        else:
            self.sandbox.close()  # `--continue` needs the first snapshot

    def _call(self, *args: str) -> str:
        return capture(self.sandbox, self._command(*args), limit=64 << 20)

    def _command(self, *args: str) -> Command:
        return Command(["sh", "-c", self._script, "ralph-snapshot", self._folder, *args])


class OwnWorktree:
    """A worktree, whose every change is committed to the loop's branch."""

    def __init__(self, project: Project, name: str, branch: str, cancel: Cancellation) -> None:
        self._repo = project.repo
        self._branch = Branch(project, name, branch)
        self._workspace = Workspace(project, name, self._branch, cancel)
        self.kept: Kept | None = self._workspace.kept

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

    def repo_with(self, old: str, new: str) -> AbstractContextManager[Repo]:
        return nullcontext(self._repo)

    @contextmanager
    def scratch(self) -> Iterator[None]:
        with by_products_dropped(self._workspace.checkout, self._workspace.load()):
            yield

    def drop_scratch(self) -> None:
        self._workspace.checkout.restore(self._branch.tip())

    def close(self, finished: bool) -> None:
        try:
            self._workspace.destroy()  # all of it is on the branch, or this refuses
        finally:
            self._workspace.close()


def read_file(sandbox: Sandbox, path: str, limit: int = LARGEST_DOCUMENT) -> str:
    """Read a file inside the sandbox, so that a planted link leads nowhere on the host. A missing file is empty."""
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
