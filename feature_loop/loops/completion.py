"""Whether a loop's agent claims to be done. Pure: a claim is only a reason to check."""

import re
from dataclasses import dataclass

_BLOCK = re.compile(
    r"^[ \t]*-{3} ?(?:LOOP|RALPH)_STATUS ?-{3}[ \t]*\n"
    r"((?:(?![ \t]*-{3}).*\n){0,30}?)"
    r"[ \t]*-{3} ?END_(?:LOOP|RALPH)_STATUS ?-{3}",
    re.MULTILINE | re.IGNORECASE,
)
_FIELD = re.compile(r"^[ \t*-]*([A-Za-z_]+)\**:[ \t*]*(.*)", re.MULTILINE)
_LATER = re.compile(r"\b(?:will|would|should|shall|must|going to|when|once|until|if|unless|before)\b|'ll\b")
_NOT_QUITE = re.compile(r"\b(?:not|never|cannot|no|almost|nearly|mostly|partly|partially|half|far from|to be)\b|n't\b")
_PHRASES = tuple(
    re.compile(rf"\b(?:{pattern})\b")
    for pattern in (
        r"all (?:the )?(?:tasks|steps|items) (?:are |have been )?(?:now )?(?:complete|completed|done|finished)",
        r"all (?:the )?tests (?:are )?(?:now )?pass(?:ed|ing)?",
        r"(?:implementation|feature) (?:is )?(?:now )?(?:complete|done|finished)",
        r"(?:project|work|everything) (?:is )?(?:now )?(?:complete|done|finished)",
        r"nothing (?:is )?(?:left|more|else) to do|no (?:more |remaining )work",
        r"ready (?:for review|to merge)",
    )
)
_TROUBLE = re.compile(r"^[ \t]*(?:[\w.]*(?:Error|Exception)|ERROR|FAILED|error|fatal)[:\[ ].*", re.MULTILINE)
_TAIL = 20_000  # characters of a message that are looked at


@dataclass(frozen=True)
class Report:
    """The last status block of a message. Without one, every field is empty."""

    status: str = ""
    tasks_completed: int = 0
    tests_status: str = ""
    work_type: str = ""
    exit_signal: bool = False
    recommendation: str = ""


def read_report(message: str) -> Report:
    blocks = _BLOCK.findall(_tail(message))
    fields = {key.upper(): value.strip("*` \t") for key, value in _FIELD.findall(blocks[-1] if blocks else "")}
    tasks = re.fullmatch("[0-9]{1,4}", fields.get("TASKS_COMPLETED_THIS_LOOP", ""))
    return Report(
        status=fields.get("STATUS", "").upper(),
        tasks_completed=int(tasks[0]) if tasks else 0,
        tests_status=fields.get("TESTS_STATUS", "").upper(),
        work_type=fields.get("WORK_TYPE", "").upper(),
        exit_signal=fields.get("EXIT_SIGNAL", "").lower() == "true",
        recommendation=fields.get("RECOMMENDATION", ""),
    )


def without_report(message: str) -> str:
    return re.sub(r"```\w*\s*```", "", _BLOCK.sub("", _tail(message))).strip()


def claims_completion(message: str, promise: str, strict_phrases: int | None = None) -> bool:
    report = read_report(message)
    if report.status == "BLOCKED":
        return False
    if strict_phrases is not None:
        prose = f"{without_report(message)}\n{report.recommendation}"
        said = sum(_says(prose, phrase) for phrase in _PHRASES) + _ends_with(without_report(message), promise)
        return report.exit_signal and said >= strict_phrases
    # Before a block that says there is more to do, "task 3 is done" is plainly not the promise.
    before_block = report.status != "IN_PROGRESS" and _ends_with(without_report(message), promise)
    return report.status == "COMPLETE" or report.exit_signal or before_block or _ends_with(_tail(message), promise)


def quoted_errors(message: str) -> str | None:
    return "\n".join(_TROUBLE.findall(_tail(message))) or None


def _tail(message: str) -> str:
    return message[-_TAIL:].replace("\r\n", "\n")


def _ends_with(text: str, promise: str) -> bool:
    text, word = _bare(text[-2000:]), _bare(promise) or promise
    before = text.removesuffix(word)
    return before != text and not re.search(r"[\w-]$", before.rstrip("_")) and _is_plain_statement(before)


def _bare(text: str) -> str:
    """Without tags, or whatever decorates its last word. A question mark stays."""
    text = re.sub(r"</?promise>", "", text.casefold().replace("\u2019", "'"))
    end = next((n for n in range(len(text), 0, -1) if text[n - 1].isalnum() or text[n - 1] == "?"), 0)
    return text[:end].strip()


def _says(text: str, phrase: re.Pattern[str]) -> bool:
    text = text.casefold().replace("\u2019", "'")
    return any(
        _is_plain_statement(text[max(0, match.start() - 200) : match.start()]) for match in phrase.finditer(text)
    )


def _is_plain_statement(before: str) -> bool:
    """Of whatever follows these words."""
    sentence = re.split(r"[.!?]\s|\n", before)[-1]
    return not _LATER.search(sentence) and not _NOT_QUITE.search(re.split(r"[,;:\u2014]| - ", sentence)[-1])
