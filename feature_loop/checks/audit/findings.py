"""What the audit is given and what it reports: changed files, and findings."""

import hashlib
import json
from dataclasses import dataclass
from difflib import SequenceMatcher

from feature_loop.git.repo import Entry
from feature_loop.project.lines import shared_start

MAX_DIFF_LINES = 1000  # difflib is quadratic at worst; a longer stretch of edits counts as one


@dataclass(frozen=True)
class ChangedFile:
    """A file that differs between two commits."""

    path: str
    before: Entry | None
    after: Entry | None
    old: str | None = None  # None where the file is absent, is a link, or was not read
    new: str | None = None

    @property
    def verb(self) -> str:
        if not self.before:
            return "added"
        return "changed" if self.after else "deleted"

    def fingerprint(self) -> object:
        """Return a value that is equal for equal edits, whatever else a newer base has done to the file."""
        if not self.after:
            return None
        if not self.before or self.old is None or self.new is None:
            return [self.after.mode, self.after.oid]
        return [self.before.mode != self.after.mode, _edits(self.old, self.new)]


@dataclass(frozen=True)
class Finding:
    """One way in which a change may have made the gates easier to pass."""

    rule: str
    path: str
    message: str
    key: str  # names the offending change, so that an approval of one never covers another


@dataclass(frozen=True)
class Audit:
    """The result of auditing a change."""

    findings: tuple[Finding, ...]
    notes: tuple[str, ...]  # shown to the reviewer; they stop nothing


def finding(rule: str, path: str, message: str, *evidence: object) -> Finding:
    """Make a finding whose key is a digest of the evidence.

    The evidence must be the offending change and nothing else, so that an approval survives a newer base: no line
    number, and no digest of a shared file.
    """
    digest = hashlib.sha256(json.dumps([rule, path, evidence], sort_keys=True, default=str).encode())
    return Finding(rule, path, legible(message), digest.hexdigest()[:16])


def legible(text: str) -> str:
    """Replace each unprintable character with `?`, since the agent chose the names in a message."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _edits(old: str, new: str) -> list[object]:
    """List the edits, each placed by the lines that touch and enclose it, not by its line number.

    Git never merges a change to a touching line, so a newer base leaves those as they are.
    """
    before, after = ["", *old.split("\n"), ""], ["", *new.split("\n"), ""]
    start = shared_start(before[:-1], after[:-1])
    end = shared_start(before[start:][::-1], after[start:][::-1])
    removed, added = before[start:-end], after[start:-end]
    spans = [(0, len(removed), 0, len(added))]
    if max(len(removed), len(added)) <= MAX_DIFF_LINES:
        spans = [code[1:] for code in SequenceMatcher(None, removed, added).get_opcodes() if code[0] != "equal"]
    edits: list[object] = []
    for old_start, old_end, new_start, new_end in spans:
        enclosing = _enclosing(before[: start + old_start])
        with_neighbours = before[start + old_start - 1 : start + old_end + 1]
        edits.append([enclosing, with_neighbours, added[new_start:new_end]])
    return edits


def _enclosing(above: list[str]) -> list[str]:
    """Return the last line and the less indented ones over it, such as the CI job that a step belongs to."""
    chain: dict[int, str] = {}
    for line in filter(str.strip, reversed(above)):
        indent = len(line) - len(line.lstrip())
        if not chain or indent < min(chain):
            chain[indent] = line
        if not indent:
            break
    return list(chain.values())
