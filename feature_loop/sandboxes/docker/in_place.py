"""Runs commands in the user's own checkout, in a container that reaches nothing else."""

import contextlib
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from docker.errors import APIError
from docker.models.containers import Container

from feature_loop.config import CONFIG_FILE
from feature_loop.errors import UsageError
from feature_loop.git import worktrees
from feature_loop.git.repo import Repo
from feature_loop.sandboxes.base import Command, Deadline, Exit, Output, SandboxSpec
from feature_loop.sandboxes.checkout import ignore_rules
from feature_loop.sandboxes.docker.account import BORROWER, Account
from feature_loop.sandboxes.docker.engine import EngineError, engine_errors
from feature_loop.sandboxes.docker.execute import ask
from feature_loop.sandboxes.docker.layout import InPlaceLayout
from feature_loop.sandboxes.docker.mount_table import MountTable
from feature_loop.sandboxes.docker.ownership import Ownership
from feature_loop.sandboxes.docker.sandbox import DockerSandbox
from feature_loop.sandboxes.inside import WORK
from feature_loop.sandboxes.reaper import Lifeline
from feature_loop.text import one_line

_SETTINGS = r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode)$"
_SUBMODULE = "160000"
# Docker Desktop for Mac has been reported to drop nested mounts up to a second after a container starts.
_SETTLING_SECONDS = 2 if sys.platform == "darwin" else 0
# A file's owner, inode and change time may differ inside, and git would then read every file every time.
_CONFIG = """[extensions]
objectFormat = {format}
[core]
repositoryFormatVersion = 1
checkStat = minimal
trustCtime = false
"""


class GitView:
    """The git directory that a container gets in place of the user's, which may hold credentials in many files.

    The host writes it, and the container can only read it.
    """

    def __init__(self, repo: Repo, folder: Path, stores: Iterable[str]) -> None:
        self._repo = repo
        self._folder = folder
        self._stores = list(stores)
        self._git_dir = Path(repo.git("rev-parse", "--absolute-git-dir"))
        self._index_seen: object = None

    def create(self) -> None:
        """Write the parts that do not change: the folders, the settings, and where the objects are."""
        repo = self._repo
        for name in (".", "refs", "info", "objects", "objects/info"):
            (self._folder / name).mkdir(exist_ok=True)
            (self._folder / name).chmod(0o755)
        settings = repo.run("config", "--get-regexp", _SETTINGS).stdout.decode(errors="replace")
        config = _CONFIG.format(format=repo.object_format)
        config += "".join(f"{key} = {value}\n" for key, value in re.findall(r"(?m)^core\.(\w+) (\w+)$", settings))
        self._write("config", config.encode())
        self._write("objects/info/alternates", "".join(f"{store}\n" for store in self._stores).encode())

    def refresh(self, unseen: Sequence[str]) -> None:
        """Copy the user's refs and index, since they may commit at any time. Git is to ignore the `unseen` paths."""
        repo = self._repo
        branch = repo.current_branch()
        head = f"ref: refs/heads/{branch}" if branch else repo.git("rev-parse", "HEAD")
        self._write("HEAD", os.fsencode(f"{head}\n"))
        self._write("packed-refs", repo.run("for-each-ref", "--format=%(objectname) %(refname)").stdout)
        self._write("info/exclude", ignore_rules(repo, unseen))
        for name in ("shallow", "info/attributes"):
            source = repo.common_dir / name
            if source.exists():
                self._write(name, source.read_bytes())
            else:
                (self._folder / name).unlink(missing_ok=True)
        self._copy_index(unseen)

    def _copy_index(self, unseen: Sequence[str]) -> None:
        """Copy the user's index if it has changed, with submodules and the `unseen` paths marked as skipped."""
        source, copy = self._git_dir / "index", self._folder / "index"
        if not source.exists():
            copy.unlink(missing_ok=True)
            return
        written = source.stat()
        version = (written.st_ino, written.st_ctime_ns, *unseen)
        if version == self._index_seen:
            return
        self._write("index", source.read_bytes())
        copy.with_suffix(".lock").unlink(missing_ok=True)
        # An empty working tree, so that git on the host reads nothing that the agent wrote.
        with tempfile.TemporaryDirectory(prefix="ralph-") as nothing:
            env = {"GIT_DIR": str(self._git_dir), "GIT_INDEX_FILE": str(copy), "GIT_WORK_TREE": nothing}
            git = Repo(Path(nothing)).git
            skipped = _paths_to_skip(git("ls-files", "-z", "--stage", env=env), unseen)
            whole = ("-c", "index.sparse=false", "-c", "core.splitIndex=false")
            flags = ("--force-write-index", "--no-untracked-cache", "--skip-worktree", "-z", "--stdin")
            git(*whole, "update-index", *flags, stdin=skipped, env=env)
        copy.chmod(0o644)
        os.utime(copy, ns=(written.st_atime_ns, written.st_mtime_ns))  # git distrusts entries as new as the index
        self._index_seen = version

    def _write(self, name: str, content: bytes) -> None:
        (self._folder / name).write_bytes(content)
        (self._folder / name).chmod(0o644)


def _paths_to_skip(listing: str, unseen: Sequence[str]) -> bytes:
    """Pick the submodules and the unseen paths out of `git ls-files -z --stage`, each ended by a NUL."""
    folders = tuple(f"{name}/" for name in unseen)
    skipped = []
    for entry in listing.split("\0")[:-1]:
        info, path = entry.split("\t", 1)
        mode, _, stage = info.split()
        # A submodule's git directory is not in the view, and git would stop at that.
        if stage == "0" and (mode == _SUBMODULE or f"{path}/".startswith(folders)):
            skipped.append(f"{path}\0")
    return os.fsencode("".join(skipped))


