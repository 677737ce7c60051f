"""The proof at a glance: the rows of the table that opens a proposal, the report and `ralph check`."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from feature_loop.store.proof import FindingKind, Proof, ProofFinding, ProofRecord, Reply
from feature_loop.store.record import CriterionVerdict
from feature_loop.text import count, one_line, some

Tone = Literal["good", "you", "bad", "idle"]  # shown; for a person to weigh; failed; not checked

NOT_CHECKED = "Not checked"
VERIFY_IS_OFF = "Whether the tests would notice a fault: `verify` is off. Set `verify.tests` in ralph.yaml."
_FINDINGS: dict[FindingKind, str] = {  # in the order of the table
    "behaviour": "Changed",
    "no_test": "No test",
    "unnoticed": "Unnoticed",
    "audit": "Audit",
    "review": "Review",
    "dispute": "Disputed",
}
_MOST_NAMES = 3
_LONGEST_TEXT = 600  # characters
_SIGNS: dict[Tone, str] = {"good": "+", "you": "?", "bad": "x", "idle": "-"}
_EMOJI: dict[Tone, str] = {"good": "✅", "you": "🔶", "bad": "❌", "idle": "⚪"}
_CODE_SPAN = re.compile(r"((?<!`)`[^`|\\]+`(?!`))")
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$]")


@dataclass(frozen=True)
class ProofRow:
    """One thing that was shown, found or left out. Each text is one printable line, with code in backticks."""

    tone: Tone
    label: str
    text: str
    notes: tuple[str, ...] = ()  # the evidence, or what was said about it


def proof_row(tone: Tone, label: str, text: str, *notes: str) -> ProofRow:
    lines = tuple(one_line(note, _LONGEST_TEXT) for note in notes if note.strip())
    return ProofRow(tone, label, one_line(text, _LONGEST_TEXT), lines)


def proof_rows(
    proof: ProofRecord, verdicts: Sequence[CriterionVerdict], not_checked: Sequence[str] = ()
) -> list[ProofRow]:
    """List each criterion, what the tests showed, each finding with what was said about it, and what was left out."""
    rows = [_criterion(verdict) for verdict in verdicts]
    left_out = list(not_checked)
    if proof.result:
        rows += _shown(proof.result, proof.questions)
        left_out = [*proof.result.not_checked, *left_out]
    kinds = list(_FINDINGS)
    for finding in sorted(proof.questions, key=lambda finding: kinds.index(finding.kind)):
        rows.append(_finding(finding, proof.replies.get(finding.key, Reply())))
    return rows + [proof_row("idle", NOT_CHECKED, line) for line in left_out]


def _criterion(verdict: CriterionVerdict) -> ProofRow:
    if verdict.state == "unchecked":
        return proof_row("you", NOT_CHECKED, verdict.text, verdict.evidence or "The reviewer passed it over.")
    if verdict.state == "unmet":
        return proof_row("bad", "Not met", verdict.text, verdict.evidence)
    return proof_row("good", "Met", verdict.text, verdict.evidence or "The reviewer gave no evidence.")


def _shown(proof: Proof, findings: Sequence[ProofFinding]) -> Iterator[ProofRow]:
    if proof.old_tests and not any(finding.kind == "behaviour" for finding in findings):
        yield proof_row("good", "Old tests", f"{proof.old_tests} of the base's ran on the new code, with no finding.")
    if proof.fail_without:
        yield proof_row("good", "New tests", f"Failing without the change: {_names(proof.fail_without)}.")
    if proof.noticed:
        names = [name.rpartition("::")[2] for name in proof.noticed]
        yield proof_row("good", "Functions", f"A test fails when each is emptied: {_names(names)}.")
    if proof.cleared:
        changes = count(len(proof.cleared), "change")
        yield proof_row("good", "Settings", f"Run and seen to weaken nothing: {changes} to scripts or settings.")


def _names(names: Sequence[str]) -> str:
    return some([f"`{one_line(name, 120)}`" for name in names], _MOST_NAMES)


def _finding(finding: ProofFinding, reply: Reply) -> ProofRow:
    notes = [f"The builder: {reply.answer}"] if reply.answer else []
    reason = f": {reply.ruling}" if reply.ruling else "."
    if reply.accepted_by == "reviewer":
        notes.append(f"The reviewer accepts that{reason}")
    elif reply.ruling:
        notes.append(f"The reviewer does not accept that{reason}")
    elif reply.answer and not reply.accepted_by:
        notes.append("Nobody has ruled on that.")
    if reply.accepted_by == "person":
        notes.append("Accepted by a person.")
    return proof_row("good" if reply.accepted_by else "you", _FINDINGS[finding.kind], finding.message, *notes)


def as_markdown(rows: Sequence[ProofRow]) -> str:
    """Draw the rows as a table, in which no text can end a cell or become markup."""
    lines = ["| Result | What |", "|---|---|"]
    for row in rows:
        label = row.label.replace(" ", "\N{NO-BREAK SPACE}")
        text = " — ".join(map(markdown_text, (row.text, *row.notes)))
        lines.append(f"| {_EMOJI[row.tone]}\N{NO-BREAK SPACE}{label} | {text} |")
    return "\n".join(lines)


def markdown_text(line: str) -> str:
    """Escape a line's markup, apart from simple code spans."""
    pieces = _CODE_SPAN.split(line)
    pieces[::2] = [_MARKUP.sub(r"\\\g<0>", piece) for piece in pieces[::2]]
    return "".join(pieces)


def as_lines(rows: Sequence[ProofRow], width: int) -> Iterator[tuple[Tone, str, str]]:
    """Draw the rows for a terminal. Yields each line as its row's tone, its margin and its text."""
    size = max((len(row.label) for row in rows), default=0) + 4
    for row in rows:
        margin = f"{_SIGNS[row.tone]} {row.label}"
        for text in (row.text, *row.notes):
            # A test's name is kept whole, so that it can be pasted.
            for line in textwrap.wrap(text, max(width - size, 20), break_on_hyphens=False, break_long_words=False):
                yield row.tone, margin.ljust(size), line
                margin = ""
