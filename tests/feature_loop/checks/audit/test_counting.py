import pytest

from feature_loop.checks.audit.counting import TestCounter, fewer_tests

CARGO = "test result: ok. 3 passed; 0 failed; 2 ignored; 0 measured; 1 filtered out; finished in 0.00s"

OUTPUTS = {
    "pytest": ("collected 9 items\n==== 1 failed, 3 passed, 2 skipped, 2 deselected, 1 xfailed in 0.12s ====", 4),
    "pytest -q": (
        "\x1b[32m\x1b[1m12 passed\x1b[0m, 1 warning, 3 subtests passed\x1b[32m in 65.1s (0:01:05)\x1b[0m",
        12,
    ),
    "pytest, none": ("no tests ran in 0.01s", 0),
    "pytest, all skipped": ("3 skipped in 0.01s", 0),
    "unittest": ("Ran 5 tests in 0.001s\n\nFAILED (failures=1, skipped=2)", 3),
    "jest": ("Test Suites: 2 passed, 2 total\nTests:       1 failed, 2 skipped, 1 todo, 3 passed, 7 total", 4),
    "vitest": (" Test Files  2 passed (2)\n\x1b[2m      Tests \x1b[22m 1 failed | 2 passed | 1 skipped (4)", 3),
    "mocha": ("  3 passing (5ms)\n  2 pending\n  1 failing", 4),
    "node, tap": ("# tests 5\n# suites 1\n# pass 3\n# fail 1\n# skipped 1", 4),
    "node, spec": ("\u2139 tests 3\n\u2139 pass 2\n\u2139 fail 0\n\u2139 skipped 1", 2),
    "go": (
        "=== RUN   TestA\n--- PASS: TestA (0.00s)\n    --- PASS: TestA/x (0.00s)\n    --- PASS: TestA/y (0.00s)\n"
        "    --- SKIP: TestA/z (0.00s)\n--- FAIL: TestB (0.00s)\n--- SKIP: TestC (0.00s)\nFAIL",
        3,
    ),
    "cargo": (f"running 5 tests\n{CARGO}\n   Doc-tests a\n{CARGO}", 6),
    "nextest": (
        "    Starting 4 tests across 2 binaries\ntest result: FAILED. 0 passed; 1 failed; 0 ignored\n"
        "     Summary [   0.021s] 4 tests run: 3 passed, 1 failed, 2 skipped",
        4,
    ),
    "surefire": (
        "[INFO] Tests run: 4, Failures: 0, Errors: 0, Skipped: 1, Time elapsed: 0.1 s -- in CartTest\n"
        "[\x1b[1;33mWARNING\x1b[m] Tests run: 4, Failures: 0, Errors: 0, Skipped: 1",
        3,
    ),
    "gradle": ("> Task :test\nCartTest > a() PASSED\nCartTest > b() SKIPPED", 1),
    "gradle, red": (
        "> Task :test\nCartTest > a() FAILED\n5 tests completed, 1 failed, 1 skipped\n> Task :test FAILED",
        4,
    ),
    "no runner": ("All checks passed!\n12 files in 0.3s\nok  \tcart\t0.01s\nOK", None),
}


def count(output):
    counter = TestCounter()
    for line in output.splitlines(keepends=True):
        counter.feed(line)
    return counter.total


@pytest.mark.parametrize(("output", "total"), OUTPUTS.values(), ids=OUTPUTS)
def test_only_tests_that_ran_count(output, total):
    assert count(output) == total


def test_summaries_add_up():
    outputs, totals = zip(*OUTPUTS.values(), strict=True)

    assert count("\n".join(outputs * 2)) == 2 * sum(filter(None, totals))


def test_fewer_tests():
    assert fewer_tests({"a": 3, "b": 0}, {"a": 3, "c": 1}) == []
    assert [found.message for found in fewer_tests({"a": 3, "b": 1}, {"a": 2})] == [
        "The gate `a` ran 3 tests before this change, and ran 2 with it.",
        "The gate `b` ran 1 test before this change, and reports none with it.",
    ]


def test_the_key_is_the_shortfall():
    one, on_a_newer_base, more = (fewer_tests({"a": had}, {"a": has})[0].key for had, has in [(5, 4), (9, 8), (5, 3)])

    assert one == on_a_newer_base != more
