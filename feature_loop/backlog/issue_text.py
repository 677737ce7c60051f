"""Reads what people write on an issue: as much of it as its page shows, what blocks it, and a reply's own words."""

import re
import unicodedata
from itertools import accumulate
from typing import Any

from markdown_it import MarkdownIt

from feature_loop.backlog.inline import split_lines, without_struck
from feature_loop.backlog.markdown import front_matter_source
from feature_loop.text import one_line, printable

_PARSER = MarkdownIt("commonmark").enable("table")
_JOINERS = "\u200c\u200d"  # invisible, but some scripts and emoji need them
_SELECTORS = re.compile("[\U000e0100-\U000e01ef]")
_MAY_HIDE = re.compile(r"<[!?]|</?[A-Za-z][\w-]*(?=\s)|!\[")
_ATTRIBUTES = re.compile(r"""(?:"[^"]*"|'[^']*'|[^>"'])*+>""")
_FOOTNOTE = re.compile(r"^ {0,3}\[\^[^\]\s]+\]:.*(?:\n.+|\n+ {4}.*)*", re.MULTILINE)
_ADDRESS = re.compile(r"""\s(?:src|href)=["']https?://[^\s"'<>]+["']""")
_BLOCKED_BY = re.compile(r"(?<!not )(?<!longer )\b(?:blocked[ -]by|depends on)\b", re.IGNORECASE)
_BETWEEN_REFERENCES = r"(?:[\s,;:&*_+-]|\[[ xX]\]|\band\b|\bissues?\b)*+"
_MOST_BLOCKERS = 50  # as for GitHub's own dependencies
_MAIL_TAIL = re.compile(
    r"^(?:-- ?|_{10,}|-{3,} ?Original Message.*|\*?From:.*@.*|Sent from my .*"
    r"|(?:—\s+)?Reply to this email directly.*)$",
    re.IGNORECASE | re.MULTILINE,
)
_MAIL_ATTRIBUTION = re.compile(r"^(?:On .*\n)?.*(?:@|wrote).*:[ \t]*\n(?=\s*>)", re.MULTILINE)


def issue_spec(number: int, title: str, body: str, url: str) -> str:
    """Write an issue as a spec. Front matter of its own becomes a block of code, and so sets nothing."""
    body = visible(body)
    for blocker in blockers_in(body, url.rpartition("/")[0]):  # or it would be read as a feature, which it may not be
        body = re.sub(rf"(?i)(?<![\w/`-])GH-{blocker}(?![\w-])", f"#{blocker}", body)
    if front_matter := front_matter_source(body):
        lines = split_lines(body)
        end = front_matter.count("\n") + 1
        fence = "`" * (3 + front_matter.count("`"))
        body = f"{fence}\n{''.join(lines[:end]).rstrip()}\n{fence}\n{''.join(lines[end:])}".rstrip()
    return f"---\nissue: {number}\n---\n# {visible_title(title)}\n\n{body}\n\nFrom {url}\n"


def visible_title(title: str) -> str:
    return one_line(_without_invisible(title), 256)


def visible(text: str) -> str:
    """Leave out what the rendered page does not show: comments, attributes, link definitions and the like."""
    lines = re.findall(r".*\n|.+", text.replace("\r\n", "\n").replace("\r", "\n"))
    found: dict[str, Any] = {}
    literal: set[int] = set()  # the lines in which nothing is markup that hides
    suspect: set[int] = set()  # a table's line has several cells, and one such is enough
    columns = 0
    for token in _PARSER.parse("".join(lines), found):
        columns = 0 if token.type == "table_open" else columns + (token.type == "th_open")
        if token.map and token.type == "tr_open" and columns:
            lines[token.map[0]] = _without_extra_cells(lines[token.map[0]], columns)
        if token.map and token.type in ("inline", "fence", "code_block"):
            has_markup = any(child.type in ("html_inline", "image") for child in token.children or ())
            (suspect if has_markup else literal).update(range(*token.map))
        if token.map and token.type == "fence":  # only the first word is the language
            language = "".join(token.info.split()[:1])
            lines[token.map[0]] = f"{lines[token.map[0]].partition(token.markup)[0]}{token.markup}{language}\n"
    for definition in [*found.get("references", {}).values(), *found.get("duplicate_refs", ())]:
        for number in range(*definition["map"]):
            lines[number] = ""
    shown = _FOOTNOTE.sub("", _without_hidden(lines, literal - suspect))  # one that nothing refers to is not shown
    return _without_invisible(printable(shown)).strip()


