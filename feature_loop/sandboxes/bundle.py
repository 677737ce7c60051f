"""Brings commits from a sandbox of any kind to the host."""

import tempfile
from collections.abc import Sequence

from feature_loop.errors import RalphError
from feature_loop.git.repo import Repo, decode
from feature_loop.sandboxes.base import Command, Sandbox, capture

_LARGEST_BUNDLE = 2 << 30  # bytes, for one call's work
_CREATE_BUNDLE = """
git() { command git -c core.hooksPath=/dev/null "$@"; }
rm -f "$GIT_DIR/refs/ralph/out.lock"
git update-ref refs/ralph/out "$1"
shift
git bundle create --quiet - refs/ralph/out --not "$@"
"""


def fetch_commit(repo: Repo, sandbox: Sandbox, git_dir: str, commit: str, shared: Sequence[str]) -> None:
    """Bring a commit to the host as a bundle, since the host must never open the sandbox's git directory.

    `shared` are commits that both sides have.
    """
    if repo.resolve(f"{commit}^{{commit}}"):
        return
    shared = [known for known in shared if repo.resolve(known)]  # the user's `git gc` may have taken one
    command = Command(["sh", "-ec", _CREATE_BUNDLE, "ralph-bundle", commit, *shared], env={"GIT_DIR": git_dir})
    with tempfile.TemporaryFile() as bundle:
        capture(sandbox, command, into=bundle, limit=_LARGEST_BUNDLE)
        bundle.seek(0)
        while bundle.readline(1 << 16).strip():  # its header names refs, and the host takes none
            pass
        # `git fetch` checks a bundle's objects only from 2.46 on. This refuses a tree that holds `.git` or `..`.
        done = repo.run("index-pack", "--stdin", "--fix-thin", "--strict", stdin=bundle.read())
    if done.returncode or not repo.resolve(f"{commit}^{{commit}}"):
        raise RalphError(f"git refused the sandbox's commits, whose files are kept: {decode(done.stderr).strip()}")
