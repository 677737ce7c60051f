"""Who has a question next, what is read from a builder's message, and which tests a reviewer may hand over."""

import pytest

from feature_loop.checks import questions
from feature_loop.checks.examination import path_problem
from feature_loop.checks.review import Ruling, read_review
from feature_loop.store.proof import ProofFinding, ProofRecord


def asked(*keys):
    return ProofRecord(questions=[ProofFinding("behaviour", key, "", key, key) for key in keys], asking=list(keys))


@pytest.mark.parametrize(
    ("message", "answers"),
    [
        (
            '<answers>{"answers": [{"number": "2", "answer": "So."}, {"number": 9, "answer": "?"}]}</answers>',
            [None, "So."],
        ),
        ("As asked.\n<phase>IMPLEMENT_COMPLETE</phase>", ["As asked.", "As asked."]),
        ("<answers>{broken</answers>", ["<answers>{broken</answers>"] * 2),
        ("", [None, None]),
    ],
)
def test_a_question_is_put_once_whatever_comes_back(message, answers):
    record = asked("a", "b")

    questions.note_answers(record, message)

    assert [record.replies[key].answer for key in "ab"] == answers
    assert questions.for_the_builder(record) == []
    assert len(questions.for_the_reviewer(record)) == len(list(filter(None, answers)))


def test_only_a_plain_acceptance_keeps_a_question_from_a_person():
    record = asked("accepted", "refused", "both", "unruled")
    questions.note_answers(record, "As asked.")

    refused = questions.note_rulings(record, [Ruling(1, True), Ruling(2, False), Ruling(3, True), Ruling(3, False)])
    questions.note_rulings(record, [Ruling(number, True) for number in range(5)])

    assert refused == {"refused", "both"}
    assert [question.key for question in questions.unsettled(record)] == ["refused", "both", "unruled"]


@pytest.mark.parametrize("path", ["tests/test_a.py", "pkg/a_test.go", "src/a b.test.ts", "tests/zero.rs"])
def test_a_test_may_go_where_tests_go(path):
    assert path_problem(path, ["secret/"], "docs/features") is None


@pytest.mark.parametrize(
    "path",
    [
        *("", "/tmp/test_a.py", "../test_a.py", "tests/../test_a.py", ".GIT/test_a.py", "tests\\test_a.py"),
        *("tests/test_a\n.py", f"tests/test_{'a' * 300}.py", "price.py", "tests/conftest.py", "ralph.yaml"),
        *("secret/test_a.py", ".claude/test_a.py", ".ralph/test_a.py", "docs/features/F/test_a.py"),
    ],
)
def test_any_other_path_is_refused(path):
    assert path_problem(path, ["secret/"], "docs/features")


def test_the_name_of_a_test_is_no_test_and_a_reviewer_cannot_write_ralphs_note():
    report = read_review(
        '<review>{"details": [{"severity": "high", "message": "m", "test": "t", "note": "n"}]}</review>'
    )

    assert (report.details[0].test, report.details[0].note) == (None, None)
