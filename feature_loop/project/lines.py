"""The edits between two versions of a text, line by line."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from feature_loop.git.repo import Entry, Repo


class Edit(NamedTuple):
    """The old lines from `start` to `end` are replaced by `lines`."""

    start: int
    end: int
    lines: list[str]

    @property
    def only_adds(self) -> bool:
        return self.start == self.end


def text_of(repo: Repo, entry: Entry | None) -> str | None:
    """The text of a file, which is empty if it is missing. None for a binary file, a link or a submodule."""
    if entry is None:
        return ""
    if not entry.mode.startswith("100"):
        return None
    text = repo.text(entry.oid)
    return None if "\0" in text else text


def split_lines(text: str) -> list[str]:
    """Split as git does: at line feeds only, which are kept."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def edits(old: Sequence[str], new: Sequence[str]) -> list[Edit]:
    """List the edits that make `new` of `old`, in order."""
    start = shared_start(old, new)
    tail = shared_start(old[start:][::-1], new[start:][::-1])
    removed, written = old[start : len(old) - tail], new[start : len(new) - tail]
    found = [
        Edit(start + old_start, start + old_end, list(written[new_start:new_end]))
        for verb, old_start, old_end, new_start, new_end in SequenceMatcher(None, removed, written).get_opcodes()
        if verb != "equal"
    ]
    if all(edit.only_adds for edit in found):
        return found
    # difflib may match a repeated stretch so that other lines look removed.
    return _insertions(removed, written, start) or found


def _insertions(old: Sequence[str], new: Sequence[str], offset: int) -> list[Edit]:
    """The edits, if `new` has all of `old` in order. Otherwise none."""
    found: list[Edit] = []
    matched = 0
    for line in new:
        position = offset + matched
        if matched < len(old) and line == old[matched]:
            matched += 1
        elif found and found[-1].start == position:
            found[-1].lines.append(line)
        else:
            found.append(Edit(position, position, [line]))
    return found if matched == len(old) else []


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """Count the lines that both open with."""
    count = 0
    while count < min(len(one), len(other)) and one[count] == other[count]:
        count += 1
    return count
