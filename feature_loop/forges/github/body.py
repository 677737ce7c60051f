"""What ralph writes on GitHub. An agent's words stay words there: they call nobody, and close and hide nothing."""

import re
from collections.abc import Sequence

from feature_loop.forges.base import Proposal
from feature_loop.text import command

# GitHub's limit is 65,536 characters. Counting bytes is safe whichever way it counts.
LARGEST_BODY = 65_536
_ROOM = 60_000  # the rest is for what people add
_END = "<!-- ralph: end -->"
_ANSWER = re.compile(r"<!-- ralph: answer (.+?) -->")
_ACTIVE = re.compile(
    r"(?<![a-z0-9])@(?=\w)|&(?=#\w+;|commat;)|<(?=[\w!/?])|!(?=\[)|^Ralph(?=-\w+:)"
    r"|\b(?:clos(?=e[sd]?\b)|fi(?=x(?:e[sd])?\b)|resolv(?=e[sd]?\b))(?=\w*:?\s+\S*(?:#\d|GH-\d|/issues/\d))",
    re.IGNORECASE | re.MULTILINE,
)


def inert(text: str) -> str:
    """Make text harmless on GitHub: a zero-width space breaks each mention, closing keyword, tag, image and trailer."""
    return _ACTIVE.sub(lambda match: f"{match[0]}\u200b", text.encode(errors="replace").decode())


def marker(feature: str) -> str:
    """Return the hidden comment that marks a text as ralph's."""
    return f"<!-- ralph: {feature} -->"


def answer_marker(keys: Sequence[str]) -> str:
    """Return the marker that begins a reply of ralph's. It names the reviews and red commits that the agent has had."""
    return marker(f"answer {' '.join(keys)}")


def answered_in(comment: str) -> list[str]:
    """Return the keys in a comment's answer marker, if it has one."""
    match = _ANSWER.match(comment)
    return match[1].split() if match else []


def pull_body(proposal: Proposal, old: str = "") -> str:
    """Write a PR's description, keeping what people have written above and below ralph's part of the old one."""
    start = marker(proposal.feature)
    above, found, rest = old.partition(start)
    below = rest.partition(_END)[2]
    if above and not found:
        above += "\n\n"
    closes = f"Closes #{proposal.closes}" if proposal.closes else ""
    opening = f"{above}{start}\n{closes}\n\n"
    closing = f"\n{_END}{below}"
    room = min(_ROOM, LARGEST_BODY - _size(opening + closing))
    note = f"\n\n_Cut to fit. `{command('show', proposal.feature)}` has the rest._\n\n"
    return opening + _fitted(inert(proposal.body), room, note) + closing


def _fitted(text: str, room: int, note: str) -> str:
    """Shorten the longest sections first, so that a long list of files cannot crowd out the gates or the audit."""
    sections = re.split(r"(?m)^(?=## )", text)
    shortest_first = sorted(enumerate(sections), key=lambda pair: _size(pair[1]))
    for done, (place, section) in enumerate(shortest_first):
        share = max(room, 0) // (len(sections) - done)
        sections[place] = _cut(section, share, note)
        room -= min(_size(section), share)
    return "".join(sections)


def _cut(section: str, room: int, note: str) -> str:
    """Shorten a section to `room` bytes, at the end of a line if it can, and end it with the note."""
    if _size(section) <= room:
        return section
    kept = section.encode()[: max(0, room - _size(note))].decode(errors="ignore")
    if not kept:
        return ""
    whole_lines = kept.rpartition("\n")[0].rstrip()
    return (whole_lines or kept) + note


def _size(text: str) -> int:
    return len(text.encode())
