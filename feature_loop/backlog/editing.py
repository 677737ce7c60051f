"""Edits that leave every other byte alone, line endings and byte order mark included."""

import re
from collections.abc import Mapping, Sequence

from feature_loop.backlog.inline import remembered
from feature_loop.text import without_colours

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PIPE = re.compile(r"(?<!\\)\|")


def split_lines(text: str) -> list[str]:
    """Lines with their endings. Unlike str.splitlines, it breaks only where Markdown does."""
    return _LINE.findall(text)


@remembered
def split_cells(line: str) -> tuple[str, ...]:
    pieces, cells = _pieces(line)
    return tuple(pieces[i].strip() for i in cells)


def replace_cells(line: str, values: Mapping[int, str]) -> str:
    """Cells that the row does not have are not added."""
    pieces, cells = _pieces(line)
    for column, value in values.items():
        if column < len(cells):
            pieces[cells[column]] = _refill(pieces[cells[column]], value)
    return "|".join(pieces)


def insert_lines(text: str, after: int, new_lines: Sequence[str]) -> str:
    """Insert below line `after`, with the file's own line ending."""
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = split_lines(text)
    above = "".join(lines[:after])
    if above.removeprefix("\ufeff") and not above.endswith(("\r", "\n")):
        above += newline
    return above + "".join(line + newline for line in new_lines) + "".join(lines[after:])


def append_block(text: str, new_lines: Sequence[str]) -> str:
    """Add lines at the end, below a blank one."""
    lines = split_lines(text.removeprefix("\ufeff"))
    gap = [""] if lines and lines[-1].strip() else []
    return insert_lines(text, len(lines) + 1, [*gap, *new_lines])


def _pieces(line: str) -> tuple[list[str], range]:
    """The line cut at its pipes, and which of the pieces are cells: the outer pipes are optional."""
    pieces = _PIPE.split(line)
    first = 0 if without_colours(pieces[0]).strip() else 1
    return pieces, range(first, len(pieces) if without_colours(pieces[-1]).strip() else len(pieces) - 1)


def _refill(cell: str, value: str) -> str:
    old = cell.strip()
    if not old:
        return f" {value} ".ljust(len(cell))
    before, _, after = cell.partition(old)
    if after.startswith("  ") and not after.strip(" "):  # a padded column stays aligned
        return f"{before}{value} ".ljust(len(cell))
    return before + value + after
