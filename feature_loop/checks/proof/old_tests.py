"""The old tests on the new code: each that fails is a change of behaviour."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import PurePosixPath

from feature_loop.checks.audit.languages import read_suite
from feature_loop.checks.proof.bench import Bench, SetupFailed, TestRun
from feature_loop.checks.proof.change import Change, lines_lost, question
from feature_loop.checks.proof.command import files_matching, files_with_tests
from feature_loop.checks.proof.inquiry import Inquiry
from feature_loop.checks.runners import test_command
from feature_loop.store.proof import ProofFinding
from feature_loop.text import count, one_line, some

OLD_TESTS = "The old tests on the new code"
MOST_FINDINGS = 8
_MOST_IN_A_FILE = 3  # more failing tests than this are one finding


@dataclass(frozen=True)
class _Suspect:
    """Tests that failed together on the new code. With no names, it is the one file that is known to have failed."""

    variant: str
    files: Sequence[str]
    names: frozenset[str] = frozenset()
    blamed: str = ""  # the file that keeps these from loading, if it is none of them


class OldTests:
    """Runs the base's tests, with all that they rest on, against the change's code."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._change = inquiry.change
        self._bench = inquiry.bench
        self._variant = self._bench.variant(self._change.old_tests())
        self._holders = cache(partial(files_matching, self._bench.project.repo, self._change.old, "-wF"))
        self._failing: dict[str, set[str]] = {}  # the tests of each file; none, if the file is all that is known

    def run_rewritten(self) -> None:
        """Run the files from which the change takes lines. They are the likeliest to fail, and fit in any budget."""
        change = self._change
        rewritten = [path for path in change.tests if lines_lost(change.old_text(path), change.new_text(path))]
        if self._can_differ() and (files := list(filter(self._bench.takes, rewritten))):
            self._examine(files)

    def run_all(self) -> None:
        inquiry, change = self._inquiry, self._change
        if not self._can_differ():
            return
        for path in sorted(set(change.settings) - change.old_settings(change.settings).keys()):
            inquiry.skip(f"The old tests under the old settings in {path}", "ralph cannot part those from the rest")
        inquiry.old_suite = self._bench.tests(self._variant, [])
        self._examine([])

    def _can_differ(self) -> bool:
        """Whether there are old tests, and more than tests, scripts or prose has changed."""
        change, repo = self._change, self._bench.project.repo
        untouched = {*change.tests, *change.support, *change.scripts}
        if change.is_prose or untouched.issuperset(change.paths):
            return False
        return bool(self._bench.test_files(change.old) or files_with_tests(repo, change.old) or change.own_runner)

    def _examine(self, files: Sequence[str]) -> None:
        variant = self._variant
        if conftest := self._stale_conftest(files):
            # It fails every file alike. With the new one, the old tests can say what else has changed.
            if conftest not in self._failing:
                self._confirm(_Suspect(variant, files, blamed=conftest))
            variant = self._with_new([conftest])
        for suspect in islice(self._suspects(variant, files), 2 * MOST_FINDINGS):
            self._confirm(suspect)

    def _stale_conftest(self, files: Sequence[str]) -> str | None:
        """Return the changed conftest.py whose old side does not load on the new code, if there is one."""
        if "conftest.py" not in self._bench.tests(self._variant, files).broken:
            return None
        for path in self._change.support:
            is_conftest = PurePosixPath(path).name == "conftest.py" and path in self._change.before
            if is_conftest and "conftest.py" not in self._bench.tests(self._with_new([path]), files).broken:
                return path
        return None

    def _with_new(self, paths: Sequence[str]) -> str:
        """Return the old tests on the new code, but with the new side of these files."""
        return self._bench.variant({path: self._change.after.get(path) for path in paths}, of=self._variant)

    def _suspects(self, variant: str, files: Sequence[str]) -> Iterator[_Suspect]:
        """Yield what fails among these files. Where the runner names no test, or stopped early, halve them."""
        bench = self._bench
        run = bench.tests(variant, files)
        if run.passed and (run.total or not self._ends_silently(files)):
            return
        if run.failed and not run.broken:
            names = frozenset(name for name in run.failed if not self._is_known(name))
            homes = {self._home(name) for name in names}
            # On their own the files are quick, but a test may fail only after others.
            is_alone = names and "" not in homes and names <= set(bench.tests(variant, sorted(homes)).failed)
            if names:
                yield _Suspect(variant, sorted(homes) if is_alone else files, names)
            return
        # Several files may make one command, as a Go package's do.
        candidates = [path for path in files or bench.test_files(self._change.old) if self._failing.get(path) != set()]
        candidates.sort(key=lambda path: path in self._change.paths)
        units = list({test_command(bench.template, [path]): path for path in candidates}.values())
        if run.outcome == "no_test" and bench.tests(self._change.old, files).outcome == "no_test":
            return
        if units and test_command(bench.template, units) == test_command(bench.template, []):
            yield _Suspect(variant, [])  # the runner takes no files
        elif len(units) > 1:
            named = [path for path in units if path in run.broken]
            first = named[:1] or units[: len(units) // 2]
            yield from self._suspects(variant, first)
            yield from self._suspects(variant, [path for path in units if path not in first])
        elif units and units != list(files):
            yield from self._suspects(variant, units)
        elif units or not (files or self._failing):
            yield from self._within_package(units) or [_Suspect(variant, units)]

    def _within_package(self, units: Sequence[str]) -> list[_Suspect]:
        """Try each changed file of a Go package with only itself old, since one that does not build stops them all.

        Return nothing unless that finds such a file.
        """
        change = self._change
        folders = {PurePosixPath(path).parent for path in units if path.endswith(".go")}
        changed = [path for path in change.tests if path in change.before and PurePosixPath(path).parent in folders]
        suspects = []
        for path in changed:
            variant = self._with_new([other for other in changed if other != path])
            run = self._bench.tests(variant, [path])
            if run.broken:
                suspects.append(_Suspect(variant, [path]))
            elif names := frozenset(name for name in run.failed if self._home(name) == path):
                suspects.append(_Suspect(variant, [path], names))
        return [] if all(suspect.names for suspect in suspects) else suspects

    def _ends_silently(self, files: Sequence[str]) -> bool:
        """Whether a runner that gives a count on the base gave none, as when the new code exits with 0."""
        if not re.search(r"pytest|unittest", self._bench.template):
            return False  # others keep the code in a process of its own, or never give a count
        return "-qq" not in self._bench.template and bool(self._bench.tests(self._change.old, files).total)

    def _confirm(self, suspect: _Suspect) -> None:
        """Keep what fails three times on the new code, and passes twice on the base."""
        names, files = set(suspect.names), suspect.files
        for attempt in (1, 2):
            again = self._bench.tests(suspect.variant, files, attempt=attempt)
            names &= set(again.failed)
            if (suspect.names and not names) or (again.passed and (again.total or not self._ends_silently(files))):
                self._inquiry.skip(f"The old tests in {some(files) or 'the suite'}", "some fail only at times")
                return
            if attempt == 1:
                on_base = self._on_base(files, names)
                names -= {name for run in on_base for name in run.failed}
                is_sound = all(run.passed or (suspect.names and run.failed) for run in on_base)
                if not is_sound or (suspect.names and not names):
                    self._inquiry.skip(f"The old tests in {some(files) or 'the suite'}", "some fail on the base too")
                    return
        if not names:
            self._failing.setdefault(suspect.blamed or (files[0] if files else ""), set())
        for name in names:
            self._failing.setdefault(self._home(name), set()).add(name)

    def _on_base(self, files: Sequence[str], names: set[str]) -> list[TestRun]:
        """Run tests on the base, twice. If they fail, that may be for what `setup` made of the new code."""

        def twice(bench: Bench) -> list[TestRun]:
            return [bench.tests(self._change.old, files, attempt=attempt) for attempt in (0, 1)]

        runs = twice(self._bench)
        is_in_doubt = all(not run.passed and (not run.failed or names & set(run.failed)) for run in runs)
        if not (is_in_doubt and self._bench.project.config.setup):
            return runs
        try:
            with self._bench.beside(self._change.old) as own:
                return twice(own)
        except SetupFailed:
            return runs

    def _is_known(self, name: str) -> bool:
        return any(name in names for names in self._failing.values())

    def _home(self, name: str) -> str:
        """Find the old file that holds a test, or return "" if that cannot be told."""
        files = self._bench.test_files(self._change.old)
        place = name.partition("::")[0]
        for path in files:
            module = path.removesuffix(".py").replace("/", ".")
            if place == path or name.startswith(f"{module}."):
                return path
        homes = [path for path in self._holders(_leaf(name)) if path in files or path.endswith(".rs")]
        if len(homes) > 1:
            homes = [path for path in homes if place.endswith((path, str(PurePosixPath(path).parent)))]
        return homes[0] if len(homes) == 1 else ""

    def findings(self) -> list[ProofFinding]:
        """Name what failed: test by test where they are few, then file by file, and then all the rest as one."""
        found = []
        for path, names in sorted(self._failing.items()):
            tests = sorted({_without_parameters(name) for name in names})
            if 0 < len(tests) <= _MOST_IN_A_FILE:
                found += [self._about_test(path, test) for test in tests]
            else:
                found.append(self._about_file(path, tests))
        if len(found) <= MOST_FINDINGS:
            return found
        rest = found[MOST_FINDINGS - 1 :]
        message = f"More old tests fail on the new code: {some([each.subject for each in rest], 10)}."
        keys = [each.key for each in rest]
        return [*found[: MOST_FINDINGS - 1], question("behaviour", "other old tests", rest[0].path, message, keys)]

    def _cases(self, path: str, test: str) -> list[str]:
        """List the parameters with which a test fails. With others it may pass, or fail on the base too."""
        return sorted(name.removeprefix(test) for name in self._failing[path] if _without_parameters(name) == test)

    def _about_test(self, path: str, test: str) -> ProofFinding:
        where = f" in {path}" if path else ""
        shown = one_line(test.partition("::")[2] or test, 200)
        message = f"The old test `{shown}`{where} fails on the new code, and passes on the base"
        if cases := [f"`{one_line(case, 100)}`" for case in self._cases(path, test) if case]:
            message += f", in {count(len(cases), 'case')}: {some(cases, 3)}"
        return question("behaviour", test, path, f"{message}.", _evidence(self._change, path, [test]))

    def _about_file(self, path: str, tests: list[str]) -> ProofFinding:
        where = f" in {path}" if path else ""
        if tests:
            listed = some([f"`{one_line(_leaf(test) + self._cases(path, test)[0], 100)}`" for test in tests], 8)
            message = f"{count(len(tests), 'old test')}{where} fail on the new code, and pass on the base: {listed}."
        elif path in self._change.support:
            message = f"The old tests cannot run on the new code, since the base's {path} does not load there."
        else:
            message = f"The old tests{where} fail or cannot run on the new code, and pass on the base."
        return question("behaviour", path or "the old tests", path, message, _evidence(self._change, path, tests))


def _without_parameters(name: str) -> str:
    return re.sub(r"(?<=\w)\[.*\]$", "", name)


def _leaf(name: str) -> str:
    """Return a test's own name, without its file, its suites and its parameters."""
    last = re.split(r"::| > ", _without_parameters(name))[-1]
    return last if " " in last else last.partition("/")[0].rpartition(".")[2]


def _evidence(change: Change, path: str, tests: list[str]) -> object:
    """Return what the change put in place of the old expectation, and as little else as can be told."""
    leaves = set(map(_leaf, tests))

    def written(text: str) -> list[object]:
        return [[case.head, case.body] for case in read_suite(path, text).cases if case.name in leaves]

    old, new = change.old_text(path), change.new_text(path)
    if written(old) != written(new):
        return written(new)
    rewritten = [
        other
        for other in dict.fromkeys([path, *change.support, *change.scripts, *change.settings])
        if other in change.before and lines_lost(change.old_text(other), change.new_text(other))
    ]
    words = [PurePosixPath(path).stem, *leaves]
    related = [other for other in rewritten if any(word in other for word in words)]
    return change.edits_to(related or rewritten or change.behaving)
