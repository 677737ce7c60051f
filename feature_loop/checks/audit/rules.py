"""Audits a change: reads two commits, and applies every rule to the files that differ."""

import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from feature_loop.checks.audit.existing import existing_tests
from feature_loop.checks.audit.files import (
    OPENING,
    conflict_markers,
    files_run,
    gate_scripts,
    protected_paths,
    protection,
    words_of,
)
from feature_loop.checks.audit.findings import Audit, ChangedFile, finding
from feature_loop.checks.audit.languages import language_of
from feature_loop.checks.audit.settings import changed_settings, package_scripts, read_settings, reader_for
from feature_loop.git.pathnames import is_document
from feature_loop.git.repo import Entry, Repo

# These say what the gates run and where the runner looks, so they are read even if they have not changed.
ROOT_FILES = ("package.json", "pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
_RUNNERS = ("pytest", "unittest", "jest", "vitest", "mocha", "--test", "test")
MAX_FILE_BYTES = 2 * 1024 * 1024


def audit(
    repo: Repo,
    old: str,
    new: str,
    *,
    gates: Mapping[str, str],
    setup: str | None,
    protected: Sequence[str],
    features_dir: str,
) -> Audit:
    """Judge the change from `old`, the fork point, to `new`.

    It reads only changed files and a few at the root, so a large repository costs no more.
    """
    changed = repo.changed(old, new)
    before, old_large = _listing(repo, old, [*changed, *ROOT_FILES])
    after, new_large = _listing(repo, new, changed)
    root_files = _texts(repo, before, set(ROOT_FILES) - old_large)
    rules = Rules(root_files, gates=gates, setup=setup, protected=protected, features_dir=features_dir)

    marked = repo.paths("diff-tree", "-r", "--name-only", "--no-renames", "--text", f"-G^{OPENING}", old, new, "--")
    needed = {*filter(rules.reads, changed), *marked}
    large = needed & (old_large | new_large)
    olds, news = _texts(repo, before, needed - large), _texts(repo, after, needed - large)
    changes = {
        path: ChangedFile(path, before.get(path), after.get(path), olds.get(path), news.get(path)) for path in changed
    }

    old_paths = cache(lambda: set(repo.file_names(old)))
    result = rules.apply(list(changes.values()), old_paths)
    limit = f"is over {MAX_FILE_BYTES // 1024**2} MiB, so the audit could not read it"
    unread = [finding("too-large", path, f"{path} {limit}.", changes[path].fingerprint()) for path in sorted(large)]
    return Audit((*result.findings, *unread), result.notes)


class Rules:
    """The audit's rules, set up for one project's gates and settings."""

    def __init__(
        self,
        root_files: Mapping[str, str],
        *,
        gates: Mapping[str, str],
        setup: str | None,
        protected: Sequence[str],
        features_dir: str,
    ) -> None:
        self._protected = protected
        self._features_dir = features_dir

        settings = {}
        for path, text in root_files.items():
            settings.update(read_settings(path, text))
        scripts = package_scripts(root_files.get("package.json"))
        self._callers = dict.fromkeys(files_run(setup or "", scripts), "`setup`")
        for name, command in gates.items():
            self._callers |= dict.fromkeys(files_run(command, scripts), f"the gate `{name}`")
        self._searched = _searched([*gates.values(), scripts.get("test", "")], settings)

    def reads(self, path: str) -> bool:
        """Whether a rule needs the text of this file, if it has changed."""
        needed = language_of(path) or reader_for(path) or path in self._callers or protection(path, self._protected)
        return bool(needed) and not is_document(path, self._features_dir)

    def apply(self, changes: Sequence[ChangedFile], old_paths: Callable[[], Collection[str]]) -> Audit:
        """Apply every rule. `old_paths` lists the old commit's files, and is called only if a rule needs them."""
        # Every feature writes documents, and no gate depends on them.
        code = [change for change in changes if not is_document(change.path, self._features_dir)]
        tests = existing_tests(code, self._searched)
        findings = (
            *tests.findings,
            *changed_settings(code, old_paths),
            *gate_scripts(code, self._callers),
            *protected_paths(code, self._protected),
            *conflict_markers(changes),
        )
        return Audit(tuple(dict.fromkeys(findings)), tests.notes)


def _searched(commands: Sequence[str], settings: Mapping[str, object]) -> set[str]:
    """Return the folders that the runner is told to search, by its arguments or pytest's `testpaths`."""
    lines = [words for command in commands for words in words_of(command)]
    named = [word for words in lines for word in _arguments(words)]
    for name, value in settings.items():
        if name.endswith(".testpaths"):
            named += map(str, value) if isinstance(value, list) else str(value).split()
    paths = [word for word in named if not word.startswith("-")]
    return {posixpath.normpath(path.partition("*")[0].removesuffix("...")) for path in paths}


def _arguments(words: list[str]) -> list[str]:
    """Return the words that follow the name of a test runner."""
    for at, word in enumerate(words):
        if word in _RUNNERS:
            return words[at + 1 :]
    return []


def _listing(repo: Repo, commit: str, paths: Sequence[str]) -> tuple[dict[str, Entry], set[str]]:
    """Return those of these files that the commit has, and which of them are too large to read."""
    files = repo.entries(commit, paths)
    return files, {path for path, entry in files.items() if entry.size > MAX_FILE_BYTES}


def _texts(repo: Repo, files: Mapping[str, Entry], paths: Collection[str]) -> dict[str, str]:
    return repo.texts({path: files[path] for path in sorted(paths) if path in files})
