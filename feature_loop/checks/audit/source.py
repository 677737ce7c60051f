"""Source code as tokens: enough to tell code from comments and strings, and to pair brackets.

A real parser would refuse a file written for a newer version of its language. This takes any text, in linear time.
"""

import re
from collections.abc import Iterator

Tokens = tuple[str, ...]

_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def _quoted(quote: str) -> str:
    """Return a pattern for a string with escapes.

    The closing quote is optional, so that an open string is not scanned again and again.
    """
    stop = r"\n" if quote in ("'", '"') else ""
    return rf"{quote}(?:\\.|(?!{quote})[^\\{stop}])*+(?:{quote})?"


def _lexer(comment: str, *strings: str) -> re.Pattern[str]:
    return re.compile(rf"(?P<comment>{comment})|(?P<string>{'|'.join(strings)})|[\w$]++|=>|\S", re.DOTALL)


_SLASHES = r"//[^\n]*+|/\*(?:(?!\*/).)*+(?:\*/)?"
_DOUBLE, _SINGLE, _TRIPLES = _quoted('"'), _quoted("'"), (_quoted('"""'), _quoted("'''"))
_OPERAND_DUE = r"(?:(?<=[(,=:\[!&|?])|(?<=[,=:&|?] )|(?<==> )|(?<=return )|(?<=  ))"  # elsewhere a slash divides
_REGEX = _OPERAND_DUE + r"/(?!>)(?:\\.|\[(?:\\.|[^\]\\\n])*+\]?|[^/\\\n])*+/?"

PYTHON = _lexer(r"#[^\n]*+|\\\r?\n", *_TRIPLES, _DOUBLE, _SINGLE)
JAVASCRIPT = _lexer(_SLASHES, _DOUBLE, rf"(?<!\w){_SINGLE}", _quoted("`"), _REGEX)  # <p>Don't</p> opens no string
GO = _lexer(_SLASHES, _DOUBLE, _SINGLE, r"`[^`]*+`?")
RUST = _lexer(_SLASHES, r'b?r(?P<fence>#*+)"(?:(?!"(?P=fence)).)*+(?:"(?P=fence))?', r'"(?:\\.|[^"\\])*+"?', r"'\\?.'")
JVM = _lexer(_SLASHES, *_TRIPLES, _DOUBLE, _SINGLE, r"`[^`\n]*+`?")


class Source:
    """A file's tokens, without comments, by position. A position out of range gives ""."""

    def __init__(self, text: str, lexer: re.Pattern[str]) -> None:
        found = [match for match in lexer.finditer(text) if not match["comment"]]
        self.text = text
        self.offsets = [match.start() for match in found]
        # Formatters change the quotes.
        self.tokens = ['"' + match[0].strip("\"'`") + '"' if match["string"] else match[0] for match in found]
        self._ends: dict[int, int] = {}
        opened: list[int] = []
        for at, token in enumerate(self.tokens):
            if token in _CLOSERS:
                opened.append(at)
                self._ends[at] = len(self.tokens)
            elif opened and token == _CLOSERS[self.tokens[opened[-1]]]:
                self._ends[opened.pop()] = at + 1

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, at: int) -> str:
        return self.tokens[at] if 0 <= at < len(self.tokens) else ""

    def after(self, at: int) -> int:
        """Return the position past this token, or past the whole group if it is an opening bracket."""
        return self._ends.get(at, at + 1)

    def walk(self, start: int, end: int) -> Iterator[int]:
        """Yield the positions at one level, stepping over the insides of brackets."""
        while start < min(end, len(self)):
            yield start
            start = self.after(start)

    def indent(self, at: int) -> int | None:
        """Return the token's column if it starts a line, and None otherwise."""
        if at == 0:
            return len(self.text[: self.offsets[0]].rpartition("\n")[2])
        gap = self.text[self.offsets[at - 1] : self.offsets[at]]
        _, newline, lead = gap.rpartition("\n")
        if not newline or lead.strip() or gap.rstrip().endswith("\\"):
            return None
        return len(lead)

    def code(self, start: int, end: int) -> Tokens:
        """Return the tokens of a span, without the separators that formatters add and remove."""
        return tuple(token for token in self.tokens[start:end] if token not in (",", ";"))


def is_string(token: str) -> bool:
    return token.startswith('"')
