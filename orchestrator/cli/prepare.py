from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from feature_loop.errors import ExitCode
from orchestrator.cli import options
from orchestrator.cli.options import Flags, calling, config_flags, display_for, feature_ids, showing, with_flags

if TYPE_CHECKING:
    from feature_loop.project.project import Project
    from orchestrator.board.rows import Row
    from orchestrator.board.scheduler import Policy


@with_flags(calling, showing)
def prepare(
    flags: Flags,
    names: Annotated[
        list[str] | None,
        Argument(metavar="ID", help="Without any, all that are pending.", autocompletion=feature_ids),
    ] = None,
    allow_red_base: options.AllowRedBase = False,
) -> int:
    """Get every question out of the way before you leave. Runs only the interview and the analysis."""
    from orchestrator.board.scheduler import Policy
    from orchestrator.run.run import RunOptions
    from orchestrator.start.features import launch, with_full_ids
    from orchestrator.start.load_project import open_project
    from orchestrator.views.plain import summary

    display, new_run = replace(display_for(flags), preparing=True), flags["new_run"]
    project = open_project(config_flags(flags) | {"merge.auto": False}, online=True)
    policy, put_off = Policy(project.config.max_parallel, names or None, prepare=True), set[str]()
    while True:
        code = launch(project, RunOptions(_beside_any_run(project, policy), False, allow_red_base, new_run), display)
        if display.json:
            return code
        rows = _rows(project, with_full_ids(project, policy))
        if code == ExitCode.INTERRUPTED or not display.interactive or not _settle(project, rows, put_off):
            print(summary(rows, display.rerun, preparing=True))
            return code
        new_run = False


def _beside_any_run(project: "Project", policy: "Policy") -> "Policy":
    """Beside an orchestrator, take the features that it is not working on as `ralph feature` takes one."""
    from orchestrator.board.rows import look
    from orchestrator.start.features import refuse_hopeless, with_full_ids

    named = with_full_ids(project, policy)
    _, state, plan = look(project, named)
    if state.orchestrator.status != "running":
        return policy
    refuse_hopeless(plan, named)
    return replace(policy, only=[name for name in plan.taken if plan.standings[name].status != "running"], single=True)


def _rows(project: "Project", policy: "Policy") -> list["Row"]:
    from orchestrator.board.rows import look, rows_for

    snapshot, state, plan = look(project, policy)
    rows = rows_for(list(policy.only or snapshot.features), snapshot, state, plan)
    return [row for row in rows if policy.only or row.id in plan.taken or row.standing.prepared]


def _settle(project: "Project", rows: list["Row"], put_off: set[str]) -> bool:
    """Put the open questions to the person, but for those put off. Return whether they dealt with any."""
    from orchestrator import decisions
    from orchestrator.views.interview import ACCEPTED, interview, review_analysis

    asking = [row for row in rows if row.standing.waiting_for in ("answer", "analysis") and row.id not in put_off]
    for row in asking:
        text = interview(project, row) if row.standing.waiting_for == "answer" else review_analysis(row)
        if text is None:
            put_off.add(row.id)
        elif text == ACCEPTED:
            print(decisions.approve(project, row, None))
        else:
            print(decisions.answer(project, row, text))
    return any(row.id not in put_off for row in asking)
