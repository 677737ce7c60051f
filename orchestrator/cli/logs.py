import os
import time
from contextlib import suppress
from typing import Annotated, TextIO

from typer import Option

from feature_loop.paths import LOGS
from feature_loop.text import printable
from orchestrator.cli import options

_FOLLOW_SECONDS = 0.2


def logs(
    name: options.FeatureId,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing until Ctrl-C.")] = False,
) -> None:
    """Print the transcript of a feature's agent. Prompts and gate output are beside it, in .ralph/logs."""
    from feature_loop.store.journal import TRANSCRIPT
    from orchestrator.cli.lookup import find_feature, find_loop

    if loop := find_loop(name):
        root, name = loop[0], loop[1].loop_id
    else:
        project, row = find_feature(name)
        root, name = project.root, row.id
    path = root / LOGS / name / TRANSCRIPT
    if not path.exists():
        print(f"No agent has worked on {name} yet.", flush=True)
        if not follow:
            return
    while True:
        with suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace") as transcript:
            _print_transcript(transcript, follow)
        if not follow:
            return
        time.sleep(_FOLLOW_SECONDS)


def _print_transcript(transcript: TextIO, follow: bool) -> None:
    """Print to the end or, with `follow`, until the file is removed."""
    while True:
        text = transcript.readline()
        print(printable(text), end="", flush=not text)
        if text:
            continue
        if not follow or not os.fstat(transcript.fileno()).st_nlink:
            return
        time.sleep(_FOLLOW_SECONDS)
