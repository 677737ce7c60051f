"""Remembers results under the git directory, for every checkout of the repository."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from feature_loop.project.project import Project

MOST_ENTRIES = 300
_VERSION = 3  # raise it when the same change would get another result

T = TypeVar("T")


class Memo:
    """The place of one result, named by all that the result depends on."""

    def __init__(self, project: Project, *depends_on: object) -> None:
        name = hashlib.sha256(repr([_VERSION, *depends_on]).encode()).hexdigest()[:32]
        self._file = project.repo.common_dir / "ralph" / "proofs" / f"{name}.json"

    def read(self, kind: type[T]) -> T | None:
        """Return the result, or None if there is none or it is damaged."""
        with suppress(OSError, msgspec.DecodeError):
            result = msgspec.json.decode(self._file.read_bytes(), type=kind)
            os.utime(self._file)
            return result
        return None

    def write(self, result: object) -> None:
        """Keep a result, and drop those that were used longest ago. A failure costs only a later run."""
        folder = self._file.parent
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(msgspec.json.encode(result))
            Path(draft.name).replace(self._file)
            for file in sorted(folder.iterdir(), key=os.path.getmtime)[:-MOST_ENTRIES]:
                file.unlink()
