"""Each kind of loop as a list of stages, walked from wherever it had got to."""

from collections.abc import Callable

from feature_loop.checks.review import blocking, for_the_author
from feature_loop.engine.budget import lost_call
from feature_loop.errors import ExitCode, RalphError, Stopped
from feature_loop.loops import iterate, planned, reflect, review_fix
from feature_loop.loops.loop import Loop, LoopEnd
from feature_loop.store.lifecycle import STOPPED
from feature_loop.store.loop_state import LoopKind, LoopStage
from feature_loop.store.process import Process
from feature_loop.text import count, one_line

_RULE_FILES = ("CLAUDE.md", "AGENTS.md")


def run(loop: Loop) -> ExitCode:
    """Work until it ends, record how, and leave no container behind."""
    state = loop.state
    ended_at = state.current_iteration if state.exit_reason == "steps_skipped" else None
    state.status, state.exit_reason, state.reason, state.process = "running", None, None, Process.current()
    ledger, limits = state.ledger, loop.project.config.limits
    ledger.budget_usd, ledger.budget_tokens, ledger.refusal = limits.budget_usd, limits.budget_tokens, None
    ledger.line_up([agent.key for agent in loop.agents])
    state.crashed = False
    if lost := ledger.forfeit(loop.name, state):  # a call that died with its process
        loop.emit("warning", lost_call(lost))
    loop.save()
    where = f"on the branch {state.branch}" if state.branch else "in place"
    opening = f"{'Carrying on' if state.calls else 'Started'} {where}: {state.task or state.file or state.kind}"
    loop.emit("started", "Looking back on the last run" if state.kind == "reflect" else opening)
    ending = _walk(loop, ended_at)
    try:
        loop.place.close(finished=ending.status == "completed")
    except (RalphError, OSError) as error:
        loop.emit("warning", f"Its sandbox could not be removed. {error}")
    state.status, state.exit_reason, state.reason = ending.status, ending.exit_reason, ending.reason
    state.process, state.completion_detected = None, ending.status == "completed"
    loop.save()
    loop.emit("complete" if ending.status == "completed" else "paused", ending.reason)
    return ending.code


def _walk(loop: Loop, ended_at: int | None) -> LoopEnd:
    """Run the stages that are left. `ended_at` is the iteration after which it has been through them all already."""
    state, stages = loop.state, STAGES[loop.state.kind]
    reached = "review" if state.stage == "fix" else state.stage
    ahead = list(stages)
    if reached in stages:
        ahead = ahead[ahead.index(reached) :]
    try:
        loop.open()
        for stage in ahead:
            if stage != reached:
                state.feedback = None
                loop.enter(stage)
            stages[stage](loop)
            if state.given_up and state.current_iteration == ended_at:
                break
    except LoopEnd as ending:
        return ending
    except Stopped:
        return LoopEnd("paused", "interrupted", STOPPED, ExitCode.INTERRUPTED)
    except (RalphError, OSError) as error:
        return LoopEnd("failed", "error", str(error), getattr(error, "exit_code", ExitCode.FAILED))
    if state.given_up:
        state.stage = "execute"  # so that it can carry on once a person has reopened them
        return LoopEnd("failed", "steps_skipped", _what_was_given_up(loop))
    return LoopEnd("completed", "completed", _what_was_checked(loop), ExitCode.OK)


def _what_was_given_up(loop: Loop) -> str:
    state = loop.state
    if state.kind == "tasks":
        tasks = count(len(state.given_up), "task")
        return f"The rest is done, but for {tasks} left out. To try again, reopen what is not done in {state.file}."
    steps = count(len(state.given_up), "step")
    return f"The rest is done, but {steps} could not be. To try again, set the status in {state.file} to ⏳."


def _what_was_checked(loop: Loop) -> str:
    if loop.state.kind == "reflect":
        return f"The whole reflection is in .ralph/loops/{loop.name}/reflection.md."
    conditions = [f"`{text}`" for text in (loop.settings.until, loop.settings.until_command) if text]
    config = loop.project.config
    passed = ["the gates", *conditions] if config.everyday_gates else conditions
    names = ", ".join(f"`{name}`" for name in config.landing_gates)
    left = f" A loop lands nothing, so it did not run {names}." if names else ""
    if left and not passed:
        return f"The agent says that it is done. Nothing checked that.{left}"
    if not passed:
        return "The agent says that it is done. Nothing checked that: ralph.yaml names no gates."
    but = f" but for {count(len(loop.state.skipped), 'task')} left out" if loop.state.skipped else ""
    accepted = len(loop.state.audit.accepted) if loop.state.audit else 0
    note = f" A person accepted {count(accepted, 'finding')} of the test audit." if accepted else ""
    return f"Done{but}, and checked by {' and '.join(passed)}.{left}{note}"


def _execute_plan(loop: Loop) -> None:
    planned.execute(loop)
    iterate.mend(loop)


def _review_until_clean(loop: Loop) -> None:
    review_fix.run(loop, loop.settings.max_iterations or 0)


def _review_for_auto(loop: Loop) -> None:
    if loop.settings.review_loop:
        review_fix.run(loop, loop.settings.max_review_iterations or loop.project.config.review.max_iterations)
    elif loop.state.stage == "fix" or review_fix.find(loop).serious:
        review_fix.fix(loop)
        iterate.mend(loop)
        loop.emit("info", "The fixes were not reviewed again; --review-loop does that")


def _check(loop: Loop) -> None:
    """Have the change checked against the project's rule files, and end the loop on a breach."""
    if not (rules := [name for name in _RULE_FILES if loop.read(name)]):
        loop.emit("info", f"There is no {' or '.join(_RULE_FILES)} to check against")
        return
    audit = loop.state.audit
    if loop.state.feedback or (audit and audit.unaccepted):  # the breaches that stopped it last time, or their mending
        review_fix.fix(loop)
        iterate.mend(loop)
    if breaches := blocking(loop.review("check", rules=rules), loop.review_threshold):
        loop.state.feedback = for_the_author(breaches)
        listed = "".join(f"\n- {one_line(str(breach), 300)}" for breach in breaches[:20])
        raise LoopEnd(
            "failed", "check_failed", f"The change breaks the project's rules. Carry on to have it mended.{listed}"
        )
    loop.emit("signal", f"The change keeps to {' and '.join(rules)}")


def _reflect(loop: Loop) -> None:
    if loop.state.kind == "reflect":
        if trouble := reflect.run(loop):
            raise LoopEnd("failed", "error", trouble)
    elif loop.settings.reflect:
        try:
            trouble = reflect.run(loop)
        except LoopEnd as ending:  # the work is done, and a spent budget does not undo that
            trouble = ending.reason
        if trouble:
            loop.emit("warning", f"There was no reflection. {trouble}")


STAGES: dict[LoopKind, dict[LoopStage, Callable[[Loop], None]]] = {
    "iterate": {"execute": iterate.run, "reflect": _reflect},
    "tasks": {"execute": iterate.run, "reflect": _reflect},
    "run": {"plan": planned.write_plan, "execute": _execute_plan, "reflect": _reflect},
    "review-fix": {"review": _review_until_clean, "reflect": _reflect},
    "auto": {
        "plan": planned.write_plan,
        "execute": _execute_plan,
        "review": _review_for_auto,  # and `fix`
        "check": _check,
        "reflect": _reflect,
    },
    "reflect": {"reflect": _reflect},
}
