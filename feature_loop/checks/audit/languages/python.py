"""pytest and unittest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from feature_loop.checks.audit.languages.base import MAX_DEPTH, MAX_MARK, Case, Marks, Suite, mark, skip_calls
from feature_loop.checks.audit.source import Source, Tokens, is_string

_COLLECTED = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test|tests?)\.py$")
_NOT_SEARCHED = re.compile(r"(?:^|/)(?:\.[^/]*+|build|dist|venv|node_modules)/")
_MARK = re.compile(r"(?i)skip|xfail|expectedFailure")
_SKIP = re.compile(r"(?:pytest\.)?(?:skip|xfail|importorskip)|pytest\.exit|(?:\w+\.)?(?:skipTest|SkipTest)")
_SET_UP = re.compile(r"(?i)(?:async)?set_?up_?(?:class|module|method|function)?")
_HOOK = re.compile(
    r"collect_ignore(?:_glob)?|load_tests|pytest_(?:ignore_collect|collect\w*|pycollect_\w+|make_collect_report"
    r"|itemcollected|runtest\w*|pyfunc_call|report_teststatus|sessionfinish|cmdline_main)"
)


def read(path: str, text: str) -> Suite:
    """Find the tests that pytest would collect from a file, and the hooks that decide which run."""
    module = _Module(path, Source(text.removeprefix("\ufeff"), "python"))
    collected = _COLLECTED.search(path) and not _NOT_SEARCHED.search(path)
    cases = list(module.cases(module.top, (), frozenset())) if collected else []
    return Suite(cases, tuple(module.source.tokens), module.hooks())


@dataclass
class _Statement:
    start: int
    end: int  # past its indented block, if it has one
    decorators: list[Tokens]
    block: list["_Statement"] = field(default_factory=list)


def _outline(source: Source) -> list[_Statement]:
    """Return the statements of a module, nested by their indentation."""
    lines = []
    for at in source.walk(0, len(source)):
        indent = source.indent(at)
        if indent is not None:
            lines.append((at, indent))
    module = _Statement(0, len(source), [])
    stack, decorators = [(-1, module)], []
    for (start, indent), (end, _) in pairwise([*lines, (len(source), 0)]):
        if source[start] == "@":
            decorators.append(source.code(start, end))
            continue
        while stack[-1][0] >= indent or len(stack) > MAX_DEPTH:
            stack.pop()
        for _, parent in stack:
            parent.end = end
        keyword = start + 1 if source[start] == "async" else start
        statement = _Statement(keyword, end, decorators)
        decorators = []
        stack[-1][1].block.append(statement)
        stack.append((indent, statement))
    return module.block


class _Module:
    def __init__(self, path: str, source: Source) -> None:
        self.path, self.source, self.top = path, source, _outline(source)
        values = {source[s.start]: self._code(s)[2:MAX_MARK] for s in self.top if source[s.start + 1] == "="}
        self._aliases = {name: code for name, code in values.items() if name != "pytestmark" and _is_skip(code)}
        self._bases = {name for s in self.top if source[s.start] == "class" for name in self._header(s)}

    def cases(self, block: list[_Statement], scope: tuple[str, ...], marks: Marks) -> Iterator[Case]:
        marks = marks.union(*map(self._shared_marks, block))
        # Of two definitions with one name, only the later exists.
        latest = {self._defines(statement) or statement.start: statement for statement in block}
        for statement in latest.values():
            keyword, name = self.source[statement.start], self._defines(statement)
            if keyword == "def" and name.startswith("test"):
                head = (*(token for line in statement.decorators for token in line), *self._header(statement))
                own = self._decorated(statement) | self._skips(statement)
                yield Case(self.path, scope, name, head, self._body(statement), marks | own)
            elif keyword == "class" and self._is_suite(statement):
                yield from self.cases(statement.block, (*scope, name), marks | self._decorated(statement))
            elif not name and statement.block:
                yield from self.cases(statement.block, scope, marks | {mark((keyword, *self._header(statement, 1)))})

    def hooks(self) -> dict[str, Tokens]:
        hooks: dict[str, Tokens] = {}
        conftest = self.path.rpartition("/")[2] == "conftest.py"
        for statement in self.top:
            code, defined = self._code(statement), self._defines(statement)
            name = next(filter(_HOOK.fullmatch, [defined] if defined else code), None)
            if name and (conftest or name == "load_tests"):
                hooks[name] = hooks.get(name, ()) + code
            elif conftest and (skips := self._shared_marks(statement)):
                hooks[defined or min(skips)] = tuple(sorted(skips))
        return hooks

    def _shared_marks(self, statement: _Statement) -> Marks:
        """Return the skips that this statement puts on all the tests beside it."""
        code, name = self._code(statement), self._defines(statement)
        if name:
            automatic = _SET_UP.fullmatch(name) or any("autouse" in line for line in statement.decorators)
            return self._skips(statement) if automatic else frozenset()
        if "pytestmark" in code:
            return self._marks(code)
        if ("__test__" in code and "False" in code) or (code[:1] == ("del",) and "test" in mark(code).lower()):
            return frozenset({mark(code)})
        return self._skips(statement)

    def _is_suite(self, statement: _Statement) -> bool:
        name, bases = self._defines(statement), set(self._header(statement)) - {"(", ")", "object"}
        constructed = any(self._defines(member) == "__init__" for member in statement.block)
        return bool(bases) or name in self._bases or (name.startswith("Test") and not constructed)

    def _decorated(self, statement: _Statement) -> Marks:
        fixtures = {mark(line) for line in statement.decorators if "fixture" in line[:4]}
        return frozenset(fixtures).union(*map(self._marks, statement.decorators))

    def _marks(self, line: Tokens) -> Marks:
        """Return the skip in a decorator or `pytestmark`, even behind a name: `slow = pytest.mark.skipif(...)`."""
        if "parametrize" in line[:6]:
            return frozenset()  # a mark there belongs to one case, which may be new
        spelled = tuple(part for token in line for part in self._aliases.get(token, (token,)))
        spelled = spelled[1:] if spelled[0] == "@" else spelled[2:]  # the same mark, wherever it is put
        return frozenset({mark(spelled)} if _is_skip(spelled) else ())

    def _skips(self, statement: _Statement) -> Marks:
        return skip_calls(self.source, statement.start, statement.end, _SKIP)

    def _body(self, statement: _Statement) -> Tokens:
        if statement.block:
            lines = [self._code(line) for line in statement.block]
        else:  # on the same line, past `def`, the name, the header and the colon
            lines = [self._code(statement)[3 + len(self._header(statement)) :]]
        reached = takewhile(lambda line: line not in (("return",), ("return", "None")), lines)
        return tuple(token for line in reached if not all(map(is_string, line)) for token in line)

    def _defines(self, statement: _Statement) -> str:
        return self.source[statement.start + 1] if self.source[statement.start] in ("def", "class") else ""

    def _header(self, statement: _Statement, skip: int = 2) -> Tokens:
        """Return the code between a statement's first `skip` tokens, usually a keyword and a name, and its colon."""
        colons = (at for at in self.source.walk(statement.start, statement.end) if self.source[at] == ":")
        return self.source.code(statement.start + skip, next(colons, statement.end))

    def _code(self, statement: _Statement) -> Tokens:
        return self.source.code(statement.start, statement.end)


def _is_skip(code: Tokens) -> bool:
    # Only the name of a decorator says what it does: `@patch("x", skip=True)` skips nothing.
    names = [*takewhile(lambda token: token != "(", code), *(b for a, b in pairwise(code) if a == ".")]
    return any(_MARK.match(name) for name in names)
