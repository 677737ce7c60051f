"""The pointers of Git LFS in a commit, and the user's store of the content that they name."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from feature_loop.git.repo import Entry, Repo

_POINTER = re.compile(r"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n")
_POINTER_SIZES = range(120, 150)  # bytes


def pointers(repo: Repo, entries: Mapping[str, Entry]) -> dict[str, str]:
    """The id of the content that each of these files points to, for those that are pointers."""
    texts = repo.texts({path: entry for path, entry in entries.items() if entry.size in _POINTER_SIZES})
    return {path: oid for path, text in texts.items() if (oid := pointed_to(text))}


def pointed_to(text: str) -> str | None:
    """The id of the content that a pointer names. None if the text is no pointer."""
    found = _POINTER.fullmatch(text)
    return found[1] if found else None


def object_name(oid: str) -> str:
    """Where a store keeps an object."""
    return f"objects/{oid[:2]}/{oid[2:4]}/{oid}"


class LfsStore:
    """The LFS objects of one of the user's repositories."""

    def __init__(self, repo: Repo) -> None:
        self._repo = repo

    @property
    def in_use(self) -> bool:
        """Whether git-lfs has ever run in the repository. Asking starts no process."""
        git_dir = self._repo.common_dir
        return (git_dir / "lfs").is_dir() or b"[lfs]" in (git_dir / "config").read_bytes()

    @cached_property
    def folder(self) -> Path:
        return self._repo.common_dir / self._repo.git("config", "--default", "lfs", "lfs.storage")

    def file(self, oid: str) -> Path:
        return self.folder / object_name(oid)

    def blocks(self, oid: str, size: int) -> Iterator[bytes]:
        """Read an object, if it is here, in blocks of about this size that end where a line does."""
        if self.file(oid).exists():
            with self.file(oid).open("rb") as content:
                while block := content.read(size) + content.readline(size):
                    yield block

    def needed_by(self, commit: str) -> set[str]:
        """The objects that a commit or tree points to."""
        if not self.in_use:
            return set()
        return set(pointers(self._repo, self._repo.files(commit)).values())

    def lacks_some_of(self, commit: str) -> bool:
        return not all(self.file(oid).exists() for oid in self.needed_by(commit))
