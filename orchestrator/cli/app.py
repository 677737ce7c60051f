"""The commands, as typer sees them."""

import os
from importlib import metadata
from typing import Annotated

import typer

from feature_loop.errors import ExitCode, UsageError
from orchestrator.cli import (
    check,
    clean,
    decide,
    demo,
    doctor,
    feature,
    init,
    logs,
    loop,
    new,
    orchestrator,
    prepare,
    report,
    show,
    status,
    stop,
    team,
    trying,
    undo,
)
from orchestrator.cli.examples import epilog

app = typer.Typer(
    help="Builds a backlog of features unattended, and lands only what it has tested. Start with `ralph demo`.",
    epilog=epilog("ralph"),
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "color": False if os.environ.get("NO_COLOR") else None},
)
for command in (
    *(init.init, doctor.doctor, check.check),
    *(orchestrator.orchestrator, feature.feature, status.status, stop.stop),
    *(decide.approve, decide.reject, decide.answer, decide.tell, decide.resume, undo.undo, undo.redo),
    *(team.take, team.renumber),
    *(loop.auto, loop.reflect),
    *(new.new, prepare.prepare, show.show, trying.try_, report.report, logs.logs, clean.clean, demo.demo),
):
    name = command.__name__.removesuffix("_")
    app.command(name, epilog=epilog(name))(command)
app.add_typer(loop.app, name="loop", epilog=epilog("loop"))


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    if version:
        print(f"ralph {metadata.version('ralph-feature-loop')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def run() -> int:
    """Run the command that the arguments name, and return its exit code."""
    try:
        return int(app(prog_name="ralph", standalone_mode=False) or ExitCode.OK)
    except typer.Abort:
        return ExitCode.INTERRUPTED
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "ralph")
        raise UsageError(f"{error.format_message()}\nSee `{command} --help`.") from error
