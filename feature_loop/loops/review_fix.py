"""`review-fix`: review and fix, until nothing at or above the threshold is left."""

from feature_loop.checks.review import Detail, blocking, for_the_author, identities
from feature_loop.loops import iterate, reviewing
from feature_loop.loops.loop import Ending, Loop
from feature_loop.loops.turns import stop_for_a_person, take_turn, watch
from feature_loop.text import count, one_line


def run(loop: Loop, most_reviews: int) -> None:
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
        earlier = state.review.blocking if state.review.rounds else None
        if (serious := find(loop)) and identities(serious) == earlier:
            raise Ending(
                "failed", "unfixable", f"These findings came twice running, so they look unfixable:{_listed(loop)}"
            )


def _is_reviewed(loop: Loop) -> bool:
    """Whether the files are as the last review passed them."""
    passed = loop.state.review.passed_code
    return passed is not None and passed == loop.snapshot()


def find(loop: Loop) -> list[Detail]:
    """The findings that must be mended. They are kept for `fix`, so an interruption does not repeat the review."""
    state, threshold = loop.state, loop.review_threshold
    findings = reviewing.review(loop, "review")
    serious = blocking(findings, threshold)
    state.review.rounds += 1
    state.review.blocking, state.review.findings = identities(serious), [one_line(str(d), 300) for d in serious[:20]]
    state.review.passed_code = None if serious else loop.snapshot()
    if serious:
        state.feedback = for_the_author(serious)
        loop.enter("fix")
        loop.emit("failure", f"The review has {count(len(serious), 'finding')} to mend. The first: {serious[0]}")
    else:
        loop.save()
        loop.emit("signal", f"The review is clean at `{threshold}`, with {count(len(findings), 'lesser finding')}")
    return serious


def fix(loop: Loop) -> None:
    """One call with the findings, unless it fails. Whether they are mended is for the next review to say."""
    while request := loop.state.feedback:
        turn = take_turn(loop, "fix")
        if turn.error or turn.report.status == "BLOCKED" or turn.attempt.outcome.denied_tools:
            loop.state.feedback = request if turn.error or not turn.attempt.changed else None
            stop_for_a_person(turn)
            watch(loop, turn)


def _at_limit(loop: Loop) -> Ending:
    flag = "--max-review-iterations" if loop.state.kind == "auto" else "--max-iterations"
    rounds = count(loop.state.review.rounds, "review")
    reason = f"The change has not passed after {rounds}. Carry on with a higher {flag}.{_listed(loop)}"
    return Ending("max_iterations_reached", "max_iterations", reason)


def _listed(loop: Loop) -> str:
    return "".join(f"\n- {finding}" for finding in loop.state.review.findings)
