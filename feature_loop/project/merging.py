"""Merges a feature's work with its upstream."""

from feature_loop.git.repo import Merged
from feature_loop.project.project import Project


def merge(project: Project, ours: str, theirs: str, since: str | None = None) -> Merged:
    """Merge the feature's commit, `ours`, with the upstream's, `theirs`."""
    return project.repo.merge(ours, theirs, since)
