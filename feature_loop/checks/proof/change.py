"""Sorts a change's files into tests, what runs them, and the product; and mixes its two sides."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from feature_loop.checks.audit.findings import legible
from feature_loop.checks.audit.languages import read_suite
from feature_loop.checks.audit.languages.base import Case
from feature_loop.checks.audit.rules import MAX_FILE_BYTES
from feature_loop.checks.audit.settings import read_settings, reader_for
from feature_loop.checks.proof.harness import runner_scripts, with_settings_of
from feature_loop.checks.syntax import has_inline_tests, role_of, same_behaviour, with_tests_of
from feature_loop.git.repo import Entry
from feature_loop.project.project import Project
from feature_loop.store.proof import FindingKind, ProofFinding

_PROSE = re.compile(
    r"\.(?:md|markdown|rst|adoc)$|(?:^|/)(?:CHANGE|HISTORY|NEWS|README|LICEN[CS]E|AUTHORS)\w*(?:\.txt)?$"
)
_DEPENDENCIES = re.compile(
    r"(?:\.lock|\.lockb|-lock\.json|-lock\.yaml|(?:^|/)(?:go\.(?:mod|sum)|(?:requirements|constraints)[^/]*\.txt))$"
)
_MIGRATES = re.compile(r"migrat|alembic|\bdb upgrade\b")
_MIGRATION = re.compile(r"(?:^|/)(?:migrations|db/migrate|alembic/versions)/")


class Change:
    """The files that differ between `old` and `new`, apart from the features' documents."""

    def __init__(self, project: Project, old: str, new: str) -> None:
        self.old, self.new = old, new
        self._project = project
        self._repo = project.repo
        self.paths = self._repo.code_changes(old, new, project.config.features_dir)
        self.before = self._repo.entries(old, self.paths)
        self.after = self._repo.entries(new, self.paths)

    def old_text(self, path: str) -> str:
        return self._text(self.before.get(path))

    def new_text(self, path: str) -> str:
        return self._text(self.after.get(path))

    def _text(self, entry: Entry | None) -> str:
        is_readable = entry and entry.mode.startswith("100") and entry.size <= MAX_FILE_BYTES
        return self._repo.text(entry.oid) if entry and is_readable else ""

    @cached_property
    def tests(self) -> list[str]:
        return [path for path in self.paths if role_of(path) == "test"]

    @cached_property
    def support(self) -> list[str]:
        return [path for path in self.paths if role_of(path) == "support"]

    def written_tests(self, path: str) -> list[Case]:
        """The tests that the change adds to a file, or alters."""
        old, new = read_suite(path, self.old_text(path)), read_suite(path, self.new_text(path))
        if new.code and not new.cases:  # a plain script, which is one test
            return [Case(path, (), path, (), new.code, frozenset())]
        known = {(case.name, case.head, case.body) for case in old.cases}
        return [case for case in new.cases if (case.name, case.head, case.body) not in known]

    @cached_property
    def inline(self) -> list[str]:
        """The source files whose own tests changed, as Rust's may."""
        found = []
        for path in self.product:
            old, new = self.old_text(path), self.new_text(path)
            if not (has_inline_tests(path, old) or has_inline_tests(path, new)):
                continue
            if not (old and new) or with_tests_of(path, new, old) != with_tests_of(path, new, new):
                found.append(path)
        return found

    @cached_property
    def all_scripts(self) -> dict[str, dict[str, str]]:
        """For each side, the texts of the scripts through which the gates, `setup` and `verify.tests` run."""
        config = self._project.config
        commands = [*config.gate_commands.values(), config.setup or "", config.verify.tests if config.verify else ""]
        return {commit: runner_scripts(self._repo, commit, commands) for commit in (self.old, self.new)}

    @cached_property
    def scripts(self) -> list[str]:
        return [path for path in self.paths if any(path in side for side in self.all_scripts.values())]

    @cached_property
    def own_runner(self) -> list[str]:
        """The base's scripts behind `verify.tests`. They may hold the tests, or find them under any name."""
        verify = self._project.config.verify
        return list(runner_scripts(self._repo, self.old, [verify.tests] if verify else []))

    @cached_property
    def settings(self) -> list[str]:
        """The files in which a setting of the runner, or a package script, changed."""
        readable = filter(reader_for, self.paths)
        return [p for p in readable if read_settings(p, self.old_text(p)) != read_settings(p, self.new_text(p))]

    @cached_property
    def product(self) -> list[str]:
        """All that the tests are about: whatever is no test, support, script, setting or list of dependencies."""
        others = {*self.tests, *self.support, *self.scripts}
        return [path for path in self.paths if not (path in others or reader_for(path) or _DEPENDENCIES.search(path))]

    @cached_property
    def behaving(self) -> list[str]:
        """The product's files that may do something else than before."""
        return [path for path in self.product if not _PROSE.search(path) and not self._is_same(path)]

    @cached_property
    def applied_migrations(self) -> list[str]:
        """Those of them that `setup` applies to a database, which then stays as it is whatever becomes of the files."""
        is_migrated = _MIGRATES.search(self._project.config.setup or "")
        return [path for path in self.behaving if is_migrated and _MIGRATION.search(path)]

    def _is_same(self, path: str) -> bool:
        old, new = self.old_text(path), self.new_text(path)
        if not (old and new) or self.before[path].mode != self.after[path].mode:
            return False
        if path in self.inline:
            old, new = with_tests_of(path, old, new), with_tests_of(path, new, new)
        return same_behaviour(path, old, new)

    @property
    def is_prose(self) -> bool:
        return all(_PROSE.search(path) and role_of(path) == "other" for path in self.paths)

    def undone(self, paths: Iterable[str]) -> dict[str, Entry | None]:
        """The edits that give `new` the old side of these files."""
        return {path: self.before.get(path) for path in paths}

    def old_settings(self, paths: Iterable[str]) -> dict[str, Entry | None]:
        """The edits that give `new` the old runner settings. A file where they cannot be told apart is left out."""
        edits: dict[str, Entry | None] = {}
        for path in paths:
            text = with_settings_of(path, self.new_text(path), self.old_text(path))
            if text == self.old_text(path):
                edits[path] = self.before.get(path)
            elif text is not None:
                edits[path] = self._repo.store(text)
        return edits

    def old_tests(self) -> dict[str, Entry | None]:
        """The edits that give `new` the old tests and all that they rest on, and nothing of the new ones."""
        edits = self.old_settings(self.settings) | self.undone([*self.tests, *self.support, *self.scripts])
        for path in self.inline:
            if path in self.after:
                edits[path] = self._repo.store(with_tests_of(path, self.new_text(path), self.old_text(path)))
        return edits

    def old_code(self, paths: Iterable[str]) -> dict[str, Entry | None]:
        """The edits that give `new` the old side of these files, but for the tests within them."""
        edits = self.undone(paths)
        for path in self.inline:
            if edits.get(path):
                edits[path] = self._repo.store(with_tests_of(path, self.old_text(path), self.new_text(path)))
        return edits

    def edits_to(self, paths: Iterable[str]) -> list[object]:
        """Evidence for a key: what was done to these files, whatever else a newer base has done to them."""
        edits: list[object] = []
        for path in sorted(paths):
            old, new = self.old_text(path), self.new_text(path)
            edits.append([path, lines_lost(old, new), lines_lost(new, old)] if new else [path, self.after.get(path)])
        return edits


def lines_lost(old: str, new: str) -> list[str]:
    """List the lines that `old` has and `new` lacks, blank ones aside."""
    lost = Counter(old.splitlines()) - Counter(new.splitlines())
    return sorted(line for line in lost.elements() if line.strip())


def question(kind: FindingKind, subject: str, path: str, message: str, *evidence: object) -> ProofFinding:
    """Make a finding whose key is a digest of the evidence, which must hold no line number and no commit."""
    digest = hashlib.sha256(json.dumps([kind, subject, path, evidence], default=str).encode())
    return ProofFinding(kind, legible(subject), legible(path), legible(message), digest.hexdigest()[:16])
