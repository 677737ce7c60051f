"""A commit's submodules, and the user's own stores of their commits. No checkout of a submodule is ever touched."""

import hashlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from feature_loop.git.repo import SUBMODULE, Repo

_KEPT = "refs/ralph/kept"


@dataclass(frozen=True)
class Submodule:
    """A pointer from a commit to a commit of another repository."""

    path: str  # from the top of the outermost checkout
    commit: str
    url: str
    store: Repo  # the user's; if they have none, one of ralph's, which need not exist yet
    is_users: bool  # whether that store is the user's

    @property
    def is_stored(self) -> bool:
        return _is_git_dir(self.store.root) and self.store.resolve(f"{self.commit}^{{commit}}") is not None

    @property
    def is_published(self) -> bool:
        """Whether others can fetch the commit, as far as the store's remote branches and tags tell."""
        if not self.is_stored:
            return False
        return bool(self.store.git("for-each-ref", "--count=1", "--contains", self.commit, "refs/remotes", "refs/tags"))

    def create_store(self, repo: Repo) -> None:
        """Make ralph's own store, unless there is a store already."""
        if not _is_git_dir(self.store.root):
            object_format = "sha1" if len(self.commit) == 40 else "sha256"
            repo.git("init", "--bare", "--template=", f"--object-format={object_format}", str(self.store.root))
            self.store.git("remote", "add", "--", "origin", self.url)

    def keep(self) -> None:
        """Put the commit under a ref in its store, in place of the refs that it makes needless."""
        if self.store.resolve(f"{_KEPT}/{self.commit}") or self.is_published:
            return
        needless = self.store.git("for-each-ref", "--format=delete %(refname)", "--merged", self.commit, _KEPT)
        self.store.update_refs(f"update {_KEPT}/{self.commit} {self.commit}", *needless.splitlines())


def listed(repo: Repo, commit: str) -> list[Submodule]:
    """The submodules of a commit or tree, each followed by its own as far as they are stored."""
    return list(_listed(repo, commit, repo, ""))


def changed(repo: Repo, old: str, new: str) -> list[Submodule]:
    """The submodules of `new` at a commit that `old` points to nowhere."""
    found = listed(repo, new)
    known = {submodule.commit for submodule in listed(repo, old)} if found else set()
    return [submodule for submodule in found if submodule.commit not in known]


def missing_advice(repo: Repo, commit: str) -> str | None:
    """Say which of a commit's submodules no checkout can be given. None if all can."""
    missing = [submodule.path for submodule in listed(repo, commit) if not submodule.is_stored]
    if not missing:
        return None
    return (
        f"These submodules will be empty, since you lack their commits: {', '.join(missing)}. "
        "To fill them, run `git submodule update --init --recursive`."
    )


def unpublished_advice(repo: Repo, old: str, new: str, branch: str) -> str | None:
    """Say what a person must push before others can fetch all that `new` points to. None if there is nothing."""
    advice = []
    for submodule in reversed(changed(repo, old, new)):
        if submodule.is_published:
            continue
        advice.append(f"The submodule {submodule.path} is at {submodule.commit[:8]}, which others cannot fetch.")
        if submodule.is_stored:
            git = f"git -C {shlex.quote(str(submodule.store.root))}"
            refspec = shlex.quote(f"{submodule.commit}:refs/heads/{branch}")
            if not submodule.is_users:  # so the agent may have chosen the remote
                advice.append(f"Its remote is {submodule.url}.")
            advice.append(f"Nothing in it is held back: check it for secrets, and run `{git} push origin {refspec}`.")
            advice.append(f"If its remote has it already, run `{git} fetch origin`.")
        else:
            advice.append(f"Fetch it into your own copy of the submodule, or correct the pointer on {branch}.")
    return " ".join(advice) or None


def _listed(repo: Repo, commit: str, top: Repo, prefix: str) -> Iterator[Submodule]:
    settings = _settings(repo, commit)
    paths = {name: values["path"] for name, values in settings.items() if "path" in values}
    if not paths:
        return
    entries = repo.entries(commit, paths.values())
    for name, path in paths.items():
        entry = entries.get(path)
        # An agent may have written these.
        if entry is None or entry.mode != SUBMODULE or not _stays_inside(name) or not _stays_inside(path):
            continue
        users = _users_store(repo, name, path, top.root / prefix)
        digest = hashlib.sha256(os.fsencode(prefix + name)).hexdigest()[:16]
        store = Repo(users or top.common_dir / "ralph" / "submodules" / digest)
        submodule = Submodule(prefix + path, entry.oid, settings[name].get("url", ""), store, users is not None)
        yield submodule
        if submodule.is_stored:
            yield from _listed(store, entry.oid, top, f"{submodule.path}/")


def _settings(repo: Repo, commit: str) -> dict[str, dict[str, str]]:
    """Read a commit's .gitmodules, by each submodule's name."""
    blob = repo.resolve(f"{commit}:.gitmodules")
    if blob is None:
        return {}
    listing = repo.run("config", "--no-includes", "--blob", blob, "-z", "--get-regexp", r"^submodule\.").stdout
    settings: dict[str, dict[str, str]] = {}
    for item in os.fsdecode(listing).split("\0")[:-1]:
        key, _, value = item.partition("\n")
        name, _, setting = key.removeprefix("submodule.").rpartition(".")
        settings.setdefault(name, {})[setting] = value
    return settings


def _users_store(repo: Repo, name: str, path: str, checkout: Path) -> Path | None:
    """The git directory that holds a submodule's commits, if the user has one."""
    places = [Path(repo.git("rev-parse", "--absolute-git-dir"), "modules", name), repo.common_dir / "modules" / name]
    embedded = checkout / path / ".git"
    if embedded.is_dir() and path in repo.entries("HEAD", [path]):  # and not just any repository in the checkout
        places.insert(0, embedded)
    return next(filter(_is_git_dir, places), None)


def _is_git_dir(path: Path) -> bool:
    return (path / "HEAD").is_file() and (path / "objects").is_dir()


def _stays_inside(path: str) -> bool:
    return "\n" not in path and not {"", ".", ".."} & set(path.split("/"))
