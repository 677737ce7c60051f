"""`ralph undo` and `ralph redo`."""

from typing import Annotated

from typer import Option

from feature_loop.errors import ExitCode, Stopped
from feature_loop.text import printable
from orchestrator.cli import options


def undo(
    name: options.FeatureId,
    message: Annotated[str | None, Option("--message", "-m", metavar="TEXT", help="Why, for the commit.")] = None,
    sandbox: options.SandboxKind = None,
) -> int:
    """Take a landed feature off the base. The revert must pass the gates, and the feature is held until `redo`."""
    from feature_loop.sandboxes.base import Cancellation
    from orchestrator import undoing
    from orchestrator.cli.lookup import find_afresh
    from orchestrator.run.signals import stopped_by_signals

    project, row = find_afresh(name, sandbox)
    cancel = Cancellation()
    try:
        with stopped_by_signals(cancel, lambda: None):
            return ExitCode.OK if undoing.undo(project, row, message, cancel, _say) else ExitCode.WAITING
    except Stopped:
        _say(f"Stopped. {row.id} is still on {project.base}.")
        return ExitCode.INTERRUPTED


def redo(
    name: options.FeatureId,
    message: Annotated[str | None, Option("--message", "-m", metavar="TEXT", help="For the agent.")] = None,
    sandbox: options.SandboxKind = None,
) -> None:
    """Build a feature afresh. It may have been undone, paused or half built; the old work is kept under a ref."""
    from orchestrator import undoing
    from orchestrator.cli.lookup import confirm, find_afresh

    project, row = find_afresh(name, sandbox)
    undoing.redo(project, row, message, _say)
    confirm(project, row, f"{row.id} will be built afresh, with its counters cleared.")


def _say(message: str) -> None:
    print(printable(message), flush=True)
