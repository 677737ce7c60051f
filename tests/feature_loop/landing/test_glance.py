"""The table of what was shown."""

import random

from markdown_it import MarkdownIt

from feature_loop.forges.github.body import inert
from feature_loop.landing.glance import as_lines, as_markdown, proof_row, proof_rows
from feature_loop.store.proof import Proof, ProofFinding, ProofRecord, Reply
from feature_loop.store.record import CriterionVerdict


def test_it_has_each_criterion_each_finding_with_what_was_said_and_what_was_left_out():
    questions = [
        ProofFinding("unnoticed", "fee", "a.py", "`fee` can be emptied.", "k1"),
        ProofFinding("behaviour", "test_vat", "t.py", "`test_vat` fails.", "k2"),
        ProofFinding("behaviour", "test_sum", "t.py", "`test_sum` fails.", "k3"),
        ProofFinding("audit", "ci.yml", "ci.yml", "CI was changed.", "k4"),
    ]
    replies = {
        "k1": Reply("It only logs."),
        "k2": Reply("The spec raises VAT.", "reviewer", "So it does."),
        "k3": Reply("It was wrong.", None, "The spec keeps it."),
        "k4": Reply(accepted_by="person"),
    }
    result = Proof(old_tests=9, fail_without=["test_new"], noticed=["a.py::vat"], not_checked=["b.rb: Ruby."])
    verdicts = [
        CriterionVerdict("VAT is 21%", "met", "Ran vat(100), and got 21."),
        CriterionVerdict("It rounds up", "unmet", "Got 0."),
        CriterionVerdict("It is documented", "unchecked"),
    ]

    rows = proof_rows(ProofRecord(result, questions, replies), verdicts, ["No gates."])

    assert [margin + text for _, margin, text in as_lines(rows, 60)] == [
        "+ Met          VAT is 21%",
        "               Ran vat(100), and got 21.",
        "x Not met      It rounds up",
        "               Got 0.",
        "? Not checked  It is documented",
        "               The reviewer passed it over.",
        "+ New tests    Failing without the change: `test_new`.",
        "+ Functions    A test fails when each is emptied: `vat`.",
        "+ Changed      `test_vat` fails.",
        "               The builder: The spec raises VAT.",
        "               The reviewer accepts that: So it does.",
        "? Changed      `test_sum` fails.",
        "               The builder: It was wrong.",
        "               The reviewer does not accept that: The spec",
        "               keeps it.",
        "? Unnoticed    `fee` can be emptied.",
        "               The builder: It only logs.",
        "               Nobody has ruled on that.",
        "+ Audit        CI was changed.",
        "               Accepted by a person.",
        "- Not checked  b.rb: Ruby.",
        "- Not checked  No gates.",
    ]


def test_no_text_can_leave_its_cell_or_become_markup():
    pieces = ["`", "``", "|", "\\", "\n", "\r", "\x1b[2J", "<b>", "<!--", "[a](b)", "![a](b)", "**", "_", "~~", "&lt;"]
    pieces += [" ", "x", "\u2028", "# "]
    parser, chance = MarkdownIt("commonmark").enable(["table", "strikethrough"]), random.Random(1)
    for _ in range(500):
        texts = ["a" + "".join(chance.choices(pieces, k=8)) + "z" for _ in range(2)]
        row = proof_row("you", "Changed", *texts)

        cells = [token for token in parser.parse(inert(as_markdown([row]))) if token.type == "inline"]

        assert len(cells) == 4 and {part.type for part in cells[3].children} <= {"text", "code_inline"}, texts
        shown, meant = "".join(part.content for part in cells[3].children), " — ".join([row.text, *row.notes])
        ignored = str.maketrans("", "", "` \u200b")
        assert shown.translate(ignored) == meant.translate(ignored)
        assert all(text.isprintable() for _, _, text in as_lines([row], 80))
