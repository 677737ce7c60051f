"""Merges two versions of a changelog that both only add lines. Each entry stays whole, and under its heading."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from feature_loop.project.lines import Edit, edits, indent, split_lines

_BOM = "\ufeff"
_HEADING = re.compile(r"(#{1,6}|={1,6})[ \t]+\S")  # Markdown's, or AsciiDoc's
_UNDERLINE = re.compile(r"([=\-~^\"'+*])\1{2,}\s*$")
_UNDERLINE_LEVELS = {"=": 1, "-": 2}
_RELEASE = re.compile(r"(?i)[*_\[]*(unreleased\b|(v|version |release )?\d+\.\d)")
_RELEASE_LEVEL, _LABEL_LEVEL = 7, 8  # of headings with no markup: a version, and any other line that leads a list
_FENCE = re.compile(r"(`{3,}(?=[^`]*$)|~{3,}(?=\w))")
_BULLET = re.compile(r"\s*([-*+]|\d+[.)])\s")
_UNRELEASED = re.compile(r"(?im)^\W*unreleased\b")


@dataclass
class _Entry:
    """A heading, a bullet with all its lines, a paragraph, a block of code, or a blank line."""

    lines: list[str]
    level: int | None = None  # of a heading

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(line.rstrip() for line in self.lines)

    @property
    def blank(self) -> bool:
        return not self.lines[0].strip()


def keep_both(base: str, ours: str, theirs: str) -> str | None:
    """Merge the feature's text, `ours`, with the upstream's. None if the conflict is a real one."""
    if len(_UNRELEASED.findall(theirs)) < len(_UNRELEASED.findall(base)):  # its entry would join a past release
        return None
    newline = "\r\n" if "\r\n" in (theirs if "\n" in theirs else ours) else "\n"
    old, mine, landed = (_whole_lines(text, newline) for text in (base, ours, theirs))
    merged = _merge_lines(old, mine, landed, newline)
    if merged is None and (reordered := _in_landed_order(old, mine, landed)):
        merged = _merge_lines(*reordered, landed, newline)
    if merged is None:
        return None
    placed = _under_headings(merged)
    for side in (mine, landed):
        if _under_headings(side) - _under_headings(old) - placed:
            return None

    text = "".join(merged)
    if not _chosen(*(not version or version.endswith("\n") for version in (base, ours, theirs))):
        text = text.removesuffix("\n").removesuffix("\r")
    has_bom = _chosen(*(version.startswith(_BOM) for version in (base, ours, theirs)))
    return _BOM + text if has_bom else text


def headings_over(lines: Sequence[str]) -> list[str]:
    """The headings that a line after these would stand under, outermost first."""
    chain: dict[int, str] = {}
    for entry in _entries(lines):
        chain = _descend(chain, entry)
    return list(chain.values())


def _chosen(base: bool, ours: bool, theirs: bool) -> bool:
    return ours if theirs == base else theirs


def _whole_lines(text: str, newline: str) -> list[str]:
    lines = split_lines(text.removeprefix(_BOM))
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += newline
    return lines


def _merge_lines(old: list[str], mine: list[str], landed: list[str], newline: str) -> list[str] | None:
    """Apply both sides' edits. Where two touch, both must only add."""
    both = [*_aligned_edits(old, landed), *_aligned_edits(old, mine)]
    combined: list[Edit] = []
    for edit in sorted(both, key=lambda edit: edit.start):  # stable, so what has landed comes first
        last = combined[-1] if combined else None
        if last is None or last.end < edit.start:
            combined.append(edit)
        elif last.only_adds and edit.only_adds:
            entries = _combine(_entries(last.lines), _entries(edit.lines), newline, shared_heading=False)
            combined[-1] = last._replace(lines=[line for entry in entries for line in entry.lines])
        elif edit != last:
            return None
    merged = list(old)
    for edit in reversed(combined):
        merged[edit.start : edit.end] = edit.lines
    return merged


def _in_landed_order(old: list[str], mine: list[str], landed: list[str]) -> tuple[list[str], list[str]] | None:
    """The old text and the feature's, with the old entries in the upstream's order. None if more has befallen them.

    A stacked feature's parents may land in another order than the one that it was built on.
    """
    known = {entry.words for entry in _entries(old) if not (entry.blank or entry.level)}
    was, kept, moved = ([entry for entry in _entries(lines) if entry.words in known] for lines in (old, mine, landed))
    same_entries = sorted(entry.words for entry in was) == sorted(entry.words for entry in moved)
    if kept != was or not same_entries or _under_headings(old) - _under_headings(landed):
        return None

    def reordered(lines: list[str]) -> list[str]:
        following = iter(moved)
        entries = [next(following) if entry.words in known else entry for entry in _entries(lines)]
        return [line for entry in entries for line in entry.lines]

    return reordered(old), reordered(mine)


def _aligned_edits(old: list[str], new: list[str]) -> list[Edit]:
    """The edits, with each addition moved to where an entry starts. Repeated lines give a diff a choice of places."""
    found = edits(old, new)
    starts = set(accumulate((len(entry.lines) for entry in _entries(new)), initial=0))
    growth = 0  # by the edits so far
    for number, edit in enumerate(found):
        if edit.only_adds:
            highest = found[number - 1].end + 1 if number else 0
            lowest = found[number + 1].start - 1 if number + 1 < len(found) else len(old)
            position, lines = edit.start, edit.lines
            while position < lowest and old[position] == lines[0]:
                position, lines = position + 1, [*lines[1:], lines[0]]
            while position > highest and old[position - 1] == lines[-1] and position + growth not in starts:
                position, lines = position - 1, [lines[-1], *lines[:-1]]
            found[number] = Edit(position, position, lines)
        growth += len(edit.lines) - (edit.end - edit.start)
    return found


