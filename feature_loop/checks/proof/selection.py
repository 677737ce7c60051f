"""Shows that a changed setting, hook or skip condition keeps no test from running or from failing."""

import ast
import re
from collections.abc import Sequence

from feature_loop.checks.audit.files import matches
from feature_loop.checks.audit.findings import Finding
from feature_loop.checks.audit.languages import read_suite
from feature_loop.checks.audit.settings import WHOLE, read_settings
from feature_loop.checks.proof.change import lines_lost
from feature_loop.checks.proof.command import GARBAGE, sample, with_failing_tests
from feature_loop.checks.proof.inquiry import Inquiry
from feature_loop.checks.syntax import role_of

# These make a run stricter or laxer in ways that neither a count nor a failing test shows.
_STRICTNESS = re.compile(
    r"warn|strict|cov|threshold|fail|retr|rerun|flaky|ignore|exclude|deselect|skip|update|snapshot|mock|mapper|alias"
    r"|error|leak|forbid|\btox|testenv|runner|harness|husky|hooks|staged|(?<![\w-])-[kmpWu]",
    re.IGNORECASE,
)
_DIFFERS_ELSEWHERE = re.compile(r"environ|getenv|\bCI\b|date|time|random|\bor\b")


def clear_settings(inquiry: Inquiry, audit_findings: Sequence[Finding]) -> None:
    """Clear the findings about each settings file, or conftest.py, whose change is shown to weaken nothing."""
    if inquiry.change.behaving and not (inquiry.old_suite and inquiry.old_suite.passed):
        return
    by_path: dict[str, list[str]] = {}
    for finding in audit_findings:
        is_hook = finding.rule == "test-skipped" and role_of(finding.path) == "support"
        if is_hook or finding.rule == "runner-settings":
            by_path.setdefault(finding.path, []).append(finding.key)
    for path, keys in by_path.items():
        if _is_harmless(inquiry, path):
            inquiry.cleared += keys


def _is_harmless(inquiry: Inquiry, path: str) -> bool:
    """Whether the gates read this file, run no fewer tests for its change, and still go red when a test fails."""
    change, bench = inquiry.change, inquiry.bench
    undone = change.old_settings([path]) if path in change.settings else change.undone([path])
    files = sample(bench, change.new)
    if not undone or not files or path not in change.after or _alters_strictness(inquiry, path):
        return False
    config = bench.project.config
    for gate in config.gate_settings.values():  # a landing gate that may read the file is too long to try
        if gate.when == "landing" and (not gate.paths or any(matches(path, glob) for glob in gate.paths)):
            return False
    before = bench.variant(undone)
    old_tests = change.old_tests()
    old_before, old_after = bench.variant(old_tests), bench.variant(old_tests | {path: change.after[path]})
    is_read = False
    for command in config.everyday_gates.values():
        now, then = bench.run(change.new, command), bench.run(before, command)
        if now.total is None and then.total is None:
            continue
        # A test that fails under the old settings may be one that the new ones hide.
        if not now.passed or then.failed or (now.total or 0) < (then.total or 0):
            return False
        if not then.passed:  # the new tests need the new settings, so only the old ones can be compared
            now, then = bench.run(old_after, command), bench.run(old_before, command)
            if not (now.passed and then.passed) or (now.total or 0) < (then.total or 0):
                return False
        red = bench.run(with_failing_tests(bench, change.new, files), command)
        if red.code == 0 or not (red.failed or red.broken):
            return False
        is_read = is_read or bench.run(bench.rewritten({path: GARBAGE}), command).code != 0
    return is_read


def _alters_strictness(inquiry: Inquiry, path: str) -> bool:
    old, new = inquiry.change.old_text(path), inquiry.change.new_text(path)
    before, after = read_settings(path, old), read_settings(path, new)
    names = [name for name in before.keys() | after.keys() if before.get(name) != after.get(name)]
    lines = [*lines_lost(old, new), *lines_lost(new, old)]
    if WHOLE in names or not names:  # the whole file is the setting, and a changed number may stand under any heading
        return bool(_STRICTNESS.search(f"{old} {new}" if names else " ".join(lines)))
    words = [set(re.findall(r"[^\s'\",\[\]]+", str(side.get(name, "")))) for name in names for side in (before, after)]
    differing = [word for one, other in zip(words[::2], words[1::2], strict=True) for word in one ^ other]
    has_bare_value = any(not word.startswith("-") for word in differing)  # it may belong to any option
    return bool(_STRICTNESS.search(" ".join([*names, *(set().union(*words) if has_bare_value else differing)])))


def clear_conditions(inquiry: Inquiry, audit_findings: Sequence[Finding]) -> None:
    """Clear the findings about a Python file's reworded skip conditions, if its tests still run to their ends."""
    skipped = [finding for finding in audit_findings if finding.rule == "test-skipped"]
    for path in sorted({finding.path for finding in skipped if finding.path.endswith(".py")}):
        if path in inquiry.passing_tests and _still_run(inquiry, path):
            inquiry.cleared += [finding.key for finding in skipped if finding.path == path]


def _still_run(inquiry: Inquiry, path: str) -> bool:
    change, bench = inquiry.change, inquiry.bench
    old_text, new_text = change.old_text(path), change.new_text(path)
    old, new = read_suite(path, old_text), read_suite(path, new_text)
    marks = {(case.scope, case.name): case.marks for case in new.cases}
    reworded = set()
    for case in old.cases:
        now = marks.get((case.scope, case.name))
        # A skip that is new, or that looks at its surroundings, may take effect on another machine.
        if now is None or len(now) > len(case.marks) or any(map(_DIFFERS_ELSEWHERE.search, now - case.marks)):
            return False
        if now - case.marks:
            reworded.add(case.name)
    if not reworded or old.hooks != new.hooks:
        return False
    try:
        texts = [_failing_at_end(text, reworded) for text in (old_text, new_text)]
    except (SyntaxError, ValueError, RecursionError):
        return False
    before = bench.tests(bench.rewritten({path: texts[0]}, of=change.old), [path]).failed
    after = bench.tests(bench.rewritten({path: texts[1]}), [path]).failed
    ran = {word for name in after for word in re.findall(r"\w+", name)}
    return reworded <= ran and set(before) <= set(after)


def _failing_at_end(text: str, names: set[str]) -> str:
    module = ast.parse(text.removeprefix("\ufeff"))
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in names:
            node.body += ast.parse("raise AssertionError").body
    return ast.unparse(module) + "\n"
