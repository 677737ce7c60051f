"""Where the project's own files are."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
DATA = CHECKOUT / "tests" / "data"
STREAMS = DATA / "streams"  # recorded output of the real agent programs
