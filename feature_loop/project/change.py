"""The identity of a feature's own change, to which an approval and a review are tied."""

import hashlib

from feature_loop.backlog.spec import wording
from feature_loop.git.pathnames import is_document
from feature_loop.git.repo import Entry
from feature_loop.project.branch import Branch
from feature_loop.project.lines import edits, indent, split_lines, text_of
from feature_loop.project.merging import is_changelog
from feature_loop.project.project import Project
from feature_loop.project.union import headings_over
from feature_loop.project.unpushed import spec_in
from feature_loop.store.record import Approval


def change_key(project: Project, feature: str, commit: str, fork: str | None = None) -> str:
    """A digest of a commit's difference from its fork point, without the feature's own documents.

    It depends on neither history nor line numbers, so merging the upstream leaves it as it is. Where ralph's own merge
    does alter the difference, as by making a lock file again, `Work.carry_verdicts` passes the old key's verdicts on.
    """
    repo = project.repo
    fork = fork or Branch(project, feature).fork_point(commit)
    paths = [path for path in repo.changed(fork, commit) if not is_document(path, project.folder(feature))]
    old, new = repo.entries(fork, paths), repo.entries(commit, paths)
    changes = [(path, _file_change(project, path, old.get(path), new.get(path))) for path in paths]
    return hashlib.sha256(ascii(changes).encode()).hexdigest()[:24]


def approval_of(project: Project, feature: str, commit: str) -> Approval:
    """What a person who approves this commit agrees to."""
    return Approval(change_key(project, feature, commit), wording(spec_in(project, commit, feature)))


def _file_change(project: Project, path: str, old: Entry | None, new: Entry | None) -> object:
    if new is None:
        return None
    if old is None:
        return new.mode, new.oid
    before, after = text_of(project.repo, old), text_of(project.repo, new)
    if before is None or after is None:
        return new.mode, new.oid
    lines = split_lines(before)
    changes: list[object] = [new.mode if new.mode != old.mode else None]
    for start, end, written in edits(lines, split_lines(after)):
        if is_changelog(project.config, path):
            place: object = headings_over(lines[:start])
        else:
            place = _place(lines, start, end, written)
        changes.append((place, lines[start:end], written))
    return changes


def _place(lines: list[str], start: int, end: int, written: list[str]) -> object:
    """Where an edit is: between which lines, and in which blocks. Many places lie between a blank line and a `}`."""
    above = next(filter(str.strip, reversed(lines[:start])), None)
    below = next(filter(str.strip, lines[end:]), None)
    depth = indent(next(filter(str.strip, [*written, *lines[start:end]]), ""))
    blocks = []
    for line in reversed(lines[:start]):
        if not depth:
            break
        if indent(line) < depth and any(map(str.isalnum, line)):
            blocks.append(line)
            depth = indent(line)
    return lines[max(start - 1, 0) : start], above, below, blocks
