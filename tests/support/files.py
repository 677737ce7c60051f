"""Where the project's own files are."""

import shlex
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
DATA = CHECKOUT / "tests" / "data"
STREAMS = DATA / "streams"  # recorded output of the real agent programs


def at_a_limit(seconds=7200):
    """Shell that says what claude does at its usage limit."""
    stream = (STREAMS / "claude-usage-limit.jsonl").read_text().replace("1798205730", str(int(time.time()) + seconds))
    return f"printf %s {shlex.quote(stream)}; exit 1"
