"""`ralph show`: what a person needs in order to decide on a feature."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from feature_loop.forges.base import proposal_file
from feature_loop.landing.landed import landings
from feature_loop.landing.proposal import code_diff, cost_report, describe, gate_line
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.text import printable
from orchestrator.board.rows import Row
from orchestrator.views.plain import explain

_DIFF_STYLES = {"diff ": "bold", "+": "green", "-": "red", "@@": "cyan"}
_HEADINGS = {"#": "bold"}


@dataclass(frozen=True)
class Passage:
    text: str
    styles: dict[str, str]  # by how a line begins
    for_you: bool = False  # it is what the feature waits on

    def lines(self) -> Iterator[tuple[str, str, bool]]:
        """Each made safe to show, with its style and whether it is code."""
        for line in printable(self.text).split("\n"):
            style = next((style for prefix, style in self.styles.items() if line.startswith(prefix)), "")
            yield line, style, self.styles is _DIFF_STYLES


@dataclass(frozen=True)
class Change:
    commit: str | None
    passages: list[Passage]


def read_change(project: Project, line: Row) -> Change:
    branch, record = Branch(project, line.id), line.record
    if landing := landings(project).get(line.id):
        file = proposal_file(project, line.id)
        proposal = file.read_text(encoding="utf-8") if file.exists() else f"# {line.id}\n"
        outcome = f"On {project.base} as {landing.commit[:12]}. In all, {cost_report(record)}"
        since = "".join(f"\n- {text}" for text in map(gate_line, record.work.gates) if text not in proposal)
        evidence = Passage(f"{proposal}\n## Landed\n\n{outcome}\n{since}\n", _HEADINGS)
        return Change(landing.commit, [evidence, _diff(project, f"{landing.commit}^", landing.commit)])
    if not branch.exists():
        return Change(None, [])
    tip = branch.tip()  # first, so that a branch which moves meanwhile cannot be approved unseen
    passages = [Passage(describe(project, line.id, line.title, record), _HEADINGS)]
    passages.append(_diff(project, branch.fork_point(), tip))
    if record.waiting_for == "analysis":
        passages.append(Passage(branch.read("analysis.md") or "", _HEADINGS))
    if record.work.question:
        passages.append(Passage(f"## For you\n\n{record.work.question.text}\n", _HEADINGS, for_you=True))
    return Change(tip, passages)


def show_change(project: Project, line: Row) -> None:
    change, record = read_change(project, line), line.record
    for passage in change.passages:
        _print(passage)
    commit = (change.commit or "")[:12]
    if record.pr_url:
        print(f"Its pull request: {printable(record.pr_url)}")
    if record.waiting_for == "approval" and line.next_command:
        print(f"To land it:       ralph approve {line.id} --commit {commit}")
        print(f"To send it back:  ralph reject {line.id} -m 'what must change'")
    elif record.waiting_for == "audit":
        print(f"To accept these findings:  ralph approve {line.id} --commit {commit}")
        print(f"To send it back:           ralph reject {line.id} -m 'what must change'")
    else:
        print(explain(line))


def _diff(project: Project, old: str, new: str) -> Passage:
    diff = code_diff(project, old, new)
    return Passage(f"{diff}\n" if diff else "", _DIFF_STYLES)


def _print(passage: Passage) -> None:
    console = Console()
    if not console.is_terminal:
        print(printable(passage.text))
        return
    for line, style, _ in passage.lines():
        console.print(Text(line, style), soft_wrap=True)
