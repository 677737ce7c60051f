from typing import Annotated

from typer import Option

from feature_loop.errors import UsageError
from feature_loop.paths import LOOPS
from orchestrator.cli import options


def status(
    name: options.AnyFeatureId = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Open the dashboard; in a pipe, print each change.")] = False,
) -> int:
    """Show each feature's status, and what it waits for."""
    from orchestrator.start.load_project import open_project
    from orchestrator.views import status as view

    if json and watch:
        raise UsageError("--watch is for a terminal. For a stream of JSON, follow .ralph/events.jsonl.")
    project = open_project()
    if name and not (json or watch) and (project.root / LOOPS).is_dir():
        from orchestrator.views.loops import describe_named

        if loop := describe_named(project.root, name):
            print(loop)
            return 0
    show = view.show_json if json else view.watch if watch else view.show_once
    show(project, name)
    return 0
