"""Hands files to a test runner, and reads from its output which tests failed and which files did not build."""

import posixpath
import re
import shlex
from collections.abc import Iterable

from feature_loop.checks.audit.counting import TestCounter, plain

FILES = "{files}"

# A runner, and the files that it can be given.
_TAKES = {
    r"\bgo test\b|\bgotestsum\b": r"\.go$",
    r"\bpytest\b|\bunittest\b": r"\.py$",
    r"\b(?:jest|vitest|mocha|p?npm|yarn|bun)\b|\b(?:node|tsx)\b.* --test\b": r"\.[cm]?[jt]sx?$",
}
_SCRIPT = r"\S.*?\.[cm]?[jt]sx?"
_QUIET_GO_TEST = re.compile(r"((?:^|[;&|(])\s*(?:\w+=\S* +)*go test)(?!\S)(?![^;&|\n]* -(?:v|json|C)\b)", re.MULTILINE)
_GO_PROGRESS = re.compile(r"\s*(?:=== (?:RUN|PAUSE|CONT|NAME) |--- PASS: )")

# Gradle runs no test, and so reports none, while the reports of an earlier run are there.
FORGET_GRADLE_REPORTS = "find . -type f -path '*/build/test-results/*.xml' -exec rm -f {} +"


def with_test_names(command: str) -> str:
    """Add `-v` to each `go test` in a command, since without it Go does not say which tests ran."""
    return _QUIET_GO_TEST.sub(r"\1 -v", command)


def is_progress(line: str) -> bool:
    """Whether a line is only there to be counted, and would crowd out a failure."""
    return bool(_GO_PROGRESS.match(line))


def test_command(template: str, files: Iterable[str]) -> str:
    """Fill `{files}` in the form that the runner takes. With no file that it can take, it runs all its tests."""
    if FILES not in template:
        return template
    paths = list(files)
    if kinds := [kind for runner, kind in _TAKES.items() if re.search(runner, template)]:
        paths = [path for path in paths if re.search("|".join(kinds), path)]
    if re.search(r"\bcargo\b.* (?:test|nextest)\b|\bunittest discover\b", template):
        words = []  # these take no paths, and only Cargo.toml knows which target a file belongs to
    elif kinds == [r"\.go$"]:
        words = [f"./{posixpath.dirname(path)}" for path in paths] or ["./..."]
    elif re.search(r"\bunittest\b", template):  # it makes a module's name of the path, so `./` will not do
        words = ["--", *paths] if any(path.startswith("-") for path in paths) else paths
    elif re.search(r"\bbun test\b", template):  # without `./` it is a filter
        words = [f"./{path}" for path in paths]
    else:
        words = [f"./{path}" if path.startswith(("-", "@", "+")) else path for path in paths]
    return with_test_names(template).replace(FILES, shlex.join(dict.fromkeys(words)))


test_command.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it by its name


class Output:
    """What a run of tests says, in the words of any runner that ralph knows."""

    def __init__(self) -> None:
        self._counter = TestCounter()
        self._readers = [reader() for reader in _Reader.__subclasses__()]

    def feed(self, line: str) -> None:
        """Take one line of output."""
        self._counter.feed(line)
        line = plain(line)
        for reader in self._readers:
            reader.read(line.strip(), len(line) - len(line.lstrip()))

    @property
    def total(self) -> int | None:
        """How many tests ran, or None if no runner has said."""
        if self._counter.total is None:
            return None
        no_tests = sum(len(reader.broken) for reader in self._readers if reader.counts_broken_files)
        return max(0, self._counter.total - no_tests)

    @property
    def failed(self) -> list[str]:
        """The tests that failed, each as `file::name` if the runner says which file or package."""
        return sorted({name for reader in self._readers for name in reader.failed})

    @property
    def broken(self) -> list[str]:
        """The files or packages that could not be imported, collected or built."""
        return sorted({name for reader in self._readers for name in reader.broken})


