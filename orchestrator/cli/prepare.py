from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from feature_loop.errors import ExitCode
from feature_loop.text import printable
from orchestrator.cli import options
from orchestrator.cli.completion import feature_ids
from orchestrator.cli.running import calling, config_flags, display_for, showing
from orchestrator.cli.sharing import Flags, with_flags
from orchestrator.nursery import nursery

if TYPE_CHECKING:
    from feature_loop.project import Project
    from orchestrator.scheduler import Policy


@with_flags(calling, showing)
def prepare(
    flags: Flags,
    names: Annotated[
        list[str] | None,
        Argument(metavar="[ID]...", help="Without any, all that are pending.", autocompletion=feature_ids),
    ] = None,
    allow_red_base: options.AllowRedBase = False,
) -> int:
    """Get every question out of the way before you leave. Runs only the interview and the analysis."""
    nursery()  # its imports run beside those below
    from orchestrator.launch import launch, with_full_ids
    from orchestrator.preflight import open_project
    from orchestrator.run import RunOptions
    from orchestrator.scheduler import Policy

    display, new_run = display_for(flags), flags["new_run"]
    project = open_project(config_flags(flags) | {"merge.auto": False}, online=True)
    policy = Policy(project.config.max_parallel, names or None, prepare=True)
    while True:
        code = launch(project, RunOptions(policy, False, allow_red_base, new_run), display)
        if (
            code == ExitCode.INTERRUPTED
            or not display.interactive
            or not _settle(project, with_full_ids(project, policy))
        ):
            return code
        new_run = False


def _settle(project: "Project", policy: "Policy") -> bool:
    """Put what is open to the person now. Whether they dealt with any of it."""
    from orchestrator import decisions
    from orchestrator.overview import lines_for, look
    from orchestrator.views.interview import interview

    snapshot, state, plan = look(project, policy)
    said = []
    for line in lines_for(plan.taken, snapshot, state, plan):
        if line.standing.waiting_for == "answer" and (text := interview(project, line)):
            said.append(decisions.answer(project, line, text))
            print(said[-1])
        elif line.standing.waiting_for == "analysis":
            print(f"\nThe analysis of {line.id} raises this:\n{printable(decisions.open_question(line))}")
            if typer.confirm("Go on all the same?", default=False):
                said.append(decisions.approve(project, line, None))
    return bool(said)
