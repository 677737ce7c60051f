"""`ralph show`: what a person needs in order to decide on a feature."""

from rich.console import Console
from rich.text import Text

from feature_loop.branch import Branch
from feature_loop.forges.base import proposal_file
from feature_loop.landing.landed import landings
from feature_loop.landing.proposal import cost_report, describe, gate_line
from feature_loop.project import Project
from feature_loop.repo import outside
from feature_loop.text import printable
from orchestrator.overview import Line
from orchestrator.views.plain import explain

_DIFF_STYLES = {"diff ": "bold", "+": "green", "-": "red", "@@": "cyan"}


def show_change(project: Project, line: Line) -> None:
    branch, record = Branch(project, line.id), line.record
    if landing := landings(project).get(line.id):
        file = proposal_file(project, line.id)
        proposal = file.read_text(encoding="utf-8") if file.exists() else f"# {line.id}\n"
        outcome = f"On {project.base} as {landing.commit[:12]}. In all, {cost_report(record)}"
        since = "".join(f"\n- {text}" for text in map(gate_line, record.gates) if text not in proposal)
        _print(f"{proposal}\n## Landed\n\n{outcome}\n{since}\n", {"#": "bold"})
        _print(_diff(project, f"{landing.commit}^", landing.commit), _DIFF_STYLES)
    elif branch.exists():
        _print(describe(project, line.id, line.title, record), {"#": "bold"})
        _print(_diff(project, branch.fork_point(), branch.tip()), _DIFF_STYLES)
        if record.waiting_for == "analysis":
            _print(branch.read("analysis.md") or "", {"#": "bold"})
        if record.question:
            _print(f"## For you\n\n{record.question.text}\n", {"#": "bold"})
    if record.pr_url:
        print(f"Its pull request: {printable(record.pr_url)}")
    if record.waiting_for == "approval" and line.next_command:
        print(f"To land it:       ralph approve {line.id} --commit {branch.tip()[:12]}")
        print(f"To send it back:  ralph reject {line.id} -m 'what must change'")
    elif record.waiting_for == "audit":
        print(f"To accept these findings:  ralph approve {line.id} --commit {branch.tip()[:12]}")
        print(f"To send it back:           ralph reject {line.id} -m 'what must change'")
    else:
        print(explain(line))


def _diff(project: Project, old: str, new: str) -> str:
    """Of the code. The feature's documents are summed up above it."""
    flags = ("--no-color", "--no-ext-diff", "--no-textconv")
    diff = project.repo.git("diff", *flags, old, new, "--", outside(project.config.features_dir))
    return f"{diff}\n" if diff else ""


def _print(text: str, styles: dict[str, str]) -> None:
    console = Console()
    if not console.is_terminal:
        print(printable(text))
        return
    for line in printable(text).split("\n"):
        style = next((style for prefix, style in styles.items() if line.startswith(prefix)), "")
        console.print(Text(line, style), soft_wrap=True)
