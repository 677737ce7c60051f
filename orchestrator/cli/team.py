"""`ralph take` and `ralph renumber`."""

import time
from typing import Annotated

from typer import Option

from feature_loop.errors import UsageError
from feature_loop.text import printable
from orchestrator.cli import options


def take(
    name: options.FeatureId,
    force: Annotated[bool, Option("--force", help="Even if the other clone may have landed it.")] = False,
) -> None:
    """Take over a feature that another clone has claimed."""
    from orchestrator.board import claims
    from orchestrator.cli.lookup import confirm, find_feature

    project, row = find_feature(name)
    if not project.config.claims:
        raise UsageError("Features are claimed only with `claims: true` in ralph.yaml. Nothing was taken.")
    if row.standing.status == "complete":
        raise UsageError(f"{row.id} is complete, so there is nothing to take.")
    claims.fetch(project)
    confirm(project, row, claims.take_over(project, row.id, force, time.time()))


def renumber(name: options.FeatureId) -> None:
    """Give a feature the next free number. It must not be begun, and you commit the result."""
    from orchestrator.board.snapshot import commit_command
    from orchestrator.drafting import adding
    from orchestrator.start.load_project import open_project

    project = open_project()
    old, new = adding.renumber(project, name)
    print(printable(f"{old} is {new}. Check what names it by its number alone. Then:"))
    print(f"\n  {commit_command([project.config.features_dir])}")
