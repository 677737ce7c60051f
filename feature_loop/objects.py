"""Git's objects with no process for each: read through one long-lived `git cat-file`, and written as loose files."""

import hashlib
import os
import re
import subprocess
import threading
import uuid
import weakref
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from feature_loop.errors import GitError

_FROM_AN_ID = re.compile("[0-9a-f]{40}")
_SMALL = 8192  # bytes
_REMEMBERED = 512
_Value = TypeVar("_Value")


def _remember(memory: dict[str, _Value], key: str, value: _Value) -> None:
    if len(memory) >= _REMEMBERED:
        del memory[next(iter(memory))]
    memory[key] = value


class Objects:
    """Refs are read afresh at each question. git exits when its stdin closes, however this process ends."""

    def __init__(self, git: Sequence[str], root: Path, env: Mapping[str, str], folder: Path, algorithm: str) -> None:
        self._git, self._root, self._env = git, root, env
        self._folder, self._algorithm = folder, algorithm
        self._lock = threading.Lock()
        self._settled: dict[str, list[bytes]] = {}  # what was found from an object's id cannot change
        self._contents: dict[str, bytes] = {}
        self._start_reader()

    def _start_reader(self) -> None:
        self._reader = reader = subprocess.Popen(
            [*self._git, "cat-file", "--batch-command"],
            cwd=self._root,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert reader.stdin and reader.stdout
        self._questions, self._answers = reader.stdin, reader.stdout
        self.close = weakref.finalize(self, reader.communicate)

    def resolve(self, name: str) -> str | None:
        if "\n" in name:
            return None
        answer = self._info(name)
        return answer[0].decode() if answer[-1].isdigit() else None

    def size(self, oid: str) -> int:
        """0 for one that is not here."""
        size = self._info(oid)[-1]
        return int(size) if size.isdigit() else 0

    def read(self, oid: str) -> bytes:
        with self._lock:
            if oid in self._contents:
                return self._contents[oid]
            size = self._ask("contents", oid)[-1]
            if not size.isdigit():
                raise GitError(f"The object {oid} is missing. Check the repository with `git fsck`.")
            content = self._answers.read(int(size) + 1)[:-1]
            if len(content) < int(size):
                raise self._reader_ended(oid)
            if len(content) <= _SMALL:
                _remember(self._contents, oid, content)
            return content

    def write(self, kind: str, content: bytes) -> str:
        """Also one that is there already, which keeps `git prune` off it. The modes follow a shared repository's."""
        whole = b"%s %d\0%s" % (kind.encode(), len(content), content)
        oid, mode = hashlib.new(self._algorithm, whole).hexdigest(), self._folder.stat().st_mode
        draft = self._folder / oid[:2] / f"tmp_obj_{uuid.uuid4().hex}"  # a name that `git gc` clears away
        if not draft.parent.is_dir():
            draft.parent.mkdir(exist_ok=True)
            draft.parent.chmod(mode & 0o7777)
        draft.write_bytes(zlib.compress(whole, 1))
        draft.chmod(mode & 0o444)
        draft.replace(draft.with_name(oid[2:]))
        return oid

    def _info(self, name: str) -> list[bytes]:
        with self._lock:
            answer = self._settled.get(name) or self._ask("info", name)
            if answer[-1].isdigit() and _FROM_AN_ID.match(name):
                _remember(self._settled, name, answer)
            return answer

    def _ask(self, command: str, name: str) -> list[bytes]:
        """The words of `OID TYPE SIZE`, or of `NAME missing`."""
        if self._reader.poll() is not None:  # one object that git cannot get must not fail every later question
            self.close()
            self._start_reader()
        try:
            os.write(self._questions.fileno(), os.fsencode(f"{command} {name}\n"))
            answer = self._answers.readline().split()
        except BrokenPipeError:
            answer = []
        if not answer:
            raise self._reader_ended(name)
        return answer

    def _reader_ended(self, name: str) -> GitError:
        self.close()
        return GitError(
            f"git could not read {name}. In a partial clone, check that the remote can be reached. "
            "Otherwise check the repository with `git fsck`."
        )
