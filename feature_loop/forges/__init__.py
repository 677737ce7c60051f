"""Places where a change is proposed, approved and merged."""

from collections.abc import Callable

from feature_loop.forges.base import Forge
from feature_loop.forges.local import LocalForge
from feature_loop.project.project import Project


def _github(project: Project) -> Forge:
    from feature_loop.forges.github.forge import GitHubForge  # only those who use it pay for the import

    return GitHubForge(project)


FORGES: dict[str, Callable[[Project], Forge]] = {"local": LocalForge, "github": _github}
