"""Makes drafts of features from a title or an issue."""

import re
from datetime import date

from feature_loop.backlog.drafts import ID_SLOT, Draft
from feature_loop.backlog.spec import closed_issue
from feature_loop.errors import UsageError
from feature_loop.forges.github.client import read_issue
from feature_loop.git.repo import LARGEST_DOCUMENT
from feature_loop.paths import TEMPLATES
from feature_loop.project.project import Project
from feature_loop.project.taken_issues import taken_issues
from feature_loop.text import one_line, printable, read_text

_TITLE_SLOT = re.compile(r"[\[{<]+ ?(?:feature(?:[ _]name)?|title|name) ?[\]}>]+", re.IGNORECASE)


def from_title(project: Project, title: str) -> Draft:
    """Draft a blank spec from the template."""
    own = project.root / project.config.features_dir / "_template" / "spec.md"
    template = read_text(own if own.is_file() else TEMPLATES / "feature" / "spec.md", LARGEST_DOCUMENT)
    text = _TITLE_SLOT.sub(lambda _: title, template.replace("FEAT-XXX", ID_SLOT), count=1)
    return Draft(title, {"spec.md": text.replace("{date}", date.today().isoformat())})


def from_issue(project: Project, number: int) -> Draft:
    """Draft a feature from a GitHub issue, with its whole text: the user reads that before they commit it."""
    for name, spec in read_specs(project).items():
        if closed_issue(spec) == number:
            raise UsageError(f"Issue {number} is already the feature {name}.")
    if taken := taken_issues(project).get(number):
        raise UsageError(f"Issue {number} is already the feature {taken.feature}.")
    issue = read_issue(project.repo, number)
    body = f"# {one_line(issue.title)}\n\n{printable(issue.body).strip()}\n\nFrom {issue.url}\n"
    return Draft(issue.title, {"spec.md": f"---\nissue: {number}\n---\n{body}"})


def read_specs(project: Project) -> dict[str, str]:
    """Return the text of each spec in the checkout, by its feature."""
    files = (project.root / project.config.features_dir).glob("*/spec.md")
    return {file.parent.name: file.read_text(encoding="utf-8", errors="replace") for file in files}
