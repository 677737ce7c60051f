"""`ralph show`: what a person needs in order to decide on a feature."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from feature_loop.forges.base import kept_proposal
from feature_loop.landing.glance import ProofRow, Tone, as_lines
from feature_loop.landing.landed import landings
from feature_loop.landing.proposal import (
    PROOF,
    at_a_glance,
    code_diff,
    cost_report,
    describe,
    gate_line,
    held_back_report,
)
from feature_loop.project.branch import Branch
from feature_loop.project.last_look import AskedAgain, asked_again
from feature_loop.project.project import Project
from feature_loop.text import command, one_line, printable, some
from orchestrator.board.morning import known_conflicts
from orchestrator.board.rows import Row
from orchestrator.views.plain import explain

_DIFF_STYLES = {"diff ": "bold", "+": "green", "-": "red", "@@": "cyan"}
_HEADINGS = {"#": "bold"}
_TONES: dict[Tone, str] = {"good": "green", "you": "yellow", "bad": "red", "idle": "dim"}
_PROOF_STYLES = {"#": "bold", "? ": _TONES["you"], "x ": _TONES["bad"]}
_PROOF_SECTION = re.compile(rf"^## {PROOF}\n\n(?:\|.*\n)+\n?", re.MULTILINE)
_WIDEST = 120  # columns


@dataclass(frozen=True)
class Passage:
    """A stretch of text to page through, with the styles of its lines."""

    text: str
    styles: dict[str, str]  # by how a line begins
    for_you: bool = False  # it is what the feature waits on

    def lines(self) -> Iterator[tuple[str, str, bool]]:
        """Yield each line, made safe to show, with its style and whether it is code."""
        for line in printable(self.text).split("\n"):
            style = next((style for prefix, style in self.styles.items() if line.startswith(prefix)), "")
            yield line, style, self.styles is _DIFF_STYLES


@dataclass(frozen=True)
class Change:
    """What there is to read on a feature, and the commit that it describes."""

    commit: str | None
    passages: list[Passage]
    conflicts: bool = False  # it must change before it can land


def read_change(project: Project, row: Row) -> Change:
    """Gather a feature's evidence and diff, from its landing or else from its branch."""
    branch, record = Branch(project, row.id), row.record
    if landing := landings(project).get(row.id):
        proposal = kept_proposal(project, row.id) or f"# {row.id}\n"
        outcome = f"On {project.base} as {landing.commit[:12]}. In all, {cost_report(record)}"
        trials = [gate for gate in record.work.gates if gate.place == "clean checkout"]  # the landing's own gates
        since = "".join(f"\n- {gate_line(gate)}" for gate in trials)
        held = held_back_report(project, row.id)
        if held not in proposal:  # the wrap-up's call may have left more
            since += f"\n\n## Held back\n\n{held}"
        spec = project.repo.read(project.base_tip(), f"{project.folder(row.id)}/spec.md") or ""
        rows = at_a_glance(project, record, spec) if record.started_at else []
        evidence = _described(f"{proposal}\n## Landed\n\n{outcome}\n{since}\n", rows)
        return Change(landing.commit, [*evidence, _diff(project, row.id, f"{landing.commit}^", landing.commit)])
    if not branch.exists():
        return Change(None, [])
    tip = branch.tip()  # first, so that a branch which moves meanwhile cannot be approved unseen
    rows = at_a_glance(project, record, branch.read("spec.md") or "", tip)
    passages = _described(describe(project, row.id, row.title, record), rows)
    if row.unlanded_parents and branch.is_stacked:
        parents = ", ".join(row.unlanded_parents)
        stacked = f"## Stacked on\n\n{parents}, which must land first. All that is shown here is its own change.\n"
        passages.append(Passage(stacked, _HEADINGS))
    passages.append(_diff(project, row.id, branch.fork_point(), tip))
    if again := asked_again(project, row.id, record, tip):
        passages += _since_last_look(project, row, again, tip)
    if record.waiting_for == "analysis":
        passages.append(Passage(branch.read("analysis.md") or "", _HEADINGS))
    if record.work.question:
        passages.append(Passage(f"## For you\n\n{record.work.question.text}\n", _HEADINGS, for_you=True))
    if conflicts := known_conflicts(project, row):
        passages.append(Passage(f"## Not ready\n\n{conflict_notice(project, conflicts)}\n", _HEADINGS, for_you=True))
    return Change(tip, passages, bool(conflicts))


