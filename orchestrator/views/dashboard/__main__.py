"""The dashboard of a run. Its argument is a pipe that brings a `Subject`, and ends when the run does, or dies."""

import os
import sys

import msgspec

from feature_loop.project.project import Project
from orchestrator.views.dashboard.app import Dashboard
from orchestrator.views.dashboard.reader import BoardReader
from orchestrator.views.dashboard.view import Subject

if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1]), "rb") as pipe:
        subject = msgspec.json.decode(pipe.readline(), type=Subject)
        project = Project.open(subject.settings)
        board = BoardReader(project, subject.names, growing=True, preparing=subject.preparing)
        sys.exit(Dashboard(project, board, lifeline=pipe.fileno()).show())
