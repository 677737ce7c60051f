"""Reads a container's /proc/self/mountinfo, which shows the mounts that it has rather than those it was promised."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath


@dataclass(frozen=True)
class _Mount:
    id: str
    parent: str
    place: PurePosixPath
    read_only: bool


class MountTable:
    def __init__(self, mountinfo: str) -> None:
        self._mounts = []
        for line in mountinfo.rstrip("\n").split("\n"):
            own, parent, _, _, escaped, options, *_ = line.split(" ")
            place = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped)
            self._mounts.append(_Mount(own, parent, PurePosixPath(place), "ro" in options.split(",")))

    def is_read_only(self, path: str) -> bool:
        """Whether the path leads into a read-only mount. One that a later mount covers is listed, but not reached."""
        on_the_way = [mount for mount in self._mounts if PurePosixPath(path).is_relative_to(mount.place)]
        ids = {mount.id for mount in on_the_way}
        choices = [mount for mount in on_the_way if mount.parent not in ids]
        read_only = False
        while choices:
            entered = min(choices, key=lambda mount: len(mount.place.parts))
            read_only = entered.read_only
            choices = [mount for mount in on_the_way if mount.parent == entered.id]
        return read_only
