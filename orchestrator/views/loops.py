"""Shows free-standing loops, with the commands that carry them on."""

from pathlib import Path

from feature_loop.errors import ExitCode
from feature_loop.git.repo import Repo
from feature_loop.store.loop_state import LoopState, LoopStore
from feature_loop.text import count, known_cost, one_line, printable
from orchestrator.board.loops import LoopRow, loop_rows
from orchestrator.views import json
from orchestrator.views.display import Display
from orchestrator.views.plain import warn

_SHOWN = 20
_PRIVATE_FROM = LoopState.__struct_fields__.index("process")


def show(wants_json: bool) -> None:
    """Print the checkout's loops, the latest first."""
    loops = LoopStore(Repo.discover(Path.cwd()).root).all(warn)[::-1]
    if wants_json:
        keys = LoopState.__struct_fields__[:_PRIVATE_FROM]
        json.show({"loops": [{key: getattr(state, key) for key in keys} for state in loops]})
    elif not loops:
        print("No loop has run here. Start one: ralph loop iterate -p 'what to do'")
    else:
        rows = loop_rows(loops[::-1])[::-1]
        parts = [_describe(row) for row in rows[:_SHOWN]]
        if len(rows) > _SHOWN:
            parts.append(f"… and {len(rows) - _SHOWN} older; --json lists all.")
        print("\n\n".join(parts))


def describe_named(root: Path, name: str) -> str | None:
    """Describe the loop of this name, if there is one."""
    rows = loop_rows(LoopStore(root).all())
    return next((_describe(row) for row in rows if row.id == name.lower()), None)


def finish(state: LoopState, code: ExitCode, display: Display) -> None:
    """Print how a loop ended."""
    if not display.json:
        print(f"\n{_describe(loop_rows([state])[0])}", flush=True)
        return
    json.show(
        json.result(code)
        | {
            "error": state.reason if code else None,
            "loop_id": state.loop_id,
            "loops_completed": state.current_iteration,
            "exit_reason": state.exit_reason,
            "status": state.status,
            "final_status": state.final_status,
            "total_tasks_completed": state.tasks_completed,
            "total_files_modified": state.files_modified,
            "skipped": state.skipped,
            "rate_limit_hit": state.rate_limit_hit,
            "branch": state.branch,
            "cost_usd": state.cost_usd,
            "input_tokens": state.input_tokens,
            "output_tokens": state.output_tokens,
        }
    )


def _describe(row: LoopRow) -> str:
    state = row.record
    where = f" in {state.stage}" if state.status != "completed" and state.kind in ("run", "auto") else ""
    figures = [count(state.current_iteration, "iteration"), f"{count(state.files_modified, 'file')} changed"]
    figures += [f"{state.tasks_completed} of {count(state.tasks_total, 'task')} done"] if state.tasks_total else []
    known = known_cost(state.cost_usd, state.unpriced_calls)
    cost = f"{'Cost' if state.kind == 'reflect' else ', '.join(figures) + '; cost'} {known}."
    if state.ledger.budget_tokens:
        cost += f" {state.ledger.spent_tokens:,} of {state.ledger.budget_tokens:,} tokens."
    lines = [
        f"{state.loop_id} ({state.kind})  {state.status.replace('_', ' ')}{where}",
        one_line(state.task or state.file or "", 100),
        cost if state.calls or state.current_iteration else "No agent was called.",
        *printable(state.reason or "").splitlines(),
        *(f"Not done: {title}" for title in state.skipped),
        f"The work is on the branch {state.branch}." if state.branch else "",
        f"To carry on: {row.next_command}" if row.next_command else "",
    ]
    return "\n  ".join(filter(None, lines))
