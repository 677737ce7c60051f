"""Makes drafts of features from a title, an issue, or the folders of spec-kit and Kiro."""

import re
from collections.abc import Callable
from datetime import date
from pathlib import Path

from feature_loop.backlog import markdown, tasks
from feature_loop.backlog.spec import closed_issue
from feature_loop.errors import UsageError
from feature_loop.forges.github.client import read_issue
from feature_loop.git.repo import LARGEST_DOCUMENT
from feature_loop.paths import TEMPLATES
from feature_loop.project.project import Project
from feature_loop.text import one_line, printable, read_text
from orchestrator.drafting.adding import ID_SLOT, Draft

_RENAMED = {"requirements.md": "spec.md", "plan.md": "design.md"}  # Kiro's, and spec-kit's
_TITLE_SLOT = re.compile(r"[\[{<]+ ?(?:feature(?:[ _]name)?|title|name) ?[\]}>]+", re.IGNORECASE)
_GENERIC_TITLE = re.compile(r"(?i)^(?:(?:feature )?spec(?:ification)?|requirements(?: document)?)(?:$|: *| - )")


def from_title(project: Project, title: str) -> Draft:
    """Draft a blank spec from the template."""
    own = project.root / project.config.features_dir / "_template" / "spec.md"
    template = read_text(own if own.is_file() else TEMPLATES / "feature" / "spec.md", LARGEST_DOCUMENT)
    text = _TITLE_SLOT.sub(lambda _: title, template.replace("FEAT-XXX", ID_SLOT), count=1)
    return Draft(title, {"spec.md": text.replace("{date}", date.today().isoformat())})


def from_issue(project: Project, number: int) -> Draft:
    """Draft a feature from a GitHub issue."""
    for name, spec in _specs(project).items():
        if closed_issue(spec) == number:
            raise UsageError(f"Issue {number} is already the feature {name}.")
    issue = read_issue(project.repo, number)
    body = f"# {one_line(issue.title)}\n\n{printable(issue.body).strip()}\n\nFrom {issue.url}\n"
    return Draft(issue.title, {"spec.md": f"---\nissue: {number}\n---\n{body}"})


def from_folders(project: Project, path: Path, say: Callable[[str], None]) -> list[Draft]:
    """Draft features from spec-kit's or Kiro's folders. `path` is one feature's folder, or holds such folders."""
    parents = (path, path / "specs", path / ".kiro" / "specs")
    candidates = [path] if _has_spec(path) else [child for parent in parents for child in sorted(parent.glob("*"))]
    folders = [folder.resolve() for folder in candidates if _has_spec(folder)]
    if not folders:
        raise UsageError(f"{path} holds no folder with a spec.md (spec-kit) or a requirements.md (Kiro).")
    drafts, taken = [], "".join(_specs(project).values())
    for folder in folders:
        shown = one_line(str(folder.relative_to(project.root)) if folder.is_relative_to(project.root) else folder.name)
        note = f"<!-- ralph: taken from {shown} -->"
        if note in taken or folder.is_relative_to(project.root / project.config.features_dir):
            say(f"Left out {shown}: it is in the backlog already.")
            continue
        files = _documents(folder)
        listed = tasks.parse_tasks(files.get("tasks.md", ""))
        if listed and not tasks.remaining(listed):
            say(f"Left out {shown}: all its required tasks are done.")
            continue
        drafts.append(
            Draft(_title(folder, files["spec.md"]), files | {"spec.md": f"{files['spec.md'].rstrip()}\n\n{note}\n"})
        )
    return drafts


def _has_spec(folder: Path) -> bool:
    return (folder / "spec.md").is_file() or (folder / "requirements.md").is_file()


def _documents(folder: Path) -> dict[str, str]:
    """Read a folder's files. Those that ralph reads must be text; the rest, such as pictures, go along as they are."""
    files = {}
    for file in sorted(folder.rglob("*")):
        if file.is_file() and not file.is_symlink() and file.stat().st_size:
            name = str(file.relative_to(folder))
            name = _RENAMED[name] if name in _RENAMED and not (folder / _RENAMED[name]).exists() else name
            read = name in ("spec.md", "design.md", "tasks.md")
            files[name] = (
                read_text(file, LARGEST_DOCUMENT) if read else file.read_bytes().decode(errors="surrogateescape")
            )
    if "spec.md" not in files:
        raise UsageError(f"The spec in {folder} is empty, or is a link. Write it, or move the folder away.")
    return files


def _title(folder: Path, spec: str) -> str:
    heading = next((heading.title for heading in markdown.parse(spec).headings if heading.level == 1), "")
    return _GENERIC_TITLE.sub("", heading) or re.sub(r"^\d+-", "", folder.name).replace("-", " ").capitalize()


def _specs(project: Project) -> dict[str, str]:
    files = (project.root / project.config.features_dir).glob("*/spec.md")
    return {file.parent.name: file.read_text(encoding="utf-8", errors="replace") for file in files}
