"""One review for a loop, of the change or of its keeping to the project's rules."""

from typing import Literal

from feature_loop.checks.review import Detail, read_review, write_result
from feature_loop.engine.signals import Malformed
from feature_loop.loops.loop import Ending, Loop


def review(loop: Loop, step: Literal["review", "check"], **context: object) -> list[Detail]:
    """Worst first. A malformed review repeats the review, and nothing else."""
    problem = None
    for _ in range(loop.project.config.limits.max_failures):
        attempt = loop.ask(step, feedback=problem, **context)
        try:
            findings = read_review(attempt.outcome.final_message).findings([])
        except Malformed as error:
            problem = f"{attempt.outcome.error or ''} {error}".strip()
        else:
            if not attempt.changed:
                review_id = f"{loop.name}-{loop.state.calls}"
                write_result(loop.store.root / loop.name, review_id, findings, loop.review_threshold)
                return findings
            # Among the user's own files, the edit may be theirs, so it is not undone.
            problem = f"{', '.join(attempt.changed[:5])} changed during the review, which may change nothing."
        loop.emit("failure", f"The {step} does not count. {problem}")
    raise Ending("failed", "review_failed", f"No {step} could be had. {problem}")
