"""Moves work across a sandbox's boundary, always as git commits. The same for every kind of sandbox."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

from feature_loop.errors import GitError, RalphError
from feature_loop.git import submodules
from feature_loop.git.pathnames import ignore_pattern
from feature_loop.git.repo import Repo, decode
from feature_loop.git.submodules import Submodule
from feature_loop.sandboxes.base import Command, CommandFailed, Sandbox, capture
from feature_loop.sandboxes.bundle import fetch_commit
from feature_loop.sandboxes.lfs_transfer import LfsTransfer

_LARGEST_LFS_OBJECT = 5 << 30  # bytes, as on GitHub


def ignore_rules(repo: Repo, paths: Sequence[str]) -> bytes:
    """Return the user's ignore rules that are in no .gitignore, and one for each of these paths."""
    files = [repo.global_ignore_file, repo.common_dir / "info" / "exclude"]
    rules = [file.read_bytes() for file in files if file.is_file()]
    rules += [os.fsencode(ignore_pattern(str(Path(name)))) for name in paths]
    return b"".join(rule + b"\n" for rule in rules)


def copied_files(repo: Repo, names: Sequence[str]) -> list[Path]:
    """List the files that `copy` names. One that has gone is listed too, so that reading it says so."""
    files = []
    for name in names:
        source = repo.root / name
        if source.is_dir():
            files += sorted(path for path in source.rglob("*") if path.is_file())
        else:
            files.append(source)
    return files


def required_filters(repo: Repo) -> list[str]:
    """Name the filters that the user's git insists on, such as git-crypt's. LFS is left out: it works everywhere."""
    settings = decode(repo.run("config", "--type=bool", "--get-regexp", r"^filter\..*\.required$").stdout)
    return sorted(set(re.findall(r"(?m)^filter\.([\w-]+)\.required true$", settings)) - {"lfs"})


def _innermost_first(stored: list[Submodule]) -> list[str]:
    return [submodule.path for submodule in reversed(stored)]


