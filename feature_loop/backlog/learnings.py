"""What one feature's agent passes on to the next: from wrap_up.md to the shared `_learnings.md`."""

import re
from collections.abc import Sequence

from feature_loop.backlog import markdown
from feature_loop.backlog.documents import is_placeholder
from feature_loop.backlog.inline import append_block, fold, insert_lines, says_nothing, split_lines

MOST_PER_FEATURE = 5
MOST_CHARACTERS = 300
MOST_KEPT = 60

_LEARNINGS = re.compile(r"(?:key )?learnings\b.*|lessons learned")
# The comment, unseen when rendered, tells ralph's entries from those that people wrote.
_ENTRY = re.compile(r"- (.*) <!-- ralph: .* -->")
_PREAMBLE = f"""\
# Learnings

Every agent reads this file. Add what you like: ralph removes only lines that end in its own comment,
once there are more than {MOST_KEPT} of them. Delete that comment to keep a line for good.
"""


def extract_learnings(wrap_up_text: str) -> list[str]:
    """Return the first few top-level bullets of wrap_up.md's Learnings section, each on one line."""
    learnings = []
    for item in markdown.parse(wrap_up_text).items:
        is_listed = item.parent is None and markdown.is_under(item.headings, _LEARNINGS)
        if is_listed and not says_nothing(item.text) and not is_placeholder(item.text):
            learnings.append(_one_line(item.text))
    return list(dict.fromkeys(learnings))[:MOST_PER_FEATURE]


def add_learnings(text: str | None, feature_id: str, learnings: Sequence[str]) -> str:
    """Append the learnings that the file lacks, and drop ralph's oldest entries beyond the cap."""
    text = text or ""
    known = {fold(_wording(line)) for line in split_lines(text)}
    offered = {fold(line): line for line in map(_one_line, learnings[-MOST_KEPT:]) if fold(line)}
    if offered.keys() <= known:
        return text
    # An old entry that is offered again moves to the end, or the cap could drop it and a repeat add it back.
    text = "".join(line for line in split_lines(text) if not (_is_entry(line) and fold(_wording(line)) in offered))
    by_people = {fold(_wording(line)) for line in split_lines(text)}
    entries = [f"- {line} <!-- ralph: {feature_id} -->" for words, line in offered.items() if words not in by_people]
    lines = split_lines(text)
    if lines and _is_entry(lines[-1]):
        return _capped(insert_lines(text, len(lines), entries))
    return _capped(append_block(text or _PREAMBLE, entries))


def drop_learnings(text: str, feature_id: str) -> str:
    """Remove the entries that ralph added for one feature."""
    mark = f" <!-- ralph: {feature_id} -->"
    return "".join(line for line in split_lines(text) if not (_is_entry(line) and line.rstrip().endswith(mark)))


def _capped(text: str) -> str:
    lines = split_lines(text)
    entries = [position for position, line in enumerate(lines) if _is_entry(line)]
    oldest = set(entries[:-MOST_KEPT])
    return "".join(line for position, line in enumerate(lines) if position not in oldest)


def _is_entry(line: str) -> bool:
    return line.rstrip().endswith(" -->") and bool(_ENTRY.fullmatch(line.rstrip()))


def _wording(line: str) -> str:
    return line.rpartition("<!-- ralph: ")[0] if _is_entry(line) else line


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= MOST_CHARACTERS else line[: MOST_CHARACTERS - 1].rstrip() + "…"
