"""Where each language keeps its tests, and how to read them."""

import re

from feature_loop.checks.audit.languages import go, javascript, jvm, python, rust
from feature_loop.checks.audit.languages.base import Language, Suite

LANGUAGES = {
    "python": Language(re.compile(r"(?:(?:^|/)(?:test_[^/]*|tests?|conftest)|_test)\.py$"), python.read),
    "javascript": Language(
        re.compile(
            r"^(?=.*\.[cm]?[jt]sx?$)(?:.*/)?(?:(?:__tests__|tests?|spec)/|test[-.]|[^/]*[-._](?:test|spec)\.\w++$)"
        ),
        javascript.read,
    ),
    "go": Language(re.compile(r"_test\.go$"), go.read),
    "rust": Language(re.compile(r"\.rs$"), rust.read),
    "jvm": Language(re.compile(r"^(?=.*\.(?:java|kt|groovy)$)(?:.*/)?(?:tests?|src/\w+Test|src/it)/"), jvm.read),
}


def language_of(path: str) -> str | None:
    """Return the language of a file that may hold tests, and None for any other file."""
    if "node_modules/" in path:
        return None
    return next((name for name, language in LANGUAGES.items() if language.files.search(path)), None)


def read_suite(path: str, text: str | None) -> Suite:
    """Find the tests in a file. An absent file, or one in no known language, has none."""
    language = language_of(path)
    return LANGUAGES[language].read(path, text) if language and text else Suite()
