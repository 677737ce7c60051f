"""Reads and writes feature-loop-state.json, which several processes share."""

import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from feature_loop.errors import RalphError, UsageError
from feature_loop.events import now
from feature_loop.paths import file_lock
from feature_loop.store.record import FeatureRecord, Work
from feature_loop.store.state import SCHEMA_VERSION, OrchestratorRecord, State

STATE_FILE = "feature-loop-state.json"
_Record = TypeVar("_Record", bound=msgspec.Struct)


class _Version(msgspec.Struct):
    schema_version: int | None = None


class _Works(msgspec.Struct):
    """The file read a second way: in it, the keys of a feature's work stand beside the feature's own."""

    features: dict[str, Work] = {}


class StateFile:
    """The state on disk. Any process may read it at any time; changes are made under a lock."""

    def __init__(self, root: Path, warn: Callable[[str], None] = warnings.warn) -> None:
        self.path = root / STATE_FILE
        self._private = root / ".ralph"
        self._lock = self._private / "locks" / "state.lock"
        self._warn = warn

    def read(self) -> State:
        """Return the state, which is empty if the file is damaged. It needs no lock: the file is replaced whole."""
        try:
            return self._decode()
        except msgspec.DecodeError:
            return State()

    def read_feature(self, feature: str) -> FeatureRecord:
        """Return one feature's record, or a new one if it has none."""
        return self.read().record(feature)

    def damage(self) -> str | None:
        """Say what is wrong with the file, if it cannot be decoded."""
        try:
            self._decode()
        except msgspec.DecodeError as error:
            return str(error)
        return None

    def refuse_newer(self) -> None:
        """Raise if a newer ralph wrote the file."""
        if self.read().schema_version > SCHEMA_VERSION:
            raise _too_new()

    def unknown_words(self) -> dict[str, dict[str, str]]:
        """By feature, each status, wait or phase of a newer ralph's that `read` had to replace."""
        if self.read().schema_version <= SCHEMA_VERSION:
            return {}
        unknown: dict[str, dict[str, str]] = {}
        for name, raw in _raw_features(msgspec.json.decode(self._text())).items():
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
        try:
            state = self._decode()
        except msgspec.DecodeError as error:
            aside = self._set_aside()
            self._warn(f"{STATE_FILE} was damaged ({error}). It is now {aside}; progress is rebuilt from git.")
            return State()
        if state.schema_version > SCHEMA_VERSION:
            raise _too_new()
        return state

    def _text(self) -> str:
        return self.path.read_bytes().decode("utf-8-sig", errors="replace")

    def _decode(self) -> State:
        """Decode a file of any version, or raise DecodeError."""
        try:
            content = self._text()
            version = msgspec.json.decode(content, type=_Version).schema_version
            if version and version > SCHEMA_VERSION:
                return _from_newer(msgspec.json.decode(content))
            state = msgspec.json.decode(content, type=State)
            for name, work in msgspec.json.decode(content, type=_Works).features.items():
                state.features[name].work = work
            state.drop_stray_entries()
            return _from_unversioned(state) if version is None else state
        except FileNotFoundError:
            return State()
        except (RecursionError, OverflowError, ValueError) as error:  # absurd nesting, or dates
            raise msgspec.DecodeError(str(error)) from error

    def _set_aside(self) -> Path:
        """Move the damaged file to an unused name under .ralph, and return that."""
        stem = f"state-damaged-{now():%Y%m%d-%H%M%S}"
        places = (self._private / f"{stem}{f'-{number}' if number else ''}.json" for number in itertools.count())
        return self.path.replace(next(place for place in places if not place.exists()))

    def _write(self, state: State) -> None:
        """Save the state, unless the file has it already: each write wakes the orchestrator."""
        state.list_outcomes()
        document = msgspec.to_builtins(state)
        for record in document["features"].values():
            record.update(record.pop("work"))
        content = msgspec.json.format(encode_json(document), indent=2) + b"\n"
        if not self.path.exists() or self.path.read_bytes() != content:
            replace_file(self.path, content, draft=self._private / "state.tmp")


def encode_json(value: object) -> bytes:
    """Encode as compact JSON, with `?` for each character that UTF-8 cannot hold."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file's name that is not UTF-8 can turn up in any message
        document = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        return document.encode(errors="replace")


def replace_file(path: Path, content: bytes, draft: Path) -> None:
    """Replace a file whole or not at all, by syncing a draft and renaming it."""
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise RalphError(
            f"Could not write {path}: {error.strerror}. The earlier state is intact. "
            "Check the disk's free space, and run the same command again."
        ) from error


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
