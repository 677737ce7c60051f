from typing import Annotated

from typer import Argument, Option

from feature_loop.errors import UsageError
from orchestrator.cli.options import (
    Flags,
    calling,
    config_flags,
    display_for,
    feature_ids,
    landing,
    showing,
    with_flags,
)
from orchestrator.cli.status import status
from orchestrator.cli.stop import stop


@with_flags(landing, calling, showing)
def orchestrator(
    flags: Flags,
    slots: Annotated[int | None, Argument(metavar="N", min=1, help="Features at once; 3 unless configured.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Run just this feature; may be repeated.", autocompletion=feature_ids),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the order and why, and change nothing.")] = False,
    show_status: Annotated[bool, Option("--status", help="The same as `ralph status`.")] = False,
    stop_all: Annotated[bool, Option("--stop", help="The same as `ralph stop`.")] = False,
) -> int:
    """Build all pending features, N at once. Carries on an earlier run."""
    from orchestrator.board.scheduler import Policy
    from orchestrator.run.run import RunOptions
    from orchestrator.start import features
    from orchestrator.start.load_project import open_project

    display = display_for(flags)
    valued = any(value is not None for value in (slots, only, *config_flags(flags).values()))
    of_a_run = valued or dry_run or flags["no_wait"] or flags["new_run"] or flags["allow_red_base"]
    if (show_status and stop_all) or ((show_status or stop_all) and of_a_run):
        raise UsageError("--status and --stop start no run, so they take none of a run's arguments.")
    if show_status:
        return status(json=display.json)
    if stop_all:
        return stop()
    project = open_project({"max_parallel": slots, **config_flags(flags)}, online=not dry_run)
    policy = Policy(project.config.max_parallel, only or None, auto_merge=project.config.merge.auto)
    if dry_run:
        features.dry_run(project, policy, display)
        return 0
    return features.launch(project, RunOptions.from_flags(policy, flags), display)
