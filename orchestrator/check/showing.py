"""Draws a check's judgement: for a terminal, as Markdown, and as JSON."""

import textwrap

from rich.console import Console
from rich.text import Text

from feature_loop.checks.gates import GATES_LOG, Failure
from feature_loop.engine.prompts import fenced
from feature_loop.errors import ExitCode
from feature_loop.forges.github.body import inert
from feature_loop.landing.glance import ProofRow, as_markdown, markdown_text, proof_row, proof_rows
from feature_loop.text import count, dollars, one_line, printable
from orchestrator.check.judging import Judgement
from orchestrator.check.setting import OWNER
from orchestrator.views import json
from orchestrator.views.show import print_proof, text_width

_VERDICTS = {ExitCode.OK: "clean", ExitCode.FAILED: "red", ExitCode.NEEDS_PERSON: "findings"}
_STYLES = {ExitCode.OK: "bold green", ExitCode.FAILED: "bold red", ExitCode.NEEDS_PERSON: "bold yellow"}
_MOST_LESSER = 10  # of a review's findings; the JSON has all


def show_text(judgement: Judgement) -> None:
    console = Console()

    def say(text: str, style: str = "") -> None:
        for line in textwrap.wrap(one_line(text, 2000), text_width(), break_on_hyphens=False, break_long_words=False):
            console.print(Text(line, style), soft_wrap=True)

    if judgement.failure and judgement.failure.gist:
        print(f"{textwrap.indent(judgement.failure.gist, '    ')}\n")
    say(_heading(judgement), "bold")
    print()
    print_proof(_rows(judgement))
    print()
    for note in _notes(judgement):
        say(note, "dim")
    if judgement.failure:
        say(f"The whole output: {judgement.logs / OWNER / GATES_LOG}", "dim")
    if judgement.exit_code != ExitCode.OK:
        say(f"The logs: {judgement.logs}", "dim")
    say(_verdict(judgement), _STYLES[judgement.exit_code])


def show_markdown(judgement: Judgement) -> None:
    """Print a page for a job's summary or a comment."""
    parts = [f"## ralph check\n\n**{_verdict(judgement)}**", markdown_text(one_line(_heading(judgement)))]
    parts.append(as_markdown(_rows(judgement)))
    parts += [markdown_text(one_line(note, 2000)) for note in _notes(judgement)]
    page = inert("\n\n".join(parts))
    if judgement.failure and judgement.failure.gist:
        page += f"\n\n{fenced(judgement.failure.gist)}"
    print(page)


def show_json(judgement: Judgement) -> None:
    """Print one object. Its keys are public: add to them, and never change one."""
    subject = judgement.subject
    json.show(
        {
            **json.result(judgement.exit_code),
            "verdict": _VERDICTS[judgement.exit_code],
            "ref": printable(subject.name),
            "commit": subject.commit,
            "base": printable(subject.base),
            "base_commit": subject.base_commit,
            "merge_base": subject.fork,
            "settings": judgement.settings.source,
            "sandbox": judgement.sandbox,
            "gates": judgement.gates,
            "failure": _failure(judgement.failure),
            "base_failure": _failure(judgement.base_failure),
            **json.proof_document(judgement.proof, judgement.verdicts),
            "review": judgement.review.findings if judgement.review else None,
            "cost_usd": judgement.cost_usd,
            "audit_notes": judgement.audit_notes,
            "rows": _rows(judgement),
            "notes": [printable(note) for note in _notes(judgement)],
            "seconds": judgement.seconds,
        }
    )


def _failure(failure: Failure | None) -> dict[str, object] | None:
    return {"gate": failure.gate, "command": failure.command, "output": failure.output} if failure else None


def _heading(judgement: Judgement) -> str:
    subject = judgement.subject
    return f"{subject.name} ({subject.commit[:8]}), since it left {subject.base} ({subject.fork[:8]})"


def _rows(judgement: Judgement) -> list[ProofRow]:
    rows = _gate_rows(judgement)
    if judgement.review and not (judgement.review.serious or judgement.review.passed_over):
        rows.append(proof_row("good", "Review", "No serious finding."))
    return [*rows, *proof_rows(judgement.proof, judgement.verdicts, judgement.not_checked)]


def _gate_rows(judgement: Judgement) -> list[ProofRow]:
    rows, failure, on_base = [], judgement.failure, judgement.base_failure
    passed = [
        f"`{gate.name}`" if gate.tests is None else f"`{gate.name}` ({count(gate.tests, 'test')})"
        for gate in judgement.gates
        if gate.passed
    ]
    if passed:
        mended = f"The base was red: {on_base.headline}" if on_base and not failure else ""
        rows.append(proof_row("good", "Gates", f"Passed in a clean checkout: {', '.join(passed)}.", mended))
    if failure:
        blame = "The base passes."
        if on_base:
            alike = on_base.gate == failure.gate
            blame = f"The base is red too, {'at the same step' if alike else 'at another step'}."
        rows.append(proof_row("bad", "Gates" if failure.gate else "Setup", failure.headline, blame))
    return rows


def _notes(judgement: Judgement) -> list[str]:
    notes = [judgement.settings.note, *judgement.subject.notes]
    if judgement.review:
        notes += [f"A lesser finding: {finding}" for finding in judgement.review.lesser[:_MOST_LESSER]]
    if judgement.cost_usd is not None:
        notes.append(f"The review cost {dollars(judgement.cost_usd)}.")
    if any(finding.kind == "no_test" for finding in judgement.open_findings):
        notes.append("If the change needs no test, as a refactoring does not, pass `--no-test-needed`.")
    return [note for note in notes if note]


def _verdict(judgement: Judgement) -> str:
    if judgement.failure:
        return "Red, and so is the base." if judgement.base_failure else "Red."
    if judgement.open_findings:
        return f"{count(len(judgement.open_findings), 'finding')}, to mend or to explain."
    return "Clean."
