"""What only a person can move on, each with its evidence and the command that does it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from feature_loop.backlog.features import Feature
from feature_loop.errors import RalphError
from feature_loop.landing.proposal import code_diff, evidence
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.status import FAILED
from feature_loop.text import clip
from orchestrator.board.rows import Row
from orchestrator.views.report.diff import Diff, shortened
from orchestrator.views.report.landed import Landed, Mark, marks_for

MOST_WITH_EVIDENCE = 40  # each costs several git calls, and nobody reads more in one sitting
_LONGEST_TEXT = 20_000  # characters
_LABELS = {  # in the order of the page
    "broke": "Broke the base",
    "answer": "Question",
    "analysis": "Analysis",
    "audit": "Audit finding",
    "approval": "Approval",
    "paused": "Paused",
    "held": "Held back",
    "stopped": "Stopped",
}
_YES = {"analysis": "Accept the analysis", "audit": "Accept the findings", "approval": "Land it"}


@dataclass
class Need:
    kind: str
    line: Row
    text: str
    commands: dict[str, str] = field(default_factory=dict)  # by what each does
    holds_up: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)  # Markdown, by heading
    documents: dict[str, str] = field(default_factory=dict)  # plain text, by heading
    diff: Diff | None = None

    @property
    def label(self) -> str:
        return _LABELS[self.kind]

    @property
    def rank(self) -> int:
        return list(_LABELS).index(self.kind)

    @property
    def clean(self) -> bool:
        return all(tone == "good" for tone, _ in self.marks)

    @property
    def landing_command(self) -> str | None:
        return self.commands.get(_YES["approval"])


def find_needs(project: Project, lines: list[Row], landed: list[Landed], features: Mapping[str, Feature]) -> list[Need]:
    needs = [_broke(project, item) for item in landed if item.failure and not item.mended]
    needs += [_need(kind, line) for line in lines if (kind := _kind(line))]
    needs.sort(key=lambda need: need.rank)
    blocked = [line.id for line in lines if line.standing.waiting_for == "dependency"]
    for need in (need for need in needs if need.kind != "broke"):
        need.holds_up = [name for name in blocked if need.line.id in features[name].requires]
    for need in [need for need in needs if need.kind in _YES][:MOST_WITH_EVIDENCE]:
        try:
            _add_evidence(project, need)
        except RalphError as error:  # its branch is gone, say; the rest of the page is still wanted
            need.text = f"{need.text}\n\n{error}".strip()
    return needs


def _kind(line: Row) -> str | None:
    standing = line.standing
    if standing.waiting_for in ("answer", *_YES):
        return standing.waiting_for
    if standing.status in FAILED:
        return "paused"
    if standing.faulty or standing.waiting_for in ("checkout", "red_base"):
        return "held"
    return "stopped" if standing.status == "stopped" else None


def _broke(project: Project, item: Landed) -> Need:
    cure = f"Commit a fix to {project.base}. This stays here until a run has seen {project.base} pass the gates."
    return Need("broke", item.line, f"{item.failure}\n\n{cure}", {"See the change": _command("show", item.line)})


def _need(kind: str, line: Row) -> Need:
    question = line.record.work.question if line.standing.status == "needs_input" else None
    need = Need(kind, line, clip(question.text if question else line.standing.reason or "", _LONGEST_TEXT))
    if kind == "answer":
        need.commands["Answer it"] = _command("answer", line)
    elif kind in _YES:  # no approval is offered without its evidence
        need.commands["See the evidence"] = _command("show", line)
    elif kind == "paused":
        need.commands["See what happened"] = _command("logs", line)
        if line.record.work.feedback:
            need.documents["Why its last attempt fell short"] = clip(line.record.work.feedback, _LONGEST_TEXT)
    if kind in ("paused", "stopped") and line.next_command:
        need.commands["Carry on"] = _command("resume", line)
    return need


def _add_evidence(project: Project, need: Need) -> None:
    line, branch = need.line, Branch(project, need.line.id)
    tip = branch.tip()  # first: if the branch moves while this is read, the command is refused
    sections = evidence(project, line.id, line.record)
    if need.kind == "analysis":
        need.evidence = {name: body for name, body in sections.items() if name in ("Summary", "Decisions")}
        need.documents["The whole analysis"] = clip(branch.read("analysis.md") or "", _LONGEST_TEXT)
    else:
        need.evidence = {name: clip(body, _LONGEST_TEXT) for name, body in sections.items()}
        need.marks = marks_for(line.record, branch.read("tasks.md") or "")
        need.diff = shortened(code_diff(project, branch.fork_point(), tip), _command("show", line))
    if need.kind == "approval" and tip != line.record.work.proposed:
        need.marks.insert(0, ("bad", "the branch has moved since it was tested"))
    if any(name.startswith("Acceptance criteria") for name in need.evidence):
        need.marks.append(("you", "acceptance criteria changed"))
    need.commands = {}
    if line.next_command:  # otherwise only GitHub can give the approval
        need.commands[_YES[need.kind]] = _command("approve", line, "--commit", tip[:12])
        if need.kind == "approval" and not line.record.pull:
            need.text = ""  # it only names the commands
    need.commands["Send it back"] = _command("reject", line, "-m", "what must change")


def _command(verb: str, line: Row, *flags: str) -> str:
    words = [*flags, "--", line.id] if line.id.startswith("-") else [line.id, *flags]
    return shlex.join(["ralph", verb, *words])
