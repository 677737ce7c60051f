"""Shows each of a feature's calls to the circuit breaker."""

import re

from feature_loop.backlog import tasks
from feature_loop.engine.breaker import Observation, Thresholds, observe, only_tests
from feature_loop.engine.call import Attempt
from feature_loop.halt import pause
from feature_loop.job import Job
from feature_loop.phases.asking import remaining_work
from feature_loop.store.record import Breaker

_ABOUT_TESTS = re.compile(r"\b(test(s|ing)?|specs?|coverage|e2e)\b", re.IGNORECASE)


def watch(job: Job, attempt: Attempt, shortfall: str | None, finished_work: bool) -> None:
    """Pause the feature if the breaker trips. `finished_work` is a task or a phase done, and not merely a change."""
    building = job.record.phase == "implement"
    remaining = tasks.remaining(job.tasks()) if building else []
    if not shortfall and not remaining:  # it has got there
        with job.edit() as record:
            record.breaker = Breaker()
        return
    code = [path for path in attempt.changed if not path.startswith(f"{job.config.features_dir}/")]
    next_task = next((task.title for task in remaining if task.state != "blocked"), "")
    tests_were_due = finished_work or _ABOUT_TESTS.search(next_task)
    seen = Observation(
        progress=bool(attempt.changed),
        output_size=len(attempt.outcome.final_message),
        error=shortfall and f"{attempt.outcome.error} {shortfall}",
        test_only=not tests_were_due and only_tests(code),
        false_claim=attempt.claimed and bool(shortfall),
        blocked=bool(remaining) and all(task.state == "blocked" for task in remaining),
        # Reopening a task puts the gates off, and must not wipe out what they keep saying.
        unchecked=not shortfall and not finished_work,
    )
    with job.edit() as record:
        tripped = observe(record.breaker, seen, Thresholds.of_features(job.config.limits.max_failures))
    if tripped:
        raise pause(f"The circuit breaker tripped: {tripped}.{remaining_work(job)}")
