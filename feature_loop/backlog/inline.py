"""The text inside a cell, a heading or a list item: reading it, and editing it with every other byte left alone."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from feature_loop.text import without_colours

_INLINE = MarkdownIt("commonmark").enable("strikethrough")
remembered = lru_cache(maxsize=8192)  # an index is read again after each landing, with one row changed
_MARKUP = re.compile(r"[*_`\[<~\\&]")
_FORMATTING_TAG = re.compile(r"<!--|</?(?:a|b|i|s|u|em|del|sub|sup|code|span|small|strong)\b", re.IGNORECASE)
_LINE_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
_STRUCK = re.compile(r"~~[^~]+~~")
_WORD = re.compile(r"[^\W_]+")
_NOTHING = re.compile(
    r"|none(?: yet| so far| found| identified| currently)?|nothing(?: new| to \w+)?|n a|na|nil|null|no"
    r"|no (?:new |critical )?(?:dependencies|deps|learnings|red flags|risky assumptions)"
    r"|ningun[oa]|nada|keine?|aucune?|nenhuma?|nessun[oa]|нет|无|なし|없음"
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PIPE = re.compile(r"(?<!\\)\|")


@remembered
def plain(text: str) -> str:
    """Return the text as a reader sees it: without markup, and on one line."""
    text = text.encode(errors="replace").decode()  # bytes that were not UTF-8 are kept only for editing
    if _MARKUP.search(text):
        text = "".join(_visible(token) for token in _tokens(text))
    return " ".join(text.replace("\u200b", "").split())


@remembered
def first_link(text: str) -> str | None:
    """Return the target of the text's first link, if it has one."""
    if "](" not in text:  # an autolink, as in <https://example.com>, does not count
        return None
    for token in _tokens(text):
        if token.type == "link_open":
            return unquote(str(token.attrs["href"]))
    return None


def without_struck(text: str) -> str:
    """Remove what is ~~struck out~~."""
    return _STRUCK.sub("", text)


@remembered
def fold(text: str) -> str:
    """Reduce text to its words, in lower case and without accents, for comparing."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")
        text = unicodedata.normalize("NFC", text)
    return " ".join(_WORD.findall(text.casefold()))


def says_nothing(text: str) -> bool:
    """True of "-", "None", "n/a (standalone)" and the like, but not of "None of the tests ran"."""
    opening = re.split(r"[(.;]|\s[-\u2013\u2014]\s", text, maxsplit=1)[0]
    return bool(_NOTHING.fullmatch(fold(opening) or fold(text)))


def split_lines(text: str) -> list[str]:
    """Split into lines that keep their endings. Unlike str.splitlines, it breaks only where Markdown does."""
    return _LINE.findall(text)


@remembered
def split_cells(line: str) -> tuple[str, ...]:
    """Split a table row into its cells, without their padding."""
    pieces, cells = _pieces(line)
    return tuple(pieces[i].strip() for i in cells)


def replace_cells(line: str, values: Mapping[int, str]) -> str:
    """Put new values into a table row, by column. A cell that the row lacks is not added."""
    pieces, cells = _pieces(line)
    for column, value in values.items():
        if column < len(cells):
            pieces[cells[column]] = _refill(pieces[cells[column]], value)
    return "|".join(pieces)


def insert_lines(text: str, after: int, new_lines: Sequence[str]) -> str:
    """Insert below line `after`, with the file's own line ending."""
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = split_lines(text)
    above = "".join(lines[:after])
    if above.removeprefix("\ufeff") and not above.endswith(("\r", "\n")):
        above += newline
    return above + "".join(line + newline for line in new_lines) + "".join(lines[after:])


def append_block(text: str, new_lines: Sequence[str]) -> str:
    """Add lines at the end, below a blank one."""
    lines = split_lines(text.removeprefix("\ufeff"))
    gap = [""] if lines and lines[-1].strip() else []
    return insert_lines(text, len(lines) + 1, [*gap, *new_lines])


@lru_cache(maxsize=8)  # a cell is asked for its text, and then for its link
def _tokens(text: str) -> list[Token]:
    return _INLINE.parseInline(text)[0].children or []


def _visible(token: Token) -> str:
    if token.type.endswith("break") or _LINE_BREAK_TAG.fullmatch(token.content):
        return " "
    return "" if token.type == "html_inline" and _FORMATTING_TAG.match(token.content) else token.content


def _pieces(line: str) -> tuple[list[str], range]:
    """Cut a row at its pipes. Also return which pieces are cells, since the outer pipes are optional."""
    pieces = _PIPE.split(line)
    first = 0 if without_colours(pieces[0]).strip() else 1
    end = len(pieces) if without_colours(pieces[-1]).strip() else len(pieces) - 1
    return pieces, range(first, end)


def _refill(cell: str, value: str) -> str:
    """Replace a cell's content, and keep its padding."""
    old = cell.strip()
    if not old:
        return f" {value} ".ljust(len(cell))
    before, _, after = cell.partition(old)
    if after.startswith("  ") and not after.strip(" "):  # a padded column stays aligned
        return f"{before}{value} ".ljust(len(cell))
    return before + value + after
