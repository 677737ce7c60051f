"""Reads a commit as git stores it, and writes an altered copy."""

import re
from dataclasses import dataclass, field

from feature_loop.git.repo import Repo

_TRAILER_BLOCK = re.compile(r"(?:[\w-]+: .*\n?)+")


@dataclass(frozen=True)
class Commit:
    """A commit's parts. `author` and `committer` are whole lines, with their dates."""

    tree: str
    parents: tuple[str, ...]
    author: str
    committer: str
    message: str
    encoding: str | None = None
    signed: bool = field(default=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> "Commit":
        header, _, message = text.partition("\n\n")
        pairs = [line.partition(" ")[::2] for line in header.split("\n")]
        fields = dict(pairs)
        parents = tuple(value for key, value in pairs if key == "parent")
        signed = any(key.startswith("gpgsig") for key in fields)
        author, committer = fields.get("author", ""), fields.get("committer", "")
        return cls(fields["tree"], parents, author, committer, message, fields.get("encoding"), signed)

    @classmethod
    def read(cls, repo: Repo, commit: str) -> "Commit":
        return cls.parse(repo.text(commit))

    @property
    def subject(self) -> str:
        return self.message.strip().partition("\n")[0]

    def write(self, repo: Repo) -> str:
        """Store the commit, unsigned, and return its id. The same parts always give the same id. No ref moves."""
        lines = [f"tree {self.tree}", *(f"parent {parent}" for parent in self.parents)]
        lines += [f"author {self.author}", f"committer {self.committer}"]
        if self.encoding:
            lines.append(f"encoding {self.encoding}")
        contents = "\n".join([*lines, "", self.message]).encode(errors="surrogateescape")
        return repo.git("hash-object", "-t", "commit", "-w", "--stdin", stdin=contents)


def with_trailer(message: str, trailer: str) -> str:
    """Add a line to the trailers that end a message, unless it has that line."""
    if trailer in message.splitlines():
        return message
    message = message.rstrip()
    before, _, last_paragraph = message.rpartition("\n\n")
    gap = "\n" if before and _TRAILER_BLOCK.fullmatch(last_paragraph) else "\n\n"
    return f"{message}{gap}{trailer}\n"
