"""`run`: write a plan, then work through it a step at a time, up the ladder where a step fails."""

from feature_loop.backlog import tasks
from feature_loop.backlog.task_plan import PlanStep, mark, next_step, parse_plan, plan_fault
from feature_loop.engine.retries import PLAN_LADDER
from feature_loop.engine.shortfall import Shortfall
from feature_loop.errors import UsageError
from feature_loop.loops.loop import Loop, LoopEnd
from feature_loop.loops.turns import Turn, back_off, note_shortfall, stop_for_a_person, take_turn, watch
from feature_loop.loops.workplace import write_file
from feature_loop.text import count, one_line

PLAN_FILES = (".caw/task_plan.md", "task_plan.md")  # the first is used only if it is there


def write_plan(loop: Loop) -> None:
    """Adopt the user's plan, or have the agent write one."""
    state = loop.state
    if state.file is None and _adopt_or_set_aside(loop):
        return
    for _ in range(loop.project.config.limits.max_failures):
        if not _fault(loop):  # perhaps from a call that was interrupted
            break
        attempt = loop.ask("plan")
        if fault := _fault(loop):
            note_shortfall(loop, Shortfall.of(f"{attempt.outcome.error or ''} {fault}".strip()))
    if fault := _fault(loop):
        headline = Shortfall.of(state.feedback or fault).headline
        raise LoopEnd("failed", "no_plan", f"The agent wrote no plan that can be used. {headline}")
    state.planned, state.feedback = [step.title for step in _steps(loop)], None
    loop.emit("signal", f"Planned {count(len(state.planned), 'step')} in {state.file}")


def _adopt_or_set_aside(loop: Loop) -> bool:
    """Adopt a plan that has open steps, unless another loop left it for another task. Returns whether it did."""
    state = loop.state
    file = next((file for file in PLAN_FILES if loop.read(file)), PLAN_FILES[-1])
    text = loop.read(file)
    steps = parse_plan(text)
    titles = [step.title for step in steps]
    others = [other for other in loop.store.all() if other.file == file and other.loop_id != loop.name]
    if not state.branch and (busy := [other.loop_id for other in others if other.alive and not other.branch]):
        raise UsageError(f"{busy[0]} is working through {file}. Wait for it, or start this loop with --worktree.")
    if text and not steps and all(other.planned for other in others):  # so it is no failed try of a loop's
        raise UsageError(f"{file} is in the way. {plan_fault(steps)} Give it that form, or move it.")
    left_over = any(other.task != state.task and set(other.planned) & set(titles) for other in others)
    adopted = any(step.is_open for step in steps) and not left_over
    if adopted:
        given_up = {number for other in others if other.task == state.task for number in other.given_up}
        state.planned = titles
        state.given_up = [step.number for step in steps if step.state == "skipped" and step.number in given_up]
        loop.emit("info", f"Using the plan in {file}")
    elif text:
        kept = loop.project.root / ".ralph" / "plans" / f"before-{loop.name}.md"  # where no reset removes it
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(f"{text}\n".encode())
        write_file(loop.place.sandbox, file, "")
        loop.emit("info", f"{file} was for other work. It is kept as {kept.relative_to(loop.project.root)}")
    state.file = file
    loop.save()
    return adopted


def _fault(loop: Loop) -> str | None:
    """Say why a new plan cannot be used, if it cannot."""
    steps = _steps(loop)
    fault = plan_fault(steps) or (None if any(step.is_open for step in steps) else "None of its steps is open.")
    return fault and f"{loop.state.file}: {fault}"


def execute(loop: Loop) -> None:
    """Work through the plan until no step is open."""
    state, steps = loop.state, _steps(loop)
    while True:
        _tally(loop, steps)
        if fault := plan_fault(steps):
            shortfall = Shortfall.of(f"{state.file} cannot be followed. {fault}")
            note_shortfall(loop, shortfall)
            turn, steps = take_turn(loop, "replan"), _steps(loop)
            watch(loop, turn, shortfall if plan_fault(steps) else None)
        elif step := next_step(steps):
            steps = _work_on(loop, step, steps)
        else:
            return