def blockers_in(text: str, issues_url: str) -> tuple[int, ...]:
    """Return the numbers that follow "Blocked by" or "Depends on": #12, or an address under `issues_url`."""
    text = without_struck(text)
    reference = re.compile(rf"{_BETWEEN_REFERENCES}(?:#|GH-|{re.escape(issues_url)}/)(\d{{1,9}})\b", re.IGNORECASE)
    remark = re.compile(r"[ \t]*\([^()\n]*\)|.*\n(?=[ \t]*[-*+] )")  # in brackets, or the rest of a list's item
    numbers = []
    for lead in _BLOCKED_BY.finditer(text):
        position = lead.end()
        while found := reference.match(text, position):
            numbers.append(int(found[1]))
            position = found.end()
            if not reference.match(text, position) and (skipped := remark.match(text, position)):
                position = skipped.end()
    return tuple(dict.fromkeys(numbers))[:_MOST_BLOCKERS]


def own_words(comment: str, by_mail: bool) -> str:
    """Return what a reply says, without what it quotes, and without an e-mail's signature and tail."""
    text = comment.replace("\r\n", "\n")
    if by_mail:
        text = _MAIL_ATTRIBUTION.sub("", _MAIL_TAIL.split(text)[0])
    lines = _without_invisible(printable(text)).split("\n")  # its markup stays: whoever typed that has seen it
    quoted: set[int] = set()
    for token in _PARSER.parse("\n".join(lines)):
        if token.map and token.type == "blockquote_open":  # a line with no mark, just under a quotation, is a reply
            quoted.update(number for number in range(*token.map) if lines[number].lstrip().startswith(">"))
    return "\n".join(line for number, line in enumerate(lines) if number not in quoted).strip()


def _without_extra_cells(row: str, columns: int) -> str:
    """Cut off the cells for which a table's header has no column."""
    shown = re.match(rf"[\s>]*+\|?+(?:(?:\\\||[^|])*+\|){{{columns}}}", row)
    return f"{shown[0]}\n" if shown else row


def _without_invisible(text: str) -> str:
    shown = (character for character in text if character in _JOINERS or unicodedata.category(character) != "Cf")
    return _SELECTORS.sub("", "".join(shown))


def _without_hidden(lines: list[str], literal: set[int]) -> str:
    """Join the lines, without the comments, attributes and images' descriptions that begin outside `literal` ones."""
    text, kept, position = "".join(lines), [], 0
    starts = [0, *accumulate(map(len, lines))]
    for number in (number for number in range(len(lines)) if number not in literal):
        while opening := _MAY_HIDE.search(text, max(position, starts[number]), starts[number + 1]):
            kept.append(text[position : opening.start()])
            shown, position = _shown_of(text, opening)
            kept.append(shown)
    return "".join([*kept, text[position:]])


def _shown_of(text: str, opening: re.Match[str]) -> tuple[str, int]:
    """Return what stands for a piece of markup, and where it ends. One that is never closed hides all the rest."""
    if opening[0] in ("<!", "<?", "!["):
        endings = {"<!--": "-->", "<![CDATA[": "]]>", "<!": ">", "<?": "?>", "![": "]("}
        ending = next(ending for start, ending in endings.items() if text.startswith(start, opening.start()))
        end = text.find(ending, opening.end())
        return "![](" if opening[0] == "![" else "", len(text) if end < 0 else end + len(ending)
    attributes = _ATTRIBUTES.match(text, opening.end())
    if not attributes:
        return "", len(text)
    return f"{opening[0]}{''.join(_ADDRESS.findall(attributes[0]))}>", attributes.end()
