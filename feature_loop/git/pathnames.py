"""Paths as git names them: in a tree, in a pathspec and in an ignore file."""

import re
from collections.abc import Collection

_PROSE = (".md", ".markdown", ".rst", ".adoc")


def parts_of(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def as_listed(path: str) -> str:
    """The path as git lists it."""
    return "/".join(parts_of(path)) or "."


def is_under(path: str, places: Collection[str]) -> bool:
    return any(path == place or path.startswith(f"{place}/") for place in places)


def is_text(name: str) -> bool:
    """Whether a name is valid UTF-8, and so can be held in JSON."""
    return name.encode(errors="replace").decode() == name


def literal(path: str) -> str:
    """A pathspec that matches this path, with no wildcards."""
    return f":(literal){path}"


def is_document(path: str, folder: str) -> bool:
    """Whether a file is prose in this folder. Anything else there may be run or read by the product."""
    return path.startswith(f"{folder}/") and path.endswith(_PROSE)


def without_documents(folder: str, *files: str) -> list[str]:
    """Pathspecs that leave out the prose in this folder, and these files."""
    escaped = re.sub(r"([\\*?\[])", r"\\\1", folder)
    prose = [f":(exclude,glob){escaped}/**/*{suffix}" for suffix in _PROSE]
    return prose + [f":(exclude,literal){file}" for file in files]


def ignore_pattern(path: str) -> str:
    """A .gitignore line that matches this path alone."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?")
