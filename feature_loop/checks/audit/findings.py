"""What the audit is given and what it reports: changed files, and findings."""

import hashlib
import json
from dataclasses import dataclass
from difflib import SequenceMatcher

from feature_loop.git.repo import Entry

MAX_DIFF_LINES = 1000  # difflib is quadratic at worst; a longer stretch of edits counts as one


@dataclass(frozen=True)
class Finding:
    rule: str
    path: str
    message: str
    key: str  # names the offending change, so that an approval of one never covers another


@dataclass(frozen=True)
class Audit:
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]  # shown to the reviewer; they stop nothing


def finding(rule: str, path: str, message: str, *evidence: object) -> Finding:
    """The evidence must be the offending change and nothing else: no line number, no digest of a shared file."""
    digest = hashlib.sha256(json.dumps([rule, path, evidence], sort_keys=True, default=str).encode())
    return Finding(rule, path, printable(message), digest.hexdigest()[:16])


def printable(text: str) -> str:
    """The agent chose the names in a message, and a terminal will show them."""
    return "".join(character if character.isprintable() else "?" for character in text)


@dataclass(frozen=True)
class ChangedFile:
    path: str
    before: Entry | None
    after: Entry | None
    old: str | None = None  # None where the file is absent, is a link, or was not read
    new: str | None = None

    @property
    def verb(self) -> str:
        return "added" if not self.before else "changed" if self.after else "deleted"

    def fingerprint(self) -> object:
        """Equal for equal edits, whatever else a newer base has done to the file."""
        if not (self.before and self.after) or self.old is None or self.new is None:
            return self.after and [self.after.mode, self.after.oid]
        return [self.before.mode != self.after.mode, edits(self.old, self.new)]


def edits(old: str, new: str) -> list[object]:
    """Each edit, placed by the lines that touch and enclose it. Git never merges a change to a touching line."""
    before, after = ["", *old.split("\n"), ""], ["", *new.split("\n"), ""]
    start = _shared(before[:-1], after[:-1])
    end = _shared(before[start:][::-1], after[start:][::-1])
    removed, added = before[start:-end], after[start:-end]
    spans = [(0, len(removed), 0, len(added))]
    if max(len(removed), len(added)) <= MAX_DIFF_LINES:
        spans = [code[1:] for code in SequenceMatcher(None, removed, added).get_opcodes() if code[0] != "equal"]
    return [
        [_enclosing(before[: start + i]), before[start + i - 1 : start + j + 1], added[k:m]] for i, j, k, m in spans
    ]


def _shared(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _enclosing(above: list[str]) -> list[str]:
    """The last line and the less indented ones over it, such as the CI job that a step belongs to."""
    chain: dict[int, str] = {}
    for line in filter(str.strip, reversed(above)):
        indent = len(line) - len(line.lstrip())
        if not chain or indent < min(chain):
            chain[indent] = line
        if not indent:
            break
    return list(chain.values())
