"""The pictures that a feature has left in its folder, made fit to embed in a page."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass

from feature_loop.project.project import Project

LARGEST_PICTURE = 1 << 20  # bytes
MOST_FOR_A_FEATURE = 8
ROOM_ON_A_PAGE = 16 << 20  # characters
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
_OPENINGS = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "webp": rb"RIFF....WEBP",
    "svg+xml": rb"(?:\xef\xbb\xbf)?\s*(?=<).{0,2000}?<svg\b",
}
# A browser runs no script in an image, but does in an SVG that is opened in a tab. So only this frame can be opened.
_SIZE = 'width="720" height="450"'
_FRAME = f'<svg xmlns="http://www.w3.org/2000/svg" {_SIZE}><image {_SIZE} href="{{}}"/></svg>'


@dataclass(frozen=True)
class Picture:
    path: str
    source: str | None = None  # a data URL
    why_not: str = ""


class Gallery:
    """Gathers one page's pictures, until it has no more room."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._room = ROOM_ON_A_PAGE

    def added(self, feature: str, old: str, new: str) -> list[Picture]:
        """Return the pictures in the feature's folder that were added or changed between two commits."""
        repo = self._project.repo
        changed = repo.changed(old, new, self._project.folder(feature))
        files = repo.entries(new, [path for path in changed if _is_picture(path)])
        regular = [(path, entry) for path, entry in files.items() if entry.mode.startswith("100")]
        pictures = [self._embed(path, entry.oid, entry.size) for path, entry in regular[:MOST_FOR_A_FEATURE]]
        if rest := regular[MOST_FOR_A_FEATURE:]:
            pictures.append(Picture(rest[0][0], why_not=f"the first of {len(rest)} beyond {MOST_FOR_A_FEATURE}"))
        return pictures

    def landed(self, landings: Mapping[str, str]) -> dict[str, list[Picture]]:
        """Return the pictures that these commits brought, by feature. Only those that have any cost a git call."""
        project = self._project
        files = project.repo.files(project.base_tip(), project.config.features_dir)
        paths = [path for path in files if _is_picture(path)]
        return {
            feature: self.added(feature, f"{commit}^", commit)
            for feature, commit in landings.items()
            if any(path.startswith(f"{project.folder(feature)}/") for path in paths)
        }

    def _embed(self, path: str, blob: str, size: int) -> Picture:
        if size > LARGEST_PICTURE:
            return Picture(path, why_not=f"over {LARGEST_PICTURE >> 20} MB")
        content = self._project.repo.text(blob).encode(errors="surrogateescape")
        kind = next((kind for kind, opening in _OPENINGS.items() if re.match(opening, content, re.DOTALL)), None)
        if kind is None:
            return Picture(path, why_not="git holds no picture there; it may be in LFS")
        source = _data_url(kind, content)
        if kind == "svg+xml":
            source = _data_url(kind, _FRAME.format(source).encode())
        if len(source) > self._room:
            return Picture(path, why_not="the page has no more room")
        self._room -= len(source)
        return Picture(path, source)


def _is_picture(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
