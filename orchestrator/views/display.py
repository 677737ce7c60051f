"""Which view a command's flags and its terminal call for."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from feature_loop.errors import UsageError
from feature_loop.project.project import Project
from orchestrator.views.base import View
from orchestrator.views.dashboard.view import DashboardView, has_screen
from orchestrator.views.json import JsonView
from orchestrator.views.plain import PlainView, QuietView


@dataclass(frozen=True)
class Display:
    """How a command is to show its run."""

    verbose: bool = False
    quiet: bool = False
    json: bool = False
    rerun_carries_on: bool = True
    preparing: bool = False  # `ralph prepare`, which has more to do after the run, and sums up itself

    @property
    def interactive(self) -> bool:
        return sys.stdin.isatty() and sys.stdout.isatty() and not self.json

    @property
    def rerun(self) -> str:
        return shlex.join(["ralph", *sys.argv[1:]]) if self.rerun_carries_on else ""

    def view(self, project: Project, names: Sequence[str]) -> View:
        """Make the view for a run of these features."""
        if self.json:
            return JsonView()
        if self.quiet:
            view = QuietView(project, self.rerun)
        elif self.verbose or not names or not has_screen():
            view = PlainView(project, self.rerun, self.verbose)
        else:
            view = DashboardView(self.rerun, project, names, self.preparing)
        view.sums_up = not self.preparing
        return view


def choose_display(verbose: bool, quiet: bool, json: bool, output_format: str | None) -> Display:
    """Turn the output flags into a `Display`, and refuse those that conflict."""
    if output_format not in (None, "json"):
        raise UsageError(f"--format takes only `json`, not `{output_format}`.")
    display = Display(verbose, quiet, json or output_format == "json")
    if [display.verbose, display.quiet, display.json].count(True) > 1:
        raise UsageError("Choose one of --verbose, --quiet and --json.")
    return display
