"""Reads and writes a repository's objects and refs. It never scans a directory that an agent can write."""

import os
import re
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from msgspec import Struct

from feature_loop.errors import GitError, UsageError
from feature_loop.git.client import GitClient
from feature_loop.git.pathnames import as_listed, is_document, is_under, literal, parts_of

FOLDER, LINK, SUBMODULE = "40000", "120000", "160000"  # modes, as a tree stores them
MINIMUM_GIT = (2, 38)  # for `merge-tree --write-tree`
LARGEST_DOCUMENT = 4 << 20  # bytes, of the index or a feature's document
OWNER_FILE = "ralph-owner"  # in a worktree's git directory: the checkout that made it
PRIVATE_GIT_DIR = "ralph-git"  # there too: the git directory that a worktree on the host really uses
_PATHS_PER_COMMAND = 200  # a command line has a limit
_LAYOUT = ("--show-object-format", "--path-format=absolute", "--git-common-dir")
_UTF_16_MARKS = ("\udcff\udcfe", "\udcfe\udcff")  # as Windows PowerShell writes; it would read as blank

# The user's settings for their checkout must not change which paths a temporary index holds, or leave files behind.
_OFF_IN_TEMPORARY_INDEX = (
    "core.sparseCheckout",
    "core.splitIndex",
    "core.ignoreCase",
    "core.protectNTFS",
    "core.protectHFS",
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, link, folder or submodule in a tree."""

    mode: str
    oid: str
    size: int = field(default=0, compare=False)


class Merged(Struct, frozen=True):
    """The tree that a merge gives, and the paths that conflict in it."""

    tree: str
    conflicts: tuple[str, ...]


class Repo:
    """A git repository, seen from one of its checkouts."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._client = GitClient(root)
        self._git_once = lru_cache(maxsize=64)(self.git)  # for questions about ids, whose answers never change
        self._descends_once = lru_cache(maxsize=256)(self._descends)
        weakref.finalize(self, self._client.close)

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
        owner = Path(git_dir.removesuffix(f"/{PRIVATE_GIT_DIR}"), OWNER_FILE)
        if owner.exists():
            return cls(Path(os.fsdecode(owner.read_bytes())))
        repo = cls(Path(top))
        repo._layout = layout
        return repo

    def run(
        self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}, seconds: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a git command, whatever its exit code."""
        return self._client.run(args, stdin, env, seconds)

    def git(self, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        """Run a git command and return its output. Raise `GitError` if it fails."""
        done = self.run(*args, stdin=stdin, env=env)
        if done.returncode:
            raise _failure(args[0], done)
        return os.fsdecode(done.stdout).removesuffix("\n")

    def paths(self, command: str, *args: str) -> list[str]:
        """Run a git command that lists paths, and return them."""
        return self.git(command, "-z", *args).split("\0")[:-1]

    @cached_property
    def _layout(self) -> list[str]:
        return self.git("rev-parse", *_LAYOUT).split("\n", 1)

    @property
    def common_dir(self) -> Path:
        """The git directory that all the checkouts share."""
        return Path(self._layout[1])

    @property
    def object_format(self) -> str:
        """The hash that names objects: `sha1` or `sha256`."""
        return self._layout[0]

    @cached_property
    def global_ignore_file(self) -> Path:
        """The user's own ignore file, which need not exist."""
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
    def signs(self) -> bool:
        """Whether the user's git signs its commits, and `ralph.gpgsign` does not let ralph off."""

        def is_on(name: str, default: str) -> bool:
            return self.git("config", "--type=bool", "--default", default, name) == "true"

        return is_on("commit.gpgsign", "false") and is_on("ralph.gpgsign", "true")

    def close(self) -> None:
        """End the processes that read objects. Any later use starts them again."""
        self._client.close()

    def resolve(self, name: str) -> str | None:
        """The id of the object with this name, such as `main` or `main:docs`, or None if there is none."""
        header = self._client.header(name)
        return header.oid if header else None

    def _tree_id(self, name: str) -> str:
        if tree := self.resolve(f"{name}^{{tree}}"):
            return tree
        raise GitError(f"`{name}` is not in this repository. Check it with `git fsck`.")

    def tip(self, branch: str) -> str | None:
        """The commit that a branch is at, or None if there is no such branch."""
        return self.resolve(f"refs/heads/{branch}")

    def was_pruned(self, commit: str) -> bool:
        """Whether `git gc --prune=now` has taken a commit that no ref held yet."""
        if self.run("cat-file", "-e", commit).returncode == 0:
            return False
        self.reread()
        return True

    def reread(self) -> None:
        """Forget objects that have been pruned. A reader goes on seeing a pack that it has open."""
        self._client.restart()

    def current_branch(self) -> str | None:
        """The branch that is checked out, or None if HEAD is detached."""
        return self.git("branch", "--show-current") or None

    def is_ancestor(self, ancestor: str, commit: str) -> bool:
        """Whether `commit` is `ancestor` or descends from it. False if either is pruned, or not fetched yet."""
        older, newer = self.resolve(f"{ancestor}^{{commit}}"), self.resolve(f"{commit}^{{commit}}")
        if older is None or newer is None:
            return False
        return older == newer or self._descends_once(older, newer)

    def _descends(self, older: str, newer: str) -> bool:
        done = self.run("merge-base", "--is-ancestor", older, newer)
        # Some versions of git also exit with 1 when they cannot read a commit on the way.
        if done.returncode == 1 and b"error:" not in done.stderr:
            return False
        if done.returncode:
            raise _failure("merge-base", done)
        return True

    def merge_base(self, one: str, other: str) -> str:
        """The newest commit that both have in their history."""
        return self._git_once("merge-base", self.resolve(one) or one, self.resolve(other) or other)

    def merge_base_if_any(self, one: str, other: str) -> str | None:
        """The same, or None if they have no history in common."""
        return decode(self.run("merge-base", one, other).stdout).strip() or None

    def fork_in_reflog(self, ref: str, commit: str) -> str | None:
        """The newest commit in this one's history that the ref has ever been at, as far as its reflog tells."""
        return decode(self.run("merge-base", "--fork-point", ref, commit).stdout).strip() or None

    def changed(self, old: str, new: str, *within: str, without: Sequence[str] = ()) -> list[str]:
        """The files that differ: all, or those at or under `within`; but none at or under `without`."""
        old, new = self._tree_id(old), self._tree_id(new)
        if old == new:
            return []
        flags = ("-z", "-r", "--name-only", "--no-renames", "--ignore-submodules=none")
        paths = self._git_once("diff-tree", *flags, old, new, "--").split("\0")[:-1]
        if within:
            paths = [path for path in paths if is_under(path, within)]
        return sorted(path for path in paths if not is_under(path, without))

    def code_changes(self, old: str, new: str, features_dir: str) -> list[str]:
        """The files that differ, apart from the documents in the features folder."""
        return [path for path in self.changed(old, new) if not is_document(path, features_dir)]

    def code_among_documents(self, commit: str, features_dir: str) -> dict[str, Entry]:
        """The files in the features folder that are not documents, without sizes."""
        folder = self.resolve(f"{commit}:{features_dir}/")
        if not folder:
            return {}
        files = {f"{features_dir}/{name}": entry for name, entry in self._list_tree("-r", folder).items()}
        return {path: entry for path, entry in files.items() if not is_document(path, features_dir)}

    def files(self, commit: str, *paths: str) -> dict[str, Entry]:
        """Everything but folders at or under the paths, or in the whole commit if none is given."""
        return self._list_paths(commit, paths or ["."], "-r")

    def entries(self, commit: str, paths: Iterable[str]) -> dict[str, Entry]:
        """Those of these paths that exist and are not folders."""
        tidied = {path: as_listed(path) for path in paths}
        found = self._list_paths(commit, tidied)
        return {path: found[name] for path, name in tidied.items() if name in found and found[name].mode != FOLDER}

    def entry(self, commit: str, path: str) -> Entry | None:
        """What is at one path, unless that is a folder."""
        return self.entries(commit, [path]).get(path)

    def file_names(self, commit: str) -> list[str]:
        """The paths of all the files. For their sizes, as `files` gives, a partial clone would fetch each."""
        return self.paths("ls-tree", "-r", "--name-only", commit)

    def children(self, commit: str, folder: str) -> dict[str, Entry]:
        """What is directly in a folder, by name, in git's order and without sizes. Empty if it is not a folder."""
        listing = self._list_tree(self._tree_id(commit))
        for name in parts_of(folder):
            if name not in listing or listing[name].mode != FOLDER:
                return {}
            listing = self._list_tree(listing[name].oid)
        return listing

    def _list_paths(self, commit: str, paths: Iterable[str], *flags: str) -> dict[str, Entry]:
        tree = self._tree_id(commit)
        pathspecs = [literal(as_listed(path)) for path in paths if ".." not in parts_of(path)]
        found: dict[str, Entry] = {}
        for start in range(0, len(pathspecs), _PATHS_PER_COMMAND):
            found |= self._list_tree("--long", *flags, tree, "--", *pathspecs[start : start + _PATHS_PER_COMMAND])
        return found

    def _list_tree(self, *args: str) -> dict[str, Entry]:
        """Run `git ls-tree` on a tree's id. It never looks for a submodule's commit, which is in another repository."""
        found = {}
        for line in self._git_once("ls-tree", "-z", "--full-tree", *args).split("\0")[:-1]:
            details, path = line.split("\t", 1)
            mode, _, oid, *rest = details.split()
            size = int(rest[0]) if rest and rest[0].isdigit() else 0
            found[path] = Entry(mode.lstrip("0"), oid, size)
        return found

    def texts(self, entries: Mapping[str, Entry]) -> dict[str, str]:
        """The contents of the regular files among these. A link is never followed."""
        return {path: self.text(entry.oid) for path, entry in entries.items() if entry.mode.startswith("100")}

    def size(self, oid: str) -> int:
        """The size of an object in bytes, or 0 if it is missing."""
        header = self._client.header(oid)
        return header.size if header else 0

    def text(self, oid: str) -> str:
        """The contents of an object. Bytes that are not UTF-8 survive a `store`."""
        contents = self._client.contents(oid)
        if contents is None:
            raise GitError(f"The object {oid} is missing. Check the repository with `git fsck`.")
        return contents.decode(errors="surrogateescape")

    def read(self, commit: str, path: str) -> str | None:
        """The text of one document, or None if it does not exist."""
        return self.documents(commit, path).get(path)

    def documents(self, commit: str, *paths: str) -> dict[str, str]:
        """The texts of those of these that are regular files. One past the limit is refused unread."""
        tree = self._tree_id(commit)
        entries = {path: entry for path in paths if (entry := self._document_entry(tree, path))}
        for path, entry in entries.items():
            if entry.size > LARGEST_DOCUMENT:
                raise UsageError(f"{path} is over the limit of {LARGEST_DOCUMENT >> 20} MB for a document. Shorten it.")
        texts = self.texts(entries)
        for path, text in texts.items():
            if text.startswith(_UTF_16_MARKS):
                raise UsageError(f"{path} is UTF-16. Save it as UTF-8, and commit it.")
        return texts

    def _document_entry(self, tree: str, path: str) -> Entry | None:
        """Look up a file through the reader if it can, since a backlog has hundreds. Its executable bit is lost."""
        parts = parts_of(path)
        if not parts or ".." in parts:
            return None
        if "\n" not in path and "\r" not in path:  # the reader takes a line at a time
            folder = "".join(f"{part}/" for part in parts[:-1])
            siblings = self._client.contents(f"{tree}:{folder}") or b""
            name = os.fsencode(f" {parts[-1]}\0")
            if name not in siblings:
                return None
            # The reader gives no modes: it takes a link for a file, and would fetch a submodule's commit.
            if LINK.encode() + name not in siblings and SUBMODULE.encode() + name not in siblings:
                header = self._client.header(f"{tree}:{folder}{parts[-1]}")
                if header and header.kind == "blob":
                    return Entry("100644", header.oid, header.size)
        return self.entry(tree, path)

    def store(self, text: str) -> Entry:
        """Write a text as a blob, and return a regular file that holds it."""
        contents = text.encode(errors="surrogateescape")
        return Entry("100644", self.git("hash-object", "-w", "--no-filters", "--stdin", stdin=contents))

    def edit_tree(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        """Write the tree with these files replaced, or with None removed, and return its id."""
        tree = self._tree_id(tree)
        if not edits:
            return tree
        removal = Entry("0", "0" * len(tree))
        lines = []
        for path in sorted(edits):
            # git would skip such a path, and report success.
            if any(part in ("", ".", "..", ".git") for part in path.lower().split("/")):
                raise GitError(f"`{path}` cannot be a path in a commit.")
            entry = edits[path] or removal
            lines.append(f"{entry.mode} {entry.oid}\t{path}\0")
        with self._temporary_index(tree) as env:
            self.git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)), env=env)
            return self.git("write-tree", "--missing-ok", env=env)  # a partial clone would fetch every file

    def with_files_of(self, tree: str, source: str, paths: Collection[str]) -> str:
        """Write the tree with these files as `source` has them, or without those that it lacks, and return its id."""
        files = self.entries(source, paths)
        return self.edit_tree(tree, {path: files.get(path) for path in paths})

    def filters(self, commit: str, paths: Iterable[str]) -> dict[str, str]:
        """The `filter` attribute of each path, by the rules that this commit has. The paths need not be in it."""
        names = os.fsencode("".join(f"{path}\0" for path in paths))
        with self._temporary_index(commit) as env:  # `check-attr --source` needs git 2.40
            fields = self.git("check-attr", "--cached", "-z", "--stdin", "filter", stdin=names, env=env).split("\0")
        return dict(zip(fields[:-1:3], fields[2::3], strict=True))

    def export(self, commit: str, folder: Path) -> None:
        """Write a commit's files into a folder that is no checkout. LFS files stay pointers."""
        with self._temporary_index(commit) as env:
            self.git("checkout-index", "--all", f"--prefix={folder}/", env=env | {"GIT_LFS_SKIP_SMUDGE": "1"})

    @contextmanager
    def _temporary_index(self, tree: str) -> Iterator[dict[str, str]]:
        """Read a tree into an index of its own, and give the variables that make git use that."""
        with tempfile.TemporaryDirectory(prefix="ralph-index-") as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index", **_switched_off(_OFF_IN_TEMPORARY_INDEX)}
            self.git("read-tree", tree, env=env)
            yield env

    def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        """Write a commit, unsigned, and return its id. No ref moves."""
        flags = [flag for parent in parents for flag in ("-p", parent)]
        return self.git("commit-tree", tree, *flags, stdin=f"{message}\n".encode(errors="replace"), env=self.identity)

    def commit_texts(self, parent: str, texts: Mapping[str, str], message: str) -> str:
        """Write a commit that gives these files these texts, and return its id. No ref moves."""
        tree = self.edit_tree(parent, {path: self.store(text) for path, text in texts.items()})
        return self.commit(tree, [parent], message)

    def merge(self, ours: str, theirs: str, since: str | None = None) -> Merged:
        """Merge two commits into a tree, without touching a checkout.

        With `since`, each side's changes are counted from that commit, even if its history no longer has it.
        """
        if since:
            ours, theirs = self._descending_from(since, ours), self._descending_from(since, theirs)
        done = self.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
        if done.returncode > 1 or not done.stdout:
            raise _failure("merge-tree", done)
        tree, *paths = os.fsdecode(done.stdout).split("\0")
        conflicts = tuple(path for path in paths if path)
        if done.returncode and not conflicts:  # such as a folder renamed to two places, which belongs to no file
            conflicts = ("a renamed folder",)
        return Merged(tree, conflicts)

    def _descending_from(self, ancestor: str, commit: str) -> str:
        """The commit, or a stand-in with its tree and this ancestor. `merge-tree --merge-base` needs git 2.40."""
        if self.is_ancestor(ancestor, commit):
            return commit
        return self.commit(self._tree_id(commit), [ancestor], "A stand-in, for a merge")

    def swap_ref(self, ref: str, old: str | None, new: str, reason: str = "ralph") -> bool:
        """Move a ref from `old` to `new`. False if someone else has moved it first."""
        try:
            self.git("update-ref", "--create-reflog", "-m", reason, ref, new, old or "", env=self.identity)
        except GitError:
            if self.resolve(ref) == old:
                raise
            return False
        return True

    def update_refs(self, *commands: str) -> None:
        """Carry out commands of `git update-ref --stdin`: all of them, or none."""
        self.git("update-ref", "--stdin", stdin="".join(f"{command}\n" for command in commands).encode())

    def exclude(self, patterns: Iterable[str]) -> None:
        """Keep files out of `git status` without touching the user's .gitignore."""
        path = self.common_dir / "info" / "exclude"
        path.parent.mkdir(exist_ok=True)
        present = decode(path.read_bytes()).splitlines() if path.exists() else []
        if missing := [pattern for pattern in patterns if pattern not in present]:
            with path.open("a", encoding="utf-8") as file:
                file.write("\n".join(["", "# ralph", *missing, ""]))


def _failure(command: str, done: subprocess.CompletedProcess[bytes]) -> GitError:
    return GitError(f"`git {command}` failed: {decode(done.stderr).strip()}")


def _switched_off(settings: Sequence[str]) -> dict[str, str]:
    """The variables that set these of git's settings to false."""
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, setting in enumerate(settings):
        env[f"GIT_CONFIG_KEY_{number}"] = setting
        env[f"GIT_CONFIG_VALUE_{number}"] = "false"
    return env


def decode(output: bytes) -> str:
    """A program's output as text for people."""
    return output.decode(errors="replace")
