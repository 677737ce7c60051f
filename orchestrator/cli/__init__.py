"""The `ralph` command. One file a command; each imports what it needs only when it runs, to keep `--help` quick."""

import atexit
import gc
import io
import os
import re
import sys

from feature_loop.errors import ExitCode, RalphError
from feature_loop.text import printable


def main() -> int:
    """The one place where an error becomes a message and an exit code."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there any use in collecting on the way out
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        code = _dispatch(sys.argv[1:])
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


def _dispatch(arguments: list[str]) -> int:
    # People and scripts run these all night, and importing typer would add a third to their time.
    if arguments in (["status"], ["status", "--json"]):
        from orchestrator.opening import open_project
        from orchestrator.views import status

        (status.show_json if arguments[1:] else status.show_once)(open_project(), None)
        return ExitCode.OK
    from orchestrator.cli.app import run

    return run()


def _complain(message: str, code: ExitCode) -> ExitCode:
    print(f"ralph: {printable(message)}", file=sys.stderr)
    if re.search(r" (--json|--format[ =]json)( |$)", " ".join(sys.argv)):  # a script counts on a closing result
        from orchestrator.views.as_json import show_error

        show_error(message, code)
    return code
