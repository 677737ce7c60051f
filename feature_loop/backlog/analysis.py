"""Reads analysis.md: whether it has the steps that its depth requires, and whether it gives cause to pause."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from feature_loop.backlog import markdown
from feature_loop.backlog.documents import is_placeholder, is_unfilled
from feature_loop.backlog.inline import fold, says_nothing
from feature_loop.backlog.markdown import Document, Heading, read_front_matter

Depth = Literal["full", "medium", "light", "skip"]
Confidence = Literal["high", "medium", "low"]

STEP_NAMES: dict[int, str] = {
    1: "Problem and constraints",
    2: "Implicit assumptions",
    3: "Design space",
    4: "Trade-offs",
    5: "Failure first",
    6: "Boundaries and invariants",
    7: "Observability and control",
    8: "Reversibility",
    9: "Adversarial review",
    10: "What to delegate to the agent",
    11: "Decision summary",
}
STEPS: dict[Depth, tuple[int, ...]] = {
    "full": tuple(STEP_NAMES),
    "medium": (1, 2, 3, 5, 9, 11),
    "light": (1, 2, 5, 11),
    "skip": (),
}

_LISTS = {"risky_assumptions": "Risky assumption", "red_flags": "Red flag"}
_LEVELS: dict[Confidence, str] = {
    "low": "low|baja|bajo",
    "medium": "medium|moderate|media|medio",
    "high": "high|alta|alto",
}
_LEVEL = rf"(?:{'|'.join(_LEVELS.values())})\b"
_RATING = rf"(?:very )?{_LEVEL}(?:(?:[-/\u2013]| to | [/|] ){_LEVEL}){{0,2}}"
_STATED = re.compile(rf"\b(?:confidence|confianza)(?: level)?(?: is)?\W+({_RATING})")
_IN_PASSING = re.compile(rf"\b({_RATING}) confidence")
_SHORTCODE = re.compile(r"^:[\w+-]+:")  # of an emoji
_STEP = re.compile(r"(?:step |paso )?(\d{1,2})\b(?! \d)")


@dataclass(frozen=True)
class Analysis:
    """What analysis.md concludes, and what it still lacks."""

    depth: Depth
    confidence: Confidence | None
    concerns: tuple[str, ...]  # causes to pause
    gaps: tuple[str, ...]  # what is missing, addressed to the agent


def parse_analysis(text: str, required_depth: Depth | None) -> Analysis | None:
    """Read analysis.md. Return None if it is empty or still a blank template."""
    document = markdown.parse(text)
    gaps = []
    try:
        fields = read_front_matter(text)
    except ValueError as error:
        fields = {}
        gaps.append(f"The front matter is not valid YAML ({error}). Put quotes around entries with punctuation.")
    declared = read_depth(fields.get("depth"))
    if is_unfilled(document) and declared != "skip":
        return None
    if "depth" in fields and not declared and not required_depth:
        gaps.append(f"`depth` in the front matter must be one of {', '.join(STEPS)}.")
    if not gaps and not fields.keys() & _LISTS and re.search(rf"(?m)^(?:{'|'.join(_LISTS)}):", text):
        gaps.append("The front matter must open the file, between two `---` lines and outside any code fence.")

    steps = _steps(document)
    depth = required_depth or declared or _inferred_depth(steps)
    gaps += _missing_steps(document, steps, depth)
    summary = document.body_of(steps[11]) if 11 in steps else ""
    confidence = _rating(str(fields["confidence"]).lower()) if "confidence" in fields else _confidence_in(summary)
    if confidence is None and (depth != "skip" or fields.get("confidence")):
        gaps.append("The confidence cannot be read. Set `confidence` in the front matter to high, medium or low.")

    concerns = ["The analysis has low confidence."] if confidence == "low" else []
    for key, label in _LISTS.items():
        concerns += [f"{label}: {entry}" for entry in _entries(fields.get(key, ""))]
    return Analysis(depth, confidence, tuple(concerns), tuple(gaps))


def read_depth(value: object) -> Depth | None:
    """Return the depth that a front matter value names, if any."""
    if not isinstance(value, str):
        return None
    return next((depth for depth in STEPS if depth == fold(value)), None)


def _steps(document: Document) -> dict[int, Heading]:
    numbered = []
    for heading in document.headings:
        match = _STEP.match(fold(_SHORTCODE.sub("", heading.title)))
        if match and int(match[1]) in STEP_NAMES:
            numbered.append((int(match[1]), heading))
    # Other numbered headings, such as a title "01-auth" or the approaches of step 3, are not steps.
    levels = {heading.level for _, heading in numbered}
    level = 2 if 2 in levels else min(levels, default=0)
    return {number: heading for number, heading in numbered if heading.level == level}


def _inferred_depth(present: Collection[int]) -> Depth:
    """Return the deepest depth whose steps are all present, or else the lightest that has all those present."""
    if not present:
        return "full"
    satisfied = [depth for depth, steps in STEPS.items() if steps and set(steps) <= set(present)]
    covering = [depth for depth, steps in STEPS.items() if set(present) <= set(steps)]
    return satisfied[0] if satisfied else covering[-1]


def _missing_steps(document: Document, steps: dict[int, Heading], depth: Depth) -> Iterator[str]:
    for number in STEPS[depth]:
        title = f"## {number}. {STEP_NAMES[number]}"
        if number not in steps:
            yield f"Step {number} is missing: depth {depth} needs a `{title}` section."
        elif _is_empty(document.body_of(steps[number])):
            yield f"Step {number} is empty: write the `{title}` section."


def _is_empty(body: str) -> bool:
    return fold(body) in ("", "tbd", "todo") or is_placeholder(body) or is_unfilled(markdown.parse(body))


def _confidence_in(summary: str) -> Confidence | None:
    """Return the lowest confidence that the summary states.

    A mention in passing, such as "with high confidence", counts only if none is stated.
    """
    words = re.sub(r"(?s)<!--.{0,500}?-->|[*_`]", "", summary).lower()
    ratings = {_rating(rating) for rating in _STATED.findall(words) or _IN_PASSING.findall(words)}
    return next((level for level in _LEVELS if level in ratings), None)


def _rating(words: str) -> Confidence | None:
    """Read the rating that the words open with. A range, such as "medium-high", counts as its lower end."""
    rating = re.match(_RATING, words)
    if not rating:
        return None
    levels = [level for level, names in _LEVELS.items() if re.search(names, rating[0])]
    if len(levels) == len(_LEVELS):  # the choices that a template offers
        return None
    return levels[0]


def _entries(value: object) -> Iterator[str]:
    """Yield the entries of a front matter list, each on one line."""
    for entry in value if isinstance(value, list) else [value]:
        if isinstance(entry, dict):
            entry = "; ".join(f"{key}: {detail}" for key, detail in entry.items())
        if not says_nothing(str(entry)):
            yield " ".join(str(entry).split())
