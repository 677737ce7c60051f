"""What the shell offers for an ID."""

import re

from feature_loop.errors import RalphError


def feature_ids() -> list[str]:
    from orchestrator.board.rows import look
    from orchestrator.board.scheduler import Policy
    from orchestrator.start.load_project import open_project

    try:
        snapshot, _, _ = look(open_project(), Policy(slots=0), warn=lambda _: None)
    except (RalphError, OSError):  # a complaint would land in the middle of the user's line
        return []
    # zsh evaluates what is offered, and bash inserts it unquoted.
    return [name for name in snapshot.features if re.fullmatch(r"[\w.-]+", name)]
