"""What is read from a project's folder, and what is concluded from it."""

import json
import posixpath
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

_LARGEST_MANIFEST = 1 << 20
NOT_THE_PRODUCT = re.compile(
    r"(^|/)(\.[^/]*|examples?|samples?|tests?|testdata|fixtures|bench(es|marks?)?|fuzz|vendor|third[-_]party"
    r"|node_modules|venv|templates?)/"
)


class Unreadable(Exception):
    """A file that `ralph init` would have taken settings from is broken. It says so, and goes on without."""

    def __init__(self, file: str, why: str) -> None:
        super().__init__(f"Nothing was taken from {file}: {why}.")


@dataclass
class Recipe:
    """How one language's part of a project is installed and checked."""

    language: str
    manager: str
    setup: list[str] = field(default_factory=list)
    gates: dict[str, str] = field(default_factory=dict)
    layers: list[str] = field(default_factory=list)  # Dockerfile lines for what the bundled image lacks
    image: str | None = None  # a published image that makes those needless, if the project has no other language
    locks: dict[str, str] = field(default_factory=dict)  # each lock file's command, which upgrades nothing
    covers_below: bool = True  # whether projects in its subfolders are installed and tested with it
    at_landing: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the slow gates, each with its `paths`
    pre_commit: str | None = None  # how to start it, if setup installs it
    migrate: str | None = None  # what gives an empty database its tables, if the tests do not
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Folder:
    """One folder of the repository. Files that git ignores are left out: a clean checkout would not have them."""

    root: Path
    name: str  # empty for the root
    files: Collection[str]
    tracked: Collection[str]

    def path(self, name: str) -> str:
        return posixpath.join(self.name, name)

    def has(self, *names: str) -> bool:
        return any(self.path(name) in self.files for name in names)

    def tracks(self, *names: str) -> bool:
        return any(self.path(name) in self.tracked for name in names)

    def contents(self) -> list[str]:
        """List the files at any depth, relative to this folder."""
        return sorted(file.removeprefix(self.path("")) for file in self.files if file.startswith(self.path("")))

    def text(self, name: str) -> str:
        return read(self.root / self.path(name)) if self.has(name) else ""

    def data(self, name: str) -> dict[str, Any]:
        return parse(name, self.text(name))

    def pin(self, name: str) -> str:
        """Read a file such as .nvmrc, from here or else from the root."""
        return self.text(name) or replace(self, name="").text(name)


def read(path: Path) -> str:
    """Read the start of a text file, or return "" if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(_LARGEST_MANIFEST).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    except OSError:
        return ""


def parse(name: str, text: str) -> dict[str, Any]:
    """Parse JSON or TOML, as the file's name says. A broken file counts as empty: it is for its own tool to explain."""
    try:
        document = json.loads(text) if name.endswith(".json") else tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def items(value: object) -> list[Any]:
    """Return a setting that may be one value or several as a list. Of a table, that is its keys."""
    if isinstance(value, list | tuple | dict):
        return list(value)
    return [value] if value else []


def table(document: object, *keys: str) -> dict[str, Any]:
    """Follow the keys down to a table. One that is missing, or is no table, counts as empty."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
