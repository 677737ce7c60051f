"""go test."""

import re

from feature_loop.checks.audit.languages.base import Case, Suite, skip_calls, statements
from feature_loop.checks.audit.source import Source

_TEST = re.compile(r"(?:Test|Fuzz|Example)(?![a-z])\w*")
_SKIP = re.compile(r"(?:t|tb|f|s|suite|\))\.Skip(?:f|Now)?")
_BUILD_TAG = re.compile(r"^//(?:go:build| ?\+build) [^\r\n]*", re.MULTILINE)
_PLATFORM = re.compile(
    r"_(?:aix|android|darwin|dragonfly|freebsd|illumos|ios|js|linux|netbsd|openbsd|plan9|solaris|wasip1|windows"
    r"|386|amd64|arm|arm64|loong64|mips\w{0,4}|ppc64(?:le)?|riscv64|s390x|wasm)_test\.go$"
)
_NOT_SEARCHED = re.compile(r"(?:^|/)(?:[._]|testdata/|vendor/)")


def read(path: str, text: str) -> Suite:
    """Find the tests of a Go file, and a TestMain that could keep them from counting."""
    if _NOT_SEARCHED.search(path):
        return Suite()
    source = Source(text, "go")
    preamble = text[: source.offsets[0]] if source.offsets else ""
    marks = frozenset(_BUILD_TAG.findall(preamble) + _PLATFORM.findall(path))
    suite, keyword = Suite(code=tuple(source.tokens)), None
    for at in source.walk(0, len(source)):
        if source[at] == "func":
            keyword = at
        elif source[at] == "{" and keyword is not None:
            named = source.after(keyword + 1) if source[keyword + 1] == "(" else keyword + 1  # past a receiver
            keyword = None
            name, end = source[named], source.after(at) - 1
            body = statements(source, at + 1, end)
            if name == "TestMain" and "M" in source.code(named, at):
                # It must hand `m` to something, and not replace the verdict.
                if source[named + 2] not in body or "Exit ( 0 )" in " ".join(body):
                    suite.hooks[name] = body
            elif _TEST.fullmatch(name):
                suite.cases.append(Case(path, (), name, (), body, marks | skip_calls(source, at, end, _SKIP)))
    return suite
