"""Reads a change for the signs of unfinished work that green tests cannot show."""

import re
from collections import Counter
from collections.abc import Iterator

from feature_loop.checks.audit.existing import successors
from feature_loop.checks.audit.languages import language_of, read_suite
from feature_loop.checks.audit.languages.base import Case, mark
from feature_loop.checks.audit.source import Source
from feature_loop.checks.proof.change import Change, question
from feature_loop.checks.syntax import ignored_parameters, new_placeholders, role_of, with_tests_of
from feature_loop.checks.syntax.trees import grammar_of
from feature_loop.store.proof import ProofFinding
from feature_loop.text import one_line, some

# The marks that have no condition, as the audit's readers spell them.
_ALWAYS_EXCUSED = re.compile(
    r"(?:pytest\.)?mark\.skip(?:\(.*\))?|(?:unittest\.)?(?:skip\(\".*\)|expectedFailure)"
    r"|(?:pytest\.)?mark\.xfail(?:\((?:\)|(?!.*condition=)(?:strict|raises|run)=.*))?"
    r"|skip|todo|failing|fails|fixme|\{(?:.*[ \"])?(?:skip|todo):(?:true|\"[^\"]+\")(?: ?\w+:.*)?\}"
    r"|#\[ignore\]"
)
_OPENS_WITH_A_SKIP = re.compile(
    r"(?:pytest\.(?:skip|xfail)|self\.skipTest|t\.Skip(?:f|Now)?|(?:this|t)\.(?:skip|todo))\([\")]"
)
_ASKS_IF_UNDER_TEST = re.compile(
    r"cfg!\((?:not\()?test\)+|cfg\(not\(test\)\)"
    r"|\"(?:PYTEST_CURRENT_TEST|PYTEST_VERSION)\"|\"(?:pytest|unittest)\"(?:not )?in sys\.(?:modules|argv)"
    r"|testing\.Testing\(\)|Lookup\(\"test\.v\"\)"
    r"|env\.(?:JEST_WORKER_ID|VITEST|NODE_TEST_CONTEXT)\b|NODE_ENV[!=]==?\"test\""
)


def read_signs(change: Change) -> list[ProofFinding]:
    """Ask about tests that cannot count, code that knows when it is tested, and code that is plainly unfinished."""
    code = [path for path in change.behaving if role_of(path) == "code" and grammar_of(path)]
    return [*_excused_tests(change), *_code_that_detects_tests(change, code), *_unfinished_functions(change, code)]


def _excused_tests(change: Change) -> Iterator[ProofFinding]:
    """Find the new tests that are always skipped, or may fail. Old tests that become so are the audit's."""
    paths = [*change.tests, *change.inline]
    old = [case for path in paths for case in read_suite(path, change.old_text(path)).cases]
    suites = {path: read_suite(path, change.new_text(path)) for path in paths}
    carried_on = set(successors(old, [case for suite in suites.values() for case in suite.cases], {}).values())
    for path, suite in suites.items():
        excused = [case for case in suite.cases if case not in carried_on and _is_excused(case)]
        if language_of(path) == "javascript":
            # Playwright's `test.skip(condition)` reads like a test, but has no name.
            excused = [case for case in excused if f'"{case.name}"' in suite.code]
        if excused:
            names = some([f"`{one_line(case.name, 100)}`" for case in excused])
            message = f"New tests in {path} are always skipped, or marked as not passing: {names}."
            yield question("audit", path, path, message, [[case.name, case.body] for case in excused])


def _is_excused(case: Case) -> bool:
    return any(map(_ALWAYS_EXCUSED.fullmatch, case.marks)) or bool(_OPENS_WITH_A_SKIP.match(mark(case.body[:5])))


def _code_that_detects_tests(change: Change, code: list[str]) -> Iterator[ProofFinding]:
    """Find what the product gains of such checks. One that moves to another file is no gain."""
    before = {path: _detections(path, change.old_text(path)) for path in code}
    after = {path: _detections(path, change.new_text(path)) for path in code}
    gained = sum(after.values(), Counter[str]()) - sum(before.values(), Counter[str]())
    for path in code:
        if found := sorted((after[path] - before[path]) & gained):
            message = f"New code in {path} asks whether it runs under test (`{found[0]}`), so tests may not see it all."
            yield question("audit", path, path, message, found, change.edits_to([path]))


def _detections(path: str, text: str) -> Counter[str]:
    product = Source(with_tests_of(path, text, ""), grammar_of(path) or "")
    return Counter(_ASKS_IF_UNDER_TEST.findall(mark(product.tokens)))


def _unfinished_functions(change: Change, code: list[str]) -> Iterator[ProofFinding]:
    for path in code:
        old, new = change.old_text(path), change.new_text(path)
        for name in new_placeholders(path, old, new):
            message = f"The function `{name}` in {path} only says that it is not implemented."
            yield question("unnoticed", name, path, message, "placeholder")
        for name, parameter in ignored_parameters(path, old, new):
            message = f"The function `{name}` in {path} gains the parameter `{parameter}`, and never uses it."
            yield question("unnoticed", name, path, message, parameter)
