"""An approval covers one change: still after a merge, and never another."""

import pytest

from tests.feature_loop.checks.audit.samples import judge

JOB = "  {}:\n    name: x\n    runs-on: linux\n    steps: []\n"
CI = "jobs:\n" + JOB.format("lint") + JOB.format("test")
TESTS = "def test_a():\n    assert a()\ndef test_b():\n    assert b()\n"
PACKAGE = '{"scripts": {"test": "jest"}}'
LAX = "    runs-on: linux\n    continue-on-error: true\n"

# A path, its text, the text on a newer base, and two edits that differ.
CASES = [
    (".ci/ci.yml", CI, f"name: CI\n\n{CI}", ("linux", "a"), ("linux", "b")),
    (
        ".ci/ci.yml",
        CI,
        f"name: CI\n\n{CI}",
        ("lint:\n    name: x\n    runs-on: linux\n", f"lint:\n    name: x\n{LAX}"),
        ("test:\n    name: x\n    runs-on: linux\n", f"test:\n    name: x\n{LAX}"),
    ),
    ("test_a.py", TESTS, f"import os\n{TESTS}", ("test_a", "a"), ("test_b", "b")),
    (
        "test_a.py",
        TESTS,
        f"import os\n{TESTS}",
        ("def test_a", "@skipif(WIN)\ndef test_a"),
        ("def test_a", "@skip\ndef test_a"),
    ),
    ("package.json", PACKAGE, PACKAGE.replace("{", '{"name": "a", ', 1), ("jest", "jest --ci"), ("jest", "true")),
]


def keys(path, text, edit):
    return {found.key for found in judge({path: text}, {path: text.replace(*edit)}).findings}


@pytest.mark.parametrize(("path", "text", "newer", "one", "other"), CASES)
def test_a_key_follows_the_change_and_nothing_else(path, text, newer, one, other):
    assert keys(path, text, one) == keys(path, newer, one) != set()
    assert keys(path, text, one).isdisjoint(keys(path, text, other))
