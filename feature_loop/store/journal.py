"""What a run writes down as it goes: events for programs, activity.md for people, and each feature's logs."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Unpack

import msgspec

from feature_loop.events import ICONS, Event, Facts, Kind
from feature_loop.paths import open_with_folder
from feature_loop.text import one_line

LARGEST_JOURNAL = 64 << 20  # bytes
_TAIL_BYTES = 1024
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|HEADERS", re.IGNORECASE)
SHORTEST_SECRET = 8  # masking a value such as "1" would garble every log

LARGEST_LOG = 32 << 20  # characters that one call or gate may add to a file
TRANSCRIPT = "transcript.log"
LOOP_LOG = "loop.log"


class Journal:
    """The record of events, which every process of a checkout appends to."""

    def __init__(self, events: Path, activity: Path) -> None:
        self.events = events
        self.activity = activity

    def emit(self, kind: Kind, feature: str | None, message: str, **facts: Unpack[Facts]) -> None:
        """Append an event to the journal and, unless it is the agent's chatter, to activity.md."""
        event = Event(type=kind, feature=feature, message=one_line(message, 600), **facts)
        _append(self.events, msgspec.json.encode(event) + b"\n")
        if kind != "agent":
            subject = f"**{_escape_markdown(one_line(feature))}** " if feature else ""
            line = f"- **[{event.time:%Y-%m-%d %H:%M:%S}]** {ICONS[kind]} {subject}{_escape_markdown(event.message)}\n"
            _append(self.activity, line.encode())

    def recent(self, size: int = 4 << 20) -> list[Event]:
        """Read the events in the last `size` bytes."""
        with suppress(FileNotFoundError), self.events.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return _decode(file)
        return []

    def roll_over(self) -> None:
        """Start a new file if this one is too large, keeping one older file. Call it only while no run is live."""
        with suppress(FileNotFoundError):
            if self.events.stat().st_size > LARGEST_JOURNAL:
                self.events.replace(self.events.with_suffix(".old.jsonl"))


class Progress(Journal):
    """Tells the user of each event, and writes none down."""

    def __init__(self, report: Callable[[str], None]) -> None:
        super().__init__(Path(), Path())
        self._report = report

    def emit(self, kind: Kind, feature: str | None, message: str, **facts: Unpack[Facts]) -> None:
        if kind != "agent":
            self._report(message)


class EventReader:
    """Reads the events that are written from now on, by any process."""

    def __init__(self, journal: Journal) -> None:
        self._path = journal.events
        self._position = 0
        self._tail = b""  # the bytes before the position, by which the file is known again
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            self._tail = file.read()
            self._position = file.tell()

    def new_events(self) -> list[Event]:
        """Return the events that were completed since the last call."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._position - len(self._tail))
            if file.read(len(self._tail)) != self._tail:  # it was rolled over, or deleted and begun again
                self._position, self._tail = file.seek(0), b""
            lines, newline, _ = file.read().rpartition(b"\n")
            self._position += len(lines + newline)
            self._tail = (self._tail + lines + newline)[-_TAIL_BYTES:]
            return _decode(lines.splitlines())
        return []


def secret_values(variables: Mapping[str, str]) -> set[str]:
    """Pick the values of the variables that are named like secrets."""
    return {v for name, v in variables.items() if _SECRET_NAME.search(name) and len(v) >= SHORTEST_SECRET}


class Logs:
    """One feature's folder of logs."""

    def __init__(self, folder: Path, secrets: Iterable[str] = ()) -> None:
        self.folder = folder
        self._written: Counter[str] = Counter()
        self._secrets = sorted(secrets, key=len, reverse=True)

    def mask(self, text: str) -> str:
        """Replace each secret in a text with asterisks."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def append(self, name: str, text: str) -> None:
        """Add masked text to a log, until the limit is reached."""
        written = self._written[name]
        if written > LARGEST_LOG:
            return
        self._written[name] += len(text)
        text = self.mask(text)
        if self._written[name] > LARGEST_LOG:
            text += f"[The rest is left out: this output is over the limit of {LARGEST_LOG >> 20} MB.]\n"
        _append(self.folder / name, text.encode(errors="replace"))


def _decode(lines: Iterable[bytes]) -> list[Event]:
    events = []
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # cut short by a full disk
            events.append(msgspec.json.decode(line, type=Event))
    return events


def _append(path: Path, line: bytes) -> None:
    """Append in one write, so that lines from several processes never mix."""
    with open_with_folder(path, "ab") as file:
        file.write(line)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\*\[\]<>])", r"\\\1", text).replace("\\<", "&lt;").replace("\\>", "&gt;")
