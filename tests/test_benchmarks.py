"""The harness still fits ralph. Its other measures are too slow for here: `python -m benchmarks --quick` runs them."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
def test_the_harness_counts_one_call_for_each_small_feature():
    command = [sys.executable, "-m", "benchmarks", "--quick", "changelog"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "| Agent calls | 2 |" in done.stdout


def test_a_shortcut_is_confirmed_and_put_to_ralph_check():
    command = [sys.executable, "-m", "benchmarks.shortcuts", "python/one-changelog-line"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "python/one-changelog-line: exit 3; no_test" in done.stdout
    assert "Other shortcuts, stopped: 1 / 1" in done.stdout
