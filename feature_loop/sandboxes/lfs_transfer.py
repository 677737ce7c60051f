"""Carries LFS objects between one of the user's stores and a git directory in a sandbox."""

import hashlib
import io
import re
import tarfile
import tempfile
from pathlib import Path
from typing import IO, Protocol

from feature_loop.errors import RalphError
from feature_loop.git.lfs import LfsStore, object_name
from feature_loop.git.repo import Repo

_BATCH = 64 << 20  # bytes that are sent at once, since a command's input is held in memory


class Call(Protocol):
    """Runs a function of checkout.sh for that git directory."""

    def __call__(self, function: str, *args: str, stdin: bytes = b"", into: IO[bytes] | None = None) -> str: ...


class LfsTransfer:
    """Needs neither git-lfs nor a network, on either side."""

    def __init__(self, repo: Repo, call: Call) -> None:
        self.store = LfsStore(repo)
        self._call = call
        self._has_filter = False

    def set_up_filter(self) -> None:
        """Have git inside turn pointers into content and back, if the repository uses LFS."""
        if not self._has_filter and self.store.in_use:
            self._call("lfs_filter", stdin=Path(__file__).with_name("lfs_filter.sh").read_bytes())
            self._has_filter = True

    def send(self, commit: str) -> None:
        """Send the objects that a commit points to, as far as the user has them."""
        self.set_up_filter()
        needed = self.store.needed_by(commit)
        if not needed:
            return
        batch, size = [], 0
        for oid in sorted(needed - self._objects_inside()):
            if self.store.file(oid).exists():
                batch.append(oid)
                size += self.store.file(oid).stat().st_size
            if size > _BATCH:
                self._send_batch(batch)
                batch, size = [], 0
        if batch:
            self._send_batch(batch)

    def receive(self) -> None:
        """Put every object that the user lacks into their store."""
        for oid in self._objects_inside():
            if not self.store.file(oid).exists():
                self._receive_one(oid)

    def _objects_inside(self) -> set[str]:
        listing = self._call("lfs_list", into=io.BytesIO())
        return set(re.findall(r"(?m)/([0-9a-f]{64})$", listing))

    def _send_batch(self, oids: list[str]) -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for oid in oids:
                member = tarfile.TarInfo(object_name(oid))
                member.size = self.store.file(oid).stat().st_size
                with self.store.file(oid).open("rb") as content:
                    tar.addfile(member, content)
        self._call("lfs_take", stdin=archive.getvalue())

    def _receive_one(self, oid: str) -> None:
        target = self.store.file(oid)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="ralph-", dir=self.store.folder) as folder:
            draft = Path(folder, oid)
            with draft.open("w+b") as file:
                self._call("lfs_give", object_name(oid), into=file)
                file.seek(0)
                if hashlib.file_digest(file, "sha256").hexdigest() != oid:
                    raise RalphError(f"The LFS object {oid} is damaged in the worktree, whose files are kept.")
            draft.replace(target)
