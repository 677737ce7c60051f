"""How the state is laid out as JSON: a line for each feature, so that one can be read or replaced without the rest."""

import json
from itertools import starmap

import msgspec

from feature_loop.store.state import SCHEMA_VERSION, State

OPENING = b'{"schema_version": %d,\n"features": {\n  ' % SCHEMA_VERSION  # a file that begins otherwise is not in it


def lay_out(state: State) -> bytes:
    rest = msgspec.structs.asdict(state)
    del rest["schema_version"], rest["features"]
    features = b",\n  ".join([_member(name, record) for name, record in state.features.items()])
    return b"".join([OPENING, features, b"\n},\n", b",\n".join(starmap(_member, rest.items())), b"}\n"])


def find_record(content: bytes, feature: str) -> slice | None:
    """Where its JSON is. A JSON string holds no line break, so no text can pass for a line of this form."""
    label = b"\n  %s: " % encode(feature)
    if not content.startswith(OPENING) or (start := content.find(label)) < 0:
        return None
    end = content.find(b"\n", start + 1)
    return slice(start + len(label), end - content.endswith(b",", start, end))


def encode(value: object) -> bytes:
    return msgspec.json.format(compact(value), indent=0)  # with the spaces that people's greps expect


def compact(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file's name that is not UTF-8 can turn up in any message
        document = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        return document.encode(errors="replace")


def _member(key: str, value: object) -> bytes:
    return b"%s: %s" % (encode(key), encode(value))
