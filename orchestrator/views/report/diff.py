"""A diff, cut down to what a page can carry."""

import re
from dataclasses import dataclass

_MOST_LINES = 600
_MOST_IN_A_FILE = 250  # so that a lock file does not crowd out the code
_MOST_CHARACTERS = 40_000
_LONGEST_LINE = 400
_STYLES = {"+": "added", "-": "removed", "@": "hunk"}


@dataclass(frozen=True)
class Diff:
    rows: list[tuple[str, str]]  # a style, and a line
    files: int
    added: int
    removed: int
    cut: bool
    command: str  # that shows it whole


def shortened(diff: str, command: str) -> Diff:
    """Cut a diff down, marking each cut. `command` shows it whole."""
    rows: list[tuple[str, str]] = []
    added = removed = size = unseen_files = 0
    files = re.split(r"(?m)^(?=diff --git )", diff)[1:]
    for file in files:
        header, marker, hunks = file.removesuffix("\n").partition("\n@@")
        title, *details = header.split("\n")
        body = f"@@{hunks}".split("\n") if marker else []
        added += sum(line.startswith("+") for line in body)
        removed += sum(line.startswith("-") for line in body)
        if len(rows) >= _MOST_LINES or size >= _MOST_CHARACTERS:
            unseen_files += 1
            continue
        rows.append(("file", title))
        rows += [("hunk", line) for line in details if not line.startswith(("index ", "--- ", "+++ "))]
        for number, line in enumerate(body):
            if number == _MOST_IN_A_FILE or len(rows) >= _MOST_LINES or size >= _MOST_CHARACTERS:
                rows.append(("cut", f"… {len(body) - number} more of this file's lines are left out"))
                break
            rows.append((_STYLES.get(line[:1], ""), line[:_LONGEST_LINE]))
            size += len(rows[-1][1])
            if len(line) > _LONGEST_LINE:
                rows.append(("cut", f"… {len(line) - _LONGEST_LINE} more of that line's characters are left out"))
    if unseen_files:
        rows.append(("cut", f"… {unseen_files} more of the files are left out"))
    return Diff(rows, len(files), added, removed, any(style == "cut" for style, _ in rows), command)
