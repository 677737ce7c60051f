"""Fetches from and pushes to `origin`. A push replaces only a commit that it names, so nobody's are lost."""

import os
import re
import subprocess
import time
from collections.abc import Mapping

from filelock import FileLock

from feature_loop.errors import RalphError
from feature_loop.forges.base import Unreachable
from feature_loop.git import signing, submodules
from feature_loop.git.lfs import LfsStore
from feature_loop.git.repo import Repo, decode
from feature_loop.git.worktrees import git_lock
from feature_loop.text import one_line

_PATIENCE_SECONDS = 600
_REFETCH_SECONDS = (0.1, 0.4)
# After any helper of the user's own, so that a login with gh is all that it takes.
_OPTIONS = (
    "-c",
    "credential.helper=!gh auth git-credential",
    "-c",
    "http.lowSpeedLimit=1",
    "-c",
    "http.lowSpeedTime=60",
)
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune")
_ACCESS_VARIABLES = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_PROXY_", "GIT_HTTP_")
_NO_WINDOWS = {"SSH_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}  # git has no terminal
_PUSH = ("--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_OVERTAKEN = re.compile(rb"\[rejected\]|cannot lock ref|failed to update ref|incorrect old value")
_DENIED = re.compile(r"(?i)permission.*denied|authentication failed|could not read username|error: 40[13]|not granted")


class PushRefused(RalphError):
    """A rule of the repository forbids the push."""


class Origin:
    """The remote named `origin`."""

    def __init__(self, repo: Repo, patience_seconds: int = _PATIENCE_SECONDS) -> None:
        self._repo = repo
        self._patience = patience_seconds
        self._turns: dict[str, FileLock] = {}
        self._lfs = LfsStore(repo)
        self._completed: set[str] = set()  # commits whose LFS objects and submodules have been asked for

    def turn(self, branch: str) -> FileLock:
        """Return the lock that keeps ralph's other threads and processes off a branch. Its holder may take it again.

        Fetches and pushes both write the tracking ref, so two at once could fail, or leave it at the older commit.
        """
        return self._turns.setdefault(branch, git_lock(self._repo, f"origin-{branch.replace('/', '%')}"))

    def fetch(self, branch: str) -> str | None:
        """Fetch a branch and return its tip, or None if origin has no such branch."""
        tracking = f"refs/remotes/origin/{branch}"
        with self.turn(branch):
            # A fetch trips over a worktree that is half made, or over the user's own fetch. Neither lasts.
            for pause in (0, *_REFETCH_SECONDS):
                time.sleep(pause)
                done = self._run(*_FETCH, "origin", f"+refs/heads/{branch}:{tracking}")
                if done.returncode == 0:
                    tip = self._repo.resolve(tracking)
                    if tip and tip not in self._completed:
                        self._fetch_contents(tip)
                    return tip
                if b"couldn't find remote ref" in done.stderr:
                    return None
        raise _failure("fetch", done)

    def _fetch_contents(self, commit: str) -> None:
        """Fetch the LFS objects and submodule commits that others have added. If this fails, checkouts lack them."""
        self._completed.add(commit)
        if self._lfs.lacks_some_of(commit):
            self._run("lfs", "fetch", "origin", commit)
        for submodule in submodules.listed(self._repo, commit):
            if submodule.is_users and not submodule.is_stored:
                self._run("-C", str(submodule.store.root), *_FETCH, "origin")

    def fetch_pull(self, number: int) -> None:
        """Fetch a PR's commits, which GitHub keeps after the branch is gone. If this fails, cleanup only keeps more."""
        self._run(*_FETCH, "origin", f"refs/pull/{number}/head")

    def push(self, commit: str, branch: str, replacing: str | None = None) -> bool:
        """Push a commit to a branch. Return False if that has commits which this one lacks, and is not `replacing`.

        What origin lacks is signed, if git signs. So a caller that keeps the commit's id signs it first.
        """
        return self.push_as_it_is(signing.signed(self._repo, commit, [signing.PUSHED]), branch, replacing)

    def push_as_it_is(self, commit: str, branch: str, replacing: str | None = None) -> bool:
        """Push a commit that origin has had before, as `push` does."""
        flags = list(_PUSH)
        if replacing:
            flags.append(f"--force-with-lease=refs/heads/{branch}:{replacing}")
        if self._lfs.needed_by(commit):  # git-lfs does this in a hook, and hooks are off
            uploaded = self._run("lfs", "push", "origin", commit)
            if uploaded.returncode:
                raise _failure("lfs push", uploaded)
        with self.turn(branch):
            done = self._run("push", *flags, "origin", f"{commit}:refs/heads/{branch}")
        if done.returncode == 0:
            return True
        name_taken = b"cannot create" in done.stdout + done.stderr  # a branch `ralph` rules out `ralph/...`
        if _OVERTAKEN.search(done.stdout) and not name_taken:
            return False
        if b"[remote rejected]" in done.stdout and b"Internal Server Error" not in done.stdout:
            raise PushRefused(f"GitHub refused the push to {branch}: {_refusal(done)}")
        raise _failure("push", done)

    def delete(self, branch: str, tip: str) -> None:
        """Delete a branch if it is still at `tip`. A branch that stays harms nobody, so a failure is no error."""
        self._run("push", "--quiet", f"--force-with-lease=refs/heads/{branch}:{tip}", "origin", f":refs/heads/{branch}")

    def mirror(self, copies: Mapping[str, str]) -> None:
        """Copy some of origin's refs to these names of ralph's own. The copy of one that origin lacks is deleted."""
        patterns = [f"+{ref}*:{copy}*" for ref, copy in copies.items()]  # unlike a name, a pattern may match nothing
        with git_lock(self._repo, "mirror"):
            for pause in (0, *_REFETCH_SECONDS):
                time.sleep(pause)
                done = self._run(*_FETCH, "--prune", "--no-prune-tags", "--refmap=", "origin", *patterns)
                if done.returncode == 0:
                    return
        raise _failure("fetch", done)

    def swap(self, ref: str, old: str | None, new: str, copy: str) -> None:
        """Move a ref on origin, and its copy here. Raise unless origin has it at `old`, and accepts."""
        with git_lock(self._repo, "mirror"):
            done = self._run("push", *_PUSH, f"--force-with-lease={ref}:{old or ''}", "origin", f"{new}:{ref}")
            if b"[remote rejected]" in done.stdout:
                raise PushRefused(f"Origin refused the push to {ref}: {_refusal(done)}.")
            if done.returncode:
                raise _failure("push", done)
            self._repo.git("update-ref", copy, new)

    def _run(self, *args: str) -> subprocess.CompletedProcess[bytes]:
        env = {name: value for name, value in os.environ.items() if name.startswith(_ACCESS_VARIABLES)}
        try:
            return self._repo.run(*_OPTIONS, *args, env=env | _NO_WINDOWS, seconds=self._patience)
        except subprocess.TimeoutExpired as error:
            raise Unreachable(f"`git {args[0]}` gave no answer in {self._patience} seconds.") from error


def _refusal(done: subprocess.CompletedProcess[bytes]) -> str:
    """Return the server's own words on a push that it has rejected."""
    said = re.findall(r"^remote: *(\S.*)", decode(done.stderr), re.MULTILINE)
    verdict = re.findall(r"\[remote rejected\] (.*)", decode(done.stdout))
    return one_line(" ".join([*said, *verdict]), 600)


def _failure(verb: str, done: subprocess.CompletedProcess[bytes]) -> RalphError:
    complaint = one_line(re.sub(r"(?<=//)[^/\s]*@", "", decode(done.stderr)), 300)
    if _DENIED.search(complaint):
        return RalphError(f"git may not {verb} as you ({complaint}). Mend the login that `git {verb} origin` uses.")
    return Unreachable(f"`git {verb} origin` failed: {complaint}")
