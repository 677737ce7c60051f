from typing import Annotated

from typer import Argument

from orchestrator.cli import options
from orchestrator.cli.options import Flags, calling, config_flags, display_for, landing, showing, with_flags


@with_flags(landing, calling, showing)
def feature(
    flags: Flags,
    name: options.FeatureId,
    max_iterations: Annotated[
        int | None, Argument(metavar="N", min=1, help="The most agent calls that it may use.")
    ] = None,
) -> int:
    """Build one feature, whatever its row says. Safe beside other ralph processes."""
    from orchestrator.board.scheduler import Policy
    from orchestrator.run.run import RunOptions
    from orchestrator.start.features import launch
    from orchestrator.start.load_project import open_project

    display = display_for(flags)
    project = open_project({"limits.max_iterations": max_iterations, **config_flags(flags)}, online=True)
    policy = Policy(1, [name], single=True, auto_merge=project.config.merge.auto)
    return launch(project, RunOptions.from_flags(policy, flags), display)
