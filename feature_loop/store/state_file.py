"""Reads and writes feature-loop-state.json, which several processes share."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from feature_loop.errors import UsageError
from feature_loop.events import now
from feature_loop.paths import durable_folder, file_lock, read_if_there
from feature_loop.store.durable import DurableFile, next_revision, replace_file
from feature_loop.store.record import FeatureRecord, Work
from feature_loop.store.state import SCHEMA_VERSION, OrchestratorRecord, State

STATE_FILE = "feature-loop-state.json"
_REVISION_LINE = b'\n  "revision": %d,'
_Record = TypeVar("_Record", bound=msgspec.Struct)


class _Version(msgspec.Struct):
    schema_version: int | None = None


class _Works(msgspec.Struct):
    """The file read a second way: in it, the keys of a feature's work stand beside the feature's own."""

    features: dict[str, Work] = {}


class _Reading(msgspec.Struct):
    """What the file and its copy come to."""

    state: State
    content: bytes = b""  # that the state was decoded from; empty if neither could be
    damage: str | None = None  # of the file at the root
    outdated: bool = False  # the file at the root is older than the copy


class StateFile:
    """The state on disk. Any process may read it at any time; changes are made under a lock.

    The file at the root counts, so that a person may edit it. Its copy counts if it is gone, damaged or older.
    """

    def __init__(self, root: Path, warn: Callable[[str], None] = warnings.warn) -> None:
        self._file = DurableFile(root, STATE_FILE, draft=".ralph/state.tmp")
        self.path = self._file.path
        self.copy = self._file.copy
        self._private = root / ".ralph"
        self._lock = durable_folder(root) / "locks" / "state.lock"
        self._warn = warn

    def read(self) -> State:
        """Return the state, which is empty if none can be read. It needs no lock: each file is replaced whole."""
        return self._read().state

    def read_feature(self, feature: str) -> FeatureRecord:
        """Return one feature's record, or a new one if it has none."""
        return self.read().record(feature)

    def damage(self) -> str | None:
        """Say what is wrong with the file, if it cannot be decoded."""
        return self._read().damage

    def refuse_newer(self) -> None:
        """Raise if a newer ralph wrote the file."""
        if self.read().schema_version > SCHEMA_VERSION:
            raise _too_new()

    def unknown_words(self) -> dict[str, dict[str, str]]:
        """By feature, each status, wait or phase of a newer ralph's that `read` had to replace."""
        reading = self._read()
        if reading.state.schema_version <= SCHEMA_VERSION:
            return {}
        unknown: dict[str, dict[str, str]] = {}
        for name, raw in _raw_features(msgspec.json.decode(_text(reading.content))).items():
            record = _salvage_record(raw)
            understood = {"status": record.status, "waiting_for": record.waiting_for, "phase": record.work.phase}
            for key, known in understood.items():
                word = raw.get(key)
                if isinstance(word, str) and word != known:
                    unknown.setdefault(name, {})[key] = word
        return unknown

    @contextmanager
    def edit(self) -> Iterator[State]:
        """Read, change and write under the lock. Run no subprocess meanwhile."""
        with file_lock(self._lock):
            state = self._to_change()
            yield state
            self._write(state)

    @contextmanager
    def edit_feature(self, feature: str) -> Iterator[FeatureRecord]:
        """Change one feature's record under the lock, and note the time of the change."""
        with self.edit() as state:
            record = state.record(feature)
            yield record
            record.updated_at = now()

    def _to_change(self) -> State:
        """Read the state for an edit: a damaged file is set aside, and a newer ralph's is refused."""
        reading = self._read()
        if reading.state.schema_version > SCHEMA_VERSION:
            raise _too_new()
        if reading.damage:
            aside = self._set_aside()
            outcome = "ralph's own copy takes its place" if reading.content else "progress is rebuilt from git"
            self._warn(f"{STATE_FILE} was damaged ({reading.damage}). It is now {aside}; {outcome}.")
        elif reading.outdated:
            self._warn(f"{STATE_FILE} was older than ralph's own copy, which takes its place.")
        return reading.state

    def _read(self) -> _Reading:
        # In the order opposite to a write's, so that a write in between does not make the file look older.
        copied, content = read_if_there(self.copy), read_if_there(self.path)
        reading = _reading_of(content)
        if copied == content:
            return reading
        copy = _reading_of(copied)
        if not copy.content:
            return reading
        if not reading.content:
            # An empty file is what a container leaves to mount over, and there is nothing in it to set aside.
            return _Reading(copy.state, copy.content, damage=reading.damage if content else None)
        if _is_older(reading.state, copy.state):
            return _Reading(copy.state, copy.content, outdated=True)
        return reading

    def _set_aside(self) -> Path:
        """Save the damaged file under an unused name in .ralph, and return that."""
        stem = f"state-damaged-{now():%Y%m%d-%H%M%S}"
        places = (self._private / f"{stem}{f'-{number}' if number else ''}.json" for number in itertools.count())
        place = next(place for place in places if not place.exists())
        replace_file(place, read_if_there(self.path) or b"", draft=self._private / "state.tmp")
        self.path.unlink(missing_ok=True)
        return place

    def _write(self, state: State) -> None:
        """Save the state, unless both files have it already: each write wakes the orchestrator."""
        state.list_outcomes()
        document = msgspec.to_builtins(state)
        for record in document["features"].values():
            record.update(record.pop("work"))
        content = msgspec.json.format(encode_json(document), indent=2) + b"\n"
        if not self._file.holds(content):
            old, new = (_REVISION_LINE % number for number in (state.revision, next_revision(state.revision)))
            self._file.write(content.replace(old, new, 1))  # quicker than encoding it all again


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def _reading_of(content: bytes | None) -> _Reading:
    if content is None:
        return _Reading(State())
    try:
        return _Reading(_decode(_text(content)), content)
    except (msgspec.DecodeError, RecursionError, OverflowError, ValueError) as error:  # also absurd nesting, or dates
        return _Reading(State(), damage=str(error))


