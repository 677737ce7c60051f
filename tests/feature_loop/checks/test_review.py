"""Reading a reviewer's verdict."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.checks.review import SEVERITIES, blocking, read_review
from feature_loop.engine.signals import Malformed

CLEAN = '<review>{"details": []}</review>'
PIECES = ["<review>", "</review>", CLEAN, "```", "```json\n", "{", "}", '"', "\\", "\n", '"details":', "[", "]", "é"]
TRICKY = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
SEEDED = settings(derandomize=True, deadline=None, max_examples=200)


@SEEDED
@given(TRICKY, st.lists(st.tuples(st.sampled_from(SEVERITIES), TRICKY), max_size=4), st.booleans(), st.data())
def test_the_last_block_is_read_whatever_comes_before_it_or_is_quoted_in_it(before, findings, fenced, data):
    body = json.dumps({"details": [{"severity": s.title(), "message": m, "line": "3-7"} for s, m in findings]})
    body = f"\n```json\n{body}\n```\n" if fenced else body

    read = read_review(f"{before}<review>{body}</review>\nThat is all.").details

    assert [(d.severity, d.message, d.line) for d in read] == [(s, m, 3) for s, m in findings]
    rank = data.draw(st.integers(0, 4))
    assert len(blocking(read, SEVERITIES[rank])) == sum(s in SEVERITIES[: rank + 1] for s, _ in findings)


@SEEDED
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join))
def test_any_text_is_a_review_or_malformed(message):
    with contextlib.suppress(Malformed):
        read_review(message)


MALFORMED = {
    "prose": "Looks good.",
    "no details": "<review>{}</review>",
    "unknown severity": '<review>{"details": [{"severity": "blocker", "message": "m"}]}</review>',
    "cut short after a draft": CLEAN + '<review>{"details": [{"severity": "high"',
    "broken after a draft": CLEAN + '<review>{"details": [}</review>',
    "bottomless": '<review>{"details": ' + "[" * 100_000 + "</review>",
}


@pytest.mark.parametrize("kind", MALFORMED)
def test_a_doubtful_review_is_never_clean(kind):
    with pytest.raises(Malformed):
        read_review(MALFORMED[kind])


@pytest.mark.parametrize("number", [0, 1, 2])
def test_an_unmet_criterion_is_critical_however_it_is_numbered(number):
    body = json.dumps({"details": [], "criteria": [{"number": number, "met": False, "evidence": None}]})

    assert [d.severity for d in read_review(f"<review>{body}</review>").findings(["It works."])] == ["critical"]
