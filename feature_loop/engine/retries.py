"""What to try after a failure, and when to give up: the retry ladder and the circuit breaker. Pure."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from feature_loop.config import Step
from feature_loop.engine.call import Attempt
from feature_loop.store.record import Breaker

LADDER: tuple[Step, ...] = ("implement", "fix", "replan")  # by the number of failures in a row
# For a plan's step: the first try, a retry afresh, a fix, another approach. Then it is skipped, or the loop stops.
PLAN_LADDER: tuple[Step, ...] = ("loop", "loop", "fix", "replan")
_LONGEST_BACK_OFF = 30  # seconds
# Times, addresses, commit ids, temporary names and line numbers differ between two showings of one error.
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\b[0-9a-f]{7,64}\b|\btmp\w+|[0-9]+(?:[.:][0-9]+)*", re.IGNORECASE)
_TEST_PATH = re.compile(r"(^|/)(tests?|specs?|__tests__)/|(^|/)test_[^/]*$|[._](test|spec)\.\w+$")


def rung(failures: int, work_is_open: bool) -> Step:
    """Choose the step for the next call. With no work open, there can only be something to mend."""
    lowest = 0 if work_is_open else 1
    return LADDER[min(max(failures, lowest), len(LADDER) - 1)]


def back_off_seconds(failures: int) -> int:
    """Return how long to wait after a call that failed at once, for no known reason."""
    return min(1 << max(0, failures - 1), _LONGEST_BACK_OFF)


@dataclass(frozen=True)
class Thresholds:
    """When the breaker trips. Each is a number of calls in a row, but for the percentage."""

    stagnation: int = 3
    same_error: int = 5
    output_decline_percent: int = 70
    test_only: int = 3
    false_claims: int = 5

    @classmethod
    def of_features(cls, max_failures: int) -> "Thresholds":
        """Someone who allows more failures has allowed calls that change nothing, too."""
        return cls(stagnation=max(cls.stagnation, max_failures))


@dataclass(frozen=True)
class Observation:
    """One call, as ralph measured it."""

    progress: bool  # by the tree, never by the agent's report
    output_size: int
    error: str | None = None
    test_only: bool = False
    false_claim: bool = False
    blocked: bool = False
    unchecked: bool = False  # nothing ran that could show the last error, so its absence says nothing

    @classmethod
    def of(
        cls,
        attempt: Attempt,
        *,
        is_document: Callable[[str], bool],
        tests_were_due: bool,
        error: str | None,
        false_claim: bool,
        blocked: bool,
        unchecked: bool = False,
        in_vain: bool = False,
    ) -> "Observation":
        """Measure a feature's or a loop's call. The changes of one that was `in_vain` are no progress."""
        code = [path for path in attempt.changed if not is_document(path)]
        return cls(
            progress=bool(attempt.changed) and not in_vain,
            output_size=len(attempt.outcome.final_message),
            error=error,
            test_only=not tests_were_due and _only_tests(code),
            false_claim=false_claim,
            blocked=blocked,
            unchecked=unchecked,
        )


def observe(breaker: Breaker, seen: Observation, limits: Thresholds) -> str | None:
    """Count the call in, and return why the breaker trips, if it does."""
    error = seen.error and hashlib.sha256(_INCIDENTAL.sub("", seen.error).encode(errors="replace")).hexdigest()[:16]
    shrank = seen.output_size * 100 <= breaker.output_size * (100 - limits.output_decline_percent)
    breaker.stagnant = _in_a_row(breaker.stagnant, not seen.progress)
    breaker.declines = _in_a_row(breaker.declines, shrank and breaker.output_size > 0 and not seen.progress)
    breaker.test_only = _in_a_row(breaker.test_only, seen.test_only)
    breaker.false_claims = _in_a_row(breaker.false_claims, seen.false_claim)
    if not seen.unchecked:
        breaker.same_error = _in_a_row(breaker.same_error if error == breaker.error else 0, bool(error))
        breaker.error = error
    breaker.output_size = seen.output_size
    conditions = {
        "the agent is blocked": seen.blocked,
        f"{breaker.stagnant} calls in a row changed nothing": breaker.stagnant >= limits.stagnation,
        f"the same error came {breaker.same_error} times in a row": breaker.same_error >= limits.same_error,
        "the agent's replies shrank twice running, with no progress": breaker.declines >= 2,
        f"{breaker.test_only} calls in a row changed only tests": breaker.test_only >= limits.test_only,
        f"{breaker.false_claims} claims of completion in a row were false": breaker.false_claims >= limits.false_claims,
    }
    return next((reason for reason, tripped in conditions.items() if tripped), None)


def _only_tests(paths: list[str]) -> bool:
    return bool(paths) and all(_TEST_PATH.search(path) for path in paths)


def _in_a_row(count: int, again: bool) -> int:
    return count + 1 if again else 0
