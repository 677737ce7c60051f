import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Option

from feature_loop.text import printable


def report(
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write it here, not to .ralph/report.html.")
    ] = None,
    open_it: Annotated[bool, Option("--open", help="Open it in your browser.")] = False,
) -> None:
    """Write one page: what needs you, what landed, and the cost."""
    from orchestrator.start.load_project import open_project
    from orchestrator.views.plain import warn
    from orchestrator.views.report.page import write_report

    file = write_report(open_project(), output)
    print(printable(str(file)), flush=True)
    if open_it and not webbrowser.open(file.as_uri()):
        warn("No browser could be started. Open that file yourself, or name a browser in BROWSER.")
