import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.checks.audit.counting import TestCounter
from tests.feature_loop.checks.audit.samples import CORPUS, judge, rules_of

quick = settings(derandomize=True, deadline=None, max_examples=300, database=None)

FILES = [item for project in CORPUS.values() for item in project["files"].items()]
PIECES = [
    *"()[]{}<>\"'`/\\#@!=:;., \n\0",
    "/*",
    "def ",
    "class ",
    "it(",
    "func ",
    "fn ",
    "mod ",
    "#[",
    "@Test ",
    "test",
]
TEMPLATES = {
    "test_a.py": "def test_{0}():\n    assert f({0})\n",
    "a.test.ts": "it('{0}', () => {{ f({0}) }})\n",
    "a_test.go": "func Test{0}(t *testing.T) {{ f({0}) }}\n",
    "tests/a.rs": "#[test]\nfn t{0}() {{ f({0}); }}\n",
    "src/test/ATest.java": "@Test void t{0}() {{ f({0}); }}\n",
}


@quick
@given(st.sampled_from(FILES), st.integers(0, 700), st.integers(0, 700), st.lists(st.sampled_from(PIECES), max_size=8))
def test_no_text_breaks_the_audit(file, at, cut, pieces):
    path, text = file
    at %= len(text)
    broken = text[:at] + "".join(pieces) + text[at + cut :]

    judge({path: text}, {path: broken})
    judge({path: broken}, {path: text})


@quick
@given(st.sampled_from(sorted(TEMPLATES)), st.permutations(range(6)), st.integers(0, 6), st.integers(0, 6))
def test_exactly_the_missing_tests_are_found_however_the_rest_move(path, order, kept, split):
    def file(numbers):
        return "".join(map(TEMPLATES[path].format, numbers))

    audit = judge({path: file(range(6))}, {path: file(order[:kept][:split]), f"b/{path}": file(order[:kept][split:])})

    assert len({finding.key for finding in audit.findings}) == 6 - kept
    assert rules_of(audit) <= {"test-deleted"}


@quick
@given(st.lists(st.text() | st.sampled_from(["Ran 1 test in 0s", "OK (skipped=9)", "--- SKIP: a/b (0s)"])))
def test_a_count_is_never_negative(lines):
    counter = TestCounter()
    for line in lines:
        counter.feed(line)

    assert (counter.total or 0) >= 0


@pytest.mark.parametrize("path", [*TEMPLATES, "build.gradle", "vite.config.ts"])
def test_repetitive_text_takes_linear_time(path):
    for piece in ("(", "/*", '"\\', "=/[", "r#", "it(", "it<", "skip(", "@a.", "#[", "test {", "def a(\n", "mod a {"):
        started = time.process_time()
        judge({path: "a"}, {path: piece * 5000})

        assert time.process_time() - started < 3, piece