class InPlaceSandbox(DockerSandbox):
    """A container in the user's checkout, where git, ralph.yaml and ralph's own files are out of its reach."""

    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        assert spec.in_place
        self._private = spec.in_place.private
        self._hidden = [os.path.normpath(name) for name in spec.in_place.hidden]
        git = spec.repo.common_dir
        if git.is_relative_to(spec.path) and git != spec.path / ".git":
            self._hidden.append(str(git.relative_to(spec.path)))
        self._guarded = [".git", CONFIG_FILE, *self._hidden]
        self._mounted: dict[str, int] = {}  # each kept open, so that no new file can get its inode
        self._warned: set[str] = set()

    @cached_property
    def _account(self) -> Account:
        account = Account.on(self._client, BORROWER)
        top = self._spec.path.stat()
        if os.getuid() == 0 and top.st_uid != 0:  # root, in someone else's checkout
            return Account(top.st_uid, top.st_gid)
        return account

    @cached_property
    def _ownership(self) -> Ownership:
        return Ownership(self._client, self._repo)

    @cached_property
    def _place(self) -> InPlaceLayout:
        return InPlaceLayout(self._repo, self._spec.path, self._private, self._account, False, self._hidden)

    @cached_property
    def _view(self) -> GitView:
        return GitView(self._repo, self._place.view, self._place.object_stores())

    def exists(self) -> bool:
        return self._private.is_dir()

    def run(self, command: Command, deadline: Deadline, output: Output) -> Exit:
        unseen = list(self._hidden)
        if self._ownership.has_placeholder():
            unseen.append(CONFIG_FILE)
        self._view.refresh(unseen)
        if self._container and self._replaced():
            with engine_errors():
                self._restart(self._container)
        return super().run(command, deadline, output)

    def close(self) -> None:
        super().close()
        self._forget_mounted()

    def destroy(self) -> None:
        self.close()
        if self._private.is_dir():
            with engine_errors():
                self._remove_containers()
                self._reclaim(self._place)
                self._ownership.settle(self._images.proxy)
            worktrees.remove_tree(self._private)

    def _start(self, commit: str) -> None:
        with self._ownership.lock:
            self._guard()
            self._place.prepare()
            self._view.create()
            if self._account.uid == BORROWER:
                self._ownership.lend(self._images.proxy, self._guarded, self._labels)
            self._launch(self._place, self._ownership.label)
        time.sleep(_SETTLING_SECONDS)

    def _new_lifeline(self, labels: list[str]) -> Lifeline:
        return Lifeline(Ownership.__module__, str(self._spec.path), *labels)

    def _release(self) -> None:
        super()._release()
        self._ownership.settle(self._images.proxy)

    def _execute(self, container: Container, command: Command, deadline: Deadline, output: Output) -> Exit:
        if command.own:
            return super()._execute(container, command, deadline, output)
        if lost := self._lost_mounts(container):
            raise UsageError(
                f"The container engine has lost the mount that keeps the agent from {', '.join(lost)}, as some "
                "versions of Docker Desktop do. Update the engine, or pass --worktree."
            )
        ended = super()._execute(container, command, deadline, output)
        for name in self._replaced():
            self._warn_of(name, "was replaced from outside")
        # A container that was stopped, or is at its limits, may not answer. The command's own ending says more.
        with contextlib.suppress(APIError, EngineError):
            for name in self._lost_mounts(container):
                self._warn_of(name, "lost its mount")
        return ended

    def _lost_mounts(self, container: Container) -> list[str]:
        """List the guarded paths that, seen from inside, lack their read-only mount, though the host left them be."""
        code, said = ask(self._client.api, str(container.id), Command(["cat", "/proc/self/mountinfo"]), Deadline(60))
        if code != 0:
            raise EngineError(f"The container's mounts could not be checked ({one_line(said) or 'no answer'}).")
        table = MountTable(said)
        replaced = self._replaced()
        return [name for name in self._guarded if name not in replaced and not table.is_read_only(f"{WORK}/{name}")]

    def _restart(self, container: Container) -> None:
        self._guard()
        super()._restart(container)
        time.sleep(_SETTLING_SECONDS)

    def _guard(self) -> None:
        """Make sure that there is something to mount over at each guarded path, and remember what."""
        self._ownership.occupy_config()
        root = self._spec.path
        if ".ralph" in self._guarded and not os.path.lexists(root / ".ralph"):  # after a `git clean`; it is no file
            (root / ".ralph").mkdir(exist_ok=True)
        for name in self._guarded:
            path = root / name
            if path.resolve() != root.resolve() / name:
                raise UsageError(
                    f"{path} is a link, or behind one, so a container cannot keep the agent from replacing it. "
                    "Put the real thing there, or pass --worktree."
                )
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        self._forget_mounted()
        self._mounted = {name: os.open(root / name, os.O_RDONLY) for name in self._guarded}

    def _replaced(self) -> list[str]:
        """List the guarded paths that have lost their mount, as one does if the host removes or replaces it."""
        intact = set()
        for name, descriptor in self._mounted.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), (self._spec.path / name).lstat()):
                    intact.add(name)
        return [name for name in self._mounted if name not in intact]

    def _warn_of(self, name: str, event: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            self._spec.warn(
                f"{name} {event} during a command, which could write it from then on. Check it before the next run."
            )

    def _forget_mounted(self) -> None:
        while self._mounted:
            _, descriptor = self._mounted.popitem()
            os.close(descriptor)
