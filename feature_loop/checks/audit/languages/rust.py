"""cargo test and nextest, with tests inline or under tests/."""

import re
from collections.abc import Iterator

from feature_loop.checks.audit.languages.base import MAX_DEPTH, Case, Marks, Suite, mark, statements
from feature_loop.checks.audit.source import Source, Tokens

_TEST = re.compile(r"#\[(?:\w++::)*+(?:\w*test|test_case|quickcheck)\b")
_MARK = re.compile(r"#!?\[(?:ignore|should_panic|cfg\((?!test\))|cfg_attr\(.*ignore)")
_CRATE_ROOT = re.compile(r"(?:^|/)(?:lib|main|(?:tests|bin)/[^/]+)\.rs$")


def read(path: str, text: str) -> Suite:
    """Find the tests of a Rust file, in its inline modules and macro blocks too."""
    source = Source(text, "rust")
    return Suite(list(_cases(path, source, 0, len(source), (), frozenset())), tuple(source.tokens))


def module_name(path: str) -> str | None:
    """Return the name by which another file must declare this one, or None if cargo finds it by itself."""
    if _CRATE_ROOT.search(path) and "src/tests/" not in path:
        return None
    return path.removesuffix(".rs").removesuffix("/mod").rpartition("/")[2]


def declared(text: str) -> dict[str, Marks]:
    """Return the modules that a file brings in with `mod name;`, each with its conditions."""
    source = Source(text, "rust")
    return {
        source[at + 1]: _marks(attributes)
        for attributes, at, stop in _items(source, 0, len(source))
        if source[at] == "mod" and source[stop] == ";"
    }


def _cases(path: str, source: Source, start: int, end: int, scope: tuple[str, ...], marks: Marks) -> Iterator[Case]:
    for attributes, at, opening in _items(source, start, end):
        marks |= _marks([attribute for attribute in attributes if attribute[1] == "!"])
        name, close, own = source[at + 1], source.after(opening) - 1, marks | _marks(attributes)
        if source[at] == "fn" and any(_TEST.match(mark(attribute)) for attribute in attributes):
            head = tuple(token for attribute in attributes for token in attribute)
            yield Case(path, scope, name, head, statements(source, opening + 1, close), own)
        elif source[at] != "fn" and len(scope) < MAX_DEPTH:
            yield from _cases(path, source, opening + 1, close, (*scope, name if source[at] == "mod" else "!"), own)


def _items(source: Source, start: int, end: int) -> Iterator[tuple[list[Tokens], int, int]]:
    """Yield each function, module and macro block: its attributes, its keyword, and the `{` or `;` after it."""
    attributes: list[Tokens] = []
    keyword = None
    for at in source.walk(start, end):
        if source[at] == "#" and source[at + 1] in ("!", "["):
            bracket = at + 2 if source[at + 1] == "!" else at + 1
            attributes.append(source.code(at, source.after(bracket)))
        elif keyword is None and (source[at] in ("fn", "mod") or source.tokens[at : at + 2] == ["!", "{"]):
            keyword = at
        elif source[at] in ("{", ";"):
            if keyword is not None:
                yield attributes, keyword, at
            # An inner attribute, `#![...]`, holds for the items that follow too.
            attributes = [attribute for attribute in attributes[:MAX_DEPTH] if attribute[1] == "!"]
            keyword = None


def _marks(attributes: list[Tokens]) -> Marks:
    # The message that a panic must have is the test's own business.
    spelled = (mark(attribute) for attribute in attributes)
    return frozenset("#[should_panic]" if "[should_panic" in text else text for text in spelled if _MARK.match(text))
