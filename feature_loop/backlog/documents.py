"""Tells a document that somebody wrote from a copy of its template."""

import re

from feature_loop.backlog import markdown
from feature_loop.backlog.ids import ID, PLACEHOLDER_ID
from feature_loop.backlog.markdown import Document

_CODE = re.compile(r"`[^`]*`")
_PROMPT = re.compile(r"_\[[^\[\]]+\]_|\*\[[^\[\]]+\]\*(?!\*)")  # _[What breaks]_
_SLOT = re.compile(r"\[[^\[\]]{2,}\]|\{\{?[\w ]+\}\}?|<[\w ,.'-]+>")
_LOOSE_SLOT = re.compile(r"(?<![\w\]])\[(?=[^\[\]]*[a-z]{2})[^\[\]]++\](?![(\[])|\{date\}|\bXXX\b|YYYY-MM-DD")
_TITLE_SLOT = re.compile(r"[\[{<]+ ?(?:feature(?:[ _]name)?|title|name|nombre) ?[\]}>]+", re.IGNORECASE)
_FILLED_IN_BY_COPYING = re.compile(
    rf"{PLACEHOLDER_ID.pattern}(?:-\w+)*|{ID.pattern}|\bXXX(?:-\w+)*|\d{{4}}-\d\d-\d\d|YYYY-MM-DD"
    r"|(?i:[\[{]{1,2} ?(?:date|today|id|feature_id) ?[\]}]{1,2})"
)
_BULLET = re.compile(r"\s*(?:(?:[-*+]|\d+[.)])\s+)?(?:\[ \]\s+)?")


def is_blank(text: str, template: str | None = None) -> bool:
    """True if it is empty, has only headings, or is a template with at most its id, title and date filled in."""
    document = markdown.parse(text)
    if is_unfilled(document):
        return True
    return template is not None and _is_copy(document, markdown.parse(template))


def is_unfilled(document: Document) -> bool:
    """True if it has no content, or is mostly slots to fill in. It needs no template to compare with."""
    lines = [_CODE.sub("code", line.text) for line in (*document.prose, *document.quotes)]
    if not lines:
        return not document.has_code
    prompts = sum(1 for line in lines if _PROMPT.search(line) or is_placeholder(line))
    title = document.headings[0].title if document.headings else ""
    if PLACEHOLDER_ID.search(title) or _TITLE_SLOT.search(title):
        # Under a title that is still a slot, less evidence is enough.
        body = document.lines[document.headings[0].line :]
        slots = sum(1 for line in body if _LOOSE_SLOT.search(line))
        return slots >= 3 or 3 * max(slots, prompts) >= len(lines)
    return all(map(is_placeholder, lines)) or (prompts >= 5 and 2 * prompts >= len(lines))


def is_placeholder(text: str) -> bool:
    """True if all of it is a slot to fill in, such as `_[Describe it]_` or `{date}`."""
    return bool(_SLOT.fullmatch(_BULLET.sub("", text, count=1).strip("_* ")))


def _is_copy(document: Document, template: Document) -> bool:
    title = _FILLED_IN_BY_COPYING.sub("", document.headings[0].title) if document.headings else ""
    title = title.strip(" :-\u2013\u2014")
    written, expected = _skeleton(document), _skeleton(template)
    if len(written) != len(expected):
        return False
    for line, model in zip(written, expected, strict=True):
        with_title = _TITLE_SLOT.sub(lambda _: title, model)
        if line not in (model, with_title):
            return False
    return True


def _skeleton(document: Document) -> list[str]:
    """Return the lines that are not blank, without the title, ids and dates."""
    lines = list(document.lines)
    if document.headings and document.headings[0].level == 1:
        del lines[document.headings[0].line - 1]
    return [" ".join(_FILLED_IN_BY_COPYING.sub("", line).split()) for line in lines if line.strip()]