class _Reader:
    """Reads one runner's lines, and passes over all others."""

    counts_broken_files = False  # as failed tests, in its summary

    def __init__(self) -> None:
        self.failed: list[str] = []
        self.broken: list[str] = []
        self.file = ""  # that the lines are about
        self.pending = ""  # a name, until a later line says what became of it
        self.is_listing = False  # in the part of the output that lists failures

    def read(self, line: str, indent: int) -> None:
        raise NotImplementedError

    def fail(self, name: str) -> None:
        self.failed.append(f"{self.file}::{name}" if self.file else name)


class _Pytest(_Reader):
    def read(self, line: str, indent: int) -> None:
        if match := re.fullmatch(r"ImportError while loading conftest '(.*)'\.", line):
            self.broken.append(posixpath.basename(match[1]))
        elif line.startswith("="):
            self.is_listing = "short test summary info" in line
        elif self.is_listing and (
            match := re.match(r"(?:FAILED|ERROR|SUBFAILED(?:\[.*?\])? ?(?:\(.*?\))?) (.*)", line)
        ):
            if test := re.match(r"((?:(?! - ).)+?::[^\[ ]+(?:\[.*?\](?= - |$|@))?)", match[1]):
                self.failed.append(test[1])
            elif line.startswith("ERROR"):
                self.broken.append(match[1].partition(" - ")[0])


class _Unittest(_Reader):
    counts_broken_files = True

    def read(self, line: str, indent: int) -> None:
        match = self.is_listing and re.match(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([^\s)]+)\)", line)
        self.is_listing = line == "=" * 70
        if match and "loader._FailedTest" in match[2]:
            self.broken.append(match[1])
        elif match:
            self.failed.append(f"{match[2].removesuffix('.' + match[1])}.{match[1]}")
        # Given a file by name, it stops at any error but an ImportError, and prints only the traceback.
        elif match := re.fullmatch(r'File "(.*)", line \d+(?:, in (\S+))?', line):
            if match[2] == "loadTestsFromName" or self.pending:
                self.pending = posixpath.basename(match[1])
        elif self.pending and not indent:
            if not self.broken:
                self.broken.append(self.pending)
            self.pending = ""


class _Jest(_Reader):
    def read(self, line: str, indent: int) -> None:
        if match := re.fullmatch(rf"(FAIL|PASS) +(?:\S+ +)??({_SCRIPT})(?: \(.*\))?", line):
            self.file = match[2] if match[1] == "FAIL" else ""
        elif self.file and line == "● Test suite failed to run":
            self.broken.append(self.file)
        elif self.file and indent == 2 and line.startswith("● ") and line != "● Console":
            self.fail(line[2:].replace(" \u203a ", " > "))


class _Vitest(_Reader):
    def read(self, line: str, indent: int) -> None:
        if match := re.fullmatch(rf"FAIL  +(?:\|.*?\| +|\S+  +)?({_SCRIPT})(?: > (.*)| \[ .* \])", line):
            self.file = match[1]
            if match[2]:
                self.fail(match[2])
            else:
                self.broken.append(self.file)


class _Mocha(_Reader):
    def read(self, line: str, indent: int) -> None:
        if re.fullmatch(r"\d+ failing", line):
            self.is_listing = True
        elif line.startswith("Exception during run:"):
            self.broken.append("the test files")
        elif self.is_listing and indent == 2 and (match := re.fullmatch(r"\d+\) (.+)", line)):
            self.pending = match[1]
        elif self.pending and line:  # each suite has a line, and the test's own ends with a colon
            self.pending += f" > {line}"
        if self.pending.endswith(":"):
            self.fail(self.pending[:-1])
            self.pending = ""


class _NodeTap(_Reader):
    counts_broken_files = True

    def __init__(self) -> None:
        super().__init__()
        self._suites: dict[int, str] = {}  # by indentation

    def read(self, line: str, indent: int) -> None:
        if line.startswith("# Subtest: "):
            self._suites = {at: name for at, name in self._suites.items() if at < indent}
            self._suites[indent] = line.removeprefix("# Subtest: ")
        elif (match := re.fullmatch(r"not ok \d+ - (.*)", line)) and not re.search(r" # (?:TODO|SKIP)", line):
            self.pending = " > ".join([*(name for at, name in self._suites.items() if at < indent), match[1]])
        elif self.pending and line in ("failureType: 'subtestsFailed'", "failureType: 'cancelledByParent'"):
            self.pending = ""
        elif self.pending and (match := re.fullmatch(r"location: '(.*):\d+:\d+'", line)):
            self.file = posixpath.basename(match[1])  # the rest depends on where the checkout is
        elif self.pending and line.startswith("exitCode: "):  # a whole file, whose process failed
            self.broken.append(posixpath.basename(self.pending))
            self.pending = ""
        elif self.pending and line == "...":
            self.fail(self.pending)
            self.pending = ""


