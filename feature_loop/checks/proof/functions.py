"""Each changed function matters: empty it, and some test must fail."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import PurePosixPath
from typing import Literal

from feature_loop.checks.proof.bench import TestRun
from feature_loop.checks.proof.change import question
from feature_loop.checks.proof.inquiry import ALREADY_MIGRATED, OUT_OF_REACH, OUT_OF_TIME, Inquiry
from feature_loop.checks.syntax import Function, changed_functions, role_of
from feature_loop.text import some

_Verdict = Literal["noticed", "unnoticed", "broken"]
# Generous, since a test may assert through a helper.
_ASSERTS = re.compile(
    r"assert|expect|should|check|verif|ensure|require|must|raise|throw|reject|fail|fatal|panic|unwrap|equal|match"
    r"|snapshot|compare|^errorf?$|^(?:is|ok|eq)$",
    re.IGNORECASE,
)
_MANIFESTS = ("pyproject.toml", "setup.py", "package.json", "go.mod", "Cargo.toml")
_ASKS_IF_THERE = {"callable", "hasattr", "isfunction", "ismethod", "typeof", "Function", "toBeDefined"}


@dataclass(frozen=True)
class _Target:
    path: str
    function: Function

    def __str__(self) -> str:
        line = f" at line {self.function.line}" if self.function.has_namesake else ""
        return f"`{self.function.name}`{line} in {self.path}"


class Functions:
    """Empties the changed functions one at a time. Whatever is still open at the end was not checked."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._change = inquiry.change
        self._bench = inquiry.bench
        targets = self._targets()
        self._open = [target for target in targets if target.function.emptied]
        self._stubs = [target for target in targets if not target.function.emptied]
        self._loaded: set[str] = set()  # the files that the tests are known to load

    def _targets(self) -> list[_Target]:
        change = self._change
        migrations = change.applied_migrations
        if migrations:
            self._inquiry.skip(f"The migration in {some(migrations)}", ALREADY_MIGRATED)
        code = [path for path in change.behaving if role_of(path) == "code" and path not in migrations]
        elsewhere = [(path, change.old_text(path)) for path in code]
        targets, uncovered = [], []
        for path in code:
            if path not in change.after:
                continue
            text = change.new_text(path)
            functions = changed_functions(path, change.old_text(path) or None, text, elsewhere)
            if functions is None:
                uncovered.append(path)
            targets += [_Target(path, function) for function in functions or ()]
        if uncovered:
            why = "ralph can empty them only in Python, JavaScript, TypeScript, Go and Rust"
            self._inquiry.skip(f"The functions in {some(uncovered)}", why)
        return targets

    def question_stubs(self) -> None:
        """Ask about each stub that only tests with no assertion call, or that is all that the change has to show.

        Emptying cannot show these, and their tests do fail on the old code, for want of the name.
        """
        cases = [case for path in self._inquiry.changed_tests for case in self._change.written_tests(path)]
        asked = {(finding.path, finding.subject) for finding in self._inquiry.findings}
        for stub in self._stubs:
            if (stub.path, stub.function.name) in asked:
                continue
            name = stub.function.name.rpartition(".")[2]
            callers = [case for case in cases if name in case.body]
            words = {word for case in callers for word in (*case.head, *case.body) if word.isidentifier()}
            is_called = any((name, "(") in pairwise(case.body) for case in callers)
            if words & _ASKS_IF_THERE and not is_called:
                self._ask_about(stub, "is a stub, and the new tests that name it do not call it")
                continue
            if any(map(_ASSERTS.search, words - {name, *(case.name for case in callers)})):
                continue
            if callers or (cases and not self._open):
                self._ask_about(stub, "is a stub, and no new test that names it has an assertion")

    def try_nearby_tests(self) -> None:
        """Settle what a few test files can: the changed ones or, if there are none, those named after the code."""
        bench, new = self._bench, self._change.new
        for target in list(self._open):
            stem = PurePosixPath(target.path).stem.strip("_")
            files = self._inquiry.passing_tests or [path for path in bench.test_files(new) if stem in path]
            if not files or not (baseline := bench.tests(new, files)).passed:
                continue
            if self._try(target, files, baseline) == "noticed":
                self._settle(target, "noticed")

    def try_all_tests(self) -> None:
        for target in list(self._open):
            verdict = self._try(target, [], self._expected)
            if verdict != "unnoticed" and not self._is_known_green:
                baseline = self._bench.tests(self._change.new, [])
                if baseline.outcome == "no_test":
                    verdict = "unnoticed"
                elif baseline.failed and not baseline.broken:
                    verdict = self._try(target, [], baseline)
                elif not baseline.passed:
                    self._give_up("`verify.tests` does not pass on the new code")
                    return
            if verdict == "unnoticed" and (files := self._tests_of_inner_project(target.path)):
                baseline = self._bench.tests(self._change.new, files)
                if not (baseline.passed or (baseline.failed and not baseline.broken)):
                    self._inquiry.skip(f"The function {target}", "`verify.tests` cannot run its own project's tests")
                    self._open.remove(target)
                    continue
                if self._try(target, files, baseline) == "noticed":
                    verdict = "noticed"
            self._settle(target, verdict)

    def _tests_of_inner_project(self, path: str) -> list[str]:
        """List the old tests of the project within the project that holds a file. The suite may leave them out."""
        bench, change = self._bench, self._change
        for folder in PurePosixPath(path).parents[:-1]:
            if bench.project.repo.entries(change.old, [f"{folder}/{name}" for name in _MANIFESTS]):
                kept = set(bench.test_files(change.old)) & set(bench.test_files(change.new))
                return sorted(test for test in kept if test.startswith(f"{folder}/"))
        return []

    def finish(self) -> None:
        self._give_up(OUT_OF_TIME)

    @cached_property
    def _expected(self) -> TestRun:
        """A pass of the whole suite, which takes as long as the old tests and the changed ones did."""
        inquiry, bench, new = self._inquiry, self._bench, self._change.new
        if inquiry.old_suite and inquiry.old_suite.total and not inquiry.old_suite.broken:
            changed = bench.tests(new, inquiry.passing_tests).seconds if inquiry.passing_tests else 0
            seconds = inquiry.old_suite.seconds + changed
        else:
            seconds = bench.tests(new, []).seconds
        return TestRun("passed", [], [], None, "", seconds)

    @property
    def _is_known_green(self) -> bool:
        """Whether the runs so far show that the whole suite passes on the new code."""
        inquiry, change = self._inquiry, self._change
        old_pass = bool(inquiry.old_suite and inquiry.old_suite.passed)
        return old_pass and inquiry.passing_tests == inquiry.changed_tests and not (change.support or change.settings)

    def _try(self, target: _Target, files: list[str], baseline: TestRun) -> _Verdict:
        """Run tests on the first emptied form of the function that builds."""
        for text in target.function.emptied:
            variant = self._bench.rewritten({target.path: text})
            run = self._bench.tests(variant, files, baseline.patience, hurry=baseline.passed)
            if run.outcome in ("broken", "no_test"):
                continue
            if run.outcome == "timeout" or set(run.failed) - set(baseline.failed):
                return "noticed"
            return "noticed" if baseline.passed and not run.passed else "unnoticed"
        return "broken"

    def _settle(self, target: _Target, verdict: _Verdict) -> None:
        inquiry = self._inquiry
        if verdict == "noticed":
            inquiry.noticed.append(f"{target.path}::{target.function.name}")
        elif verdict == "broken":
            inquiry.skip(f"The function {target}", "once it is emptied, the tests do not import or build")
        elif target.path in self._loaded or inquiry.is_within_reach(target.path):
            self._ask_about(target, "can be emptied, and no test fails")
        else:
            inquiry.skip(f"The functions in {target.path}", OUT_OF_REACH)
            self._open.remove(target)
            return
        self._loaded.add(target.path)
        self._open.remove(target)

    def _ask_about(self, target: _Target, what: str) -> None:
        message = f"The function {target} {what}."
        body = _block_at(self._change.new_text(target.path), target.function.line)
        self._inquiry.findings.append(question("unnoticed", target.function.name, target.path, message, body))

    def _give_up(self, why: str) -> None:
        if self._open:
            self._inquiry.skip(f"Emptying {some(list(map(str, self._open)))}", why)
        self._open = []


def _block_at(text: str, line: int) -> list[str]:
    """Return a line and those that are indented under it, with the brackets that close a long signature."""
    first, *rest = text.split("\n")[line - 1 :]
    inside = re.compile(rf"\s{{{len(first) - len(first.lstrip()) + 1}}}|\s*(?:[){{>]|}}\S|}} |where\b|$)")
    return " ".join([first, *takewhile(inside.match, rest)]).split()
