"""One clean checkout, set up once, in which variants of a commit are loaded and tested."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, Self

from feature_loop.checks.gates import Failure, Gates, clean_checkout
from feature_loop.checks.runners import Output, test_command
from feature_loop.checks.syntax import role_of
from feature_loop.config import CONFIG_FILE, VerifyConfig
from feature_loop.errors import RalphError, UsageError
from feature_loop.git.repo import Entry
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.sandboxes.checkout import Checkout

Outcome = Literal[
    "passed",
    "failed",
    "broken",  # the tests did not import or build, or the runner did not start
    "no_test",  # the runner ran none
    "timeout",
]
Edits = Mapping[str, Entry | None]

PROOF_LOG = "proof.log"
NOT_STARTED = (126, 127)  # the shell's exit codes for a program that it cannot run
_STOP_AT_FIRST_FAILURE = 'export PYTEST_ADDOPTS="-x ${PYTEST_ADDOPTS-}"\n'
_RUN_TO_THE_END = 'export PYTEST_ADDOPTS="--maxfail=0 ${PYTEST_ADDOPTS-}"\n'  # whatever the project's settings say
_LOW_COVERAGE = re.compile(r"Required test coverage .* not reached|Coverage failure:|coverage.* threshold", re.I)
# How Python and Node say that a file did not load, whatever script has started them.
_NOT_LOADED = re.compile(
    r"in <module>\n(?: {4}.*\n)*  File .*, in <module>$"
    r"|^(?:Syntax|Import|ModuleNotFound)Error: |^Error.*: Cannot find module ",
    re.MULTILINE,
)
_COUNTED_FAILURE = re.compile(r"\b[1-9]\d* (?:failed|failing|errors?)\b")


@dataclass(frozen=True)
class TestRun:
    """What came of one run of tests."""

    __test__ = False  # pytest would collect it by its name

    outcome: Outcome
    failed: list[str]  # the tests, if the runner names them
    broken: list[str]  # the files or packages, likewise
    total: int | None  # how many ran, if the runner says
    output: str  # an excerpt, with secrets masked
    seconds: float = 0
    code: int | None = None

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def patience(self) -> float:
        """The seconds after which the same tests, on other code, count as hanging."""
        return 5 + 4 * self.seconds


class OutOfTime(Exception):
    """`verify.minutes` is used up."""


class SetupFailed(RalphError):
    """`setup` failed in the clean checkout, so nothing can run there."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure, failure.headline)


def settings_of(project: Project) -> VerifyConfig:
    if project.config.verify is None:
        raise UsageError(f"{CONFIG_FILE} does not say how to run tests. Add `verify: {{tests: pytest {{files}}}}`.")
    return project.config.verify


def run_tests(project: Project, owner: str | None, cancel: Cancellation, commit: str, files: Sequence[str]) -> TestRun:
    """Run these test files of a commit in a clean checkout, or with no files all its tests."""

    def attempt() -> TestRun:
        with Bench(project, owner, cancel, commit) as bench:
            if files and not any(map(bench.takes, files)):
                return TestRun("no_test", [], [], 0, f"`{bench.template}` does not run files of this kind.")
            return bench.tests(commit, files, seconds=settings_of(project).minutes * 60)

    try:
        return Gates(project, owner, cancel).despite_losses(attempt)
    except SetupFailed as error:
        return TestRun("broken", [], [], None, str(error))


