"""Moves a branch of the user's forward, along with the checkout that has it.

Git writes the files one by one, and leaves them so if it fails. A note of how they stood is therefore made first,
by which this run or the next undoes what git wrote, and nothing else.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from feature_loop.errors import GitError, Trouble
from feature_loop.git.repo import SUBMODULE, Entry, Repo, decode
from feature_loop.git.worktrees import CheckoutInTheWay, git_lock, holder

_NOTE = "ralph-fast-forward.json"  # in the checkout's git directory, while its files may be half moved
_HOOK = Path(__file__).parent / "hooks/reference-transaction"  # `git merge` has no option for where HEAD must be
_SECTOR = 512  # bytes; a write that is cut short ends at a multiple
_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def advance(repo: Repo, branch: str, old: str, new: str) -> bool:
    """Fast-forward a branch from `old` to `new`, along with its checkout.

    False if it must be tried afresh: the branch is no longer at `old`, say, or the user's `git gc` has taken `new`.
    """
    try:
        return _advance(repo, branch, old, new)
    except GitError as error:
        if repo.was_pruned(new):
            return False
        raise Trouble(f"The merge failed, and nothing was deleted. {error}") from error


def _advance(repo: Repo, branch: str, old: str, new: str) -> bool:
    with git_lock(repo, "advance"):
        held = holder(repo, branch)
        if held is None:
            return repo.swap_ref(f"refs/heads/{branch}", old, new)
        path, git_dir = held
        _require_idle(repo, branch, path, git_dir)
        _undo(repo, path, git_dir)
        if repo.tip(branch) != old:
            return False
        return _fast_forward(repo, Repo(path), git_dir, branch, old, new)


def _fast_forward(repo: Repo, checkout: Repo, git_dir: Path, branch: str, old: str, new: str) -> bool:
    """Move a branch and the files of the checkout that has it. False if either has moved on."""
    if files := _deleted_or_unmerged(repo, checkout, old, new):
        raise _uncommitted(files)
    hooks = git_dir / "ralph" / "hooks"  # a copy, since git-lfs installs its own hooks in whichever folder is in use
    hooks.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_HOOK, hooks / _HOOK.name)
    (hooks / _HOOK.name).chmod(0o755)
    settings = ("-c", "core.quotePath=false", "-c", f"branch.{branch}.mergeOptions=", "-c", f"core.hooksPath={hooks}")
    env = {**repo.identity, "RALPH_EXPECTED_HEAD": f"{old}\nrefs/heads/{branch}"}
    flags = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures")
    _write_note(repo, checkout.root, git_dir, old, new)
    done = checkout.run(*settings, "merge", "--quiet", *flags, new, env=env)
    if done.returncode == 0:
        (git_dir / _NOTE).unlink()
        return True
    if done.returncode < 0:  # killed, and so it could not remove its own lock
        (git_dir / "index.lock").unlink(missing_ok=True)
    began = _undo(repo, checkout.root, git_dir)
    if repo.tip(branch) != old or checkout.current_branch() != branch:
        return False
    complaint = decode(done.stderr).strip() or "it was killed"
    _require_idle(repo, branch, checkout.root, git_dir)
    if ".lock': File exists" in complaint:  # a command of the user's held it, and has ended
        return False
    files = [line.strip() for line in complaint.splitlines() if line.startswith("\t")]
    if files and not began:
        raise _uncommitted(files)
    raise GitError(f"`git merge --ff-only` failed in {checkout.root}, whose files are as they were: {complaint}")


def _write_note(repo: Repo, root: Path, git_dir: Path, old: str, new: str) -> None:
    """Record how the files that are about to change stand."""
    stamps = {name: _stamp(root / name) for name in repo.changed(old, new)}
    try:
        (git_dir / _NOTE).write_text(json.dumps([old, new, stamps]))
    except OSError as error:
        raise GitError(f"{git_dir} cannot be written to: {error.strerror}.") from error


def _stamp(file: Path) -> list[int] | None:
    """What changes whenever the file is written, or None if there is no file."""
    try:
        status = file.lstat()
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def _undo(repo: Repo, root: Path, git_dir: Path) -> bool:
    """Put back the files that an unfinished fast-forward changed, and return whether there were any."""
    note = git_dir / _NOTE
    try:
        old, new, stamps = json.loads(note.read_text())
    except (FileNotFoundError, ValueError):  # git starts only once the note is whole
        return False
    checkout = Repo(root)
    names = []
    if repo.resolve(old) and repo.resolve(new):
        committed = set(repo.changed(old, checkout.git("rev-parse", "HEAD")))
        touched = [name for name in stamps if name not in committed and _stamp(root / name) != stamps[name]]
        incoming = repo.entries(new, touched)
        names = [name for name in touched if _left_by_git(repo, checkout, name, incoming.get(name))]
    try:
        _restore(checkout, names, repo.entries(old, names), len(old))
    except (GitError, OSError) as error:
        raise CheckoutInTheWay(
            f"ralph's update of {root} was cut short, and its files could not be put back yet. "
            f"ralph finishes it once this is mended: {error}"
        ) from error
    note.unlink()
    return bool(names)


def _left_by_git(repo: Repo, checkout: Repo, name: str, incoming: Entry | None) -> bool:
    """Whether the file is gone, or holds the incoming content or the start of it. Anything else is the user's."""
    file = checkout.root / name
    if incoming and incoming.mode == SUBMODULE:
        return False
    if file.is_symlink():
        found = os.fsencode(file.readlink())
    elif file.is_file():
        found = file.read_bytes()
    else:
        return True
    if incoming is None:
        return False
    stored = repo.run("cat-file", "blob", incoming.oid).stdout
    filtered = checkout.run("cat-file", "--filters", f"--path={name}", incoming.oid).stdout
    if len(found) % _SECTOR == 0:
        return stored.startswith(found) or filtered.startswith(found)
    return found in (stored, filtered)


