"""JSON for scripts. These keys are public: add to them, and never change one."""

from feature_loop.errors import ExitCode
from feature_loop.events import Event
from feature_loop.status import FAILED
from feature_loop.store.record import Work
from feature_loop.store.state import State
from feature_loop.store.state_file import encode_json
from orchestrator.board.rows import Line, total_cost
from orchestrator.views.base import View

_RECORD_KEYS = (
    *("pr_url", "phase", "iterations", "failures", "cost_usd", "branch", "worktree", "pid"),
    *("started_at", "updated_at"),
)


class JsonView(View):
    def event(self, event: Event) -> None:
        show(event)

    def finish(self, lines: list[Line], code: ExitCode) -> None:
        show({**result(code), "cost_usd": total_cost(lines), **_features(lines)})


def show(value: object) -> None:
    print(encode_json(value).decode(), flush=True)


def show_error(message: str, code: ExitCode) -> None:
    show({**result(code), "error": message, "cost_usd": None, **_features([])})


def status_document(state: State, lines: list[Line]) -> dict[str, object]:
    return {"schema_version": state.schema_version, "orchestrator": state.orchestrator, **_features(lines)}


def result(code: ExitCode) -> dict[str, object]:
    return {"type": "result", "success": code == ExitCode.OK, "exit_code": int(code), "error": None}


def _features(lines: list[Line]) -> dict[str, object]:
    return {
        "features": {line.id: _feature(line) for line in lines},
        "completed": [line.id for line in lines if line.standing.status == "complete"],
        "failed": [line.id for line in lines if line.standing.status in FAILED],
    }


def _feature(line: Line) -> dict[str, object]:
    standing = {key: getattr(line.standing, key) for key in ("status", "waiting_for", "reason")}
    return standing | {
        key: getattr(line.record.work if key in Work.__struct_fields__ else line.record, key) for key in _RECORD_KEYS
    }
