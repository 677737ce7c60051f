"""The harness still fits ralph. Its other measures are too slow for here: `python -m benchmarks --quick` runs them."""

import subprocess
import sys
from pathlib import Path


def test_the_harness_counts_one_call_for_each_small_feature():
    command = [sys.executable, "-m", "benchmarks", "--quick", "changelog"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "| Agent calls | 2 |" in done.stdout
