from dataclasses import replace

import pytest

from feature_loop.engine.retries import Observation, Thresholds, observe
from feature_loop.store.record import Breaker

GOOD = Observation(progress=True, output_size=1000)
IDLE = replace(GOOD, progress=False)


def failing(number):
    error = f"12:0{number}:07 /tmp/tmpab{'xyz'[number % 3]}/a.py:{number}1 at 0x7f{number}e: KeyError in 0.{number}s"
    return replace(GOOD, error=error)


def verdicts(calls):
    breaker = Breaker()
    return [observe(breaker, call, Thresholds()) for call in calls]


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([replace(GOOD, blocked=True)], "the agent is blocked"),
        ([IDLE] * 3, "3 calls in a row changed nothing"),
        ([failing(n) for n in range(5)], "the same error came 5 times in a row"),
        ([failing(1), replace(GOOD, unchecked=True)] * 4 + [failing(2)], "the same error came 5 times in a row"),
        (
            [GOOD, replace(IDLE, output_size=300), replace(IDLE, output_size=90)],
            "the agent's replies shrank twice running, with no progress",
        ),
        ([replace(GOOD, test_only=True)] * 3, "3 calls in a row changed only tests"),
        ([replace(GOOD, false_claim=True)] * 5, "5 claims of completion in a row were false"),
    ],
)
def test_each_condition_trips_at_its_threshold_and_a_good_call_starts_the_count_again(calls, reason):
    almost = [*calls[:-1], GOOD]

    assert verdicts(almost + calls) == [None] * (2 * len(calls) - 1) + [reason]


@pytest.mark.parametrize(
    "calls",
    [
        [GOOD] * 50,
        [replace(GOOD, output_size=size) for size in (10_000, 1000, 100, 10, 0)],
        [GOOD, replace(IDLE, output_size=301), replace(IDLE, output_size=10)],
        [replace(GOOD, error=f"{name} is not defined") for name in ("cart", "price", "tax", "tip", "total", "sum")],
    ],
)
def test_what_only_resembles_a_circle_trips_nothing(calls):
    assert not any(verdicts(calls))