def conflict_notice(project: Project, conflicts: tuple[str, ...]) -> str:
    """Say why a proposal should not be approved yet."""
    return (
        f"It conflicts with {project.base} in {one_line(some(list(conflicts)))}. A run resolves that first. "
        "If you approve it before then, you may be asked again."
    )


def show_change(project: Project, row: Row) -> None:
    """Print a feature's change, and then what a person can do about it."""
    change, record = read_change(project, row), row.record
    for passage in change.passages:
        _print(passage)
    if record.pr_url:
        print(f"Its pull request: {printable(record.pr_url)}")
    if change.conflicts:
        print("The run in progress takes it from here." if row.in_a_run else "To resolve it:  ralph orchestrator")
    elif "approve" in row.steps and change.commit:
        offers = {f"To {row.meaning.approving}:": row.approval_of(change.commit)}
        if row.standing.cause == "approval":
            offers["To try it first:"] = command("try", row.id)
        if "reject" in row.actions:
            offers["To send it back:"] = row.actions["reject"]
        width = max(map(len, offers))
        for label, offer in offers.items():
            print(f"{label:{width}}  {one_line(offer, 1000)}")
    else:
        print(explain(row))


def print_proof(rows: list[ProofRow]) -> None:
    """Print the table of what was shown."""
    console = Console()
    for tone, margin, text in as_lines(rows, text_width()):
        console.print(Text.assemble((margin, _TONES[tone]), text), soft_wrap=True)


def text_width() -> int:
    return min(shutil.get_terminal_size().columns, _WIDEST)


def _described(proposal: str, rows: list[ProofRow]) -> list[Passage]:
    """Split a proposal, with its Markdown table drawn again for a terminal."""
    table = _PROOF_SECTION.search(proposal)
    if not (table and rows):
        return [Passage(proposal, _HEADINGS)]
    lines = [margin + text for _, margin, text in as_lines(rows, text_width())]
    opening = "\n".join([f"{proposal[: table.start()]}## {PROOF}", "", *lines, ""])
    return [Passage(opening, _PROOF_STYLES), Passage(proposal[table.end() :], _HEADINGS)]


def _since_last_look(project: Project, row: Row, again: AskedAgain, tip: str) -> list[Passage]:
    """Say why the person is asked again, what they had asked for, and what is new."""
    parts = ["## Why you are asked again", "\n".join(f"- {one_line(reason)}" for reason in again.reasons)]
    if again.requests:
        parts.append("## What you asked for")
        parts += ["\n".join(f"> {line}" for line in words.splitlines()) for words in again.requests]
    diff = code_diff(project, row.id, again.then, tip) if again.then else ""
    parts.append("## Since your last look")
    if again.then and not diff:
        parts.append("Its own change is the same.")
    elif again.remark:
        parts.append(again.remark)
    opening = Passage("\n\n".join(parts) + "\n", _HEADINGS, for_you=True)
    return [opening, Passage(f"{diff}\n", _DIFF_STYLES, for_you=True)] if diff else [opening]


def _diff(project: Project, feature: str, old: str, new: str) -> Passage:
    diff = code_diff(project, feature, old, new)
    return Passage(f"{diff}\n" if diff else "", _DIFF_STYLES)


def _print(passage: Passage) -> None:
    console = Console()
    if not console.is_terminal:
        print(printable(passage.text))
        return
    for line, style, _ in passage.lines():
        console.print(Text(line, style), soft_wrap=True)
