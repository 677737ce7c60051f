from typing import Annotated

from typer import Argument, Option

from feature_loop.errors import UsageError
from orchestrator.cli import options
from orchestrator.cli.status import status
from orchestrator.cli.stop import stop


def orchestrator(
    slots: Annotated[int | None, Argument(metavar="[N]", min=1, help="Features at once; 3 unless configured.")] = None,
    only: Annotated[list[str] | None, Option(metavar="ID", help="Run just this feature; may be repeated.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the order and why, and change nothing.")] = False,
    show_status: Annotated[bool, Option("--status", help="The same as `ralph status`.")] = False,
    stop_all: Annotated[bool, Option("--stop", help="The same as `ralph stop`.")] = False,
    auto_merge: options.AutoMerge = None,
    review_loop: options.ReviewLoop = None,
    no_wait: options.NoWait = False,
    sandbox: options.SandboxKind = None,
    agent: options.AgentName = None,
    model: options.Model = None,
    budget: options.Budget = None,
    new_run: options.NewRun = False,
    allow_red_base: options.AllowRedBase = False,
    verbose: options.Verbose = False,
    quiet: options.Quiet = False,
    json: options.Json = False,
    output_format: options.Format = None,
) -> int:
    """Build all pending features, N at once. Carries on an earlier run."""
    from orchestrator import launch
    from orchestrator.cli.running import choose_display, config_flags
    from orchestrator.preflight import open_project
    from orchestrator.run import RunOptions
    from orchestrator.scheduler import Policy

    display = choose_display(verbose, quiet, json, output_format)
    valued = any(flag is not None for flag in (slots, only, auto_merge, review_loop, sandbox, agent, model, budget))
    if (show_status or stop_all) and show_status + stop_all + (
        valued or dry_run or no_wait or new_run or allow_red_base
    ) > 1:
        raise UsageError("--status and --stop start no run, so they take none of a run's arguments.")
    if show_status:
        return status(json=display.json)
    if stop_all:
        return stop()
    project = open_project(
        {"max_parallel": slots, **config_flags(auto_merge, review_loop, sandbox, agent, model, budget)},
        online=not dry_run,
    )
    policy = Policy(project.config.max_parallel, only or None, auto_merge=project.config.merge.auto)
    if dry_run:
        launch.dry_run(project, policy, display)
        return 0
    return launch.launch(project, RunOptions(policy, not no_wait, allow_red_base, new_run), display)
