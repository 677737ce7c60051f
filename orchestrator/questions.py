"""An agent's questions, taken apart so that a person can answer them one at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from feature_loop.backlog.spec import parse_spec
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project
from feature_loop.text import printable
from orchestrator.board.rows import Line
from orchestrator.decisions import open_question

_NUMBERED = re.compile(r"^ {0,2}(?:#+ )?(?:Q(?:uestion)? ?)?\d{1,2}[.):] +", re.MULTILINE)
_LETTERED = re.compile(r"(?:^[ \t]*(?:[-*] )?(?:Option )?([a-h])[.):]|(?<!\S)(?:[-*] )?\(([a-h])\)) ", re.I | re.M)
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d{1,2}[.)]) +", re.MULTILINE)
_ADVICE = re.compile(r"(?:^|(?<=[.;!] ))[ \t*-]*(?:I |I'd |My )?(?:recommend|suggest)\w*\b", re.I | re.M)
_FAVOURITE = re.compile(r"\W*(?:is\W+)?(?:option )?\(?([a-h]|\d)(?:\)|[.,:;]|\s*$| because| since| —)", re.IGNORECASE)
_RECOMMENDED = re.compile(r" ?[(\[]recommended[)\]]", re.IGNORECASE)


@dataclass(frozen=True)
class Asked:
    text: str
    options: tuple[str, ...] = ()
    suggested: int | None = None
    advice: str = ""  # the agent's own words for its choice


def open_questions(project: Project, line: Line) -> list[Asked]:
    """From the agent's message or, if only that has the options, from the spec's table."""
    asked = read_questions(open_question(line))
    if line.record.phase != "interview" or any(question.options for question in asked):
        return asked
    undecided = parse_spec(Branch(project, line.id).read("spec.md") or "").undecided
    from_spec = [_read(printable(f"{decision.question} {decision.notes}")) for decision in undecided]
    return from_spec if any(question.options for question in from_spec) else asked


def read_questions(message: str) -> list[Asked]:
    message = printable(message).replace("**", "").strip()
    lead, *items = _NUMBERED.split(message)
    if items and all("?" in item or _LETTERED.search(item) for item in items):
        return [_read(text) for text in (lead + items[0], *items[1:])]
    lines = [line for line in message.splitlines() if line.strip()]
    if len(lines) > 1 and all("? " in line and _LETTERED.search(line) for line in lines):
        return [_read(line) for line in lines]
    return [_read(message)]


def compose(asked: Sequence[Asked], answers: Sequence[str]) -> str:
    if len(asked) == 1:
        return answers[0]
    return "\n\n".join(f"{n}. {q.text}\nAnswer: {a}" for n, (q, a) in enumerate(zip(asked, answers, strict=True), 1))


def _read(text: str) -> Asked:
    cut = next((match.start() for match in _ADVICE.finditer(text) if len(_marks(text[: match.start()])) > 1), len(text))
    body, advice = text[:cut], text[cut:].strip(" \t\n*-")
    if len(marks := _marks(body)) < 2:
        return Asked(text.strip())
    ends = [*(mark.start() for mark in marks[1:]), len(body)]
    options = [" ".join(body[mark.end() : end].split()).rstrip(";,. ") for mark, end in zip(marks, ends, strict=True)]
    suggested = next((number for number, option in enumerate(options) if _RECOMMENDED.search(option)), None)
    lead = _ADVICE.match(advice)
    if named := lead and _FAVOURITE.match(advice, lead.end()):
        number = int(named[1]) - 1 if named[1].isdigit() else ord(named[1].lower()) - ord("a")
        suggested = number if 0 <= number < len(options) else suggested
    tidy = tuple(_RECOMMENDED.sub("", option).removesuffix(", or").removesuffix(" or") for option in options)
    return Asked(body[: marks[0].start()].strip(), tidy, suggested, advice)


def _marks(text: str) -> list[re.Match[str]]:
    """Letters count only in order, so that "unlike (a)" starts no option. Bullets count only below a question."""
    marks: list[re.Match[str]] = []
    for match in _LETTERED.finditer(text):
        if (match[1] or match[2]).lower() == chr(ord("a") + len(marks)):
            marks.append(match)
    return marks if len(marks) > 1 else list(_BULLET.finditer(text, text.rfind("?") + 1)) if "?" in text else []
