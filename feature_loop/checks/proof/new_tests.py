"""The new tests on the old code: some test must fail without the change."""

from feature_loop.checks.audit.existing import is_empty
from feature_loop.checks.proof.bench import TestRun
from feature_loop.checks.proof.change import Change, question
from feature_loop.checks.proof.inquiry import ALREADY_MIGRATED, OUT_OF_REACH, Inquiry
from feature_loop.checks.syntax import role_of
from feature_loop.text import some

NEW_TESTS = "The new tests on the old code"
_MOST_NAMES = 50


def check_new_tests(inquiry: Inquiry, needs_test: bool) -> None:
    """Record the tests that fail without the change, or raise a question if there is none."""
    lack = _what_is_lacking(inquiry)
    if lack and needs_test:
        change = inquiry.change
        about = change.behaving or change.product or change.paths
        message = f"No test fails without this change: {lack}."
        path = about[0] if about else ""
        inquiry.findings.append(question("no_test", "the change", path, message, change.edits_to(about)))


def _what_is_lacking(inquiry: Inquiry) -> str | None:
    change, bench = inquiry.change, inquiry.bench
    support = [path for path in change.support if not _is_blank_package(change, path)]
    if not (bench.test_files(change.new) or change.inline):  # so the tests may be in the script that runs them
        support += [path for path in change.own_runner if path in change.paths]
    if not support and (hollow := _hollow_tests(change, inquiry.changed_tests)):
        return f"its only tests are empty ({some(hollow)})"
    if not change.behaving and (change.tests or support or change.inline):
        return None  # it is a change of tests
    if not (inquiry.changed_tests or support):
        return "it changes only documents" if change.is_prose else "it adds no test, and changes none"

    # With changed fixtures or snapshots, the test that shows the change may be any.
    selections = [inquiry.passing_tests] if inquiry.passing_tests else []
    if support:
        selections.append([])
    if not selections:
        files = list(filter(bench.takes, inquiry.changed_tests))
        ran_none = files == inquiry.changed_tests and bench.tests(change.new, files).outcome == "no_test"
        return f"no test in {some(files)} runs" if ran_none else None

    for files in selections:
        if not _look_for_failure(inquiry, files):
            return None
    if change.applied_migrations:  # the old code ran on the new tables
        inquiry.skip(NEW_TESTS, ALREADY_MIGRATED)
        return None
    code = [path for path in change.behaving if path in change.after and role_of(path) == "code"]
    if not all(map(inquiry.is_within_reach, code)):
        inquiry.skip(NEW_TESTS, OUT_OF_REACH)
        return None
    if len(inquiry.passing_tests) < len(inquiry.changed_tests):
        return None  # the others might have failed, and are listed as not checked
    where = f" in {some(inquiry.passing_tests)}" if inquiry.passing_tests else ""
    return f"the tests{where} pass on the old code too"


def _is_blank_package(change: Change, path: str) -> bool:
    return path.endswith("/__init__.py") and not (change.old_text(path) + change.new_text(path)).strip()


def _look_for_failure(inquiry: Inquiry, files: list[str]) -> bool:
    """Run these tests on the old code, and record those that fail. Return whether all of them passed."""
    change, bench = inquiry.change, inquiry.bench
    baseline = bench.tests(change.new, files)
    # First with the new dependencies and scripts. Then without, since they may be what the tests are about.
    everything = [path for path in change.paths if path not in (*change.tests, *change.support)]
    for undone in (change.product, everything):
        run = bench.tests(bench.variant(change.old_code(undone)), files, baseline.patience)
        if names := _newly_failing(run, baseline, files):
            inquiry.fail_without = names[:_MOST_NAMES]
            return False
    # Tests within a new source file went with it, and could not have been built without it.
    if added := [path for path in files if path in change.inline and path not in change.before]:
        inquiry.fail_without = added
        return False
    if not _is_green(baseline):
        inquiry.skip(NEW_TESTS, "`verify.tests` does not pass on the new code")
    return _is_green(baseline)


def _is_green(run: TestRun) -> bool:
    """Whether a run passed and named no failure. A script may exit with 0 whatever its tests do."""
    return run.passed and not run.failed


def _newly_failing(run: TestRun, baseline: TestRun, files: list[str]) -> list[str]:
    if not _is_green(baseline):
        return [name for name in run.failed if name not in baseline.failed]
    return [] if run.passed else [*run.failed, *run.broken] or files or ["the test suite"]


def _hollow_tests(change: Change, files: list[str]) -> list[str]:
    """Name the new tests if all are empty. Such a file may well fail on the old code, for its imports."""
    written = []
    for path in files:
        cases = change.written_tests(path)
        if not cases:
            return []  # the change is to a table, or in a language that is not read
        written += cases
    return [f"`{case.name}`" for case in written] if all(map(is_empty, written)) else []
