"""Proof by execution: runs tests on variants of a change, to show that it works and that its tests would notice."""

from feature_loop.checks.proof.bench import TestRun, run_tests
from feature_loop.checks.proof.command import check_command, command_is_known_good
from feature_loop.checks.proof.proving import prove

__all__ = ["TestRun", "check_command", "command_is_known_good", "prove", "run_tests"]
