"""What only a person can move on, each with its evidence and the command that does it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from feature_loop.backlog.features import Feature
from feature_loop.errors import RalphError
from feature_loop.landing.glance import ProofRow
from feature_loop.landing.proposal import CHANGED_CRITERIA, DECISIONS, SUMMARY, at_a_glance, code_diff, evidence
from feature_loop.project.branch import Branch
from feature_loop.project.last_look import AskedAgain, asked_again
from feature_loop.project.project import Project
from feature_loop.status import FAILED
from feature_loop.text import clip, command
from orchestrator.board.causes import MEANINGS, Verb
from orchestrator.board.morning import known_conflicts
from orchestrator.board.rows import Row
from orchestrator.views.report.diff import Diff, shortened
from orchestrator.views.report.landed import LandedFeature, Mark, marks_for
from orchestrator.views.report.pictures import Gallery, Picture
from orchestrator.views.show import conflict_notice

MOST_WITH_EVIDENCE = 40  # each costs several git calls, and nobody reads more in one sitting
_LONGEST_TEXT = 20_000  # characters
_BROKE = "Broke the base"
_TOPICS = [_BROKE, *(meaning.topic for meaning in MEANINGS.values())]  # in the order of the page
_LABELS: dict[Verb, str] = {
    "answer": "Answer it",
    "show": "See the evidence",
    "logs": "See what happened",
    "resume": "Carry on",
    "redo": "Build it afresh",
}


@dataclass
class Need:
    """One card under "Needs you"."""

    topic: str
    row: Row
    text: str
    commands: dict[str, str] = field(default_factory=dict)  # by what each does
    landing_command: str | None = None
    holds_up: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    proof: list[ProofRow] = field(default_factory=list)
    evidence: dict[str, str] = field(default_factory=dict)  # Markdown, by heading
    documents: dict[str, str] = field(default_factory=dict)  # plain text, by heading
    diff: Diff | None = None
    again: AskedAgain | None = None
    since_last_look: Diff | None = None
    pictures: list[Picture] = field(default_factory=list)

    @property
    def broke(self) -> bool:
        return self.topic == _BROKE

    @property
    def rank(self) -> int:
        return _TOPICS.index(self.topic)

    @property
    def clean(self) -> bool:
        return all(tone == "good" for tone, _ in self.marks)


def find_needs(
    project: Project, rows: list[Row], landed: list[LandedFeature], features: Mapping[str, Feature], gallery: Gallery
) -> list[Need]:
    """Make a card for each row that needs a person, and for each merge that broke the base."""
    needs = [_broke(project, item) for item in landed if item.failure and not item.mended]
    needs += [_need(row) for row in rows if row.needs_person]
    needs.sort(key=lambda need: need.rank)
    blocked = [row.id for row in rows if row.unlanded_parents and row.standing.status != "complete"]
    waiting = [need for need in needs if not need.broke]
    for need in waiting:
        need.holds_up = [name for name in blocked if need.row.id in features[name].requires]
    to_review = [need for need in waiting if "approve" in need.row.actions and need.row.standing.cause != "red_base"]
    for need in to_review[:MOST_WITH_EVIDENCE]:
        try:
            _add_evidence(project, need, gallery)
        except RalphError as error:  # its branch is gone, say; the rest of the page is still wanted
            need.text = f"{need.text}\n\n{error}".strip()
    return needs


def _broke(project: Project, item: LandedFeature) -> Need:
    cure = f"Commit a fix to {project.base}. This stays here until a run has seen {project.base} pass the gates."
    return Need(_BROKE, item.row, f"{item.failure}\n\n{cure}", {"See the change": command("show", item.row.id)})


def _need(row: Row) -> Need:
    work = row.record.work
    question = work.question if row.standing.status == "needs_input" else None
    text = question.text if question else row.standing.reason or ""
    need = Need(row.meaning.topic, row, clip(text, _LONGEST_TEXT))
    if row.standing.status in FAILED:
        need.commands[_LABELS["logs"]] = row.actions["logs"]
        if work.feedback:
            need.documents["Why its last attempt fell short"] = clip(work.feedback, _LONGEST_TEXT)
    for verb, step in row.steps.items():
        if verb != "approve":  # no approval is offered without its evidence
            need.commands[_LABELS[verb]] = step
    return need


def _add_evidence(project: Project, need: Need, gallery: Gallery) -> None:
    """Add what a person must see in order to approve, and then the commands that decide."""
    row, branch = need.row, Branch(project, need.row.id)
    tip = branch.tip()  # first: if the branch moves while this is read, the command is refused
    sections = evidence(project, row.id, row.record)
    if row.standing.waiting_for == "analysis":
        need.evidence = {name: body for name, body in sections.items() if name in (SUMMARY, DECISIONS)}
        need.documents["The whole analysis"] = clip(branch.read("analysis.md") or "", _LONGEST_TEXT)
    else:
        need.evidence = {name: clip(body, _LONGEST_TEXT) for name, body in sections.items()}
        need.proof = at_a_glance(project, row.record, branch.read("spec.md") or "", tip)
        need.marks = marks_for(row.record, branch.read("tasks.md") or "")
        need.diff = shortened(code_diff(project, row.id, branch.fork_point(), tip), command("show", row.id))
        need.pictures = gallery.added(row.id, branch.fork_point(), tip)
        need.again = asked_again(project, row.id, row.record, tip)
        if need.again and need.again.then:
            need.since_last_look = shortened(code_diff(project, row.id, need.again.then, tip), command("show", row.id))
    if row.standing.waiting_for == "approval" and tip != row.record.work.proposed:
        need.marks.insert(0, ("bad", "the branch has moved since it was tested"))
    if CHANGED_CRITERIA in need.evidence:
        need.marks.append(("you", "acceptance criteria changed"))
    need.commands = {}
    if conflicts := known_conflicts(project, row):
        need.marks.insert(0, ("bad", f"conflicts with {project.base}"))
        need.text = conflict_notice(project, conflicts)
        need.commands["Resolve it"] = "ralph orchestrator"
    elif "approve" in row.steps:
        approval = row.approval_of(tip)
        need.commands[row.meaning.approving.capitalize()] = approval
        if row.standing.cause == "approval":
            need.landing_command = approval
            need.commands["Try it first"] = command("try", row.id)
            if not row.record.pull:
                need.text = ""  # it only names the commands
    if "reject" in row.actions:
        need.commands["Send it back"] = row.actions["reject"]
