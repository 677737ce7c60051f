"""Gets a review, and counts its rounds. The reviewer reports findings; ralph does the counting."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import msgspec

from feature_loop.agents.base import Outcome, Request
from feature_loop.config import Severity
from feature_loop.engine.call import Attempt
from feature_loop.engine.signals import Malformed, last_block
from feature_loop.events import now
from feature_loop.paths import open_with_folder
from feature_loop.store.record import ReviewRecord
from feature_loop.text import clip, count

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # worst first


class HandedTest(msgspec.Struct, frozen=True):
    """A new test file that fails because of the fault, and will pass once that is mended."""

    path: str
    content: str


class Detail(msgspec.Struct, frozen=True):
    severity: Severity
    message: str
    category: str | None = None
    file: str | None = None
    line: int | None = None
    suggestion: str | None = None
    test: HandedTest | None = None
    note: str | None = None  # ralph's, on that test

    def __str__(self) -> str:
        text = f"({self.severity})"
        if self.file:
            text += f" {self.file}:{self.line}" if self.line else f" {self.file}"
        text += f": {self.message}"
        if self.note:
            text += f" ({self.note})"
        return f"{text} Suggested: {self.suggestion}" if self.suggestion else text


class Criterion(msgspec.Struct, frozen=True):
    number: int
    met: bool
    evidence: str | None = None
    test: HandedTest | None = None


class Ruling(msgspec.Struct, frozen=True):
    """Whether the spec bears out one of the author's answers."""

    number: int
    accepted: bool
    reason: str | None = None


class ReviewReport(msgspec.Struct, frozen=True):
    details: list[Detail]
    criteria: list[Criterion] = []
    rulings: list[Ruling] = []

    def findings(self, criteria: list[str]) -> list[Detail]:
        """List the findings, worst first. An unmet acceptance criterion is critical, whatever the reviewer said."""
        names = dict(enumerate(criteria, 1))
        unmet = [
            Detail(
                "critical",
                f"Not met: {names.get(c.number, c.number)}",
                "acceptance",
                suggestion=c.evidence or None,
                test=c.test,
            )
            for c in self.criteria
            if not c.met
        ]
        return sorted([*unmet, *self.details], key=lambda detail: SEVERITIES.index(detail.severity))


@dataclass(frozen=True)
class Round:
    """One review, as measured against the threshold and the review before it."""

    serious: list[Detail]  # to be mended
    repeated: bool  # the same came last time, so they look unfixable
    summary: str


def review_request() -> Request:
    """Return how to call a reviewer: free of the author's agent settings, and held to the form of a report."""
    schema = msgspec.json.schema(ReviewReport)
    definitions = schema["$defs"]
    report = definitions.pop(ReviewReport.__name__)  # the providers want an object at the top, not a reference
    del definitions[Detail.__name__]["properties"]["note"]
    return Request(schema={**report, "$defs": definitions}, independent=True)


def get_review(ask: Callable[[str | None], Attempt], reject: Callable[[str], None]) -> ReviewReport:
    """Ask until a review counts.

    `ask` makes one call, and is given what was wrong with the last. `reject` is told why a reply does not count,
    and raises when there have been too many.
    """
    problem = None
    while True:
        attempt = ask(problem)
        try:
            review = _review_in(attempt.outcome)
        except Malformed as error:
            problem = f"{attempt.outcome.error or ''} {error}".strip()
        else:
            if not attempt.changed:
                return review
            # Among the user's own files, the edit may be theirs, so it is not undone.
            problem = f"{', '.join(attempt.changed[:5])} changed during the review, which may change nothing."
        reject(problem)


def count_round(record: ReviewRecord, findings: list[Detail], threshold: Severity, code: str) -> Round:
    """Add a review to the record. `code` names what was reviewed, and is kept if it is clean."""
    serious = blocking(findings, threshold)
    repeated = bool(serious) and record.rounds > 0 and record.blocking == _identities(serious)
    record.rounds += 1
    record.blocking = _identities(serious)
    record.passed_code = None if serious else code
    if serious:
        summary = f"The review has {count(len(serious), 'finding')} to mend. The first: {serious[0]}"
    else:
        summary = f"The review is clean at `{threshold}`, with {count(len(findings), 'lesser finding')}"
    return Round(serious, repeated, summary)


def read_review(message: str) -> ReviewReport:
    """Read the `<review>` block of a final message, or raise `Malformed`."""
    return last_block(message, "review", _as_report)


def _review_in(outcome: Outcome) -> ReviewReport:
    """Read the structured reply or, with none, the `<review>` block."""
    if outcome.structured is None:
        return read_review(outcome.final_message)
    try:
        return _as_report(outcome.structured)
    except msgspec.ValidationError as problem:
        raise Malformed(f"The review is not in the form asked for: {problem}.") from problem


def _as_report(document: dict[str, Any]) -> ReviewReport:
    return msgspec.convert(_tidied(document), ReviewReport, strict=False)


def _tidied(document: dict[str, Any]) -> dict[str, Any]:
    """Accept what models write, such as `High` and the line `10-14`. Neither is worth another call."""
    details = _objects(document.get("details"))
    for detail in details:
        detail["severity"] = str(detail.get("severity")).lower()
        number = re.search("[0-9]{1,9}", str(detail.get("line")))
        detail["line"] = number[0] if number else None
        detail["note"] = None
    for entry in (*details, *_objects(document.get("criteria"))):
        match entry.get("test"):
            case {"path": str(path), "content": str(content)} if content.strip():
                entry["test"] = {"path": path.strip().removeprefix("./"), "content": content.rstrip("\n") + "\n"}
            case _:  # such as the name of a test that it ran
                entry["test"] = None
    return document


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def blocking(findings: list[Detail], threshold: Severity) -> list[Detail]:
    """Return the findings at or above the threshold."""
    return [detail for detail in findings if SEVERITIES.index(detail.severity) <= SEVERITIES.index(threshold)]


def identity(finding: Detail) -> str:
    """Name a finding so that a repeat can be told. Lines move, so they are left out."""
    return f"{finding.file}: {' '.join(finding.message.casefold().split())}"


def _identities(findings: list[Detail]) -> list[str]:
    return sorted(set(map(identity, findings)))


def for_the_author(findings: list[Detail]) -> str:
    """Ask the agent to mend these findings."""
    return (
        "An independent reviewer read the change, and found the problems below. Mend each. If one is mistaken, "
        "make that evident in the code or a test: the next reviewer sees only what was asked, and the code.\n\n"
        + clip("\n".join(f"- {detail}" for detail in findings), 12_000)
    )


def write_result(
    folder: Path, review_id: str, findings: list[Detail], threshold: Severity, passed: bool | None = None
) -> None:
    """Write review_result.json. Unless `passed` says otherwise, the findings' severities decide."""
    result = {
        "review_id": review_id,
        "timestamp": now(),
        "issues": {severity: sum(detail.severity == severity for detail in findings) for severity in SEVERITIES},
        "details": findings,
        "pass_threshold": threshold,
        "passed": not blocking(findings, threshold) if passed is None else passed,
    }
    with open_with_folder(folder / "review_result.json", "wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(result)))
