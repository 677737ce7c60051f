"""JUnit, TestNG and kotlin.test, in Java, Kotlin and Groovy."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from feature_loop.checks.audit.languages.base import MAX_DEPTH, Case, Marks, Suite, mark, skip_calls, statements
from feature_loop.checks.audit.source import JVM, Source, Tokens
from feature_loop.checks.syntax.trees import grammar_of

_TESTS = {"Test", "ParameterizedTest", "RepeatedTest", "TestFactory", "TestTemplate", "Property", "Theory"}
_MARK = re.compile(r"(?:Disabled|Enabled|Ignore)\w*")
_SKIP = re.compile(r"(?:\w+\.)?(?:assume(?:True|False|That|NotNull)|SkipException)|Assumptions\.abort")
_SUREFIRE_NAME = re.compile(r"(?:^|/)(?:Test[^/]*|[^/]*(?:Tests?|TestCase|IT))\.\w+$")
_CLASSES = ("class", "object", "interface")
_DECLARATIONS = ("@", "fun", "val", "var", "private", "inner", "companion")  # one ends a Kotlin `fun f() = ...`

UNUSUAL_NAME = "a class name that Surefire does not look for"


def read(path: str, text: str) -> Suite:
    """Find the annotated tests of a Java, Kotlin or Groovy file."""
    source = Source(text, grammar_of(path) or JVM)
    marks = frozenset(() if _SUREFIRE_NAME.search(path) else [UNUSUAL_NAME])
    return Suite(list(_cases(path, source, 0, len(source), (), marks)), tuple(source.tokens))


@dataclass(frozen=True)
class _Member:
    annotations: dict[str, Tokens]  # with their arguments
    header: list[str]
    start: int  # of the body
    end: int


def _cases(path: str, source: Source, start: int, end: int, scope: tuple[str, ...], marks: Marks) -> Iterator[Case]:
    members = list(_members(source, start, end))
    for member in members:
        if any(name.startswith("Before") for name in member.annotations):
            marks |= skip_calls(source, member.start, member.end, _SKIP)
    for member in members:
        header, own = member.header, marks | _marks(member.annotations)
        if named := next((name for word, name in pairwise(header) if word in _CLASSES), None):
            if len(scope) < MAX_DEPTH:
                yield from _cases(path, source, member.start, member.end, (*scope, named), own)
        elif _TESTS & member.annotations.keys() and "(" in header[1:] and not {"private", "static"} & set(header):
            name = header[header.index("(", 1) - 1].strip('"')
            head = tuple(token for arguments in member.annotations.values() for token in arguments)
            own |= skip_calls(source, member.start, member.end, _SKIP)
            yield Case(path, scope, name, head, statements(source, member.start, member.end), own)


def _members(source: Source, at: int, end: int) -> Iterator[_Member]:
    """Yield the declarations that have a body."""
    annotations: dict[str, Tokens] = {}
    header: list[str] = []
    while at < end:
        stop = source.after(at)
        if source[at] == "@":
            # Kotlin has no semicolons, so an annotation is the only sure sign of a new declaration.
            if header:
                annotations, header = {}, []
            while source[stop + 1] == ".":
                stop += 2
            name = stop
            stop = source.after(name + 1) if source[name + 1] == "(" else name + 1
            annotations[source[name]] = source.code(name + 1, stop)
        elif source[at] == "=" and header[-3:-2] == ["fun"]:
            stop = next((to for to in source.walk(at + 1, end) if source[to] in _DECLARATIONS), end)
            yield _Member(annotations, header, at + 1, stop)
            annotations, header = {}, []
        elif source[at] in ("{", ";"):
            if source[at] == "{":
                yield _Member(annotations, header, at + 1, stop - 1)
            annotations, header = {}, []
        else:
            header.append(source[at])
        at = stop


def _marks(annotations: dict[str, Tokens]) -> Marks:
    marks = set()
    for name, arguments in annotations.items():
        if name in ("Disabled", "Ignore"):  # their argument is only a reason
            marks.add(f"@{name}")
        elif _MARK.fullmatch(name) or "enabled=false" in mark(arguments):
            marks.add(f"@{name}{mark(arguments)}")
    return frozenset(marks)
