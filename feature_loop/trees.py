"""Reads, compares and edits git's trees without starting git. The cost follows the change, not the repository."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from feature_loop.errors import GitError
from feature_loop.objects import Objects

FOLDER, SUBMODULE = "40000", "160000"  # modes


@dataclass(frozen=True, slots=True)
class Entry:
    mode: str
    oid: str
    size: int = field(default=0, compare=False)


Listing = Mapping[bytes, tuple[bytes, bytes]]  # the mode and the raw id, by name


class Trees:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._listing = lru_cache(maxsize=32)(self._read)

    def root(self, name: str) -> str:
        if tree := self._objects.resolve(f"{name}^{{tree}}"):
            return tree
        raise GitError(f"`{name}` is not in this repository. Check it with `git fsck`.")

    def find(self, tree: str, path: str) -> Entry | None:
        entry = Entry(FOLDER, tree)
        for name in (part for part in path.split("/") if part not in ("", ".")):
            found = self._listing(entry.oid).get(os.fsencode(name)) if entry.mode == FOLDER else None
            if found is None:
                return None
            entry = _entry(found)
        return entry

    def children(self, tree: str) -> dict[str, Entry]:
        return {os.fsdecode(name): _entry(found) for name, found in self._listing(tree).items()}

    def differences(self, old: str | None, new: str | None, prefix: str = "") -> Iterator[str]:
        """The files that differ, in no order. None is an empty tree."""
        before, after = (self._listing(tree) if tree else {} for tree in (old, new))
        for name in {name for name, _ in before.items() ^ after.items()}:
            sides = [_entry(listing[name]) if name in listing else None for listing in (before, after)]
            old_folder, new_folder = (side.oid if side and side.mode == FOLDER else None for side in sides)
            if any(side and side.mode != FOLDER for side in sides):
                yield prefix + os.fsdecode(name)
            if old_folder or new_folder:
                yield from self.differences(old_folder, new_folder, f"{prefix}{os.fsdecode(name)}/")

    def edited(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        return self._edited(tree, edits) or self._objects.write("tree", b"")

    def _edited(self, tree: str | None, edits: Mapping[str, Entry | None]) -> str | None:
        """None if nothing is left in it."""
        listing = dict(self._listing(tree)) if tree else {}
        here: dict[bytes, Entry | None] = {}
        below: defaultdict[bytes, dict[str, Entry | None]] = defaultdict(dict)
        for path, entry in edits.items():
            first, _, rest = path.partition("/")
            if first.lower() in ("", ".", "..", ".git"):
                raise GitError(f"`{path}` cannot be a path in a commit.")
            if rest:
                below[os.fsencode(first)][rest] = entry
            else:
                here[os.fsencode(first)] = entry
        for name, entry in here.items():
            if entry:
                listing[name] = entry.mode.encode(), bytes.fromhex(entry.oid)
            elif name in listing and _entry(listing[name]).mode != FOLDER:
                del listing[name]
        for name, inner in below.items():
            present = _entry(listing[name]) if name in listing else None
            folder = present.oid if present and present.mode == FOLDER else None
            if oid := self._edited(folder, inner):
                listing[name] = FOLDER.encode(), bytes.fromhex(oid)
            elif folder:
                del listing[name]
        # git sorts a folder as if its name ended in a slash.
        names = sorted(listing, key=lambda name: name + b"/" if listing[name][0] == FOLDER.encode() else name)
        content = b"".join(b"%s %s\0%s" % (listing[name][0], name, listing[name][1]) for name in names)
        return self._objects.write("tree", content) if content else None

    def _read(self, tree: str) -> Listing:
        entries = re.findall(rb"0*(\d+) ([^\0]+)\0(.{%d})" % (len(tree) // 2), self._objects.read(tree), re.DOTALL)
        return {name: (mode, oid) for mode, name, oid in entries}


def _entry(found: tuple[bytes, bytes]) -> Entry:
    return Entry(found[0].decode(), found[1].hex())
