"""One iteration of work: made, recorded, and shown to the circuit breaker."""

import re
from dataclasses import dataclass
from typing import Literal

import msgspec

from feature_loop.config import LoopConfig, Step
from feature_loop.engine.call import Attempt
from feature_loop.engine.retries import Observation, Thresholds, back_off_seconds, observe
from feature_loop.engine.shortfall import Shortfall
from feature_loop.engine.signals import closing_question
from feature_loop.errors import ExitCode
from feature_loop.events import now
from feature_loop.loops.claims import Report, claims_completion, quoted_errors, read_report, without_report
from feature_loop.loops.loop import Loop, LoopEnd
from feature_loop.store.loop_state import Iteration
from feature_loop.text import count, one_line

_ASKS_FOR_TESTS = re.compile(r"\b(?:write|add|create|more|missing)\b[^.\n]{0,40}\btests?\b|\bcoverage\b", re.IGNORECASE)


@dataclass(frozen=True)
class Turn:
    """An iteration's call, and what the agent said of it."""

    attempt: Attempt
    report: Report
    claimed: bool

    @property
    def error(self) -> str | None:
        return self.attempt.outcome.error


def take_turn(loop: Loop, step: Step, **context: object) -> Turn:
    """Make one call that does work, and record it as an iteration."""
    state, settings = loop.state, loop.settings
    if state.current_iteration >= (limit := settings.max_iterations or 0):
        reason = f"It has used all of its {count(limit, 'iteration')}. Carry on with a higher --max-iterations."
        raise LoopEnd("max_iterations_reached", "max_iterations", reason)
    if state.current_iteration:
        loop.sleep(settings.loop_delay)
    began, attempt = now(), loop.ask(step, **context)
    message, error = attempt.outcome.final_message, attempt.outcome.error
    phrases = settings.completion_threshold if settings.strict_completion else None
    turn = Turn(
        attempt, read_report(message), not error and claims_completion(message, settings.completion_promise, phrases)
    )
    state.current_iteration += 1
    state.claimed, state.feedback, state.final_status = turn.claimed, error, turn.report.status or None
    state.add_iteration(
        Iteration(
            state.current_iteration,
            began,
            now(),
            _outcome(attempt),
            errors=[one_line(error, 120)] if error else [],
            files_modified=len(attempt.changed),
            summary=one_line(turn.report.recommendation or without_report(message), 120),
        )
    )
    loop.save()
    result = {**msgspec.to_builtins(state.iterations[-1]), "report": turn.report, "cost_usd": attempt.outcome.cost_usd}
    loop.store.write(loop.name, "iteration_output.md", message)
    loop.store.write(loop.name, "iteration_result.json", msgspec.json.format(msgspec.json.encode(result)).decode())
    changes = f"{count(len(attempt.changed), 'file')} changed"
    loop.emit(
        "failure" if error else "info",
        f"Iteration {state.current_iteration}: {changes}. {error or state.iterations[-1].summary}",
    )
    return turn


def note_shortfall(loop: Loop, shortfall: Shortfall, lead: str = "") -> None:
    """Report a shortfall, and keep it to open the next prompt."""
    state = loop.state
    state.feedback, state.claimed = shortfall.report, False
    if state.iterations:
        state.iterations[-1].errors = [one_line(shortfall.headline, 120)]
    loop.save()
    loop.emit("failure", f"{lead}{shortfall.headline}")


def stop_for_a_person(turn: Turn) -> None:
    """End the loop if the agent was denied a tool or asks something: another try would meet the same wall."""
    outcome = turn.attempt.outcome
    if turn.attempt.changed or turn.report.status == "BLOCKED":
        return
    if outcome.denied_tools:
        raise LoopEnd("paused", "tools_denied", turn.attempt.denial)
    if not turn.error and (question := closing_question(without_report(outcome.final_message))):
        reason = f"The agent asks: {one_line(question)} To answer, carry on with --append-system-prompt."
        raise LoopEnd("paused", "needs_input", reason, ExitCode.NEEDS_PERSON)


def watch(
    loop: Loop, turn: Turn, shortfall: Shortfall | None = None, finished_work: bool = False, strike: bool = False
) -> None:
    """End the loop if the breaker trips. A `strike` is a whole ladder that came to nothing."""
    state, attempt = loop.state, turn.attempt
    trouble = None if finished_work else _trouble(turn, shortfall)
    seen = Observation.of(
        attempt,
        is_document=lambda path: path == state.file,
        tests_were_due=finished_work or bool(_ASKS_FOR_TESTS.search(state.task)),
        error=trouble.report if trouble else None,
        in_vain=strike,
        false_claim=turn.claimed and bool(shortfall) and not finished_work,
        blocked=turn.report.status == "BLOCKED",
    )
    state.consecutive_failures = state.consecutive_failures + 1 if shortfall or turn.error else 0
    if tripped := observe(state.breaker, seen, thresholds_for(loop.settings)):
        headline = trouble.headline if trouble else ""
        detail = turn.report.recommendation if seen.blocked else headline
        state.tripped = one_line(f"{tripped}. {detail}", 600)
        raise LoopEnd("failed", "circuit_breaker", f"The circuit breaker tripped: {state.tripped}")
    loop.save()
    back_off(loop, turn, state.consecutive_failures)


def back_off(loop: Loop, turn: Turn, failures: int) -> None:
    """Wait a moment after a call that failed at once."""
    if turn.error and not turn.attempt.worked:
        loop.sleep(back_off_seconds(failures))


def thresholds_for(settings: LoopConfig) -> Thresholds:
    return Thresholds(
        stagnation=settings.stagnation_threshold,
        same_error=settings.same_error_threshold or Thresholds.same_error,
        output_decline_percent=settings.output_decline_threshold,
        test_only=settings.max_test_loops,
        false_claims=settings.safety_completion_threshold,
    )


def _outcome(attempt: Attempt) -> Literal["progress", "no_progress", "error"]:
    if attempt.outcome.error:
        return "error"
    return "progress" if attempt.changed else "no_progress"


def _trouble(turn: Turn, shortfall: Shortfall | None) -> Shortfall | None:
    """Return what ralph found wrong, or else the call's error, or else the errors that the agent quotes."""
    if shortfall:
        return shortfall
    error = turn.error or quoted_errors(turn.attempt.outcome.final_message)
    return Shortfall.of(error) if error else None
