"""Picks the few lines of a red command's output that say what is wrong."""

import re
from collections import deque

from feature_loop.checks.audit.counting import plain
from feature_loop.checks.runners import is_progress
from feature_loop.text import printable

_MOST_LINES = 6  # of each kind
_SHORT = 12  # lines; an output no longer than this is shown whole
_WIDTH = 200
_REMEMBERED = 1000  # lines, so as not to show one twice

# Each kind has its own share, since a runner may print every reason before it names the first test.
_KINDS = {
    "what": re.compile(
        r"(?:FAILED|ERROR|FAIL):? \S|FAIL\s+\S|--- FAIL: |not ok |\(fail\) |✖ |● (?!Console$)|test \S+ \.\.\. FAILED"
        r"|\S+?(?::\d+){1,2}(?::| -) (?:error|fatal error|WARNING|ERROR|CRITICAL|[A-Z]+\d{3,4})\b"  # linters, compilers
        r"|(?:.*\.\.\. )?\S+: (?:WARNING|ERROR|CRITICAL): |\S+\(\d+,\d+\): error |\S+\.go:\d+:\d+: "
        r"|[A-Z]+\d{3,4} \S|error(?:\[\w+\])?: |\d+:\d+ +error |.*\.{3}Failed$"
    ),
    "why": re.compile(
        r"E {2,}\w|[\w.]*(?:Error|Exception)\b(?: \[\w+\])?: |panic: |thread '.*panicked at |\w+_test\.go:\d+: "
        r"|(?:Expected|Received):|Cannot find module |.*: (?:command )?not found$"
    ),
}
_PLACE = re.compile(r"--> (\S+)")  # of the line above, by rustc and ruff
_TOTAL = re.compile(r"\b[1-9]\d* (?:failed|failing|errors?|warnings?|problems?)\b|^FAILED \(")


class Gist:
    """Reads an output of any length, in bounded memory."""

    def __init__(self) -> None:
        self._end: deque[str] = deque(maxlen=_SHORT + 1)
        self._picked: list[str] = []
        self._seen: dict[str, set[str]] = {kind: set() for kind in _KINDS}
        self._total = ""
        self._just_picked = False

    def feed(self, line: str) -> None:
        shown = printable(plain(line))[:_WIDTH]
        text = shown.strip()
        if not text or is_progress(text):
            return
        self._end.append(shown)
        follows_a_pick, self._just_picked = self._just_picked, False
        kind = next((kind for kind, pattern in _KINDS.items() if pattern.match(text)), None)
        if follows_a_pick and (place := _PLACE.match(text)):
            self._picked[-1] = f"{place[1]}: {self._picked[-1]}"
        elif kind:
            self._pick(self._seen[kind], text)
        elif _TOTAL.search(text):
            self._total = text.strip("= ")

    def _pick(self, seen: set[str], text: str) -> None:
        if text in seen or len(seen) >= _REMEMBERED:
            return
        seen.add(text)
        if len(seen) <= _MOST_LINES:
            self._picked.append(text)
            self._just_picked = True

    def __str__(self) -> str:
        """The lines that name a fault and the runner's own total or, if there are none, the end of the output."""
        if len(self._end) <= _SHORT or not self._picked:
            return "\n".join(list(self._end)[-_SHORT:])
        is_cut = any(len(seen) > _MOST_LINES for seen in self._seen.values())
        return "\n".join(filter(None, [*self._picked, "[… and more …]" if is_cut else "", self._total]))
