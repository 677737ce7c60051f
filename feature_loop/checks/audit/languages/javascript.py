"""Jest, Vitest, Mocha and node:test, in JavaScript and TypeScript."""

import re
from collections.abc import Iterator

from feature_loop.checks.audit.languages.base import MAX_DEPTH, Case, Marks, Suite, mark, skip_calls, statements
from feature_loop.checks.audit.source import Source, Tokens, is_string
from feature_loop.checks.syntax.trees import grammar_of

_CALL = re.compile(r"(?P<prefix>[xf]?)(?:(?P<test>it|test|specify)|describe|suite|context)")
_SKIPS = {"skip", "todo", "skipIf", "runIf", "failing", "fails", "fixme"}
_MODIFIERS = {*_SKIPS, "only", "each", "for", "concurrent", "sequential", "serial", "parallel", "describe"}
_SKIP = re.compile(r"(?:this|t|ctx|context|test)\.(?:skip|todo|fixme)|pending")
_SET_UP = ("before", "beforeAll", "beforeEach")


def read(path: str, text: str) -> Suite:
    """Find the tests of a JavaScript or TypeScript file, and each use of `.only`."""
    file = _File(path, Source(text, grammar_of(path) or "tsx"))
    cases = list(file.cases(0, len(file.source), (), frozenset()))
    return Suite(cases, tuple(file.source.tokens), file.focused)


class _File:
    def __init__(self, path: str, source: Source) -> None:
        self.path, self.source = path, source
        self.focused: dict[str, Tokens] = {}  # `.only` silences other tests, so it counts on a new test too

    def cases(self, start: int, end: int, scope: tuple[str, ...], marks: Marks) -> Iterator[Case]:
        source = self.source
        calls = list(self._calls(start, end))
        set_up = [(opening, source.after(opening)) for at, opening in calls if source[at] in _SET_UP]
        marks = marks.union(*(skip_calls(source, *span, _SKIP) for span in set_up))
        for at, opening in calls:
            call = _CALL.fullmatch(source[at])
            if not call:
                continue
            name, close = source[opening + 1].strip('"'), source.after(opening) - 1
            chain = [source[link] for link in source.walk(at, opening)]
            if "only" in chain or (call["prefix"] == "f" and is_string(source[opening + 1])):
                self.focused[f"{'.'.join(filter(str.isalpha, chain))}({name})"] = ()
            inherited = marks | self._marks(at, opening)
            if call["test"] and "describe" not in chain:
                own = skip_calls(source, opening, close, _SKIP)
                yield Case(self.path, scope, name, source.code(at + 1, opening), self._body(opening), inherited | own)
            elif len(scope) < MAX_DEPTH:
                yield from self.cases(opening, close, (*scope, name), inherited)

    def _calls(self, at: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield where each outermost call, such as `it.skip.each(rows)("name", ...)`, starts and has its last `(`."""
        source = self.source
        while at < end:
            start, opening = at, None
            at += 1
            is_known = source[start] in _SET_UP or _CALL.fullmatch(source[start])
            if not is_known or source[start - 1] in (".", "function"):
                continue
            while True:
                if source[at] == "(":
                    opening, at = at, source.after(at)
                elif source[at] == "." and source[at + 1] in _MODIFIERS:
                    at += 2
                    if is_string(source[at]):  # a table may be a template string
                        at += 1
                elif source[at] == "<" and opening is None:
                    at = next((to for to in source.walk(at, at + 200) if source[to] == "("), at + 1)
                else:
                    break
            if opening is not None:
                yield start, opening

    def _marks(self, start: int, opening: int) -> Marks:
        source = self.source
        marks = {"skip"} if source[start].startswith("x") else set()
        for at in source.walk(start, opening):
            if source[at] in _SKIPS:
                marks.add(mark(source.code(at, source.after(at + 1) if source[at].endswith("If") else at + 1)))
        for at in source.walk(opening + 1, source.after(opening)):
            if source[at] == "{" and source[at - 1] == ",":  # options, as in { skip: true }
                options = source.code(at, source.after(at))
                if _SKIPS.intersection(options):
                    marks.add(mark(options))
        return frozenset(marks)

    def _body(self, opening: int) -> Tokens:
        source, close = self.source, self.source.after(opening) - 1
        for at in source.walk(opening + 1, close):
            if source[at] == "{" and source[at - 1] in ("=>", ")"):
                return statements(source, at + 1, source.after(at) - 1)
        rest = source.code(opening + 2, close)
        return rest[rest.index("=>") + 1 :] if "=>" in rest else rest
