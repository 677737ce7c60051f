"""Moves work across a sandbox's boundary, always as git commits. The same for every kind of sandbox."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from feature_loop.errors import RalphError
from feature_loop.git.repo import Repo, ignore_pattern
from feature_loop.sandboxes.base import Command, CommandFailed, Sandbox, capture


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


class Checkout:
    """The files in a sandbox, and the commit that they are known to equal."""

    def __init__(self, repo: Repo, sandbox: Sandbox, copy: Sequence[str] = ()) -> None:
        self.sandbox = sandbox
        self.commit: str | None = None  # what the files are known to equal
        self.merging = False  # if so, they are that commit with a merge under way
        self.set_up_for = ""
        self._repo = repo
        self._copy = copy
        self._git_dir: str | None = None
        self._script = Path(__file__).with_name("checkout.sh").read_text()

    def open(self, commit: str) -> None:
        """Open the sandbox, once, and keep any files that are there."""
        if self._git_dir is None:
            self._git_dir = self.sandbox.open(commit)
            self.set_up_for = self._call("begin", stdin=ignore_rules(self._repo, self._copy))

    def load(self, commit: str) -> None:
        """Replace the files with a commit's. Whatever was worth keeping must have been checkpointed."""
        self.open(commit)
        if commit != self.commit:
            self.sandbox.send(commit)
            self._call("load", commit)
            self.commit, self.merging = commit, False

    def begin_merge(self, commit: str) -> None:
        """Start merging a commit, and leave its conflicts in the files."""
        self.sandbox.send(commit)
        self._call("merge", commit)
        self.merging = True

    def copy_in(self) -> None:
        """Bring the `copy` files from the user's checkout."""
        for file in copied_files(self._repo, self._copy):
            kind = "executable" if os.access(file, os.X_OK) else "plain"
            self._call("place", str(file.relative_to(self._repo.root)), kind, stdin=file.read_bytes())

    def adopt(self, commit: str) -> bool:
        """Take files that another kind of sandbox left as work begun from this commit. False if there are none."""
        self.sandbox.send(commit)
        return bool(self._call("adopt", commit))

    def begin_scratch(self) -> None:
        """Stop counting files as work until the next `load`, since setup or a gate is about to write."""
        self._call("begin_scratch")
        self.commit = None

    def restore(self, commit: str) -> None:
        """Undo changes to the loaded commit's own files. New files stay."""
        self._call("restore", commit)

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
        commits = self._call("checkpoint", message, start, *self._copy).split()
        if not commits:
            return None
        if not all(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", c) for c in commits):  # they come from where the agent was
            raise RalphError("The checkpoint named no commit. The worktree's files are kept.")
        self.sandbox.receive(commits[0])
        self.commit = commits[-1]
        self.merging = len(commits) > 1
        return commits[0]

    def _call(self, function: str, *args: str, stdin: bytes = b"") -> str:
        """Run a function of checkout.sh in the sandbox, and return its output."""
        assert self._git_dir, "the checkout is not open"
        env = {**self._repo.identity, "GIT_DIR": self._git_dir, "GIT_WORK_TREE": "."}
        command = Command(["sh", "-c", self._script, "ralph-checkout", function, *args], stdin, env)
        try:
            return capture(self.sandbox, command)
        except CommandFailed as cause:
            raise RalphError(f"The `{function}` step failed in the worktree, whose files are kept: {cause}") from cause
