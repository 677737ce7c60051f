"""Works out what is compared with what. The commit under judgement has no say in that."""

import shlex
from contextlib import suppress
from dataclasses import dataclass

from feature_loop.bounded_yaml import BadYaml, NotText, load_yaml
from feature_loop.config import CONFIG_FILE
from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo, decode
from feature_loop.text import one_line

_USUAL_BASES = ("main", "master", "trunk", "develop")
_FULL_HISTORY = "In GitHub Actions, give actions/checkout `fetch-depth: 0`."


@dataclass(frozen=True)
class Subject:
    """A change: from where `commit` left the base, to `commit`."""

    name: str
    commit: str
    base: str
    base_commit: str  # which the settings come from
    fork: str
    notes: list[str]


def find_subject(repo: Repo, ref: str, base: str | None) -> Subject:
    """Resolve the names, or raise UsageError with the cure."""
    commit = _commit(repo, ref)
    if commit is None:
        if not repo.resolve("HEAD"):
            raise UsageError("This repository has no commits yet, so there is nothing to check.")
        raise _unknown(repo, ref)
    name = (repo.current_branch() or ref) if ref == "HEAD" else ref
    notes = []
    if base is None:
        branch = _base_branch(repo, commit, name)
        base, tip = _nearest_copy(repo, branch, commit)
        claimed = _base_key(repo.read(commit, CONFIG_FILE))
        if claimed not in (None, branch, name):
            flag = shlex.join(["--base", claimed])
            notes.append(f"The {CONFIG_FILE} of {name} names another base. If that is right, pass `{flag}`.")
    else:
        base, tip = _given_base(repo, base)

    fork = repo.merge_base_if_any(tip, commit)
    if fork is None and _is_shallow(repo):
        raise UsageError(
            f"This clone is shallow, and does not reach back to where {name} left {base}. "
            f"Run `git fetch --unshallow`. {_FULL_HISTORY}"
        )
    if fork is None:
        raise UsageError(f"{name} and {base} have no history in common. Name another base with --base.")
    unsaved = commit == repo.resolve("HEAD") and _has_uncommitted_changes(repo)
    if not repo.changed(fork, commit):
        why = f"{name} changes nothing since it left {base}"
        if fork == commit:
            why = f"{name} is the base" if name == base else f"{base} has all of {name}'s commits"
        last = shlex.join(["ralph", "check", ref, "--base", f"{ref}~"])
        cure = "Uncommitted changes are not judged: commit them on a branch. " if unsaved else ""
        raise UsageError(f"Nothing to compare: {why}. {cure}For its last commit alone, run: {last}")
    if unsaved:
        notes.append("Your uncommitted changes were not judged.")
    return Subject(name, commit, base, tip, fork, notes)


def is_uncommitted(repo: Repo, path: str) -> bool:
    """Whether a file is in the checkout, and no commit put it there. On a Mac, any spelling of its name could."""
    if not (repo.root / path).is_file():
        return False
    tracked = repo.file_names("HEAD") if repo.resolve("HEAD") else []
    # A link or a submodule on the way to it counts too.
    return not any(f"{path}/".casefold().startswith(f"{name}/".casefold()) for name in tracked)


def _commit(repo: Repo, name: str) -> str | None:
    if name.startswith("-"):
        raise UsageError(f"`{one_line(name)}` looks like an option, and no branch or commit. See `ralph check --help`.")
    return repo.resolve(f"{name}^{{commit}}") if name.isprintable() and name.strip() else None


def _unknown(repo: Repo, name: str) -> UsageError:
    cure = "Check the name, or fetch it."
    if ".." in name:
        cure = "Give a range as `ralph check NEW --base OLD`."
    elif _commit(repo, f"origin/{name}"):
        cure = f"Did you mean origin/{name}?"
    elif _is_shallow(repo):
        cure = _fetch_everything()
    return UsageError(f"There is no branch or commit `{one_line(name)}` here. {cure}")


def _fetch_everything() -> str:
    fetch = "git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'"
    return f"This clone is shallow. Run `{fetch}`. {_FULL_HISTORY}"


def _given_base(repo: Repo, base: str) -> tuple[str, str]:
    for name in (base, f"origin/{base}"):  # a clone for CI has only the second
        if tip := _commit(repo, name):
            return name, tip
    raise _unknown(repo, base)


def _base_branch(repo: Repo, commit: str, name: str) -> str:
    """Name the base: as the user's own settings do, or the default branch's; or else it is the default branch."""
    current = repo.current_branch()
    is_elsewhere = current is not None and not repo.is_ancestor(commit, "HEAD")
    if is_uncommitted(repo, CONFIG_FILE):
        own = _base_key((repo.root / CONFIG_FILE).read_text("utf-8", errors="replace"))
        if own and own != name:  # `ralph init`, run on the branch itself, may have written that
            return own
    elif current and is_elsewhere and _base_key(repo.read("HEAD", CONFIG_FILE)) == current:
        return current

    head = decode(repo.run("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD").stdout).strip()
    default = head.removeprefix("refs/remotes/origin/")
    # In a clone of a checkout, origin's default is whatever was checked out there.
    candidates = [*_USUAL_BASES, default] if default == name and name not in _USUAL_BASES else [default, *_USUAL_BASES]
    for branch in candidates:
        if branch and _copies(repo, branch) and not (branch == name and _is_shallow(repo)):
            _, tip = _nearest_copy(repo, branch, commit)
            return _base_key(repo.read(tip, CONFIG_FILE)) or branch
    if current and is_elsewhere:
        return current
    cure = _fetch_everything() if _is_shallow(repo) else "Name it with --base."
    raise UsageError(f"ralph cannot tell which branch {name} is to be compared with. {cure}")


def _base_key(settings: str | None) -> str | None:
    """Read `base` from the text of a ralph.yaml. Its mistakes are reported where all of it is read."""
    with suppress(BadYaml, NotText):
        document = load_yaml((settings or "").encode(errors="replace"))
        if isinstance(document, dict) and isinstance(document.get("base"), str):
            return str(document["base"])
    return None


def _copies(repo: Repo, branch: str) -> dict[str, str]:
    """The commits of the local branch and of origin's, by name, as far as they exist."""
    refs = {branch: f"refs/heads/{branch}", f"origin/{branch}": f"refs/remotes/origin/{branch}"}
    tips = {name: _commit(repo, ref) for name, ref in refs.items()}
    return {name: tip for name, tip in tips.items() if tip}


def _nearest_copy(repo: Repo, branch: str, commit: str) -> tuple[str, str]:
    """Choose between a branch and origin's copy of it, so that the change takes in nobody else's commits."""
    copies = list(_copies(repo, branch).items())
    if not copies:
        raise _unknown(repo, branch)
    local, remote = copies[0], copies[-1]
    local_fork = repo.merge_base_if_any(local[1], commit)
    remote_fork = repo.merge_base_if_any(remote[1], commit)
    if local_fork == remote_fork:
        is_behind = local[1] != remote[1] and repo.is_ancestor(local[1], remote[1])
        return remote if is_behind else local
    if local_fork is None or local_fork == commit:  # on the base itself, the change is what is not pushed yet
        return remote
    return remote if remote_fork and repo.is_ancestor(local_fork, remote_fork) else local


def _is_shallow(repo: Repo) -> bool:
    return repo.git("rev-parse", "--is-shallow-repository") == "true"


def _has_uncommitted_changes(repo: Repo) -> bool:
    # Without the variable, git would refresh the user's index.
    return bool(repo.git("status", "--porcelain", "--untracked-files=normal", env={"GIT_OPTIONAL_LOCKS": "0"}))
