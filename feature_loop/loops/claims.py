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
_QUOTING = re.compile(
    r"""(?:\w[:,]? ["'`\u201c\u2018]|^> ?|\b(?:says?|said|print|output|word|reply with|end with):? \W{0,3})\Z""",
    re.MULTILINE,
)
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
    """Read the last status block of a message."""
    blocks = _BLOCK.findall(_tail(message))
    fields = {key.upper(): value.strip("*` \t") for key, value in _FIELD.findall(blocks[-1] if blocks else "")}
    tasks = re.fullmatch("[0-9]{1,4}", fields.get("TASKS_COMPLETED_THIS_LOOP", ""))
    return Report(
        status=_word(fields.get("STATUS", "")),
        tasks_completed=int(tasks[0]) if tasks else 0,
        tests_status=_word(fields.get("TESTS_STATUS", "")),
        work_type=_word(fields.get("WORK_TYPE", "")),
        exit_signal=_word(fields.get("EXIT_SIGNAL", "")) == "TRUE",
        recommendation=fields.get("RECOMMENDATION", ""),
    )


def without_report(message: str) -> str:
    """Return the end of a message without its status blocks."""
    return re.sub(r"```\w*\s*```", "", _BLOCK.sub("", _tail(message))).strip()


def claims_completion(message: str, promise: str, strict_phrases: int | None = None) -> bool:
    """Whether a message claims that the work is done. With `strict_phrases`, it must say so in that many ways."""
    report = read_report(message)
    if report.status == "BLOCKED":
        return False
    if strict_phrases is not None:
        prose = f"{without_report(message)}\n{report.recommendation}"
        said = len([phrase for phrase in _PHRASES if _says(prose, phrase)])
        if _ends_with(without_report(message), promise):
            said += 1
        return report.exit_signal and said >= strict_phrases
    # Before a block that says there is more to do, "task 3 is done" is plainly not the promise.
    before_block = report.status != "IN_PROGRESS" and _ends_with(without_report(message), promise)
    return report.status == "COMPLETE" or report.exit_signal or before_block or _ends_with(_tail(message), promise)


def quoted_errors(message: str) -> str | None:
    """Return the lines of a message that look like a program's errors."""
    return "\n".join(_TROUBLE.findall(_tail(message))) or None


def _word(value: str) -> str:
    """Read a field's one word, as in `Complete.` or `BLOCKED (no key)`. A copy of the form's choices has none."""
    match = re.fullmatch(r"\W*+(\w{1,20}(?: PROGRESS| RUN)?)\W*?(?:(?:\(| - ).*)?", value[:200].upper())
    return match[1].replace(" ", "_") if match else ""


def _tail(message: str) -> str:
    return message[-_TAIL:].replace("\r\n", "\n")


def _ends_with(text: str, promise: str) -> bool:
    """Whether the text ends by stating the promise, and not by quoting or denying it."""
    text, word = text[-2000:], _bare(promise)
    if word:
        text = _bare(text)
    else:  # the promise is all decoration, such as an emoji
        text, word = text.rstrip().casefold(), promise.strip()
    before = text.removesuffix(word)
    if before == text or re.search(r"[\w-]$", before.rstrip("_")) or _QUOTING.search(before[-200:]):
        return False
    return _is_plain_statement(before)


def _bare(text: str) -> str:
    """Strip the tags, and whatever decorates the last word. A question mark stays."""
    text = re.sub(r"</?promise>", "", text.casefold().replace("\u2019", "'"))
    end = next((n for n in range(len(text), 0, -1) if text[n - 1].isalnum() or text[n - 1] == "?"), 0)
    return text[:end].strip()


def _says(text: str, phrase: re.Pattern[str]) -> bool:
    text = text.casefold().replace("\u2019", "'")
    return any(
        _is_plain_statement(text[max(0, match.start() - 200) : match.start()]) for match in phrase.finditer(text)
    )


def _is_plain_statement(before: str) -> bool:
    """Whether what follows these words is stated as a fact, and not denied or put off."""
    sentence = re.split(r"[.!?]\s|\n", before)[-1]
    return not _LATER.search(sentence) and not _NOT_QUITE.search(re.split(r"[,;:\u2014]| - ", sentence)[-1])
