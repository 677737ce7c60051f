"""The harness still fits ralph. Its other measures are too slow for here: `python -m benchmarks --quick` runs them."""

import subprocess
import sys
from pathlib import Path


def test_the_harness_counts_four_calls_for_a_complete_spec():
    command = [sys.executable, "-m", "benchmarks", "--quick", "calls"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "| 4: analysis, plan, implement, wrapup |" in done.stdout
