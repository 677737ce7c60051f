from typing import Annotated

from typer import Option

from feature_loop.errors import UsageError
from orchestrator.cli import options


def status(
    name: options.AnyFeatureId = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Open the dashboard; in a pipe, print each change.")] = False,
) -> int:
    """Show each feature's status, and what it waits for."""
    from orchestrator.board.claims import fetch_for_view
    from orchestrator.start.load_project import open_project
    from orchestrator.views import status as view
    from orchestrator.views.plain import warn

    if json and watch:
        raise UsageError("--watch is for a terminal. For a stream of JSON, follow .ralph/events.jsonl.")
    project = open_project()
    fetch_for_view(project, warn)
    if json:
        view.show_json(project, name)
    elif watch:
        view.watch(project, name)
    else:
        view.show_once(project, name)
    return 0
