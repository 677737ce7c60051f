"""Builds the commit that takes a landing off the base. No ref moves."""

import re
import textwrap
from dataclasses import dataclass

from feature_loop.backlog.index import mark_pending
from feature_loop.backlog.learnings import drop_learnings
from feature_loop.git.commits import Commit
from feature_loop.git.repo import Entry, Merged
from feature_loop.landing.reverts import UNDO_TRAILER
from feature_loop.project.lines import edits, split_lines, text_of
from feature_loop.project.merging import is_changelog
from feature_loop.project.project import Project
from feature_loop.project.specs import WRAP_UP
from feature_loop.project.subjects import chore_subject
from feature_loop.project.union import headings_over
from feature_loop.text import command, one_line, printable

_WIDTH = 72
_BOM = "\ufeff"
_TICKED = re.compile(r"(?im)^\W*\[x\]")


@dataclass(frozen=True)
class Reversal:
    """The undoing of one landing."""

    project: Project
    feature: str
    row_id: str
    landing: str

    def onto(self, base: str) -> Merged:
        """Take the landing's change out of the base's tree. The spec stays, and the row is pending again."""
        project, repo, config = self.project, self.project.repo, self.project.config
        before = f"{self.landing}^"
        # These are dealt with below, so here they count as unchanged.
        own = repo.changed(before, self.landing, project.folder(self.feature), config.index_path, config.learnings_path)
        code = repo.with_files_of(before, self.landing, own)
        merged = repo.merge(repo.commit(code, [self.landing], "A revert, for a merge"), base, since=self.landing)

        changes = earlier_documents(project, self.feature, self.landing, base)
        for path in merged.conflicts:
            if is_changelog(config, path) and (entry := self._changelog(path, base)):
                changes[path] = entry
        for path, text in repo.documents(base, config.index_path, config.learnings_path).items():
            if path == config.index_path:
                changes[path] = repo.store(mark_pending(text, [self.row_id], config.statuses))
            else:
                changes[path] = repo.store(drop_learnings(text, self.feature))
        left = tuple(path for path in merged.conflicts if path not in changes)
        return Merged(repo.edit_tree(merged.tree, changes), left)

    def message(self, why: str | None) -> str:
        """Word the commit as git would, so that other tools know it for a revert, and say what follows from it."""
        subject = one_line(Commit.read(self.project.repo, self.landing).subject, 200)
        effect = (
            f"This takes {self.feature} off {self.project.base}. Its spec and its row in the backlog stay. "
            "Neither it nor what depends on it is built until:"
        )
        paragraphs = (
            chore_subject(self.project.config, self.feature, "undo the feature", f'Revert "{subject}"', kind="revert"),
            printable(why or "").strip(),
            textwrap.fill(effect, _WIDTH, break_long_words=False, break_on_hyphens=False),
            f"    {command('redo', self.feature)}",
            f"This reverts commit {self.landing}.",
            f"{UNDO_TRAILER}: {self.feature}",
        )
        return "\n\n".join(filter(None, paragraphs))

    def _changelog(self, path: str, base: str) -> Entry | None:
        repo = self.project.repo
        entries = [repo.entry(commit, path) for commit in (f"{self.landing}^", self.landing, base)]
        before, landed, current = (text_of(repo, entry) for entry in entries)
        if before is None or landed is None or current is None or entries[-1] is None:
            return None
        text = without_additions(before, landed, current)
        return None if text is None else Entry(entries[-1].mode, repo.store(text).oid)


def earlier_documents(project: Project, feature: str, landing: str, commit: str) -> dict[str, Entry | None]:
    """List the edits that take out of the feature's folder, at `commit`, what the landing and its wrap-up put there.

    Such documents would pass for the evidence of new work. The spec stays, and so does what a person has rewritten.
    """
    repo, folder = project.repo, project.folder(feature)
    before, landed, current = (repo.files(name, folder) for name in (f"{landing}^", landing, commit))
    spec, tasks = f"{folder}/spec.md", f"{folder}/tasks.md"
    written = {path for path in {*before, *landed} if landed.get(path) == current.get(path)}
    written.add(f"{folder}/status.md")
    if _TICKED.search(repo.read(commit, tasks) or ""):
        written.add(tasks)
    is_copy = spec not in before and repo.resolve(f"{commit}:{folder}.md")  # of a one-file spec, which it would hide
    if not is_copy:
        written.discard(spec)
    wanted = {path: before.get(path) for path in written} | {f"{folder}/{WRAP_UP}": None}
    return {path: entry for path, entry in wanted.items() if entry != current.get(path)}


def without_additions(before: str, landed: str, current: str) -> str | None:
    """Take out of a changelog the lines that a landing added. A heading stays if others have written under it.

    None if the landing did more than add, or if one of its lines has since been reworded.
    """
    lines = split_lines(current)
    old, new, now = ([line.strip(_BOM).rstrip() for line in split_lines(text)] for text in (before, landed, current))
    additions = edits(old, new)
    if not all(edit.only_adds for edit in additions):
        return None
    added: list[int] = []  # positions in `new`
    for edit in additions:
        start = edit.start + len(added)
        added += range(start, start + len(edit.lines))

    places = _places(new, now)
    others = set(range(len(now))) - set(places.values())
    going = {places[position] for position in added if position in places}
    for position in added:
        if new[position] and position not in places:
            moved = [place for place in sorted(others - going) if now[place] == new[position]]
            if not moved:
                return None
            going.add(moved[0])
    in_use = {heading for place in others - going if now[place] for heading in headings_over(lines[: place + 1])}
    going -= {place for place in going if now[place] and any(now[place] in heading.split("\n") for heading in in_use)}

    staying = [place for place in range(len(now)) if now[place] == "" or place not in going]
    kept: list[int] = []
    for order, place in enumerate(staying):
        following = staying[order + 1 : order + 2]
        is_only_gap = kept and now[kept[-1]] and following and now[following[0]]
        if place not in going or is_only_gap:
            kept.append(place)
    text = "".join(lines[place] for place in kept)
    return _BOM + text.removeprefix(_BOM) if current.startswith(_BOM) else text


def _places(old: list[str], new: list[str]) -> dict[int, int]:
    """Map the position of each old line that is still there to its new one."""
    places: dict[int, int] = {}
    growth = position = 0
    for edit in edits(old, new):
        places |= {line: line + growth for line in range(position, edit.start)}
        growth += len(edit.lines) - (edit.end - edit.start)
        position = edit.end
    return places | {line: line + growth for line in range(position, len(old))}
