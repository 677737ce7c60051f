"""What the orchestrator hands a feature loop, as JSON."""

from dataclasses import dataclass

from feature_loop.project import Project


@dataclass(frozen=True)
class Assignment:
    project: Project
    feature: str
    title: str
    row: str  # the feature's id as the index writes it
    peers: int = 1  # how many features may be calling the agent at once
    prepare: bool = False  # stop after the analysis
