"""A commit's checks: the fields to ask GitHub for, and what its answer comes to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from feature_loop.forges.github.client import paged

CheckState = Literal["passed", "failed", "pending", "stalled"]  # stalled: cancelled, or waiting for a person
_STATES: dict[str | None, CheckState] = {
    **dict.fromkeys(("SUCCESS", "NEUTRAL", "SKIPPED"), "passed"),
    **dict.fromkeys(("FAILURE", "ERROR", "TIMED_OUT", "STARTUP_FAILURE"), "failed"),
    **dict.fromkeys((None, "PENDING", "EXPECTED"), "pending"),
}
_RUN = """... on CheckRun {
  databaseId name conclusion title detailsUrl checkSuite { app { slug } workflowRun { event workflow { databaseId } } }
}"""
_STATUS = "... on StatusContext { context state description targetUrl }"


@dataclass(frozen=True)
class Check:
    name: str
    state: CheckState
    url: str | None = None
    run: int | None = None  # the check run's id; a commit status has none
    summary: str = ""


def checks_field(after: str | None = None) -> str:
    """Of a commit."""
    return f"statusCheckRollup {{ state {paged('contexts', f'{_RUN} {_STATUS}', after)} }}"


def checks_page(commit: Any) -> Any:
    """None for a commit that has no checks, or that GitHub does not know."""
    return commit and (commit["statusCheckRollup"] or {}).get("contexts")


def current_checks(nodes: Iterable[Any]) -> tuple[Check, ...]:
    """GitHub lists a job's earlier runs beside its newest. Jobs of one name in two workflows are two checks."""
    oldest_first = sorted(nodes, key=lambda node: node.get("databaseId") or 0)
    newest = {(node.get("name"), node.get("context"), str(node.get("checkSuite"))): node for node in oldest_first}
    checks = list(map(_check, newest.values()))
    # A concurrency group cancels the run for a push in favour of the one for its PR, or the other way round.
    live = {check.name for check in checks if check.state != "stalled"}
    return tuple(check for check in checks if check.state != "stalled" or check.name not in live)


def _check(node: Any) -> Check:
    return Check(
        node.get("name") or node["context"],
        _STATES.get(node.get("conclusion") or node.get("state"), "stalled"),
        node.get("detailsUrl") or node.get("targetUrl"),
        node.get("databaseId"),
        node.get("title") or node.get("description") or "",
    )
