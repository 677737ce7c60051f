"""Git on the host. It reads and writes objects and refs, and never scans a directory that an agent can write."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from msgspec import Struct

from feature_loop.errors import GitError, UsageError
from feature_loop.objects import Objects
from feature_loop.trees import FOLDER, SUBMODULE, Entry, Trees

MINIMUM_GIT = (2, 38)  # for `merge-tree --write-tree`
LARGEST_DOCUMENT = 4 << 20  # bytes, of the index or a feature's document
OWNER_FILE = "ralph-owner"  # in a worktree's git directory: the checkout that made it
_SHORT_WALK = 12  # commits; further back, git is quicker
_LAYOUT = ("--show-object-format", "--path-format=absolute", "--git-common-dir")
_UTF_16_MARKS = ("\udcff\udcfe", "\udcfe\udcff")  # as Windows PowerShell writes; it would read as blank

# With husky, a hook written on a feature branch would otherwise run here.
_NO_PROGRAMS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "maintenance.auto=false")
# An id must mean one content: what is remembered, tested and pushed would otherwise differ after a `git replace`.
SAFE_OPTIONS = ("--no-replace-objects", *_NO_PROGRAMS)
_KEPT_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class Merged(Struct, frozen=True):
    tree: str
    conflicts: tuple[str, ...]


class Repo:
    def __init__(self, root: Path) -> None:
        self.root = root
        # Run from a hook or an alias, GIT_DIR and GIT_INDEX_FILE would point every command at the wrong place.
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(_KEPT_VARIABLES)}
        self._env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
        self._git_once = lru_cache(maxsize=64)(self.git)  # for questions about ids, whose answers never change

    @classmethod
    def discover(cls, start: Path) -> "Repo":
        """The user's checkout, from anywhere inside it or inside one of ralph's worktrees."""
        if not shutil.which("git"):
            raise UsageError("git is not installed. Install git 2.38 or newer.")
        here = cls(start)
        version = here.git("version")
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM_GIT:
            raise UsageError(f"ralph needs git 2.38 or newer, and this is {version}. Upgrade git.")
        found = here.run("rev-parse", *_LAYOUT, "--show-toplevel", "--absolute-git-dir")
        if found.returncode:
            reason = " ".join(decode(found.stderr).split())
            if not re.search("not a git repository|must be run in a work tree", reason):
                raise UsageError(f"git cannot open the repository at {start}: {reason}")
            raise UsageError(
                f"{start} is not in a git checkout ({reason}). "
                "Go to your project, or run `git init`; `ralph demo` needs neither."
            )
        *layout, top, git_dir = os.fsdecode(found.stdout).splitlines()
        owner = Path(git_dir, OWNER_FILE)
        repo = cls(Path(os.fsdecode(owner.read_bytes()) if owner.exists() else top))
        repo._layout = layout
        return repo

    def run(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}, seconds: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        # Its own session keeps Ctrl-C from interrupting a write to the user's checkout.
        return subprocess.run(
            ["git", *SAFE_OPTIONS, *args],
            cwd=self.root,
            input=stdin,
            env={**self._env, **env},
            capture_output=True,
            timeout=seconds,
            start_new_session=True,
        )

    def git(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        done = self.run(*args, stdin=stdin, env=env)
        if done.returncode:
            raise GitError(f"`git {args[0]}` failed: {decode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def paths(self, command: str, *args: str) -> list[str]:
        return self.git(command, "-z", *args).split("\0")[:-1]

    @cached_property
    def _layout(self) -> list[str]:
        return self.git("rev-parse", *_LAYOUT).split("\n", 1)

    @property
    def common_dir(self) -> Path:
        return Path(self._layout[1])

    @property
    def object_format(self) -> str:
        return self._layout[0]

    @cached_property
    def global_ignore_file(self) -> Path:
        default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
        return self.root / self.git("config", "--type=path", "--default", str(default), "core.excludesFile")

    @cached_property
    def identity(self) -> dict[str, str]:
        """Variables that make commits the user's, or ralph's where git knows no name."""
        known = re.match(r"(.*) <(.*)>", decode(self.run("var", "GIT_AUTHOR_IDENT").stdout))
        name, email = known.groups() if known else ("ralph", "ralph@localhost")
        roles = ("AUTHOR", "COMMITTER")
        return {f"GIT_{role}_NAME": name for role in roles} | {f"GIT_{role}_EMAIL": email for role in roles}

    @cached_property
    def _objects(self) -> Objects:
        return Objects(["git", *SAFE_OPTIONS], self.root, self._env, self.common_dir / "objects", self.object_format)

    @cached_property
    def trees(self) -> Trees:
        return Trees(self._objects)

    def close(self) -> None:
        """Before a fork, which must not share the reader. Any later use starts another."""
        vars(self).pop("trees", None)
        if objects := vars(self).pop("_objects", None):
            objects.close()

    def resolve(self, name: str) -> str | None:
        return self._objects.resolve(name)

    def _id(self, name: str) -> str:
        return self.resolve(name) or name

    def tip(self, branch: str) -> str | None:
        return self.resolve(f"refs/heads/{branch}")

    def current_branch(self) -> str | None:
        return self.git("branch", "--show-current") or None

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        return (
            self._just_behind(ancestor, commit)
            or not self.run("merge-base", "--is-ancestor", ancestor, commit).returncode
        )

    def merge_base(self, one: str, other: str) -> str:
        one, other = self._id(one), self._id(other)
        return one if self._just_behind(one, other) else self._git_once("merge-base", one, other)

    def _just_behind(self, ancestor: str, commit: str) -> bool:
        """Nearly every ancestor that ralph asks about is a few commits back. False means only that it was not found."""
        walk = [commit]
        for step, current in enumerate(walk):
            if current == ancestor or step == _SHORT_WALK:
                return current == ancestor
            if oid := self.resolve(f"{current}^{{commit}}"):
                header = self._objects.read(oid).partition(b"\nauthor ")[0]
                walk += [parent.decode() for parent in re.findall(rb"\nparent (\w+)", header)]
        return False

    def changed(self, old: str, new: str, *within: str, without: Sequence[str] = ()) -> list[str]:
        """The files that differ: all, or those at or under `within`; but none at or under `without`."""
        paths = sorted(self.trees.differences(self.trees.root(old), self.trees.root(new)))
        return [path for path in paths if (not within or _under(path, within)) and not _under(path, without)]

    def code_changes(self, old: str, new: str, features_dir: str) -> list[str]:
        return self.changed(old, new, without=[features_dir])

    def files(self, commit: str, *paths: str) -> dict[str, Entry]:
        """Everything at or under the paths."""
        tree = self.trees.root(commit)
        if paths and all(entry.mode != FOLDER for path in paths if (entry := self.trees.find(tree, path))):
            return self.entries(tree, (str(PurePosixPath(path)) for path in paths))
        listing = self._git_once("ls-tree", "-z", "-r", "-l", tree, "--", *map(literal, paths))
        lines = (line.split("\t", 1) for line in listing.split("\0")[:-1])
        fields = ((path, *info.split()) for info, path in lines)
        return {path: Entry(mode, oid, int(size) if size.isdigit() else 0) for path, mode, _, oid, size in fields}

    def entries(self, commit: str, paths: Iterable[str]) -> dict[str, Entry]:
        """Those of these paths that are not folders."""
        tree = self.trees.root(commit)
        found = {path: entry for path in paths if (entry := self.trees.find(tree, path)) and entry.mode != FOLDER}
        return {path: self._with_size(entry) for path, entry in found.items()}

    def _with_size(self, entry: Entry) -> Entry:
        """A submodule's commit is in another repository, and a partial clone would try to fetch it."""
        return entry if entry.mode == SUBMODULE else Entry(entry.mode, entry.oid, self._objects.size(entry.oid))

    def texts(self, entries: Mapping[str, Entry]) -> dict[str, str]:
        """The contents of the regular files among these. A link is never followed."""
        regular = {path: entry.oid for path, entry in entries.items() if entry.mode.startswith("100")}
        return {path: self._objects.read(oid).decode(errors="surrogateescape") for path, oid in regular.items()}

    def read(self, commit: str, path: str) -> str | None:
        return self.documents(commit, path).get(path)

    def documents(self, commit: str, *paths: str) -> dict[str, str]:
        """Those of these files that exist. One past the limit is refused unread."""
        entries = self.entries(commit, paths)
        for path, entry in entries.items():
            if entry.size > LARGEST_DOCUMENT:
                raise UsageError(f"{path} is over the limit of {LARGEST_DOCUMENT >> 20} MB for a document. Shorten it.")
        texts = self.texts(entries)
        for path, text in texts.items():
            if text.startswith(_UTF_16_MARKS):
                raise UsageError(f"{path} is UTF-16. Save it as UTF-8, and commit it.")
        return texts

    def store(self, text: str) -> Entry:
        return Entry("100644", self._objects.write("blob", text.encode(errors="surrogateescape")))

    def edit_tree(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        """The tree with these files replaced, or with None removed."""
        return self.trees.edited(self.trees.root(tree), edits)

    def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        flags = [flag for parent in parents for flag in ("-p", parent)]
        return self.git("commit-tree", tree, *flags, stdin=f"{message}\n".encode(errors="replace"), env=self.identity)

    def commit_texts(self, parent: str, texts: Mapping[str, str], message: str) -> str:
        tree = self.edit_tree(parent, {path: self.store(text) for path, text in texts.items()})
        return self.commit(tree, [parent], message)

    def merge(self, ours: str, theirs: str) -> Merged:
        done = self.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
        if done.returncode > 1 or not done.stdout:
            raise GitError(f"`git merge-tree` failed: {decode(done.stderr).strip()}")
        tree, *conflicts = os.fsdecode(done.stdout).split("\0")
        # Some conflicts, such as a folder renamed to two places, belong to no file.
        return Merged(tree, tuple(filter(None, conflicts)) or (("a renamed folder",) if done.returncode else ()))

    def swap_ref(self, ref: str, old: str | None, new: str) -> bool:
        """Move a ref, unless someone else has moved it first."""
        try:
            self.git("update-ref", "--create-reflog", "-m", "ralph", ref, new, old or "", env=self.identity)
        except GitError:
            if self.resolve(ref) == old:
                raise
            return False
        return True

    def exclude(self, patterns: Iterable[str]) -> None:
        """Keep files out of `git status` without touching the user's .gitignore."""
        path = self.common_dir / "info" / "exclude"
        path.parent.mkdir(exist_ok=True)
        present = decode(path.read_bytes()).splitlines() if path.exists() else []
        if missing := [pattern for pattern in patterns if pattern not in present]:
            with path.open("a", encoding="utf-8") as file:
                file.write("\n".join(["", "# ralph", *missing, ""]))


def _under(path: str, places: Sequence[str]) -> bool:
    return any(path == place or path.startswith(f"{place}/") for place in places)


def decode(output: bytes) -> str:
    return output.decode(errors="replace")


def is_text(name: str) -> bool:
    """False for a name with bytes that are not UTF-8, which JSON cannot hold."""
    return name.encode(errors="replace").decode() == name


def literal(path: str) -> str:
    return f":(literal){path}"


def outside(folder: str) -> str:
    return f":(exclude,literal){folder}"


def ignore_pattern(path: str) -> str:
    """A .gitignore line that matches this path alone."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?")
