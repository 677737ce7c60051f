"""Puts msgspec's complaints about ralph.yaml in the file's own terms."""

import difflib
import re
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

_LOCATION = re.compile(r" - at ((?:`key` in )?`\$[\w.\[\]]*`)$")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]|\[\.\.\.\]")
_PATTERNS = {  # what a key's pattern asks for, in words
    "sandbox.memory": "a size with its unit, such as 512m or 4g",
    "services": "lower-case letters and digits, with `-` or `_` between them, up to 40 in all",
}


def explain(message: str, document: object, schema: type) -> str:
    """Say which key of the document is wrong, and how."""
    place = _LOCATION.search(message)
    problem, location = (message[: place.start()], place[1]) if place else (message, "")
    key, value, kind = _follow(location, document, schema)
    if location.startswith("`key`") and (table := _member(kind, dict)):
        name = _first_wrong(value, table)
        kind = get_args(table)[0]
        if not _choices(kind):
            rule = _PATTERNS.get(key, "text, and not blank; put a number in quotes")
            return f"`{key}` cannot have the name `{name}`. A name must be {rule}."
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return _explain_unknown(key, unknown[1], list(_fields(kind)))
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"`{key}` needs the key `{missing[1]}`. Add it."
    if invalid := re.fullmatch(r"Invalid enum value (.*)", problem, re.DOTALL):
        return f"this version does not support {invalid[1]} for `{key}`. It supports: {', '.join(_choices(kind))}."
    if key == "sandbox.memory":
        return f"`{key}` must be {_PATTERNS[key]}."
    if problem.endswith(r"matching regex '\\S'"):
        return f"`{key}` has blank text. Give it a value, or leave it out."
    if not key:
        return "it must be a list of `key: value` lines."
    cure = ""
    if re.match(r"Expected `.*\bstr\b.*got `(bool|int|float|date|datetime)`", problem):
        cure = " Put the value in quotes."
    elif problem == "Expected `array`, got `str`":
        cure = " Put the value in brackets, as a list."
    return f"`{key}` has a wrong value. {problem}.{cure}"


def _explain_unknown(section: str, name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    cure = f"Did you mean `{close[0]}`?" if close else f"Remove it. The keys here are: {', '.join(known)}."
    return f"this version has no key `{f'{section}.{name}' if section else name}`. {cure}"


def _follow(location: str, value: Any, kind: Any) -> tuple[str, Any, Any]:
    """Return the dotted key, the value and the type at a location, which has `[...]` for a name of the user's."""
    key = ""
    for field, index in _STEP.findall(location):
        if field:
            key, value, kind = f"{key}.{field}", value[field], _fields(kind)[field]
        elif index:
            key, value, kind = f"{key}[{index}]", value[int(index)], get_args(_member(kind, tuple))[0]
        else:
            table = _member(kind, dict)
            name = _first_wrong(value, table)
            key, value, kind = f"{key}.{name}", value[name], get_args(table)[1]
    return key.removeprefix("."), value, kind


def _first_wrong(entries: dict[object, object], table: Any) -> object:
    for name, value in entries.items():
        try:
            msgspec.convert({name: value}, table)
        except msgspec.ValidationError:
            return name
    raise AssertionError("msgspec refused a table, and none of its entries")


def _alternatives(kind: Any) -> list[Any]:
    """The plain types that a type allows."""
    if get_origin(kind) is Annotated:
        return _alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [plain for part in get_args(kind) for plain in _alternatives(part)]
    return [kind]


def _member(kind: Any, origin: object) -> Any:
    return next((plain for plain in _alternatives(kind) if get_origin(plain) is origin), None)


def _choices(kind: Any) -> list[str]:
    return sorted(get_args(_member(kind, Literal)))


def _fields(kind: Any) -> dict[str, Any]:
    section = next(plain for plain in _alternatives(kind) if hasattr(plain, "__struct_fields__"))
    return {field.encode_name: field.type for field in msgspec.structs.fields(section)}
