"""A loop's flags, as the circuit breaker takes them."""

from feature_loop.config import LoopConfig
from feature_loop.engine.breaker import Thresholds


def thresholds_for(settings: LoopConfig) -> Thresholds:
    return Thresholds(
        stagnation=settings.stagnation_threshold,
        same_error=settings.same_error_threshold or Thresholds.same_error,
        output_decline_percent=settings.output_decline_threshold,
        test_only=settings.max_test_loops,
        false_claims=settings.safety_completion_threshold,
    )