class Checkout:
    """The files in a sandbox, and the commit that they are known to equal."""

    def __init__(self, repo: Repo, sandbox: Sandbox, copy: Sequence[str] = (), setup_expires: bool = False) -> None:
        self.sandbox = sandbox
        self.setup_expires = setup_expires  # part of what it makes, such as a database, goes when the sandbox closes
        self.commit: str | None = None  # what the files are known to equal
        self.merging = False  # if so, they are that commit with a merge under way
        self.set_up_for = ""
        self._repo = repo
        self._copy = copy
        self._git_dir: str | None = None
        self._script = Path(__file__).with_name("checkout.sh").read_text()
        self._lfs = LfsTransfer(repo, self._call)
        self._opened_at = ""
        self._filled: dict[str, str] = {}  # the commit that each submodule was last given, by its path

    def open(self, commit: str) -> None:
        """Open the sandbox, once, and keep any files that are there."""
        if self._git_dir is None:
            self._git_dir = self.sandbox.open(commit)
            self.set_up_for = self._call("begin", stdin=ignore_rules(self._repo, self._copy))
            if self.setup_expires:
                self.forget_setup()
            self._opened_at = commit
            self._lfs.set_up_filter()

    def load(self, commit: str) -> None:
        """Replace the files with a commit's. Whatever was worth keeping must have been checkpointed."""
        self.open(commit)
        if commit != self.commit:
            self._send(commit)
            stored = self._stored_submodules(commit)
            self._call("load", commit, *_innermost_first(stored))
            if stored:
                self._fill(stored, "load")
                self._call("settle", commit)
            self.commit, self.merging = commit, False

    def begin_merge(self, commit: str) -> None:
        """Start merging a commit, and leave its conflicts in the files."""
        self._send(commit)
        self._call("merge", commit)
        if self.commit and self._repo.resolve(f"{commit}:.gitmodules"):
            # Git leaves a submodule where it was, and `git add` would then undo the other side's move of it.
            stored = self._stored_submodules(self._repo.merge(self.commit, commit).tree)
            self._call("list_submodules", *_innermost_first(stored))
            self._fill(stored, "load")
        self.merging = True

    def copy_in(self) -> None:
        """Bring the `copy` files from the user's checkout."""
        for file in copied_files(self._repo, self._copy):
            kind = "executable" if os.access(file, os.X_OK) else "plain"
            self._call("place", str(file.relative_to(self._repo.root)), kind, stdin=file.read_bytes())

    def adopt(self, commit: str) -> bool:
        """Take files that another kind of sandbox left as work begun from this commit. False if there are none."""
        self.sandbox.send(commit)
        if not self._call("adopt", commit, *required_filters(self._repo)):
            return False
        if stored := self._stored_submodules(commit):
            self._fill(stored, "adopt")
            self._call("list_submodules", *_innermost_first(stored))
        return True

    def mend(self, commit: str) -> None:
        """Make up for borrowed objects that are gone. The files began from this commit, which the host holds."""
        self.commit = None
        self._call("mend", commit)

    def begin_scratch(self) -> None:
        """Stop counting files as work until the next `load`, since setup or a gate is about to write."""
        self._call("begin_scratch")
        self.commit = None

    def restore(self, commit: str) -> None:
        """Undo changes to the loaded commit's own files. New files stay."""
        self._call("restore", commit)

    def drop_compiled(self, paths: Sequence[str]) -> None:
        """Remove what was compiled from these files, where the compiler would not notice that they have changed."""
        if sources := [path for path in paths if re.fullmatch(r".*\.(?:py|[cm]?tsx?)", path)]:
            self._call("drop_compiled", stdin=os.fsencode("".join(f"{path}\n" for path in sources)))

    def ignored_files(self, name: str) -> list[str]:
        """List the ignored files whose name matches a glob, apart from those of npm's packages."""
        return self._call("ignored_files", name).splitlines()

    def reported_tests(self) -> int | None:
        """Count the tests in the JUnit reports written since `begin_scratch`. None if there is no report."""
        found = re.findall(r"([0-9]{1,9}) (\w+)", self._call("reports"))
        counts = {element: int(number) for number, element in found}
        if "testsuite" not in counts:
            return None
        return counts.get("testcase", 0) - counts.get("skipped", 0)

    def keep_built(self, set_up_for: str) -> None:
        """Keep what setup has built across loads, and record which setup that was."""
        self._call("built", set_up_for)
        self.set_up_for = set_up_for

    def forget_setup(self) -> None:
        """Drop the record of setup, so that it runs again."""
        if self.set_up_for:
            self._call("forget_setup")
            self.set_up_for = ""

    def checkpoint(self, message: str) -> str | None:
        """Commit whatever is there, and hand it to the host. None if the files are not work.

        If `merging` is true afterwards, the commit holds unresolved conflicts and belongs on no branch.
        """
        start = self.commit or ""
        self.commit = None
        said = self._call("checkpoint", message, start, *self._copy)
        commits = said.removeprefix("lfs").split()
        if not commits:
            return None
        if not all(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", c) for c in commits):  # they come from where the agent was
            raise RalphError("The checkpoint named no commit. The worktree's files are kept.")
        if said.startswith("lfs"):
            self._lfs.receive()
        self.sandbox.receive(commits[0])
        self._keep_submodules(commits[0])
        self.commit = commits[-1]
        self.merging = len(commits) > 1
        return commits[0]

    def _send(self, commit: str) -> None:
        self.sandbox.send(commit)
        self._lfs.send(commit)

    def _stored_submodules(self, commit: str) -> list[Submodule]:
        """List the submodules that the user's stores can fill. The others stay empty."""
        return [submodule for submodule in submodules.listed(self._repo, commit) if submodule.is_stored]

    def _fill(self, stored: list[Submodule], function: str) -> None:
        """Give each submodule its commit, and then `load` or `adopt` that."""
        for submodule in stored:
            store, commit = submodule.store, submodule.commit
            call = partial(self._call_in, submodule.path)
            if call("attach", store.object_format, submodule.url, commit):
                wanted = f"--shallow {commit}\n{commit}\n".encode()
                packed = store.run("pack-objects", "--revs", "--delta-base-offset", "--stdout", "-q", stdin=wanted)
                if packed.returncode:
                    raise GitError(f"The submodule {submodule.path} could not be read: {decode(packed.stderr).strip()}")
                call("take_commit", commit, stdin=packed.stdout)
            LfsTransfer(store, call).send(commit)
            call(function, commit)
            self._filled[submodule.path] = commit

    def _keep_submodules(self, commit: str) -> None:
        """Bring the commits that were made inside submodules to the user's stores, and keep them under refs."""
        seen: set[str] = set()
        # A submodule's own submodules can be listed only once its commit is here.
        while news := [new for new in submodules.changed(self._repo, self._opened_at, commit) if new.path not in seen]:
            for submodule in news:
                seen.add(submodule.path)
                self._keep_submodule(submodule)

    def _keep_submodule(self, submodule: Submodule) -> None:
        path, store = submodule.path, submodule.store
        if not submodule.is_stored:
            if not self._call("has_commit", path, submodule.commit):
                return  # only the pointer was changed, so there is nothing to lose
            submodule.create_store(self._repo)
            lfs = LfsTransfer(store, partial(self._call_in, path))
            if lfs.store.in_use:
                lfs.receive()
            shared = [self._filled[path]] if path in self._filled else []
            fetch_commit(store, self.sandbox, f"./{path}/.git", submodule.commit, shared)
        submodule.keep()

    def _call_in(self, path: str, function: str, *args: str, stdin: bytes = b"", into: IO[bytes] | None = None) -> str:
        """Run a function of checkout.sh for the submodule at this path."""
        return self._call("submodule", path, function, *args, stdin=stdin, into=into)

    def _call(self, function: str, *args: str, stdin: bytes = b"", into: IO[bytes] | None = None) -> str:
        """Run a function of checkout.sh in the sandbox, and return its output."""
        assert self._git_dir, "the checkout is not open"
        env = {**self._repo.identity, "GIT_DIR": self._git_dir, "GIT_WORK_TREE": "."}
        command = Command(["sh", "-c", self._script, "ralph-checkout", function, *args], stdin, env)
        try:
            if into is not None:
                return capture(self.sandbox, command, into, _LARGEST_LFS_OBJECT)
            return capture(self.sandbox, command)
        except CommandFailed as cause:
            raise RalphError(f"The `{function}` step failed in the worktree, whose files are kept: {cause}") from cause
