"""What the reader of each language finds in a file."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from feature_loop.checks.audit.source import Source, Tokens, is_string

MAX_DEPTH = 16  # of suites within suites
MAX_MARK = 60  # tokens

Marks = frozenset[str]


@dataclass(frozen=True, eq=False)
class Case:
    """One test, as it is written."""

    path: str
    scope: tuple[str, ...]
    name: str
    head: Tokens  # decorators and parameters, where a parametrised test keeps its values
    body: Tokens
    marks: Marks  # all that skips it or excuses its failure, inherited or its own


@dataclass(frozen=True)
class Suite:
    """The tests of one file."""

    cases: list[Case] = field(default_factory=list)  # those that a runner would find
    code: Tokens = ()
    hooks: dict[str, Tokens] = field(default_factory=dict)  # code that decides whether other tests run or count


@dataclass(frozen=True)
class Language:
    """Which files may hold a language's tests, and the function that reads one."""

    files: re.Pattern[str]  # where tests and hooks may be
    read: Callable[[str, str], Suite]


def mark(tokens: Iterable[str]) -> str:
    """Spell a skip in one standard way, without its reason, which may be reworded freely."""
    kept: list[str] = []
    for token in tokens:
        if is_string(token) and kept[-2:] in (["reason", "="], ["disabledReason", "="]):
            del kept[-2:]
        elif is_string(token) and kept[-2:] == ["ignore", "="]:
            del kept[-1]
        elif kept and kept[-1][-1].isalnum() and token[0].isalnum():
            kept.append(f" {token}")
        else:
            kept.append(token)
    return "".join(kept)


def skip_calls(source: Source, start: int, end: int, call: re.Pattern[str]) -> Marks:
    """Find the calls that skip a test as it runs, each with the `if` just before it.

    `call` matches `name` or `owner.name`.
    """
    return frozenset(_skip_calls(source, start, end, call))


def statements(source: Source, start: int, end: int) -> Tokens:
    """Return the code of a body in braces. If it opens with a `return`, the rest never runs and is left out."""
    if source[start] == "return":
        stops = (at for at in source.walk(start + 1, end) if source[at] == ";" or source.indent(at) is not None)
        end = next(stops, end)
    return source.code(start, end)


def _skip_calls(source: Source, start: int, end: int, call: re.Pattern[str]) -> Iterator[str]:
    for at in range(start, end):
        first = at - 2 if source[at - 1] == "." else at
        if source[at + 1] == "(" and call.fullmatch("".join(source.tokens[first : at + 1])):
            near = range(first, max(start, first - MAX_MARK // 3) - 1, -1)
            guard = next((before for before in near if source[before] == "if"), first)
            arguments = source.code(at + 1, min(source.after(at + 1), at + MAX_MARK))
            yield mark([*source.code(guard, at + 1), *(token for token in arguments if not is_string(token))])
