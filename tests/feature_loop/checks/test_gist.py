"""The lines that matter, out of what real tools printed."""

from pathlib import Path

import pytest

from feature_loop.checks.gist import Gist

RECORDED = Path(__file__).parent / "runner_output"
NOISE = [f"step {number} is done" for number in range(300)]


def gist_of(lines):
    gist = Gist()
    for line in lines:
        gist.feed(line)
    return str(gist).splitlines()


@pytest.mark.parametrize(
    ("tool", "wanted"),
    [
        ("pytest-q-colour", ["FAILED tests/test_cart.py::test_sub", "No module named 'gone'", "3 failed, 2 passed"]),
        ("unittest", ["FAIL: test_total", "FAILED (failures=1, errors=3)"]),
        ("mypy", ['shop.py:10: error: Name "missing"', "Found 3 errors"]),
        ("ruff", ["shop.py:10:7: F821 Undefined name `missing`", "Found 3 errors"]),
        ("tsc", ["a.ts:1:7 - error TS2322", "a.ts:2:41 - error TS2339"]),
        ("jest", ["FAIL j/cart.test.js", "adds: up", "Cannot find module './gone'"]),
        ("vitest", ["cart.test.js > cart > total > adds: up", "Error: no", "2 failed | 1 passed"]),
        ("go-v", ["a_test.go:3:27: undefined: gone", "--- FAIL: TestTotal", "cart_test.go:4: no"]),
        ("cargo", ["test tests::total ... FAILED", "panicked at src/lib.rs:5:87"]),
        ("cargo-broken", ["tests/pay.rs:2:1: error: expected one of"]),
        ("sphinx", ["index.rst:4: WARNING: toctree", "index.rst:8: ERROR: Unknown", "lone.rst: WARNING"]),
    ],
)
def test_the_faults_are_found_in_the_middle_of_a_long_output(tool, wanted):
    lines = gist_of([*NOISE, *(RECORDED / f"{tool}.txt").read_text().splitlines(), *NOISE])

    assert [text for text in wanted if text not in "\n".join(lines)] == []
    assert len(lines) <= 14 and not set(lines) & set(NOISE)


def test_many_faults_are_cut_short_and_an_unknown_tool_shows_its_end():
    faults = [f"a.py:{number}: error: wrong" for number in range(500)]

    assert gist_of([*faults, "Found 500 errors"]) == [*faults[:6], "[… and more …]", "Found 500 errors"]
    assert gist_of(NOISE) == NOISE[-12:]
    assert gist_of(["  because", "", "FAIL: short"]) == ["  because", "FAIL: short"]
