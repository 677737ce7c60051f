"""Keeps the person's own words in each spec that the agent has split from their document."""

import re
from collections.abc import Sequence

from feature_loop.text import printable

WHOLE = "context/request.md"  # in the feature's folder
_LONGEST_QUOTATION = 12_000  # characters
_LEAD = "This feature is only the part described above; other features have the rest."


def with_own_words(spec: str, document: str, pointers: Sequence[str]) -> dict[str, str]:
    """Return a feature's files. Its spec quotes the document or, of a long one, the paragraphs with these phrases.

    The agent only points. Every quoted word is copied from the document.
    """
    document = printable(document).strip()
    if len(document) <= _LONGEST_QUOTATION:
        return {"spec.md": f"{spec}\n## Original request\n\n{_LEAD}\n\n{quoted(document)}\n"}
    phrases = [phrase for phrase in map(_folded, pointers) if phrase]
    chosen: list[str] = []
    for paragraph in re.split(r"\n\s*\n", document):
        fits = sum(map(len, chosen)) + len(paragraph) <= _LONGEST_QUOTATION
        if fits and any(phrase in _folded(paragraph) for phrase in phrases):
            chosen.append(paragraph)
    lead = f"{_LEAD} The whole request is in [{WHOLE}]({WHOLE})."
    section = "\n\n".join(["## Original request", lead, *map(quoted, chosen)])
    return {"spec.md": f"{spec}\n{section}\n", WHOLE: f"{document}\n"}


def quoted(text: str) -> str:
    """Quote a text, so that nothing in it is read as this feature's criterion, decision or dependency."""
    return "\n".join(f"> {line}".rstrip() for line in text.split("\n"))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
