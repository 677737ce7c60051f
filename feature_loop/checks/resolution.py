"""Judges the resolution of a conflict: whether it has lost either side's change, or has done nothing but keep both."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from feature_loop.checks.audit.findings import Finding, finding
from feature_loop.git.repo import Repo
from feature_loop.project.lines import edits, split_lines, text_of
from feature_loop.text import one_line

_SHOWN_LINES = 20  # of each file


@dataclass(frozen=True)
class Resolution:
    """A finished merge, as four commits."""

    repo: Repo
    fork: str
    ours: str
    theirs: str
    result: str

    def losses(self, paths: Collection[str], upstream: str) -> list[Finding]:
        """Find what the resolution has dropped, of either side's changes to these files."""
        found = []
        for side, other, owner in ((self.theirs, self.ours, upstream), (self.ours, self.theirs, "this feature")):
            gained = [line for path in paths for line in self._gained(other, path)]
            for path in paths:
                if lost := self._lost(path, side, other, gained):
                    shown = "; ".join(one_line(line, 160) for line in lost[:_SHOWN_LINES])
                    message = f"The resolution of a conflict drops what {owner} did to {path}: {shown}"
                    found.append(finding("lost-in-merge", path, message, owner, lost))
        return found

    def only_keeps_both(self, path: str) -> bool:
        """Whether the file has each side's edits, unchanged and in their places, and no others."""
        old, ours, theirs, result = (
            self._lines(commit, path) for commit in (self.fork, self.ours, self.theirs, self.result)
        )
        if old is None or ours is None or theirs is None or result is None:
            return False
        files = [self.repo.entry(commit, path) for commit in (self.ours, self.theirs, self.result)]
        if len({file and file.mode for file in files}) > 1:
            return False
        return _turnover(theirs, result) == _turnover(old, ours) and _turnover(ours, result) == _turnover(old, theirs)

    def _lost(self, path: str, side: str, other: str, gained: list[str]) -> list[str]:
        commits = (self.fork, side, other, self.result)
        old, wanted, rival, result = (self.repo.entry(commit, path) for commit in commits)
        if wanted in (old, result):
            return []
        if wanted is None:
            return ["it deleted the file"]
        texts = [self._lines(commit, path) for commit in commits]
        readable = [lines for lines in texts if lines is not None]
        if len(readable) < len(texts):
            return ["it changed the file"] if result in (old, rival, None) else []
        return lost_lines(readable[0], readable[1], readable[2], readable[3], gained)

    def _gained(self, other: str, path: str) -> Iterable[str]:
        return (Counter(self._lines(self.result, path)) - Counter(self._lines(other, path))).elements()

    def _lines(self, commit: str, path: str) -> list[str] | None:
        text = text_of(self.repo, self.repo.entry(commit, path))
        return None if text is None else split_lines(text)


def lost_lines(old: list[str], side: list[str], other: list[str], result: list[str], gained: list[str]) -> list[str]:
    """List the lines of one side's change that the result has neither kept, moved nor rewritten.

    `gained` is what the result has and the other side lacks, in any file: code may have moved.
    """
    old, side, other, result, gained = (_stripped(lines) for lines in (old, side, other, result, gained))
    added, rivals = Counter(side) - Counter(old), Counter(other) - Counter(old)
    missing = added & (Counter(side) - Counter(result))
    replaced = _words(Counter(old) - Counter(side))
    rival_words = _words(rivals) - replaced - _words(added)
    known = {*old, *side, *other}
    lost = []
    for start, end, replacement in edits(side, result):
        gone = [line for line in side[start:end] if line in missing]
        if not gone:
            continue
        new_words = _words(gone) - replaced
        own_words = new_words - _words(rivals)
        rewritten = any(line not in known for line in replacement)
        if own_words:
            survives = 2 * len(own_words & _words(gained)) > len(own_words)
            # Where neither side's words are left, a third wording stands for both, as with a sum.
            survives = survives or (rewritten and not rival_words & _words(replacement))
        else:  # it only took words out, or the other side wrote the same ones
            survives = rewritten or bool(new_words and new_words <= _words(replacement))
        if not survives:
            lost += [f"+ {line}" for line in gone]
    return lost + [f"- {line}" for line in _brought_back(old, side, other, result)]


def _brought_back(old: list[str], side: list[str], other: list[str], result: list[str]) -> Iterator[str]:
    """Yield the lines that one side removed outright, and that the result has again."""
    surplus = Counter(result) - Counter(side) - (Counter(other) - Counter(old))
    for start, end, replacement in edits(old, side):
        if not replacement:
            yield from (line for line in old[start:end] if line in surplus and _words([line]))


def _stripped(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]


def _words(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(lines)))


def _turnover(old: list[str], new: list[str]) -> tuple[Counter[str], Counter[str]]:
    """The lines that go, and the lines that come. One that is moved is in both."""
    found = edits(old, new)
    removed = Counter(line for edit in found for line in old[edit.start : edit.end])
    return removed, Counter(line for edit in found for line in edit.lines)