class Bench:
    """Runs commands on variants of `commit`. The sandbox starts only when a run needs it, and no run is made twice."""

    def __init__(
        self, project: Project, owner: str | None, cancel: Cancellation, commit: str, until: float = math.inf
    ) -> None:
        self.project = project
        self.commit = commit
        self.template = settings_of(project).tests
        self._owner = owner
        self._cancel = cancel
        self._until = until
        self._gates = Gates(project, owner, cancel, PROOF_LOG)
        self._stack = ExitStack()
        self._checkout: Checkout | None = None
        self._loaded = commit
        self._variants = {project.repo.edit_tree(commit, {}): commit}  # by tree
        self._runs: dict[tuple[str, str, int], TestRun] = {}
        self._test_files: dict[str, list[str]] = {}  # by commit
        self._needs_files = False  # the runner finds no test by itself

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def beside(self, commit: str) -> "Bench":
        """Return a bench that is set up for another commit, and shares this one's time."""
        return Bench(self.project, self._owner, self._cancel, commit, self._until)

    def variant(self, edits: Edits, of: str | None = None) -> str:
        """Return a commit that has these files replaced or, with None, removed."""
        repo = self.project.repo
        tree = repo.edit_tree(of or self.commit, edits)
        if tree not in self._variants:
            self._variants[tree] = repo.commit(tree, [self.commit], "A variant, for the proof")
        return self._variants[tree]

    def rewritten(self, texts: Mapping[str, str], of: str | None = None) -> str:
        """Return a commit in which these files have these texts, and keep their modes."""
        repo = self.project.repo
        stored = {text: repo.store(text).oid for text in set(texts.values())}
        entries = repo.entries(of or self.commit, texts)
        return self.variant({path: Entry(entry.mode, stored[texts[path]]) for path, entry in entries.items()}, of)

    def takes(self, path: str) -> bool:
        """Whether `verify.tests` runs a test file of this kind, as far as its words tell."""
        if "cargo" in self.template.split():
            return path.endswith(".rs")
        everything = test_command(self.template, [])
        if test_command(self.template, ["a.py", "a.go", "a.js"]) == everything:
            return True  # it ignores the files
        is_the_runner = path in (word.removeprefix("./") for word in self.template.split())  # as tests/run_tests.sh
        return not is_the_runner and test_command(self.template, [path]) != everything

    def test_files(self, commit: str) -> list[str]:
        if commit not in self._test_files:
            paths = self.project.repo.file_names(commit)
            self._test_files[commit] = [path for path in paths if role_of(path) == "test" and self.takes(path)]
        return self._test_files[commit]

    def untracked(self, name: str) -> list[str]:
        """List the files with this name, a glob, that setup or a run has made."""
        return self._load(self.commit).ignored_files(name)

    def tests(
        self, commit: str, files: Sequence[str], seconds: float = math.inf, attempt: int = 0, hurry: bool = False
    ) -> TestRun:
        """Run these test files, or with none the whole suite. With `hurry`, one failure is all that is asked for."""

        def run(files: Sequence[str]) -> TestRun:
            command = test_command(self.template, files)
            return self.run(commit, (_STOP_AT_FIRST_FAILURE if hurry else _RUN_TO_THE_END) + command, seconds, attempt)

        if files:
            return run(files)
        if not self._needs_files:
            found = run([])
            if found.total or found.failed or found.broken or found.outcome == "timeout" or self._is_go:
                return found
            self._needs_files = True
        return run(self.test_files(commit))

    @property
    def _is_go(self) -> bool:
        """Go finds its own tests, but counts them only with -v."""
        return "./..." in test_command(self.template, [])

    def run(self, commit: str, command: str, seconds: float = math.inf, attempt: int = 0) -> TestRun:
        """Run a command on a commit. For a fresh run of the same, give another `attempt`."""
        key = (commit, command, attempt)
        if key not in self._runs:
            self._runs[key] = self._execute(commit, command, seconds)
        return self._runs[key]

    def _execute(self, commit: str, command: str, seconds: float) -> TestRun:
        if time.monotonic() >= self._until:
            raise OutOfTime
        checkout = self._load(commit)
        began, output = time.monotonic(), Output()
        left = self._until - began
        code, excerpt = self._gates.execute(checkout.sandbox, commit, "proof", command, min(seconds, left), output.feed)
        if code is None and left < seconds:
            raise OutOfTime
        took = time.monotonic() - began
        return TestRun(_outcome(code, output, excerpt), output.failed, output.broken, output.total, excerpt, took, code)

    def _load(self, commit: str) -> Checkout:
        checkout = self._checkout or self._open()
        checkout.commit = None  # the last run may have written files
        checkout.load(commit)
        checkout.drop_compiled(self.project.repo.changed(self._loaded, commit))
        self._loaded = commit
        return checkout

    def _open(self) -> Checkout:
        # A checkout with no owner may fill the download caches that others read, which only the base's code may do.
        is_base = self.commit == self.project.repo.resolve(self.project.base_ref)
        owner = self._owner or (None if is_base else "_proof")
        checkout = self._stack.enter_context(clean_checkout(self.project, owner, self._cancel, self.commit))
        if failure := self._gates.set_up(checkout, self.commit, quietly=True):
            raise SetupFailed(failure)
        self._checkout = checkout
        return checkout


def _outcome(code: int | None, output: Output, excerpt: str) -> Outcome:
    if code is None:
        return "timeout"
    if code == 0:
        return "no_test" if output.total == 0 else "passed"
    if output.failed:
        return "failed"
    if output.broken or code in NOT_STARTED or (output.total is None and _NOT_LOADED.search(excerpt)):
        return "broken"
    # A few files, or an emptied function, fall short of a threshold that is meant for the whole suite.
    if output.total and _LOW_COVERAGE.search(excerpt) and not _COUNTED_FAILURE.search(excerpt):
        return "passed"
    return "no_test" if output.total == 0 else "failed"
