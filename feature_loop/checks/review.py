"""Reads a reviewer's verdict. The reviewer reports findings; ralph does the counting."""

import re
from pathlib import Path
from typing import Any, get_args

import msgspec

from feature_loop.config import Severity
from feature_loop.engine.signals import last_block
from feature_loop.events import now
from feature_loop.text import clip

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # worst first


class Detail(msgspec.Struct, frozen=True):
    severity: Severity
    message: str
    category: str | None = None
    file: str | None = None
    line: int | None = None
    suggestion: str | None = None

    def __str__(self) -> str:
        place = f" {self.file}{f':{self.line}' if self.line else ''}" if self.file else ""
        return f"({self.severity}){place}: {self.message}" + (
            f" Suggested: {self.suggestion}" if self.suggestion else ""
        )


class Criterion(msgspec.Struct, frozen=True):
    number: int
    met: bool
    evidence: str | None = None


class Review(msgspec.Struct, frozen=True):
    details: list[Detail]
    criteria: list[Criterion] = []

    def findings(self, criteria: list[str]) -> list[Detail]:
        """Worst first. An unmet acceptance criterion is critical, whatever the reviewer made of it."""
        names = dict(enumerate(criteria, 1))
        unmet = [
            Detail("critical", f"Not met: {names.get(c.number, c.number)}", "acceptance", suggestion=c.evidence or None)
            for c in self.criteria
            if not c.met
        ]
        return sorted([*unmet, *self.details], key=lambda detail: SEVERITIES.index(detail.severity))


def read_review(message: str) -> Review:
    return last_block(message, "review", lambda document: msgspec.convert(_tidied(document), Review, strict=False))


def _tidied(document: dict[str, Any]) -> dict[str, Any]:
    """Models write `High`, and lines such as `10-14`. Neither is worth another call."""
    details = document.get("details")
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict):
            detail["severity"] = str(detail.get("severity")).lower()
            detail["line"] = number[0] if (number := re.search("[0-9]{1,9}", str(detail.get("line")))) else None
    return document


def blocking(findings: list[Detail], threshold: Severity) -> list[Detail]:
    return [detail for detail in findings if SEVERITIES.index(detail.severity) <= SEVERITIES.index(threshold)]


def identities(findings: list[Detail]) -> list[str]:
    """For telling whether the same findings have come again. Lines move, so they are left out."""
    return sorted({f"{detail.file}: {' '.join(detail.message.casefold().split())}" for detail in findings})


def for_the_author(findings: list[Detail]) -> str:
    return (
        "An independent reviewer read the change, and found the problems below. Mend each. If one is mistaken, "
        "make that evident in the code or a test: the next reviewer sees only what was asked, and the code.\n\n"
        + clip("\n".join(f"- {detail}" for detail in findings), 12_000)
    )


def write_result(folder: Path, review_id: str, findings: list[Detail], threshold: Severity) -> None:
    result = {
        "review_id": review_id,
        "timestamp": now(),
        "issues": {severity: sum(detail.severity == severity for detail in findings) for severity in SEVERITIES},
        "details": findings,
        "pass_threshold": threshold,
        "passed": not blocking(findings, threshold),
    }
    (folder / "review_result.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)))