def _work_on(loop: Loop, step: PlanStep, steps: list[PlanStep]) -> list[PlanStep]:
    """Make one call for a step, move it up the ladder if that fails, and return the plan as it then is."""
    state = loop.state
    if state.climbing != step.number:
        state.climbing, state.rung = step.number, 0
    if state.rung == 1:
        state.feedback = None  # afresh: the error itself may have been what misled it
    try:
        turn = take_turn(loop, PLAN_LADDER[min(state.rung, len(PLAN_LADDER) - 1)], current=step)
    finally:  # a call that was stopped may have dropped a step too
        after = _steps(loop)
        state.given_up += _dropped(steps, after)
    done_before = {other.number for other in steps if other.state == "done"}
    finished = [str(other) for other in after if other.state == "done" and other.number not in done_before]
    state.iterations[-1].steps, state.claimed = [one_line(title, 80) for title in finished[:5]], False
    for title in finished:
        loop.emit("signal", f"Step done: {title}")
    same = next((other for other in after if other.number == step.number), None)
    failure = _failure(loop, turn, same, bool(finished))
    if not failure or turn.report.status == "BLOCKED":
        early = None
        if turn.claimed and next_step(after):
            early = f"Completion was claimed, but {state.file} has open steps."
        state.feedback = failure or early
        if next_step(after):
            watch(loop, turn, Shortfall.of(early) if early and not finished else None, bool(finished))
        return after
    shortfall = Shortfall.of(failure)
    note_shortfall(loop, shortfall)
    stop_for_a_person(turn)
    if not loop.settings.auto_fix:
        raise LoopEnd("failed", "step_failed", f"{shortfall.headline} With --auto-fix, ralph would try other ways.")
    state.rung += 1
    loop.save()
    if state.rung < len(PLAN_LADDER):
        back_off(loop, turn, state.rung)
        return after
    _give_up(loop, step.number, after, shortfall)
    watch(loop, turn, shortfall, strike=True)
    return _steps(loop)


def _dropped(before: list[PlanStep], after: list[PlanStep]) -> list[str]:
    """List the open steps that a call skipped or removed, with nothing in their place."""
    if not after or {step.title for step in after} - {step.title for step in before}:
        return []
    kept = {step.number for step in after if step.state != "skipped"}
    return [step.number for step in before if step.is_open and step.number not in kept]


def _failure(loop: Loop, turn: Turn, step: PlanStep | None, finished_another: bool) -> str | None:
    """Say how a step failed, if it did. One that is still open after a call that built something is merely large."""
    if step is None or not step.is_open:
        return None
    built = any(path != loop.state.file for path in turn.attempt.changed)
    if turn.error or step.state == "blocked":
        return (
            f"Step {step.number} failed: {turn.error or step.notes or turn.report.recommendation or 'no reason given'}"
        )
    return None if built or finished_another else f"Step {step.number} is still open, and the call built nothing."


def _give_up(loop: Loop, number: str, steps: list[PlanStep], failure: Shortfall) -> None:
    """Skip a step that every rung has failed, or end the loop if another depends on it."""
    state, step = loop.state, next(step for step in steps if step.number == number)
    state.climbing = state.feedback = None
    if dependants := [other.number for other in steps if other.is_open and other.needs(step)]:
        reason = f"{failure.headline} Every way failed, and it is needed by {', '.join(dependants)}."
        raise LoopEnd("failed", "step_failed", reason)
    assert state.file
    note = one_line(f"Skipped by ralph. {failure.report}", 200)
    write_file(loop.place.sandbox, state.file, mark(loop.read(state.file), step, "⏭️ Skipped", note))
    state.given_up.append(step.number)
    _tally(loop, _steps(loop))
    loop.emit("warning", f"Skipped step {step}, which nothing depends on. {failure.headline}")


def _tally(loop: Loop, steps: list[PlanStep]) -> None:
    """Count the plan's steps into the state, and save it."""
    state = loop.state
    as_tasks = [tasks.Task(step.title, step.state, False, step.line) for step in steps]
    gone = [f"{title} (removed from the plan)" for title in tasks.vanished(state.planned, as_tasks)]
    skipped = [step for step in steps if step.state == "skipped"]
    state.tasks_completed, state.tasks_total = sum(step.state == "done" for step in steps), len(steps) + len(gone)
    state.skipped = [one_line(text, 300) for text in (*(f"{step}: {step.notes}" for step in skipped), *gone)]
    taken_up = {step.number for step in steps if step.state != "skipped"}
    state.given_up = [number for number in state.given_up if number not in taken_up]
    loop.save()


def _steps(loop: Loop) -> list[PlanStep]:
    return parse_plan(loop.read(loop.state.file or ""))
