"""Text from users and agents: read from a file, and made safe to show."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from feature_loop.errors import UsageError

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_UNICODE = re.compile("[\ud800-\udfff]")  # stands for a byte that was not UTF-8, and cannot be encoded


def without_colours(text: str) -> str:
    """Remove a terminal's colour and cursor sequences."""
    return _ESCAPE_SEQUENCE.sub("", text)


def printable(text: str) -> str:
    """Remove all that a terminal would act on, and replace the bytes that were not UTF-8."""
    return _NOT_UNICODE.sub("\ufffd", _CONTROL.sub("", without_colours(text)))


def one_line(text: str, limit: int = 400) -> str:
    """Make text printable, put it on one line, and cut it to `limit` characters."""
    line = " ".join(printable(text[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def clip(text: str, limit: int) -> str:
    """Cut the middle out of a long text. Most of what stays is the end, where tools say what went wrong."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]}\n[… {len(text) - limit} characters left out …]\n{text[head - limit :]}"


def command(verb: str, name: str, *flags: str) -> str:
    """Return a ralph command on a feature or loop, quoted so that it can be pasted into a shell."""
    words = [*flags, "--", name] if name.startswith("-") else [name, *flags]
    return shlex.join(["ralph", verb, *words])


def count(number: int, noun: str) -> str:
    """Write a number with its noun: "1 test", "2 tests"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """List the first few items and count the rest: "a, b and 3 more"."""
    listed = separator.join(items[:most])
    return f"{listed} and {len(items) - most} more" if len(items) > most else listed


def dollars(cost: float | None) -> str:
    """Write a cost as "$1.50", or as "unknown" if it is None."""
    return "unknown" if cost is None else f"${cost:.2f}"


def known_cost(cost: float | None, unpriced_calls: int) -> str:
    """Write a cost, and say if it leaves out the calls of an agent that reports none."""
    if cost is None or not unpriced_calls:
        return dollars(cost)
    return f"{dollars(cost)}, and unknown for {count(unpriced_calls, 'call')}"


def read_text(path: Path, limit: int) -> str:
    """Read a user's file. Raise UsageError if it is blank, over `limit` bytes, or not UTF-8 text."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    if len(content) > limit:
        raise UsageError(f"{path} is over the limit of {limit >> 20} MB. Shorten it, or split it.")
    not_text = UsageError(f"{path} is not UTF-8 text. Save it in that encoding.")
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    return text
