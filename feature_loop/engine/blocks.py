"""Reads the tagged JSON with which an agent ends its message."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

_Value = TypeVar("_Value")


class Malformed(Exception):
    pass


def last_block(message: str, tag: str, convert: Callable[[dict[str, Any]], _Value]) -> _Value:
    """The JSON may quote the tags, so each opening tag is tried until one holds what `convert` accepts."""
    opening = re.compile(rf"<{tag}>\s*(?:```(?:json)?\s*)?(?=\{{)")
    body, _, rest = message.rpartition(f"</{tag}>")
    starts = [match.end() for match in opening.finditer(body)]
    if not starts or opening.search(rest):  # a block that was cut short must not leave an earlier draft standing
        raise Malformed(f"The final message does not end with a whole `<{tag}>{{...}}</{tag}>` block.")
    problems = []
    for start in reversed(starts[-20:]):
        try:
            return convert(msgspec.json.decode(body[start:].rstrip().removesuffix("```").encode(errors="replace")))
        except (msgspec.DecodeError, RecursionError) as error:
            problems.append(error)
    raise Malformed(f"The `<{tag}>` block is not in the form asked for: {problems[0]}.")