def _decode(text: str) -> State:
    """Decode a file of any version."""
    version = msgspec.json.decode(text, type=_Version).schema_version
    if version and version > SCHEMA_VERSION:
        return _from_newer(msgspec.json.decode(text))
    state = msgspec.json.decode(text, type=State)
    for name, work in msgspec.json.decode(text, type=_Works).features.items():
        state.features[name].work = work
    state.drop_stray_entries()
    return _from_unversioned(state) if version is None else state


def _is_older(state: State, copy: State) -> bool:
    if state.schema_version > SCHEMA_VERSION:
        return False
    if state.revision:
        return state.revision < copy.revision
    return _last_activity(state) < _last_activity(copy)  # an earlier ralph wrote it: long ago, or just now


def _last_activity(state: State) -> float:
    moments: list[datetime | None] = [record.updated_at for record in state.features.values()]
    moments.append(state.orchestrator.started_at)
    return max((moment.timestamp() for moment in moments if moment and moment.tzinfo), default=0)


def encode_json(value: object) -> bytes:
    """Encode as compact JSON, with `?` for each character that UTF-8 cannot hold."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file's name that is not UTF-8 can turn up in any message
        document = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        return document.encode(errors="replace")


def _from_unversioned(state: State) -> State:
    """Upgrade a state with no version: its times may be local, and its `failed` may name features with no record."""
    for name in state.failed:
        state.features.setdefault(name, FeatureRecord("paused", reason="An earlier run listed it as failed."))
    for record in (state.orchestrator, *state.features.values()):
        for key in ("started_at", "updated_at"):
            if (moment := getattr(record, key, None)) and not moment.tzinfo:
                setattr(record, key, moment.astimezone())
    return state


def _from_newer(document: dict[str, Any]) -> State:
    """Read what this version understands of a newer ralph's state. An unknown status reads as `waiting`."""
    state = _salvage(document, State())
    state.orchestrator = _salvage(document.get("orchestrator"), OrchestratorRecord())
    state.features = {name: _salvage_record(raw) for name, raw in _raw_features(document).items()}
    return state


def _raw_features(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    features = document.get("features")
    return {name: raw for name, raw in features.items() if isinstance(raw, dict)} if isinstance(features, dict) else {}


def _salvage_record(raw: dict[str, Any]) -> FeatureRecord:
    record = _salvage(raw, FeatureRecord("waiting"))
    return msgspec.structs.replace(record, work=_salvage(raw, Work()))


def _salvage(raw: object, record: _Record) -> _Record:
    """Copy into the record each field of `raw` that has a valid value."""
    for field in msgspec.structs.fields(record):
        if isinstance(raw, dict) and field.encode_name in raw:
            with suppress(msgspec.ValidationError):
                setattr(record, field.name, msgspec.convert(raw[field.encode_name], field.type))
    return record


def _too_new() -> UsageError:
    return UsageError(f"{STATE_FILE} was written by a newer ralph, so this one will not change it. Upgrade ralph.")
