"""Loaded as `sitecustomize`, it holds a feature loop at an exact instant, so that a test can kill it there.

The file `trap` beside it names a phase, and a pattern for one of Python's audit events. It springs once.
"""

import os
import re
import sys
import time
from pathlib import Path

TRAP, HELD = Path(__file__).with_name("trap"), Path(__file__).with_name("held")
WATCHED = ("subprocess.Popen", "shutil.rmtree")


def current_phase():
    """The feature's phase, which its process has in memory before the state file has it."""
    frame = sys._getframe()
    while frame and not (frame.f_globals["__name__"] == "feature_loop.cycle" and "job" in frame.f_locals):
        frame = frame.f_back
    return frame and frame.f_locals["job"].work.phase


def hold(event, args):
    watched = event in WATCHED or (event == "open" and str(args[0]).endswith("events.jsonl"))
    if not watched or not TRAP.exists():
        return
    phase, pattern = TRAP.read_text().split(" ", 1)
    if re.search(pattern, f"{event} {args}") and current_phase() == phase:
        TRAP.write_text(str(os.getpid()))
        TRAP.rename(HELD)
        while not TRAP.with_name(f"go-{os.getpid()}").exists():
            time.sleep(0.02)


if "feature_loop" in sys.orig_argv:
    sys.addaudithook(hold)
