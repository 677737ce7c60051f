"""JSON for scripts. These keys are public: add to them, and never change one."""

from msgspec.structs import asdict

from feature_loop.errors import ExitCode
from feature_loop.events import Event
from feature_loop.status import FAILED
from feature_loop.store.proof import ProofRecord, Reply
from feature_loop.store.record import CriterionVerdict, Work
from feature_loop.store.state import State
from feature_loop.store.state_file import encode_json
from orchestrator.board.rows import Row, total_cost
from orchestrator.views.base import View

_RECORD_KEYS = (
    *("pr_url", "phase", "iterations", "failures", "cost_usd", "branch", "worktree", "pid"),
    *("started_at", "updated_at", "input_tokens", "output_tokens", "calls_by_agent"),
)
_PROOF_KEYS = ("old_tests", "fail_without", "noticed", "cleared", "not_checked", "seconds")


class JsonView(View):
    def event(self, event: Event) -> None:
        show(event)

    def finish(self, rows: list[Row], code: ExitCode) -> None:
        show({**result(code), "cost_usd": total_cost(rows), **_features(rows)})


def show(value: object) -> None:
    """Print a value as one line of JSON."""
    print(encode_json(value).decode(), flush=True)


def show_error(message: str, code: ExitCode) -> None:
    """Print the result of a run that could not go on."""
    show({**result(code), "error": message, "cost_usd": None, **_features([])})


def status_document(state: State, rows: list[Row]) -> dict[str, object]:
    return {"schema_version": state.schema_version, "orchestrator": state.orchestrator, **_features(rows)}


def result(code: ExitCode) -> dict[str, object]:
    """Return the keys that every result has."""
    return {"type": "result", "success": code == ExitCode.OK, "exit_code": int(code), "error": None}


def _features(rows: list[Row]) -> dict[str, object]:
    return {
        "features": {row.id: _feature(row) for row in rows},
        "completed": [row.id for row in rows if row.standing.status == "complete"],
        "failed": [row.id for row in rows if row.standing.status in FAILED],
    }


def _feature(row: Row) -> dict[str, object]:
    standing = {key: getattr(row.standing, key) for key in ("status", "waiting_for", "reason")}
    work = row.record.work
    stored = {key: getattr(work if key in Work.__struct_fields__ else row.record, key) for key in _RECORD_KEYS}
    return standing | stored | proof_document(work.proof, work.review.verdicts) | {"claim": _claim(row)}


def _claim(row: Row) -> dict[str, object] | None:
    other = row.standing.elsewhere
    return asdict(other.claim) | {"take_over": other.take_over} if other and other.claim else None


def proof_document(proof: ProofRecord, verdicts: list[CriterionVerdict]) -> dict[str, object]:
    """Return the keys that a feature and `ralph check` share: what was shown, and each finding with its reply."""
    findings = [asdict(finding) | asdict(proof.replies.get(finding.key, Reply())) for finding in proof.questions]
    shown = {key: getattr(proof.result, key) for key in _PROOF_KEYS} if proof.result else None
    return {"proof": shown, "findings": findings, "criteria": verdicts}
