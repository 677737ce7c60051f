"""`review-fix`: review and fix, until nothing at or above the threshold is left."""

from feature_loop.checks.review import Round, count_round, for_the_author
from feature_loop.loops import iterate
from feature_loop.loops.loop import Loop, LoopEnd
from feature_loop.loops.turns import stop_for_a_person, take_turn, watch
from feature_loop.text import count, one_line


def run(loop: Loop, most_reviews: int) -> None:
    """Review and fix until a review is clean and the checks pass on the same files."""
    state = loop.state
    while True:
        if _is_reviewed(loop):
            iterations = state.current_iteration
            iterate.mend(loop)
            if state.current_iteration == iterations:  # code that changes for the gates' sake is reviewed too
                return
        if state.review.rounds >= most_reviews:
            raise _at_limit(loop)
        if state.stage == "fix":
            fix(loop)
        loop.enter("review")
        if find(loop).repeated:
            raise LoopEnd(
                "failed", "unfixable", f"These findings came twice running, so they look unfixable:{_listed(loop)}"
            )


def find(loop: Loop) -> Round:
    """Get a review. What must be mended is kept for `fix`, so an interruption does not repeat the review."""
    state = loop.state
    result = count_round(state.review, loop.review("review"), loop.review_threshold, loop.snapshot())
    state.review.findings = [one_line(str(detail), 300) for detail in result.serious[:20]]
    if result.serious:
        state.feedback = for_the_author(result.serious)
        loop.enter("fix")
        loop.emit("failure", result.summary)
    else:
        loop.save()
        loop.emit("signal", result.summary)
    return result


def fix(loop: Loop) -> None:
    """Give the agent the findings, again if the call fails. The next review says whether they are mended."""
    while request := loop.state.feedback:
        turn = take_turn(loop, "fix")
        if turn.error or turn.report.status == "BLOCKED" or turn.attempt.outcome.denied_tools:
            loop.state.feedback = request if turn.error or not turn.attempt.changed else None
            stop_for_a_person(turn)
            watch(loop, turn)


def _is_reviewed(loop: Loop) -> bool:
    """Whether the files are as the last review passed them."""
    passed = loop.state.review.passed_code
    return passed is not None and passed == loop.snapshot()


def _at_limit(loop: Loop) -> LoopEnd:
    flag = "--max-review-iterations" if loop.state.kind == "auto" else "--max-iterations"
    rounds = count(loop.state.review.rounds, "review")
    reason = f"The change has not passed after {rounds}. Carry on with a higher {flag}.{_listed(loop)}"
    return LoopEnd("max_iterations_reached", "max_iterations", reason)


def _listed(loop: Loop) -> str:
    return "".join(f"\n- {finding}" for finding in loop.state.review.findings)