def _entries(lines: Sequence[str]) -> list[_Entry]:
    entries: list[_Entry] = []
    blanks: list[str] = []
    position = 0
    while position < len(lines):
        piece = _heading_at(lines, position) or _fence_at(lines, position) or _Entry([lines[position]])
        position += len(piece.lines)
        if piece.blank:
            blanks += piece.lines
            continue
        if entries and _continues(entries[-1], piece, after_blank=bool(blanks)):
            entries[-1].lines += [*blanks, *piece.lines]
        else:
            entries += [*(_Entry([blank]) for blank in blanks), piece]
        blanks = []
    return entries + [_Entry([blank]) for blank in blanks]


def _heading_at(lines: Sequence[str], position: int) -> _Entry | None:
    line, second, third = [*lines[position : position + 3], "", ""][:3]
    if not line.strip() or indent(line) or _BULLET.match(line) or _FENCE.match(line):
        return None
    if marked := _HEADING.match(line):
        return _Entry([line], len(marked[1]))
    if _UNDERLINE.match(line):
        overlined = second.strip() and third.rstrip() == line.rstrip()
        return _Entry([line, second, third], _UNDERLINE_LEVELS.get(line[0], 3)) if overlined else None
    if _UNDERLINE.match(second):
        return _Entry([line, second], _UNDERLINE_LEVELS.get(second[0], 3))
    if position and lines[position - 1].strip():  # it goes on with the text above
        return None
    if _RELEASE.match(line) and (not second.strip() or indent(second) or _BULLET.match(second)):
        return _Entry([line], _RELEASE_LEVEL)
    return _Entry([line], _LABEL_LEVEL) if _BULLET.match(second if second.strip() else third) else None


def _fence_at(lines: Sequence[str], position: int) -> _Entry | None:
    if fence := _FENCE.match(lines[position]):
        for end in range(position + 1, len(lines)):
            if lines[end].rstrip() == fence[1]:
                return _Entry(list(lines[position : end + 1]))
    return None


def _continues(entry: _Entry, piece: _Entry, after_blank: bool) -> bool:
    if entry.level or piece.level:
        return False
    line = piece.lines[0]
    return indent(line) > indent(entry.lines[0]) or not (after_blank or _BULLET.match(line))


def _combine(landed: list[_Entry], mine: list[_Entry], newline: str, shared_heading: bool) -> list[_Entry]:
    """Join two additions at one place. A heading that both have is given once, over the entries of both."""
    levels = [entry.level for entry in (*landed, *mine) if entry.level]
    if not (landed and mine):
        return landed or mine
    if not levels:
        return _join(landed, mine, shared_heading)
    landed_lead, landed_sections = _sections(landed, min(levels))
    my_lead, my_sections = _sections(mine, min(levels))
    combined = _combine(landed_lead, my_lead, newline, shared_heading)
    sections = []
    for section in my_sections:
        twin = next((other for other in landed_sections if other[0].words == section[0].words), None)
        if twin:
            twin[1:] = _combine(twin[1:], section[1:], newline, shared_heading=True)
        else:
            sections.append(section)  # ahead of the others, as a changelog has its newest release first
    spaced = any(entry.blank for entry in (*landed, *mine))
    for section in (*sections, *landed_sections):
        if spaced and combined and not combined[-1].blank:
            combined.append(_Entry([newline]))
        combined += section
    return combined


def _sections(entries: list[_Entry], level: int) -> tuple[list[_Entry], list[list[_Entry]]]:
    """Split at the headings of one level: what comes before the first, and each with all that is under it."""
    parts: list[list[_Entry]] = [[]]
    for entry in entries:
        if entry.level == level:
            parts.append([])
        parts[-1].append(entry)
    return parts[0], parts[1:]


def _join(landed: list[_Entry], mine: list[_Entry], shared_heading: bool) -> list[_Entry]:
    """Put the feature's entries after the landed ones, leaving out any that are there already."""
    known = {entry.words for entry in landed if not entry.blank}
    new: list[_Entry] = []
    repeated = False
    for entry in mine:
        gap_of_repeated = repeated and entry.blank and (not new or new[-1].blank)
        # Prose that follows something new belongs to that, whoever else has the same words.
        stands_alone = bool(_BULLET.match(entry.lines[0])) or all(earlier.blank for earlier in new)
        repeated = stands_alone and entry.words in known
        if not (repeated or gap_of_repeated):
            new.append(entry)
    written = [number for number, entry in enumerate(new) if not entry.blank]
    landed_at = [number for number, entry in enumerate(landed) if not entry.blank]
    if not written:
        return landed
    if not landed_at:
        return new
    if shared_heading:  # the blank lines around the list are needed only once
        end = landed_at[-1] + 1
        return [*landed[:end], *new[written[0] : written[-1] + 1], *landed[end:]]
    if indent(new[written[0]].lines[0]) > indent(landed[landed_at[0]].lines[0]):  # it goes on with the entry above
        return new + landed
    return landed + new


def _under_headings(lines: Sequence[str]) -> Counter[tuple[str, ...]]:
    """Count the lines, each with the headings that it stands under."""
    placed = Counter[tuple[str, ...]]()
    chain: dict[int, str] = {}
    for entry in _entries(lines):
        chain = _descend(chain, entry)
        placed.update((*chain.values(), line) for line in entry.words if line)
    return placed


def _descend(chain: dict[int, str], entry: _Entry) -> dict[int, str]:
    """The headings in force, by level, after this entry."""
    if entry.level is None:
        return chain
    outer = {level: title for level, title in chain.items() if level < entry.level}
    return outer | {entry.level: "\n".join(entry.words)}
