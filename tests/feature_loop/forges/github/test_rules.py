"""The pure parts: the verdict on a pull request, and the text that goes to GitHub."""

import random
import re
from collections import Counter

import pytest

from feature_loop.forges.base import Proposal
from feature_loop.forges.github.body import LARGEST_BODY, inert, pull_body
from feature_loop.forges.github.pulls import Check, Pull, PullReview
from feature_loop.forges.github.rules import Excused, PullWait, Red, Requested, Terms, judge
from feature_loop.store.record import PullRecord


def any_standing(draw):
    def mostly(usual, *others):
        return usual if draw.random() < 0.8 else draw.choice(others)

    checks = [Check(name, mostly("passed", "failed", "pending", "stalled")) for name in "ab"[: draw.randrange(3)]]
    reviews = [
        PullReview(f"r{n}", draw.choice("xy"), state, mostly("first", "head", "old"))
        for n in range(draw.randrange(4))
        for state in [draw.choice(["APPROVED", "CHANGES_REQUESTED", "COMMENTED", "DISMISSED"])]
    ]
    pull = Pull(
        1,
        mostly("head", "other"),
        state=mostly("OPEN", "MERGED", "CLOSED"),
        base=mostly("main", "release"),
        draft=mostly(False, True),
        merge_state=mostly("CLEAN", "BEHIND", "BLOCKED", "DIRTY", "UNKNOWN", "UNSTABLE"),
        decision=mostly(None, "APPROVED", "REVIEW_REQUIRED", "CHANGES_REQUESTED"),
        in_queue=mostly(False, True),
        checks=tuple(checks),
        reviews=tuple(reviews),
        required_checks=mostly((), ("a",), ("z",)),
    )
    handled = draw.sample(["head", "r0", "r1", "r2"], draw.randrange(5))
    excused, red_on_base = (draw.sample("ab", draw.randrange(3)) for _ in range(2))
    record = PullRecord(1, heads=["first", "head"], handled=handled, enqueued=mostly(False, True), excused=excused)
    return pull, record, Terms("main", draw.random() < 0.5, 90, 900, draw.choice([10, 100, 1000]), red_on_base)


def test_nothing_unapproved_red_or_blocked_is_ready_and_nothing_is_sent_twice():
    draw, seen = random.Random(1), Counter()
    for _ in range(20_000):
        pull, record, terms = case = any_standing(draw)
        verdict = judge(*case)
        seen[verdict if isinstance(verdict, str) else type(verdict)] += 1
        states = {check.name: check.state for check in pull.checks}
        if verdict == "ready":
            last = {review.author: review for review in pull.reviews if review.state != "COMMENTED"}
            assert terms.approved or any(r.state == "APPROVED" and r.commit != "old" for r in last.values()), case
            assert all(r.id in record.handled for r in last.values() if r.state == "CHANGES_REQUESTED"), case
            assert (pull.state, pull.head, pull.base, pull.draft) == ("OPEN", "head", "main", False), case
            assert pull.decision in (None, "APPROVED"), case
            assert "failed" not in states.values(), case
            if pull.merge_state != "DIRTY":  # that goes to the queue only to be sent back
                assert pull.merge_state in ("CLEAN", "BEHIND"), case
                assert all(states.get(name) == "passed" for name in [*states, *pull.required_checks]), case
                assert states or terms.now > terms.grace_seconds, case
        elif isinstance(verdict, Red):
            assert pull.head == record.head not in record.handled, case
            assert not {check.name for check in verdict.checks} & {*terms.red_on_base, *record.excused}, case
        elif isinstance(verdict, Excused):
            assert any(states.get(name) == "failed" for name in terms.red_on_base), case
        elif verdict == "mended":
            failed = {name for name, state in states.items() if state == "failed"}
            assert failed <= set(record.excused) - set(terms.red_on_base), case
        elif isinstance(verdict, Requested):
            assert all(r.state == "CHANGES_REQUESTED" and r.id not in record.handled for r in verdict.reviews), case
        elif isinstance(verdict, PullWait) and verdict.keeps_place:
            assert verdict.cause == "checks", case
            assert pull.in_queue or terms.now < terms.patience_seconds, case

    assert len(seen) == 10
    assert min(seen.values()) > 50


def test_any_body_fits_and_keeps_its_short_sections_and_peoples_words():
    draw = random.Random(2)
    for _ in range(40):
        pieces = ["word ", "✓", "😀", "\n", "@name ", "<b>", "\udcff", "<!-- ralph: end -->"]
        long = ["".join(draw.choices(pieces, k=20)) * draw.choice([0, 10, 300, 900]) for _ in range(draw.randrange(4))]
        sections = [*(f"## Long\n\n{text}\n" for text in long), "## Gates\n\nThey passed.\n"]
        proposal = Proposal("FEAT-001", "", "".join(draw.sample(sections, len(sections))), closes=7)
        above, below = "é" * draw.choice([0, 9, 14_000]), "z" * draw.choice([0, 9, 30_000])

        body = pull_body(proposal, above + pull_body(proposal) + below)

        assert len(body.encode()) <= LARGEST_BODY
        assert re.fullmatch(f"(?s)é{{{len(above)}}}<!--.*Closes #7.*They passed.*-->z{{{len(below)}}}", body)
        assert pull_body(proposal, body) == body


@pytest.mark.parametrize(
    "text",
    ["@all", "_@all_", "`x`@all", "&#64;all", "Fixes #1", "closed: a/b#1", "<!--", "![](x)", "Ralph-Feature: FEAT-002"],
)
def test_an_agents_words_do_nothing(text):
    assert inert(text) != text == inert(text).replace("\u200b", "")


def test_ordinary_words_are_left_alone():
    assert inert(text := "Mail a@example.com if 1 < 2 && it fixes the test!") == text
