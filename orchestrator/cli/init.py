from pathlib import Path
from typing import Annotated

from typer import Option

from feature_loop.text import printable
from orchestrator.cli import options


def init(
    skill: Annotated[bool, Option("--skill", help="Also install the /ralph skill for Claude Code.")] = False,
    sandbox: options.SandboxKind = None,
) -> None:
    """Set ralph up in this repository. Finds its setup and gates, and overwrites nothing."""
    from feature_loop.git.repo import Repo
    from orchestrator.onboarding.initialise import initialise

    for line in initialise(Repo.discover(Path.cwd()), skill, sandbox):
        print(printable(line))
