"""`ralph loop`, `ralph auto` and `ralph reflect`.

Each flag is named after its key under `loop:`, and None leaves that in force.
"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from feature_loop.errors import UsageError
from orchestrator.cli import options
from orchestrator.cli.options import Flags, with_flags

Task = Annotated[str | None, Argument(metavar="TASK", help="What to do, in your own words.")]
app = typer.Typer(help="Loop on work that is no feature, until it is seen done.", rich_markup_mode=None)


def calling(
    timeout: Annotated[str | None, Option(metavar="TIME", help="For one call or gate: 90s, 15m, or minutes.")] = None,
    append_system_prompt: Annotated[str | None, Option(metavar="TEXT", help="More for the system prompt.")] = None,
    hooks_file: Annotated[str | None, Option(metavar="FILE", help="Claude Code hooks, in place of ralph's.")] = None,
    skip_permissions: Annotated[bool | None, Option("--skip-permissions", help="Allow every tool on the host.")] = None,
    image: Annotated[str | None, Option(metavar="NAME", help="The container's image.")] = None,
    sandbox: options.SandboxKind = None,
    agent: options.AgentName = None,
    model: options.Model = None,
    budget: options.Budget = None,
    budget_tokens: options.BudgetTokens = None,
    verbose: Annotated[bool | None, Option("--verbose", "--stream", help="Lines, with the agent's activity.")] = None,
    quiet: Annotated[bool | None, Option("--quiet", help="Only the closing summary.")] = None,
    json: Annotated[bool | None, Option("--json", help="JSON: an event a line, ending with a result.")] = None,
    output_format: options.Format = None,
) -> None: ...


def looping(
    carry_on: Annotated[bool, Option("--continue", help="Carry on the last unfinished loop of this kind.")] = False,
    accept_findings: Annotated[
        bool, Option("--accept-findings", help="With --continue: accept what the test audit found.")
    ] = False,
    max_iterations: Annotated[
        int | None, Option("--max-iterations", "--max-loops", metavar="N", help="20; 50 for iterate and tasks.")
    ] = None,
    until: Annotated[str | None, Option(metavar="EXPR", help="Must hold too: `gates`, `coverage >= 80%`.")] = None,
    until_command: Annotated[str | None, Option(metavar="CMD", help="Must exit 0 too.")] = None,
    completion_promise: Annotated[str | None, Option(metavar="WORD", help="Claims completion; DONE.")] = None,
    strict_completion: Annotated[
        bool | None, Option("--strict-completion", help="A claim needs EXIT_SIGNAL and completion phrases.")
    ] = None,
    completion_threshold: Annotated[int | None, Option(metavar="N", help="How many such phrases; 2.")] = None,
    worktree: Annotated[bool | None, Option("--worktree/--no-worktree", help="Work on a branch of its own.")] = None,
    branch: Annotated[str | None, Option(metavar="NAME", help="That branch; ralph/<the loop's name>.")] = None,
    base: Annotated[str | None, Option(metavar="REF", help="Where it starts, or a review does.")] = None,
    auto_fix: Annotated[bool | None, Option("--auto-fix/--no-auto-fix", help="Recover a plan's failing step.")] = None,
    reflect: Annotated[bool | None, Option("--reflect/--no-reflect", help="Keep learnings at the end.")] = None,
    review_threshold: Annotated[
        str | None, Option("--review-threshold", "--severity-threshold", metavar="SEVERITY", help="To mend; high.")
    ] = None,
    loop_delay: Annotated[float | None, Option(metavar="SECONDS", help="A pause between iterations.")] = None,
    calls_per_hour: Annotated[int | None, Option(metavar="N", help="100; 0 is no limit.")] = None,
    stagnation_threshold: Annotated[int | None, Option(metavar="N", help="Breaker: calls with no change; 3.")] = None,
    same_error_threshold: Annotated[
        int | None, Option(metavar="N", help="Breaker: the same error; 5, or 3 for run.")
    ] = None,
    output_decline_threshold: Annotated[int | None, Option(metavar="%", help="Breaker: shrinking replies; 70.")] = None,
    max_test_loops: Annotated[int | None, Option(metavar="N", help="Breaker: calls that change only tests; 3.")] = None,
    safety_completion_threshold: Annotated[int | None, Option(metavar="N", help="Breaker: false claims; 5.")] = None,
    reset_circuit: Annotated[bool | None, Option("--reset-circuit", help="Clear a tripped breaker first.")] = None,
) -> None: ...


@app.callback(invoke_without_command=True)
def _list_the_kinds(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        raise UsageError(f"Name a kind of loop.\n\n{context.get_help()}")


@app.command()
@with_flags(looping, calling)
def iterate(
    flags: Flags,
    prompt: Annotated[str | None, Option("--prompt", "-p", metavar="TEXT", help="The prompt.")] = None,
    prompt_file: Annotated[Path | None, Option(metavar="FILE", help="Or a file that holds it.")] = None,
) -> int:
    """Give the same prompt to fresh conversations."""
    from orchestrator.start import loop

    return loop.launch("iterate", flags, loop.one_prompt(prompt, prompt_file, "-p", "--prompt-file"))


@app.command()
@with_flags(looping, calling)
def tasks(
    flags: Flags,
    file: Annotated[Path | None, Option("--tasks", metavar="FILE", help="The tasks, in any format.")] = None,
    task_prompt: Annotated[str | None, Option(metavar="TEXT", help="How to go about each.")] = None,
    task_prompt_file: Annotated[Path | None, Option(metavar="FILE", help="Or a file that says so.")] = None,
) -> int:
    """Work through a file of tasks, one at a time."""
    from orchestrator.start import loop

    prompt = loop.one_prompt(task_prompt, task_prompt_file, "--task-prompt", "--task-prompt-file")
    return loop.launch("tasks", flags, prompt, file)


@app.command()
@with_flags(looping, calling)
def run(flags: Flags, task: Task = None) -> int:
    """Write a plan, and work through it."""
    from orchestrator.start.loop import launch

    return launch("run", flags, task)


@app.command("review-fix")
@with_flags(looping, calling)
def review_fix(
    flags: Flags, task: Annotated[str | None, Argument(metavar="INTENT", help="What the change is for.")] = None
) -> int:
    """Review and fix your change until it is clean."""
    from orchestrator.start.loop import launch

    return launch("review-fix", flags, task)


@app.command()
def status(json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show the loops of this checkout."""
    from orchestrator.views.loops import show

    show(json)


@app.command()
def reset(
    everything: Annotated[bool, Option("--all", help="Forget the loops that are not running, too.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print nothing.")] = False,
) -> None:
    """Clear tripped circuit breakers."""
    from orchestrator.decisions import reset_loops
    from orchestrator.views.plain import warn

    said = reset_loops(everything, warn)
    if not quiet:
        print(said)


@with_flags(looping, calling)
def auto(
    flags: Flags,
    task: Task = None,
    review_loop: Annotated[bool | None, Option("--review-loop/--no-review-loop", help="Review until clean.")] = None,
    max_review_iterations: Annotated[int | None, Option(metavar="N", help="The most reviews; 5.")] = None,
) -> int:
    """Plan, build, review, fix and check one task, then reflect."""
    from orchestrator.start.loop import launch

    return launch("auto", flags | {"review_loop": review_loop, "max_review_iterations": max_review_iterations}, task)


@with_flags(calling)
def reflect(flags: Flags) -> int:
    """Look back on the last run, and keep its learnings."""
    from orchestrator.start.loop import launch

    return launch("reflect", flags)
