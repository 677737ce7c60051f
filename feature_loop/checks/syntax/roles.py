"""Tells tests, their support, code and other files apart, by the usual names."""

import re
from pathlib import PurePosixPath
from typing import Literal

Role = Literal["test", "support", "code", "other"]

_SOURCE = re.compile(
    r"\.(?:pyx?|[cm]?[jt]sx?|vue|svelte|astro|go|rs|java|kts?|groovy|scala|clj[sc]?|rb|php|cs|fs|vb|swift|mm?"
    r"|[ch](?:pp|xx)?|cc|hh|cu|zig|nim|dart|exs?|erl|hs|mli?|elm|lua|p[lm]|[rR]|jl|sol|sh|bash|bats|zsh|ps1|sql"
    r"|html|s?css|less|jinja2?|j2|erb)$"
)
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")

# Wherever it is, a file with such a name is a test.
_TEST_NAME = re.compile(
    r"test_.*\.py|.*_test\.(?:py|go|rb|exs|dart|cc|cpp|clj)|tests\.(?:py|rs)|.*_spec\.(?:rb|lua)|.*\.bats"
    r"|.*[._](?:test|spec)\.[cm]?[jt]sx?|.*\.e2e-spec\.ts"
)
_TEST_NAME_IN_FOLDER = re.compile(r"(?:[Tt]est.*|.*(?:Tests?|TestCase|Spec|Suite|IT|[-_]tests?))\.\w+")
_TEST_FOLDER = re.compile(
    r"(?:^|/)(?:[Tt]ests?|__tests__|e2e|(?:unit|integration|functional)[-_]?tests?|[^/]+\.Tests?|src/\w+Test|src/it)/"
    r"|^(?:testing|testsuite)/"
)
_SPEC_FOLDER = re.compile(r"(?:^|/)spec/.*\.(?:rb|lua|[cm]?[jt]sx?)$")  # others of that name hold specifications

_DATA_FOLDER = re.compile(r"(?:^|/)(?:test[-_]?data|__(?:snapshots|fixtures|mocks)__)/|^(?:fixtures|snapshots)/")
_SUPPORT_NAME = re.compile(
    r"conftest\.py|.*\.(?:snap|golden|ambr)|(?:setupTests|(?:jest|vitest)\.setup)\.\w+|(?:spec|test)_helper\.\w+"
)
# These hold support only when they are among tests.
_INPUTS = re.compile(r"(?:^|/)(?:fixtures?|snapshots?|golden)/")
_HELPERS = re.compile(
    r"(?:^|/)(?:_[^_/][^/]*|(?:test[-_]?)?(?:helpers?|utils?|setup)|support|common|mocks?|fixtures?)(?:/|\.\w+$)", re.I
)
_NOT_THE_PRODUCT = re.compile(
    r"^docs?/|(?:^|/)node_modules/|\.d\.[cm]?ts$|(?:^|/)(?:noxfile\.py|\.[^/]*)$|^setup\.py$"
    r"|\.(?:config|conf)\.[cm]?[jt]s$|\.gradle\.kts$"
)


def role_of(path: str) -> Role:
    """Say whether a path is a test that a runner can be handed, support for tests, source code, or anything else."""
    name = PurePosixPath(path).name
    if _DATA_FOLDER.search(path) or _SUPPORT_NAME.fullmatch(name):
        return "support"
    if folder := _TEST_FOLDER.search(path) or _SPEC_FOLDER.search(path):
        return "test" if _is_runnable(path[folder.start() :], name) else "support"
    if _TEST_NAME.fullmatch(name) or re.fullmatch(r"test\.(?:py|[cm]?[jt]s)", path):
        return "test"
    return "code" if _SOURCE.search(name) and not _NOT_THE_PRODUCT.search(path) else "other"


def _is_runnable(path: str, name: str) -> bool:
    """Whether a file in a folder of tests is one itself."""
    if _INPUTS.search(path) or not _SOURCE.search(name) or _NOT_THE_PRODUCT.search(name):
        return False
    if _TEST_NAME.fullmatch(name) or name == "test.py":
        return True
    if _JAVASCRIPT.search(name) or name.endswith(".rs"):  # their runners take any name
        return not _HELPERS.search(path)
    return not name.endswith((".py", ".go", ".html", ".sql")) and bool(_TEST_NAME_IN_FOLDER.fullmatch(name))
