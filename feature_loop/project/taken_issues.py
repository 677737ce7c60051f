"""The issues that this repository has taken into its backlog, until their own work puts them on the base.

They are kept under a ref, and laid over the base's backlog as the user's unpushed rows are. Nothing is pushed: an id
is the issue's number, and a spec follows from the issue's history, so every clone arrives at the same feature.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date

import msgspec

from feature_loop.backlog.ids import issue_id
from feature_loop.backlog.index import NewRow, add_rows, parse_index
from feature_loop.errors import UsageError
from feature_loop.git.repo import Entry
from feature_loop.project.project import Project
from feature_loop.status import Cause

ISSUES_REF = "refs/ralph/issues"  # a tree: the list, and each spec under its feature's id
_LIST = "issues.json"


class TakenIssue(msgspec.Struct, frozen=True):
    """An issue that someone with write access has accepted."""

    feature: str  # named after the issue, unless the user had made one of it already
    title: str
    labelled_at: str
    blockers: tuple[int, ...] = ()  # the issues that its text names
    needs: tuple[str, ...] = ()  # features
    hold: tuple[Cause, str] | None = None  # why it is not to be worked on


def issues_version(project: Project) -> str | None:
    """Return a value that changes whenever the taken issues do. None if there are none, or `issues` is off."""
    return project.repo.resolve(ISSUES_REF) if project.config.issues else None


def taken_issues(project: Project) -> dict[int, TakenIssue]:
    """Read the taken issues, by number."""
    tree = issues_version(project)
    listed = project.repo.read(tree, _LIST) if tree else None
    return msgspec.json.decode(listed, type=dict[int, TakenIssue]) if listed else {}


def keep_issues(project: Project, issues: Mapping[int, TakenIssue], specs: Mapping[str, str]) -> None:
    """Replace the list, and these features' specs. The caller holds the `issues` lock."""
    repo = project.repo
    tree = repo.resolve(ISSUES_REF) or repo.git("mktree")
    texts = {**specs, _LIST: msgspec.json.encode(dict(sorted(issues.items()))).decode()}
    wanted = {_LIST, *(issue.feature for issue in issues.values())}
    edits: dict[str, Entry | None] = dict.fromkeys(repo.files(tree).keys() - wanted)
    edits |= {name: repo.store(text) for name, text in texts.items() if repo.read(tree, name) != text}
    if edits:
        repo.git("update-ref", ISSUES_REF, repo.edit_tree(tree, edits))


def index_with_issues(project: Project, index: str, only: str | None = None) -> str:
    """Add the rows that an index lacks: those of every taken issue, or `only` one."""
    own = [issue for number, issue in taken_issues(project).items() if issue.feature == issue_id(number)]
    if not own:
        return index
    statuses = project.config.statuses
    with suppress(UsageError):  # a broken index is reported by whoever reads it next
        present = {row.id for row in parse_index(index, statuses)}
        missing = [issue for issue in own if issue.feature not in present and only in (None, issue.feature)]
        rows = [NewRow(issue.feature, issue.title, "", list(issue.needs)) for issue in missing]
        if rows:  # a row that is added alone is about to be marked complete, and is not worth a new column
            return add_rows(index, rows, date.today(), statuses, widen=only is None)
    return index


def issue_specs(project: Project, base: str) -> dict[str, Entry]:
    """Return, by their paths, the specs of the taken issues that a commit of the base has none for."""
    tree = issues_version(project)
    stored = project.repo.files(tree) if tree else {}
    specs = {f"{project.folder(name)}/spec.md": entry for name, entry in stored.items() if name != _LIST}
    return {path: entry for path, entry in specs.items() if not project.repo.resolve(f"{base}:{path}")}
