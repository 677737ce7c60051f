from typing import Annotated

from typer import Argument

from orchestrator.cli import options


def feature(
    name: options.FeatureId,
    max_iterations: Annotated[int | None, Argument(min=1, help="The most agent calls that it may use.")] = None,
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
    """Build one feature, whatever its row says. Safe beside other ralph processes."""
    from orchestrator.cli.running import choose_display, config_flags
    from orchestrator.launch import launch
    from orchestrator.preflight import open_project
    from orchestrator.run import RunOptions
    from orchestrator.scheduler import Policy

    display = choose_display(verbose, quiet, json, output_format)
    flags = config_flags(auto_merge, review_loop, sandbox, agent, model, budget)
    project = open_project({"limits.max_iterations": max_iterations, **flags}, online=True)
    policy = Policy(1, [name], single=True, auto_merge=project.config.merge.auto)
    return launch(project, RunOptions(policy, not no_wait, allow_red_base, new_run), display)
