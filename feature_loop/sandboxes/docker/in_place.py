"""The user's own checkout in a container that reaches nothing else."""

import contextlib
import os
from functools import cached_property

from docker.models.containers import Container

from feature_loop import worktrees
from feature_loop.config import CONFIG_FILE
from feature_loop.errors import UsageError
from feature_loop.sandboxes.base import Command, Deadline, Exit, Output, Spec
from feature_loop.sandboxes.docker.account import BORROWER, Account
from feature_loop.sandboxes.docker.engine import engine_errors
from feature_loop.sandboxes.docker.git_view import GitView
from feature_loop.sandboxes.docker.layout import InPlaceLayout
from feature_loop.sandboxes.docker.loan import Loan
from feature_loop.sandboxes.docker.sandbox import DockerSandbox
from feature_loop.sandboxes.reaper import Lifeline


class InPlaceSandbox(DockerSandbox):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.private
        self._private = spec.private
        self._hidden = [os.path.normpath(name) for name in spec.hidden]
        git = spec.repo.common_dir
        if git.is_relative_to(spec.path) and git != spec.path / ".git":
            self._hidden.append(str(git.relative_to(spec.path)))
        self._guarded = [".git", CONFIG_FILE, *self._hidden]
        self._mounted: dict[str, int] = {}  # each kept open, so that no new file can get its inode
        self._warned: set[str] = set()

    @cached_property
    def _account(self) -> Account:
        account, top = Account.on(self._client, BORROWER), self._spec.path.stat()
        # Root, in someone else's checkout.
        return Account(top.st_uid, top.st_gid, account.userns_mode) if os.getuid() == 0 and top.st_uid else account

    @cached_property
    def _loan(self) -> Loan:
        return Loan(self._client, self._repo)

    @cached_property
    def _place(self) -> InPlaceLayout:
        return InPlaceLayout(self._repo, self._spec.path, self._private, self._account, False, self._hidden)

    @cached_property
    def _view(self) -> GitView:
        return GitView(self._repo, self._place.view, self._place.object_stores())

    def exists(self) -> bool:
        return self._private.is_dir()

    def run(self, command: Command, deadline: Deadline, output: Output) -> Exit:
        self._view.refresh([*self._hidden, *([CONFIG_FILE] if self._loan.has_placeholder() else [])])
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
                self._loan.settle(self._images.proxy)
            worktrees.remove_tree(self._private)

    def _start(self, commit: str) -> None:
        with self._loan.lock:
            self._guard()
            self._place.prepare()
            self._view.create()
            if self._account.uid == BORROWER:
                self._loan.lend(self._images.proxy, self._guarded, self._labels)
            self._launch(self._place, self._loan.label)

    def _new_lifeline(self, labels: list[str]) -> Lifeline:
        return Lifeline(Loan.__module__, str(self._spec.path), *labels)

    def _release(self) -> None:
        super()._release()
        self._loan.settle(self._images.proxy)

    def _execute(self, container: Container, command: Command, deadline: Deadline, output: Output) -> Exit:
        ended = super()._execute(container, command, deadline, output)
        for name in () if command.own else self._replaced():
            self._warn_of(name)
        return ended

    def _restart(self, container: Container) -> None:
        self._guard()
        super()._restart(container)

    def _guard(self) -> None:
        """Make sure that there is something to mount over at each guarded path, and remember what."""
        self._loan.occupy_config()
        root = self._spec.path
        for name in self._guarded:
            if (path := root / name).resolve() != root.resolve() / name:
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
        """A file that the host removes, or saves by renaming, loses its mount in every container."""
        intact = set()
        for name, descriptor in self._mounted.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), (self._spec.path / name).lstat()):
                    intact.add(name)
        return [name for name in self._mounted if name not in intact]

    def _warn_of(self, name: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            self._spec.warn(
                f"{name} was replaced from outside during a command, which could write it from then on. "
                "Check it before the next run."
            )

    def _forget_mounted(self) -> None:
        while self._mounted:
            os.close(self._mounted.popitem()[1])
