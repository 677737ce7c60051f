"""`ralph loop`, `ralph auto` and `ralph reflect`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from feature_loop.errors import UsageError
from orchestrator.cli.flags import Flags, with_flags
from orchestrator.cli.loop_options import calling, looping

Task = Annotated[str | None, Argument(metavar="TASK", help="What to do, in your own words.")]
app = typer.Typer(help="Loop on work that is no feature, until it is seen done.", rich_markup_mode=None)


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
    flags: Flags, task: Annotated[str | None, Argument(metavar="[INTENT]", help="What the change is for.")] = None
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
    from orchestrator.views import loops

    said = loops.reset(everything)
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
