"""The `ralph` command. One file a command; each imports what it needs only when it runs, to keep `--help` quick."""

import io
import os
import re
import sys
from typing import Annotated

import typer

from feature_loop.errors import ExitCode, RalphError
from feature_loop.text import printable
from orchestrator.cli import (
    answer,
    approve,
    clean,
    demo,
    doctor,
    feature,
    init,
    logs,
    loop,
    new,
    orchestrator,
    prepare,
    reject,
    report,
    resume,
    show,
    status,
    stop,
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
    *(init.init, doctor.doctor),
    *(orchestrator.orchestrator, feature.feature, status.status, stop.stop),
    *(approve.approve, reject.reject, answer.answer, resume.resume),
    *(loop.auto, loop.reflect),
    *(new.new, prepare.prepare, show.show, report.report, logs.logs, clean.clean, demo.demo),
):
    app.command(epilog=epilog(command.__name__))(command)
app.add_typer(loop.app, name="loop", epilog=epilog("loop"))


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    if version:
        from importlib import metadata

        print(f"ralph {metadata.version('ralph-feature-loop')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> int:
    """The one place where an error becomes a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        code = int(app(prog_name="ralph", standalone_mode=False) or ExitCode.OK)
        sys.stdout.flush()
        return code
    except RalphError as error:
        return _complain(str(error), error.exit_code)
    except (typer.Abort, KeyboardInterrupt):
        return ExitCode.INTERRUPTED
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "ralph")
        return _complain(f"{error.format_message()}\nSee `{command} --help`.", ExitCode.USAGE)
    except (BrokenPipeError, SystemExit) as error:  # as in `ralph logs ID | head`; typer turns the one into the other
        if isinstance(error, SystemExit) and not error.code:  # how shell completion ends
            return ExitCode.OK
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.INTERRUPTED
    except OSError as error:
        return _complain(str(error), ExitCode.FAILED)


def _complain(message: str, code: ExitCode) -> ExitCode:
    print(f"ralph: {printable(message)}", file=sys.stderr)
    if re.search(r" (--json|--format[ =]json)( |$)", " ".join(sys.argv)):  # a script counts on a closing result
        from orchestrator.views.as_json import show_error

        show_error(message, code)
    return code
