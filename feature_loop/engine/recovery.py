"""What to try after a failure, and how soon. Pure."""

from feature_loop.config import Step

LADDER: tuple[Step, ...] = ("implement", "fix", "replan")  # by the number of failures in a row
# For a plan's step: the first try, a retry afresh, a fix, another approach. Then it is skipped, or the loop stops.
PLAN_LADDER: tuple[Step, ...] = ("loop", "loop", "fix", "replan")
_LONGEST_BACK_OFF = 30  # seconds


def rung(failures: int, work_is_open: bool) -> Step:
    """With no work open, there can only be something to mend."""
    return LADDER[min(max(failures, 0 if work_is_open else 1), len(LADDER) - 1)]


def back_off_seconds(failures: int) -> int:
    """After a failure at once, for no known reason: a moment for whatever it is to pass."""
    return min(1 << max(0, failures - 1), _LONGEST_BACK_OFF)
