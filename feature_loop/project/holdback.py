"""The rules for what stays off a branch: secrets, bulk, scratch and copies."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from feature_loop.git import lfs
from feature_loop.git.pathnames import is_under
from feature_loop.git.repo import Entry
from feature_loop.project import secrets
from feature_loop.project.project import Project

LARGEST_FILE = 20 << 20  # bytes
LARGEST_FOLDER = 100 << 20  # bytes of new files, from one call
MOST_FILES = 1000  # new in one folder, from one call
REMOVED = "REMOVED_BY_RALPH"  # stands where a secret was

Kind = Literal["credential", "secret", "unfiltered", "large", "many", "dependencies", "cache", "scratch", "copy"]
REASONS: dict[Kind, str] = {
    "credential": "it holds a credential that ralph passed in, which can never land",
    "secret": "it holds what looks like a private key or an access token",
    "unfiltered": "its filter, which may encrypt it, does not run in a container; only `--sandbox host` can change it",
    "large": f"it is over {LARGEST_FILE >> 20} MB",
    "many": f"it has over {MOST_FILES:,} new files, or over {LARGEST_FOLDER >> 20} MB of them",
    "dependencies": "it is a folder of installed dependencies or build output",
    "cache": "a tool or an editor left it",
    "scratch": "it is a local or scratch file",
    "copy": "it is a copy or a backup",
}

_DEPENDENCIES = {"node_modules", "bower_components", ".venv", "site-packages", ".pnpm-store", ".terraform"}
_DEPENDENCY_MARKS = {"pyvenv.cfg", "CACHEDIR.TAG"}  # a virtual environment or Cargo's output, whatever its name
_CACHES = re.compile(
    r"__pycache__|\.(pytest|mypy|ruff)_cache|\.(tox|nox|hypothesis|ipynb_checkpoints|gradle|next|nuxt|turbo|nyc_output)"
    r"|\.(parcel|sass)-cache|.+\.egg-info"
)
_DROPPINGS = re.compile(r"\.DS_Store|Thumbs\.db|\.coverage|\.eslintcache|.+\.pyc|\..+\.sw[n-p]|.+~|#.+#|\.#.+")
_SCRATCH = re.compile(r"\.env|\.env(\..+)?\.local|nohup\.out|.+\.rej|.+_(BACKUP|BASE|LOCAL|REMOTE)_[0-9]+(\..+)?")
_BACKUP = re.compile(r".+\.(bak|backup|orig)|.+\..+\.old|.+ copy( [0-9]+)?\.\w+")
_HOLDS_SETTINGS = re.compile(r"\..+|.+\.(env|log)|credentials(\.json)?")
_CORE_DUMP = re.compile(r"core(\.[0-9]+)?|.+\.core")
_FIXTURES = re.compile(r"(^|/)(_*fixtures?_*|test[-_]?data)/", re.IGNORECASE)
_TESTS = re.compile(r"(^|/)(_*tests?_*|spec|e2e)/|(^|/)test_[^/]*$|[._](test|spec)\.\w+$", re.IGNORECASE)


class Verdict(NamedTuple):
    """Why a file is held back."""

    place: str  # the file, or the folder that is held back whole
    kind: Kind
    redacted: str | None = None  # its text without the secrets, if the rest of it may go on


def covers(place: str, path: str) -> bool:
    """Whether a file is at or under a place. The place `.` is the files of the top folder."""
    if place == ".":
        return "/" not in path
    return is_under(path, [place])


class Rules:
    """Judges an agent's files. What the upstream has, or the branch has already, is the project's own."""

    def __init__(self, project: Project, upstream: str, tip: str, allowed: Collection[str]) -> None:
        self._project = project
        self._repo = project.repo
        self._lfs = lfs.LfsStore(project.repo)
        self._upstream = upstream
        self._own = (upstream, tip)
        self._allowed = allowed
        self._committed: dict[tuple[str, tuple[str, ...]], bool] = {}

    def by_name(self, new: Mapping[str, Entry], removed: Collection[str], commit: str) -> dict[str, Verdict]:
        """Judge new files by their names, their folders and their number.

        One that has the name of a removed file was moved and edited, so it does not count towards the number.
        """
        paths = [path for path in new if not self._is_allowed(path)]
        folders = self._unwanted_folders(paths, commit)
        verdicts = {}
        for path in paths:
            outermost = next((folder for folder in _folders_of(path) if folder in folders), None)
            if outermost:
                verdicts[path] = Verdict(outermost, folders[outermost])
            elif (kind := _unwanted_file(path)) and not self._is_own(path):
                verdicts[path] = Verdict(path, kind)
        removed_names = Counter(map(posixpath.basename, removed))
        gained = {}
        for path in paths:
            name = posixpath.basename(path)
            if removed_names[name]:
                removed_names[name] -= 1
            elif path not in verdicts:
                gained[path] = new[path]
        return verdicts | self._overfull_folders(gained)

    def by_content(self, path: str, entry: Entry) -> Verdict | None:
        """Judge one version of a file."""
        if self._repo.resolve(f"{self._upstream}:{path}") == entry.oid:  # a merge has brought it
            return None
        in_name, safe_name = self.redact(path, by_shape=False)
        if in_name:
            return Verdict(safe_name, in_name)
        allowed = self._is_allowed(path)
        if self._repo.size(entry.oid) > LARGEST_FILE and not allowed and not self._is_large_already(path):
            return Verdict(path, "large")
        text = self._repo.text(entry.oid)
        binary = _is_binary(text)
        if binary and _CORE_DUMP.fullmatch(posixpath.basename(path)) and not (allowed or self._is_own(path)):
            return Verdict(path, "scratch")

        by_shape = not (allowed or binary or _TESTS.search(path) or _FIXTURES.search(path))
        if oid := lfs.pointed_to(text):
            in_content = self._secret_in_lfs(oid, by_shape)
            return Verdict(path, in_content) if in_content else None
        kind, redacted = self.redact(text, by_shape)
        if by_shape and secrets.is_key_file(text) and not self._is_committed(text, self._own):
            return Verdict(path, kind or "secret")
        if kind is None:
            return None
        is_note = "\n" not in redacted.strip() or _HOLDS_SETTINGS.fullmatch(posixpath.basename(path))
        if binary or (is_note and not allowed and not self._is_own(path)):
            return Verdict(path, kind)
        return Verdict(path, kind, redacted)

    def redact(self, text: str, by_shape: bool = True) -> tuple[Kind | None, str]:
        """Take the secrets out of a text, and say which kind was the worst. One that is committed already stays."""
        kind: Kind | None = None
        for value in self._credentials:
            if value in text and not self._is_committed(value, (self._upstream,)):
                kind, text = "credential", text.replace(value, REMOVED)
        for value in sorted(secrets.recognised(text)) if by_shape else ():
            if not self._is_committed(value, self._own):
                kind, text = kind or "secret", text.replace(value, REMOVED)
        return kind, text

    def _secret_in_lfs(self, oid: str, by_shape: bool) -> Kind | None:
        """Search an LFS object: all of it for credentials, and its first block for other secrets."""
        for block in self._lfs.blocks(oid, LARGEST_FILE):
            text = block.decode(errors="surrogateescape")
            if kind := self.redact(text, by_shape and not _is_binary(text))[0]:
                return kind
            by_shape = False  # the patterns are too slow for gigabytes
        return None

    @cached_property
    def _credentials(self) -> list[str]:
        return sorted(secrets.passed_in(self._project), key=len, reverse=True)

    def _is_allowed(self, path: str) -> bool:
        return any(covers(place, path) for place in self._allowed)

    def _is_own(self, path: str) -> bool:
        return any(self._repo.resolve(f"{commit}:{path}") for commit in self._own)

    def _is_large_already(self, path: str) -> bool:
        """Whether the upstream tracks the path, or a person has put a large file there."""
        upstream, tip = (self._repo.resolve(f"{commit}:{path}") for commit in self._own)
        return bool(upstream or (tip and self._repo.size(tip) > LARGEST_FILE))

    def _is_committed(self, value: str, commits: tuple[str, ...]) -> bool:
        """Whether one file of these commits has every line of a value."""
        if (value, commits) not in self._committed:
            lines = "\n".join(line for line in value.splitlines() if line.strip()).encode(errors="surrogateescape")
            found = self._repo.run("grep", "--quiet", "-F", "--all-match", "-f", "-", *commits, "--", stdin=lines)
            self._committed[value, commits] = found.returncode == 0
        return self._committed[value, commits]

    def _unwanted_folders(self, paths: list[str], commit: str) -> dict[str, Kind]:
        names_in: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            for folder, name in zip(_folders_of(path), path.split("/")[1:], strict=True):
                names_in[folder].add(name)
        unwanted: dict[str, Kind] = {}
        for folder, names in names_in.items():
            kind = self._folder_kind(folder, names, commit)
            if kind and not self._is_own(folder):
                unwanted[folder] = kind
        return unwanted

    def _folder_kind(self, folder: str, names: set[str], commit: str) -> Kind | None:
        name = posixpath.basename(folder)
        if _CACHES.fullmatch(name):
            return "cache"
        if _FIXTURES.search(folder):
            return None
        if name in _DEPENDENCIES or names & _DEPENDENCY_MARKS:
            return "dependencies"
        is_git_directory = names >= {"HEAD", "objects", "config"}
        if is_git_directory or _BACKUP.fullmatch(name) or self._repeats_the_project(folder, names, commit):
            return "copy"
        return None

    def _repeats_the_project(self, folder: str, names: set[str], commit: str) -> bool:
        """Whether a folder has most of the top folder's names, and half of them with the very same contents."""
        if len(names) < 3:
            return False
        top = self._repo.children(self._upstream, "")
        shared = names & top.keys()
        if len(shared) < 3 or 3 * len(shared) < 2 * len(top):
            return False
        same = 0
        for name in shared:
            original = self._repo.resolve(f"{commit}:{name}")
            if original and self._repo.resolve(f"{commit}:{folder}/{name}") in (original, top[name].oid):
                same += 1
        return 2 * same >= len(shared)

    def _overfull_folders(self, new: Mapping[str, Entry]) -> dict[str, Verdict]:
        """Find the innermost folders that gain too much."""
        sizes = {path: self._repo.size(entry.oid) for path, entry in new.items()}
        inside: dict[str, list[str]] = defaultdict(list)
        for path in new:
            if sizes[path] <= LARGEST_FILE:  # a larger one is held back by itself
                for folder in _folders_of(path) or ["."]:
                    inside[folder].append(path)
        verdicts: dict[str, Verdict] = {}
        for folder in sorted(inside, key=lambda folder: -folder.count("/")):
            paths = [path for path in inside[folder] if path not in verdicts]
            if len(paths) > MOST_FILES or sum(sizes[path] for path in paths) > LARGEST_FOLDER:
                verdicts |= dict.fromkeys(paths, Verdict(folder, "many"))
        return verdicts


def _is_binary(text: str) -> bool:
    return "\0" in text[:8000]  # git's own test


def _unwanted_file(path: str) -> Kind | None:
    name = posixpath.basename(path)
    if _DROPPINGS.fullmatch(name):
        return "cache"
    if _FIXTURES.search(path):
        return None
    if _SCRATCH.fullmatch(name):
        return "scratch"
    return "copy" if _BACKUP.fullmatch(name) else None


def _folders_of(path: str) -> list[str]:
    """The folders that a file is in, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]
