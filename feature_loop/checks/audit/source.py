"""Source code as tokens, with brackets paired.

tree-sitter says where the comments and strings are. The rest is cut into words and signs, so that a file written for a
newer version of its language can still be read. Findings' keys are made of these tokens, so their spelling must not
change.
"""

import re
from collections.abc import Iterator

from feature_loop.checks.syntax.trees import COMMENTS, decode, encode, parse

Tokens = tuple[str, ...]
_Span = tuple[int, int, bool]  # of a comment or, if true, a string

JVM = "jvm"  # Kotlin, Groovy and Gradle's files, which have no official grammar

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_WORD = re.compile(r"[\w$]++|=>|(?!\\\r?\n)\S")  # a backslash that continues a line is none
_STRINGS = {"string", "template_string", "template_literal_type", "regex"}
_STRINGS |= {f"{kind}_literal" for kind in ("string", "raw_string", "interpreted_string", "char", "character", "rune")}
# A string without its prefix or flags, which are words. Rust's raw strings keep theirs.
_QUOTED = re.compile(rb"""b?r#*".*|["'`].*|/.*/""", re.DOTALL)
_PYTHON_QUOTED = re.compile(rb"""["'].*""", re.DOTALL)
_RUST_ESCAPE = re.compile(rb"b?'\\[xu]")  # is spelled sign by sign
# The closing quote is optional, so that an open string is not scanned again and again.
_JVM = re.compile(
    r"""//[^\n]*+|/\*(?:(?!\*/).)*+(?:\*/)?"""
    r"""|(?P<string>(?P<long>"{3}|'{3})(?:\\.|(?!(?P=long))[^\\])*+(?P=long)?"""
    r"""|(?P<quote>["'`])(?:\\.|(?!(?P=quote))[^\\\n])*+(?P=quote)?)""",
    re.DOTALL,
)


def _comments_and_strings(grammar: str, text: str) -> Iterator[_Span]:
    if grammar == JVM:
        yield from ((*match.span(), bool(match["string"])) for match in _JVM.finditer(text))
        return
    data, byte, at = encode(text), 0, 0
    quoted = _PYTHON_QUOTED if grammar == "python" else _QUOTED
    pending = [parse(grammar, text)]
    while pending:
        node = pending.pop()
        start, end = node.byte_range
        is_string = node.type in _STRINGS and not (grammar == "rust" and _RUST_ESCAPE.match(data, start))
        if is_string and (match := quoted.search(data, start, end)):
            start, end = match.span()
        elif node.type not in COMMENTS:
            pending += reversed(node.named_children)
            continue
        # The tree counts bytes, and the text characters.
        first = at + len(decode(data[byte:start]))
        byte, at = end, first + len(decode(data[start:end]))
        yield first, at, is_string


class Source:
    """A file's tokens, without comments, by position. A position out of range gives ""."""

    def __init__(self, text: str, grammar: str) -> None:
        self.text = text
        self.offsets: list[int] = []
        self.tokens: list[str] = []
        done = 0
        for start, end, is_string in [*_comments_and_strings(grammar, text), (len(text), len(text), False)]:
            for word in _WORD.finditer(text, done, start):
                self.offsets.append(word.start())
                self.tokens.append(word[0])
            if is_string:  # formatters change the quotes
                self.offsets.append(start)
                self.tokens.append('"' + text[start:end].strip("\"'`") + '"')
            done = end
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
