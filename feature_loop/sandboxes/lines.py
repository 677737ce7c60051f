"""Turns a command's output into lines, in bounded memory."""

import re
from collections import deque
from collections.abc import Callable

LONGEST_LINE = 4 << 20  # bytes; a longer line loses its middle
_HALF = LONGEST_LINE // 2
_OPEN_ESCAPE = re.compile(rb"\\u[0-9a-fA-F]{0,3}$")


class Lines:
    """Takes chunks of bytes, and passes on each whole line as text."""

    def __init__(self, take: Callable[[str], None]) -> None:
        self._take = take
        self._line = bytearray()
        self._cut = False

    def feed(self, chunk: bytes) -> None:
        *endings, unfinished = chunk.split(b"\n")
        for piece in endings:
            self._extend(piece)
            self._emit()
        self._extend(unfinished)

    def flush(self) -> None:
        """Pass on a last line that has no ending."""
        if self._line:
            self._emit()

    def _extend(self, piece: bytes) -> None:
        self._line += piece
        if len(self._line) > LONGEST_LINE + _HALF:  # not at every chunk, which would cost the square of the length
            self._drop_middle()

    def _drop_middle(self) -> None:
        del self._line[_HALF:-_HALF]
        self._cut = True

    def _emit(self) -> None:
        if self._cut or len(self._line) > LONGEST_LINE:
            self._drop_middle()
            self._mend_cut()
        line = self._line.decode(errors="replace")
        self._line = bytearray()
        self._cut = False
        self._take(line.removesuffix("\r"))

    def _mend_cut(self) -> None:
        """Move the cut to between two escapes. A line so long is mostly one JSON string, which then stays valid."""
        escape = _OPEN_ESCAPE.search(self._line, _HALF - 5, _HALF)
        # In a run of backslashes there is no telling which escapes which, so the whole run goes, and what follows it.
        head = self._line[: escape.start() if escape else _HALF].rstrip(b"\\")
        self._line = head + b" [...] " + self._line[_HALF:].lstrip(b"\\")[1:]


class Excerpt:
    """The first and last lines of an output: compilers lead with the cause, and test runners end with it."""

    def __init__(self, head: int = 40, tail: int = 160, width: int = 500) -> None:
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=tail)
        self._head_size = head
        self._width = width
        self._total = 0

    def add(self, line: str) -> None:
        self._total += 1
        if len(self._head) < self._head_size:
            self._head.append(line[: self._width])
        else:
            self._tail.append(line[: self._width])

    def __str__(self) -> str:
        missing = self._total - len(self._head) - len(self._tail)
        gap = [f"[… {missing} lines left out …]"] if missing else []
        return "\n".join([*self._head, *gap, *self._tail])
