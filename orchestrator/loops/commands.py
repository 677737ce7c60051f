"""The commands that start a loop and carry it on, as the summary, the dashboard and the report give them."""

from feature_loop.store.loop_state import Kind, LoopState


def command_for(kind: Kind) -> str:
    return f"ralph {kind}" if kind in ("auto", "reflect") else f"ralph loop {kind}"


def carry_on_commands(loops: list[LoopState]) -> dict[str, str]:
    """By name, for each loop that a bare `--continue` would take. `loops` end with the one that ran last."""
    last = {loop.kind: loop for loop in loops if loop.status not in ("completed", "running") and loop.kind != "reflect"}
    return {loop.loop_id: f"{command_for(kind)} --continue{_what_it_needs(loop)}" for kind, loop in last.items()}


def _what_it_needs(loop: LoopState) -> str:
    """Without this, `--continue` would stop again at once."""
    if loop.tripped:
        return " --reset-circuit"
    if loop.exit_reason == "budget":
        return " --budget USD"
    if loop.exit_reason == "max_iterations":
        used_up = loop.kind != "auto" or loop.current_iteration >= (loop.config.max_iterations or 0)
        return " --max-iterations N" if used_up else " --max-review-iterations N"
    return ""
