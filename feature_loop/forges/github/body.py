"""What ralph writes on GitHub. An agent's words stay words there: they call nobody, and close and hide nothing."""

import re
from collections.abc import Sequence

from feature_loop.forges.base import Proposal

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
    """A zero-width space breaks each mention, closing keyword, tag, image and trailer."""
    return _ACTIVE.sub(lambda match: f"{match[0]}\u200b", text.encode(errors="replace").decode())


def marker(feature: str) -> str:
    return f"<!-- ralph: {feature} -->"


def answer_marker(keys: Sequence[str]) -> str:
    """Begins a reply of ralph's, and names the reviews and the red commits that the agent has had."""
    return marker(f"answer {' '.join(keys)}")


def answered_in(comment: str) -> list[str]:
    return match[1].split() if (match := _ANSWER.match(comment)) else []


def pull_body(proposal: Proposal, old: str = "") -> str:
    """What people have written above and below ralph's part stays."""
    start = marker(proposal.feature)
    above, found, rest = old.partition(start)
    above, below = above if found or not above else f"{above}\n\n", rest.partition(_END)[2]
    frame = f"{above}{start}\n{f'Closes #{proposal.closes}' if proposal.closes else ''}\n\n", f"\n{_END}{below}"
    room = min(_ROOM, LARGEST_BODY - _size("".join(frame)))
    return _fitted(inert(proposal.body), room, f"`ralph show {proposal.feature}`").join(frame)


def _fitted(text: str, room: int, whole: str) -> str:
    """Shorten the longest sections first, so that a long list of files cannot crowd out the gates or the audit."""
    sections, note = re.split(r"(?m)^(?=## )", text), f"\n\n_Cut to fit. {whole} has the rest._\n\n"
    shares, left = {}, room
    for done, number in enumerate(sorted(range(len(sections)), key=lambda number: _size(sections[number]))):
        shares[number] = min(_size(sections[number]), max(left, 0) // (len(sections) - done))
        left -= shares[number]

    def cut(section: str, share: int) -> str:
        if _size(section) <= share:
            return section
        kept = section.encode()[: max(0, share - _size(note))].decode(errors="ignore")
        return kept and (kept.rpartition("\n")[0].rstrip() or kept) + note

    return "".join(cut(section, shares[number]) for number, section in enumerate(sections))


def _size(text: str) -> int:
    return len(text.encode())
