"""An agent's questions, taken apart so that a person can answer them one at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from feature_loop.backlog.spec import parse_spec
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.text import printable
from orchestrator.board.rows import Row
from orchestrator.decisions import open_question

_NUMBERED = re.compile(r"^ {0,2}(?:#+ )?(?:Q(?:uestion)? ?)?\d{1,2}[.):] +", re.MULTILINE)
_LETTERED = re.compile(r"(?:^[ \t]*(?:[-*] )?(?:Option )?([a-h])[.):]|(?<!\S)(?:[-*] )?\(([a-h])\)) ", re.I | re.M)
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d{1,2}[.)]) +", re.MULTILINE)
_ADVICE = re.compile(r"(?:^|(?<=[.;!] ))[ \t*-]*(?:I |I'd |My )?(?:recommend|suggest)\w*\b", re.I | re.M)
_FAVOURITE = re.compile(r"\W*(?:is\W+)?(?:option )?\(?([a-h]|\d)(?:\)|[.,:;]|\s*$| because| since| —)", re.IGNORECASE)
_RECOMMENDED = re.compile(r" ?[(\[]recommended[)\]]", re.IGNORECASE)


@dataclass(frozen=True)
class Asked:
    """One question, with the options that it offers."""

    text: str
    options: tuple[str, ...] = ()
    suggested: int | None = None  # a position in `options`
    advice: str = ""  # the agent's own words for its choice


def open_questions(project: Project, row: Row) -> list[Asked]:
    """Return a feature's open questions, from the agent's message or, if only it has options, the spec's table."""
    asked = read_questions(open_question(row))
    if row.record.work.phase != "interview" or any(question.options for question in asked):
        return asked
    undecided = parse_spec(Branch(project, row.id).read("spec.md") or "").undecided
    from_spec = [_read(printable(f"{decision.question} {decision.notes}")) for decision in undecided]
    return from_spec if any(question.options for question in from_spec) else asked


def read_questions(message: str) -> list[Asked]:
    """Split an agent's message into its questions. A message that does not divide cleanly is one question."""
    message = printable(message).replace("**", "").strip()
    lead, *items = _NUMBERED.split(message)
    if items and all("?" in item or _LETTERED.search(item) for item in items):
        return [_read(text) for text in (lead + items[0], *items[1:])]
    lines = [line for line in message.splitlines() if line.strip()]
    if len(lines) > 1 and all("? " in line and _LETTERED.search(line) for line in lines):
        return [_read(line) for line in lines]
    return [_read(message)]


def compose(asked: Sequence[Asked], answers: Sequence[str]) -> str:
    """Join the answers into one reply. If there are several, each follows its question."""
    if len(asked) == 1:
        return answers[0]
    parts = []
    for number, (question, answer) in enumerate(zip(asked, answers, strict=True), 1):
        parts.append(f"{number}. {question.text}\nAnswer: {answer}")
    return "\n\n".join(parts)


def _read(text: str) -> Asked:
    body, advice = _split_advice(text)
    marks = _marks(body)
    if len(marks) < 2:
        return Asked(text.strip())
    ends = [*(mark.start() for mark in marks[1:]), len(body)]
    options = []
    for mark, end in zip(marks, ends, strict=True):
        option = body[mark.end() : end]
        options.append(" ".join(option.split()).rstrip(";,. "))
    tidy = tuple(_RECOMMENDED.sub("", option).removesuffix(", or").removesuffix(" or") for option in options)
    return Asked(body[: marks[0].start()].strip(), tidy, _suggested(options, advice), advice)


def _split_advice(text: str) -> tuple[str, str]:
    """Cut off a recommendation that follows the options."""
    for match in _ADVICE.finditer(text):
        body, advice = text[: match.start()], text[match.start() :]
        if len(_marks(body)) > 1:
            return body, advice.strip(" \t\n*-")
    return text, ""


def _suggested(options: Sequence[str], advice: str) -> int | None:
    """Return the position of the option that the advice names, or else of the one marked as recommended."""
    lead = _ADVICE.match(advice)
    named = _FAVOURITE.match(advice, lead.end()) if lead else None
    if named:
        label = named[1]
        position = int(label) - 1 if label.isdigit() else ord(label.lower()) - ord("a")
        if 0 <= position < len(options):
            return position
    return next((position for position, option in enumerate(options) if _RECOMMENDED.search(option)), None)


def _marks(text: str) -> list[re.Match[str]]:
    """Find where each option starts.

    Letters count only in order, so that "unlike (a)" starts none. Bullets count only below a question.
    """
    marks: list[re.Match[str]] = []
    for match in _LETTERED.finditer(text):
        if (match[1] or match[2]).lower() == chr(ord("a") + len(marks)):
            marks.append(match)
    if len(marks) > 1:
        return marks
    if "?" not in text:
        return []
    return list(_BULLET.finditer(text, text.rfind("?") + 1))
