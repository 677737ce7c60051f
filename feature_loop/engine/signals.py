"""Reads an agent's final message: its signals, a closing question, its warnings, and tagged JSON. Pure."""

import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any, TypeVar

import msgspec
from markdown_it import MarkdownIt

_Value = TypeVar("_Value")


class Signal(StrEnum):
    """A word by which the agent, or ralph, says how a phase has gone."""

    INTERVIEW_COMPLETE = "INTERVIEW_COMPLETE"
    INTERVIEW_NEEDS_INPUT = "INTERVIEW_NEEDS_INPUT"
    ANALYSIS_COMPLETE = "ANALYSIS_COMPLETE"
    ANALYSIS_NEEDS_REVIEW = "ANALYSIS_NEEDS_REVIEW"
    PLAN_COMPLETE = "PLAN_COMPLETE"
    BRANCH_COMPLETE = "BRANCH_COMPLETE"
    IMPLEMENT_PROGRESS = "IMPLEMENT_PROGRESS"
    IMPLEMENT_COMPLETE = "IMPLEMENT_COMPLETE"
    PR_COMPLETE = "PR_COMPLETE"
    MERGE_WAITING = "MERGE_WAITING"
    MERGE_COMPLETE = "MERGE_COMPLETE"
    WRAPUP_COMPLETE = "WRAPUP_COMPLETE"
    FEATURE_COMPLETE = "FEATURE_COMPLETE"
    NEEDS_INPUT = "NEEDS_INPUT"


_SPELLINGS = {signal.value: signal for signal in Signal} | {
    "ANALYSIS_PAUSE": Signal.ANALYSIS_NEEDS_REVIEW,
    "PLAN_NEEDS_INPUT": Signal.NEEDS_INPUT,
    "IMPLEMENT_NEEDS_INPUT": Signal.NEEDS_INPUT,
}

# Four spaces or a tab make a line code, and ">" makes it a quote: neither matches.
# The prompts show each tagged signal in backticks, which a model may copy.
_SIGNAL_LINE = re.compile(r" {0,3}(?:(?:`|\*\*)?<phase>\s*([A-Z_]+)\s*</phase>(?:`|\*\*)?|([A-Z_]+))\s*")

# "?" or its full-width form, then any closing emphasis, quote or bracket.
_QUESTION_MARK = r"[?\uff1f][*_\"'\u201d)]*"
_INVITATION = r"(?:please |just )?(?:let me know|tell me|confirm|advise|choose|pick|reply)\b[^.?!]*[.!:]?"
# A question may trail off into an aside, an invitation to answer, or the words that lead to its options.
_QUESTION = re.compile(rf"{_QUESTION_MARK}(?:\s++(?:\([^()?]*\)\.?|{_INVITATION}|[^.?!]*:))?$", re.IGNORECASE)
_INVITATION_LINE = re.compile(_INVITATION, re.IGNORECASE)
# "- x", "1. x", "A) x", "(b) x", "**Option A:** x", or an indented line that continues one.
_OPTION = re.compile(r"\s+\S|[-*+•]\s|[*_]*(?:\(?(?:\d+|[a-z])[.)][*_]*\s|option \w+\b)", re.IGNORECASE)

# "Warnings:", "**Warning:** x" or "## Warnings", at the start of a line or a sentence
_WARNINGS = re.compile(r"(?:^[ #*_-]{0,9}|(?<=\. )[*_]{0,2})warnings?[*_]*(?::[*_]*| *$)", re.IGNORECASE | re.MULTILINE)
_NO_WARNINGS = re.compile(r"\W*(none|nothing|n/a)?\W*", re.IGNORECASE)

# With HTML on, a tag would swallow a fence that follows it.
_BLOCKS = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).disable("inline")


def read_signals(message: str) -> frozenset[Signal]:
    """Return the signals that stand on lines of their own. One that is quoted in any way is only text."""
    return frozenset(_signals_by_line(_lines(message)).values())


def without_signals(message: str) -> str:
    """Remove the lines that are signals."""
    lines = _lines(message)
    signals = _signals_by_line(lines)
    return "\n".join(line for number, line in enumerate(lines) if number not in signals).lstrip("\n").rstrip()


def closing_question(message: str) -> str | None:
    """Return the closing paragraph, with any list of options, if the message ends by asking something."""
    lines = [line.rstrip() for line in _lines(without_signals(message))]
    quoted = _lines_within(lines, "fence", "code_block", "blockquote_open")
    for number, line in reversed(list(enumerate(lines))):
        if number in quoted:
            return None
        if _QUESTION.search(line):
            return "\n".join(lines[_start_of_passage(lines, number, quoted) :]).strip()
        if line and not _OPTION.match(line) and not _INVITATION_LINE.fullmatch(line):
            return None
    return None


def stated_warnings(message: str) -> list[str] | None:
    """List what a message says under `Warnings:`, or return None if it has no such part."""
    _, *parts = _WARNINGS.split(without_signals(message))
    if not parts:
        return None
    items = [item for part in parts for item in re.split(r"(?m)^ ?(?:[-*+•]|\d+[.)])\s", part)]
    return [" ".join(item.split()) for item in items if not _NO_WARNINGS.fullmatch(item)]


class Malformed(Exception):
    """A final message lacks the block that was asked for, or has it in another form."""


def last_block(message: str, tag: str, convert: Callable[[dict[str, Any]], _Value]) -> _Value:
    """Read the last tagged block of JSON. That may quote the tags, so each opening tag is tried until one converts."""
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


def _start_of_passage(lines: list[str], number: int, quoted: set[int]) -> int:
    """Where a line's paragraph starts; for a list item, the paragraph that leads to the list."""
    while number > 0 and number - 1 not in quoted and (not lines[number] or _OPTION.match(lines[number])):
        number -= 1
    while number > 0 and number - 1 not in quoted and lines[number - 1]:
        number -= 1
    return number


def _lines(message: str) -> list[str]:
    # Markdown's line endings only: str.splitlines knows more, and would number the lines differently.
    return re.split(r"\r\n|\r|\n", message)


def _signals_by_line(lines: list[str]) -> dict[int, Signal]:
    found = {}
    for number, line in enumerate(lines):
        match = _SIGNAL_LINE.fullmatch(line)
        if match is None:
            continue
        word = match[1] or match[2]
        if word in _SPELLINGS:
            found[number] = _SPELLINGS[word]
    fenced = _lines_within(lines, "fence") if found else set()
    return {number: signal for number, signal in found.items() if number not in fenced}


def _lines_within(lines: list[str], *token_types: str) -> set[int]:
    tokens = _BLOCKS.parse("\n".join(lines))
    return {number for token in tokens if token.type in token_types and token.map for number in range(*token.map)}