def _restore(checkout: Repo, names: list[str], originals: dict[str, Entry], id_length: int) -> None:
    """Give these files their original content, in the index too. One that has no original is removed."""
    if not names:
        return
    lines = []
    for name in names:  # first, which makes room on a full disk
        file = checkout.root / name
        if file.is_symlink() or file.is_file():
            file.unlink()
            with suppress(OSError):
                os.removedirs(file.parent)
        entry = originals.get(name, Entry("0", "0" * id_length))
        lines.append(f"{entry.mode} {entry.oid}\t{name}\0")
    checkout.git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
    missing = "".join(f"{name}\0" for name in originals if not os.path.lexists(checkout.root / name))
    checkout.git("checkout-index", "--index", "-z", "--stdin", stdin=os.fsencode(missing))


def _deleted_or_unmerged(repo: Repo, checkout: Repo, old: str, new: str) -> list[str]:
    """The checkout's unmerged files, and those that the user has deleted and git would quietly bring back."""
    files = {line.split("\t", 1)[1] for line in checkout.paths("ls-files", "--unmerged")}
    missing = {name for name in repo.changed(old, new) if not os.path.lexists(checkout.root / name)}
    if lost := repo.entries(old, missing):
        files |= lost.keys() & checkout.paths("ls-files", "--deleted")  # in a sparse checkout, missing is not deleted
    return sorted(files)


def _require_idle(repo: Repo, branch: str, path: Path, git_dir: Path) -> None:
    """Raise `CheckoutInTheWay` if git is in the middle of something in the checkout."""
    for marker, operation in _OPERATIONS.items():
        if (git_dir / marker).exists():
            raise CheckoutInTheWay(f"You are in the middle of {operation} in {path}. Finish or abort it.")
    # git changes the files first, and would leave them changed on finding that it cannot move the branch.
    for lock in (git_dir / "index.lock", git_dir / "HEAD.lock", repo.common_dir / f"refs/heads/{branch}.lock"):
        if lock.exists():
            raise _locked(lock)


def _uncommitted(files: list[str]) -> CheckoutInTheWay:
    return CheckoutInTheWay(f"Your uncommitted files are in the way: {', '.join(files)}. Commit or move them.")


def _locked(lock: Path) -> CheckoutInTheWay:
    return CheckoutInTheWay(f"Another git command holds {lock}. If none runs, delete it.")
