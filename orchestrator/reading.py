"""Reads a file that the user names on the command line."""

from pathlib import Path

from feature_loop.errors import UsageError


def read_text(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    if len(content) > limit:
        raise UsageError(f"{path} is over the limit of {limit >> 20} MB. Shorten it, or split it.")
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it in that encoding.")
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    return text