class _NodeSpec(_Reader):
    counts_broken_files = True

    def read(self, line: str, indent: int) -> None:
        if line == "✖ failing tests:":
            self.is_listing = True
        elif self.is_listing and (match := re.fullmatch(r"test at (.*):\d+:\d+", line)):
            self.file = match[1]
        elif self.is_listing and not indent and (match := re.fullmatch(r"✖ (.*?)(?: \([\d.]+ms\))?", line)):
            if self.file and match[1].endswith(self.file):
                self.broken.append(self.file)
            elif not re.search(r"ms\) # ", line):  # marked as to do
                self.fail(match[1])


class _Bun(_Reader):
    counts_broken_files = True

    def read(self, line: str, indent: int) -> None:
        if match := re.fullmatch(rf"(?:::group::)?({_SCRIPT}):", line):
            self.file = match[1]
        elif re.fullmatch(r"\d+ tests? (?:failed|skipped):", line):  # they are listed again, without their files
            self.file = ""
        elif self.file and line == "# Unhandled error between tests":
            self.broken.append(self.file)
        elif self.file and (match := re.fullmatch(r"(?:\(fail\)|✗) (.*?)(?: \[[\d.]+m?s\])?", line)):
            self.fail(match[1])


class _TypeScript(_Reader):
    def read(self, line: str, indent: int) -> None:
        if match := re.match(rf"({_SCRIPT})(?:\(\d+,\d+\):|:\d+:\d+ -) error TS\d+: ", line):
            self.broken.append(match[1])


class _Go(_Reader):
    def __init__(self) -> None:
        super().__init__()
        self._tests: list[str] = []  # their package is named after them

    def read(self, line: str, indent: int) -> None:
        if match := re.fullmatch(r"--- FAIL: (\S+) \([\d.]+s\)", line):
            self._tests = [name for name in self._tests if not match[1].startswith(f"{name}/")] + [match[1]]
        elif match := re.fullmatch(r"=== RUN +(\S+)", line):
            self.pending = match[1]
        elif match := re.fullmatch(r"FAIL\s+(\S+)\s+(?:\[(?:build|setup) failed\]|([\d.]+s))", line):
            self.file = match[1]
            if match[2] and not self._tests and self.pending:  # it ended the process, or ran out of time
                self._tests = [self.pending]
            if not self._tests:
                self.broken.append(self.file)
            for name in self._tests:
                self.fail(name)
            self._tests, self.pending = [], ""
        elif line.startswith(("ok  \t", "--- PASS: ", "--- SKIP: ")):
            self.pending = ""


class _Cargo(_Reader):
    def read(self, line: str, indent: int) -> None:
        if match := re.fullmatch(r"Running (?:unittests )?(\S+\.rs) \(.*\)|Doc-tests \S+", line):
            self.file = match[1] or ""
        elif match := re.match(r"error: could not compile `(.*?)`", line):
            self.broken.append(match[1])
        elif match := re.fullmatch(r"(?:FAIL|SIG[A-Z]+|ABORT|TIMEOUT) \[.*?\] (?:\(.*?\) )?(\S+) (\S+)", line):
            self.failed.append(f"{match[1]}::{match[2]}")  # nextest
        elif re.match(r"Starting \d+ tests? across ", line):
            self.pending = "nextest"  # which quotes cargo's own lines
        elif self.pending:
            return
        elif match := re.fullmatch(r"thread '(.*)'(?: \(\d+\))? has overflowed its stack", line):
            self.fail(match[1])
        elif line == "failures:":
            self.is_listing = True
        elif self.is_listing and indent == 4:
            self.fail(re.sub(r" \(line \d+\).*", "", line))
        elif line:
            self.is_listing = False
