"""What the checks of one proof share: the change, the bench, and all that has been shown so far."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from feature_loop.checks.proof.bench import Bench, OutOfTime, TestRun
from feature_loop.checks.proof.change import Change
from feature_loop.checks.proof.command import GARBAGE
from feature_loop.checks.syntax import has_inline_tests, role_of
from feature_loop.git.pathnames import literal
from feature_loop.store.proof import ProofFinding
from feature_loop.text import one_line, some

OUT_OF_REACH = (
    "`verify.tests` does not load that code from the checkout. If `setup` installs or builds a copy, make the install "
    "editable, or build in `verify.tests`"
)
ALREADY_MIGRATED = "`setup` has migrated the database before any test runs"
OUT_OF_TIME = "it did not fit in `verify.minutes`"
_SOURCE_FOLDERS = ("src", "lib")


@dataclass
class Inquiry:
    """One proof, under way."""

    change: Change
    bench: Bench
    findings: list[ProofFinding] = field(default_factory=list)
    old_suite: TestRun | None = None  # on the new code
    fail_without: list[str] = field(default_factory=list)
    noticed: list[str] = field(default_factory=list)
    cleared: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def skip(self, what: str, why: str) -> None:
        """Record that something was not checked."""
        line = one_line(f"{what}: {why}.", 600)
        if line not in self.not_checked:
            self.not_checked.append(line)

    @contextmanager
    def if_time_allows(self, what: str) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.skip(what, OUT_OF_TIME)

    @cached_property
    def changed_tests(self) -> list[str]:
        """The files in which the change adds or alters tests."""
        change = self.change
        inline = [path for path in change.inline if has_inline_tests(path, change.new_text(path))]
        return [path for path in change.tests if path in change.after] + inline

    @cached_property
    def passing_tests(self) -> list[str]:
        """Those of them that pass on the new code. Only their failure elsewhere shows anything."""
        bench, new = self.bench, self.change.new
        files = list(filter(bench.takes, self.changed_tests))
        if files and not bench.tests(new, files).passed:
            files = [path for path in files if bench.tests(new, [path]).passed]
            if files and not bench.tests(new, files).passed:
                files = []
        if others := [path for path in self.changed_tests if path not in files]:
            self.skip(f"The tests in {some(others)}", "`verify.tests` does not run them, or they fail on the new code")
        return files

    def is_within_reach(self, path: str) -> bool:
        """Whether the tests would meet a change to this file.

        They would not if they load a copy that `setup` made, or are for another language. A file that they could
        load, and do not, is within reach.
        """
        bench = self.bench
        is_their_language = {_language(test) for test in bench.test_files(self.change.new)} <= {_language(path)}
        is_their_language &= bench.takes(path)
        if is_their_language and not bench.project.config.setup:
            return True
        if self._is_loaded([path]):
            return True
        if self._has_copy(path):
            return False
        code = [other for other in bench.project.repo.file_names(self.change.new) if role_of(other) == "code"]
        if self._is_loaded([other for other in code if _language(other) == _language(path)]):
            return True
        return is_their_language and not self._is_named_by_a_test(path)

    def _is_loaded(self, paths: list[str]) -> bool:
        bench = self.bench
        spoilt = bench.rewritten(dict.fromkeys(paths, GARBAGE))
        if self.passing_tests and not bench.tests(spoilt, self.passing_tests).passed:
            return True
        run = bench.tests(spoilt, [])
        if run.passed:
            return False
        whole = bench.tests(self.change.new, [])
        return (run.outcome, run.failed, run.broken) != (whole.outcome, whole.failed, whole.broken)

    def _has_copy(self, path: str) -> bool:
        """Whether the file is also among installed packages or built files."""
        file = PurePosixPath(path)
        inner = "/".join(part for part in file.with_suffix("").parts[-2:] if part not in _SOURCE_FOLDERS)
        return any(
            re.search(rf"(?:^|/)(?:site-packages|dist|build|out|lib)/(?:.*/)?{re.escape(inner)}\.(?:py|[cm]?js)$", copy)
            for copy in self.bench.untracked(f"{file.stem}.*")
        )

    def _is_named_by_a_test(self, path: str) -> bool:
        names = [part for part in PurePosixPath(path).with_suffix("").parts if part not in _SOURCE_FOLDERS]
        patterns = [word for name in names for word in ("-e", name)]
        files = map(literal, self.bench.test_files(self.change.new)[:200])
        return self.bench.project.repo.run("grep", "-qwF", *patterns, self.change.new, "--", *files).returncode == 0


def _language(path: str) -> str:
    suffix = PurePosixPath(path).suffix
    return ".js" if re.fullmatch(r"\.[cm]?[jt]sx?", suffix) else suffix
