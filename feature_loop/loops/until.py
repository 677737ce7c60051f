"""`--until`: a small language that is parsed here, and never passed to `eval`."""

import difflib
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

from feature_loop.checks.review import SEVERITIES
from feature_loop.errors import UsageError
from feature_loop.text import one_line

NAMES = ("coverage", *(f"review.issues.{severity}" for severity in (*SEVERITIES, "total")))
_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_COMPARISON = re.compile(r"([a-z_.]+) ?(==|!=|<=|>=|<|>) ?([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(%?)")
_GATES = re.compile(r"gates(?: pass)?|(?:all )?tests pass")
_LONGEST = 2000

Measure = Callable[[str], float | None]  # None: it could not be measured


@dataclass(frozen=True)
class Comparison:
    """One term of a condition, such as `coverage >= 80`."""

    name: str
    sign: str
    number: float

    def shortfall(self, measure: Measure) -> str | None:
        value = measure(self.name)
        if value is not None and _OPERATORS[self.sign](value, self.number):
            return None
        actual = "unknown" if value is None else f"{value:g}"
        return f"{self.name} must be {self.sign} {self.number:g}, and is {actual}"


@dataclass(frozen=True)
class Until:
    """A parsed condition."""

    alternatives: tuple[tuple[Comparison, ...], ...]  # `&&` binds tighter than `||`

    @property
    def names(self) -> set[str]:
        return {comparison.name for alternative in self.alternatives for comparison in alternative}

    def shortfall(self, measure: Measure) -> str | None:
        """Say how the condition fails, if it does. It measures no more than it must, since a review costs a call."""
        unmet = []
        for alternative in self.alternatives:
            for comparison in alternative:
                if shortfall := comparison.shortfall(measure):
                    unmet.append(shortfall)
                    break
            else:
                return None
        return "; or else ".join(unmet)


def parse_until(text: str) -> Until:
    """Parse a condition, or raise UsageError."""
    if len(text) > _LONGEST:
        raise UsageError(f"--until is over the limit of {_LONGEST} characters. Use --until-command for a long check.")
    words = " ".join(text.lower().split())
    alternatives = []
    for part in words.split("||"):
        alternatives.append(tuple(_term(term.strip()) for term in part.split("&&")))
    return Until(tuple(alternatives))


def _term(text: str) -> Comparison:
    if not text:
        raise UsageError("--until needs a condition on each side of && and ||, such as `gates && coverage >= 80%`.")
    if _GATES.fullmatch(text):
        return Comparison("gates", "==", 1)
    match = _COMPARISON.fullmatch(text)
    if not match:
        raise UsageError(
            f"--until cannot read `{one_line(text, 80)}`. Write `gates`, or comparisons such as `coverage >= 80%` and "
            "`review.issues.high == 0`, joined by && and ||, with no brackets. For anything else, use --until-command."
        )
    name, sign, number, percent = match.groups()
    if name not in NAMES:
        close = difflib.get_close_matches(name, NAMES, n=1)
        raise UsageError(
            f"--until knows no `{name}`. "
            + (f"Did you mean `{close[0]}`?" if close else f"It knows: {', '.join(NAMES)}.")
        )
    if name == "coverage" and (float(number) > 100 or (0 < float(number) < 1 and not percent)):
        raise UsageError(f"--until takes coverage as a percentage, such as 80%; `{number}` is not one.")
    if percent and name != "coverage":
        raise UsageError(f"--until: {name} is a count, so it takes no %.")
    return Comparison(name, sign, float(number))


def coverage_percent(report: str) -> float | None:
    """Read the percentage of lines covered from a Cobertura or an LCOV report."""
    if rate := re.search(r"""<coverage\b[^<>]*\bline-rate=["']([0-9]+(?:\.[0-9]+)?)["']""", report):
        return round(float(rate[1]) * 100, 4)
    found, hit = _lcov_total(report, "LF"), _lcov_total(report, "LH")
    if not found:  # the totals are optional
        hits = re.findall(r"^DA:[0-9]+,([0-9]+)", report, re.MULTILINE)
        found, hit = len(hits), len([count for count in hits if count.strip("0")])
    return round(100 * hit / found, 4) if found else None


def _lcov_total(report: str, key: str) -> int:
    return sum(int(number) for number in re.findall(rf"^{key}:([0-9]{{1,9}})", report, re.MULTILINE))
