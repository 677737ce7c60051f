"""The text inside a cell, a heading or a list item."""

import re
import unicodedata
from functools import lru_cache
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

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


@remembered
def plain(text: str) -> str:
    """What a reader sees, on one line."""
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
    return _STRUCK.sub("", text)


@remembered
def fold(text: str) -> str:
    """Only the words, in lower case and without accents, for comparing."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")
        text = unicodedata.normalize("NFC", text)
    return " ".join(_WORD.findall(text.casefold()))


def says_nothing(text: str) -> bool:
    """True of "-", "None", "n/a (standalone)" and the like, but not of "None of the tests ran"."""
    opening = re.split(r"[(.;]|\s[-\u2013\u2014]\s", text, maxsplit=1)[0]
    return bool(_NOTHING.fullmatch(fold(opening) or fold(text)))


def _tokens(text: str) -> list[Token]:
    return _INLINE.parseInline(text)[0].children or []


def _visible(token: Token) -> str:
    if token.type.endswith("break") or _LINE_BREAK_TAG.fullmatch(token.content):
        return " "
    return "" if token.type == "html_inline" and _FORMATTING_TAG.match(token.content) else token.content
