"""What a spec lists under Requires."""

import re
from collections.abc import Iterator

from feature_loop.backlog import markdown
from feature_loop.backlog.ids import ID
from feature_loop.backlog.inline import fold, plain, says_nothing, without_struck

_REQUIRES = re.compile("requires|depends on|blocked by|requiere|depende de|benotigt")
_OPPOSITE = re.compile("blocks|required by|needed by|enables|unblocks|related|see also|bloquea")
_MIGHT_REQUIRE = re.compile(r"requi|depend|blocked|ben[oö]tigt", re.IGNORECASE)
_OPENING_WORD = re.compile(r"(?:^|, )([^\W\d][\w-]*)")
_BULLET = re.compile(r"\s*(?:(?:[-*+|]|\d+[.)])\s+)?(?:\[.?\]\s)?")


def read_requirements(text: str) -> list[str]:
    """The ids, and the opening word of each entry that has none: some indexes use bare names such as `user-auth`."""
    return [name for entry in _entries(text) for name in ID.findall(entry) or _OPENING_WORD.findall(entry)]


def _entries(text: str) -> Iterator[str]:
    if not _MIGHT_REQUIRE.search(text):
        return
    previous, inside, label_indent = None, False, None
    for line in markdown.parse(text).prose:
        by_heading = _is_requires_section(line.headings)
        if previous is None or line.headings != previous.headings:
            inside, label_indent = by_heading, None
        previous = line
        marker = _BULLET.match(line.text)
        indent = marker.end() if marker else 0
        if label_indent is not None and indent <= label_indent:  # a label covers only what is nested under it
            inside, label_indent = by_heading, None
        if not (inside or _MIGHT_REQUIRE.search(line.text)):
            continue
        entry = plain(without_struck(line.text[indent:]))
        label, _, rest = entry.partition(":")
        label = fold(label.partition("(")[0])
        if _REQUIRES.fullmatch(label) or _OPPOSITE.fullmatch(label):  # `**Requires:** FEAT-001`, or above a list
            inside, label_indent, entry = bool(_REQUIRES.fullmatch(label)), indent, rest.strip()
        if inside and not says_nothing(entry):
            yield entry


def _is_requires_section(headings: tuple[markdown.Heading, ...]) -> bool:
    """The nearest heading that takes a side decides."""
    sides = (h.words for h in reversed(headings) if _REQUIRES.match(h.words) or _OPPOSITE.match(h.words))
    return bool(_REQUIRES.match(next(sides, "")))
