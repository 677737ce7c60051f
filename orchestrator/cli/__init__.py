"""The `ralph` command. One file a command; each imports what it needs only when it runs, to keep `--help` quick."""

import io
import os
import re
import sys

from feature_loop.errors import ExitCode, RalphError
from feature_loop.text import printable
from orchestrator.cli.app import run


def main() -> int:
    """Run the command, and turn any error into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        code = run()
        sys.stdout.flush()
        return code
    except RalphError as error:
        return _complain(str(error), error.exit_code)
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except (BrokenPipeError, SystemExit) as error:  # as in `ralph logs ID | head`; typer turns the one into the other
        if isinstance(error, SystemExit) and not error.code:  # how shell completion ends
            return ExitCode.OK
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.INTERRUPTED
    except OSError as error:
        return _complain(str(error), ExitCode.FAILED)


def _complain(message: str, code: ExitCode) -> ExitCode:
    """Print the error, also as JSON if that was asked for, and return the exit code."""
    print(f"ralph: {printable(message)}", file=sys.stderr)
    if re.search(r" (--json|--format[ =]json)( |$)", " ".join(sys.argv)):  # a script counts on a closing result
        from orchestrator.views.json import show_error

        show_error(message, code)
    return code
