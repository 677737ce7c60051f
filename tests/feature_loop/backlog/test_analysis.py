from collections.abc import Callable, Iterable

import pytest

from feature_loop.backlog.analysis import STEP_NAMES, STEPS, Analysis, Depth, parse_analysis

FRONT = "---\ndepth: light\nconfidence: high  # or low\nrisky_assumptions: []\nred_flags: []\n---\n"


def steps(numbers: Iterable[int] = STEPS["light"]) -> str:
    return "".join(f"## {number}. {STEP_NAMES[number]}\n\nThought {number}.\n\n" for number in numbers)


def read(text: str, required: Depth | None = None) -> Analysis:
    analysis = parse_analysis(text, required)
    assert analysis
    return analysis


def test_a_sound_analysis(saved: Callable[[str], str]) -> None:
    assert read(saved(FRONT + "# 01-auth: analysis\n" + steps())) == Analysis("light", "high", (), ())


def test_causes_to_pause() -> None:
    front = "---\nconfidence: Low\nrisky_assumptions:\n- Keys: rotated\n- none\nred_flags: No backup exists\n---\n"
    assert read(front + steps()).concerns == (
        "The analysis has low confidence.",
        "Risky assumption: Keys: rotated",
        "Red flag: No backup exists",
    )


@pytest.mark.parametrize(
    ("text", "gap"),
    [
        (FRONT + steps([1, 2, 11]) + "### 5. An option\nText", "Step 5 is missing"),
        (FRONT + steps().replace("Thought 5.", "### Failures\n_[What fails]_"), "Step 5 is empty"),
        (FRONT.replace("high", "sure") + steps(), "confidence cannot be read"),
        (FRONT.replace("light", "deep") + steps(), "`depth`"),
        (FRONT.replace("flags: []", "flags: [a") + steps() + "Confidence: high", "not valid YAML"),
        (f"```yaml\n{FRONT}```\n{steps()}Confidence: high", "must open the file"),
    ],
)
def test_gaps(text: str, gap: str) -> None:
    (only,) = read(text).gaps
    assert gap in only


def test_the_specs_depth_beats_the_agents() -> None:
    analysis = read(FRONT + steps(), "medium")
    assert (analysis.depth, [gap[:6] for gap in analysis.gaps]) == ("medium", ["Step 3", "Step 9"])


def test_skip_needs_only_front_matter() -> None:
    assert read("---\ndepth: skip\n---\n") == Analysis("skip", None, (), ())


@pytest.mark.parametrize("depth", ["full", "medium", "light"])
def test_depth_is_inferred_from_the_steps(depth: Depth) -> None:
    assert read(steps(STEPS[depth])).depth == depth


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        ("### Confidence Level\n**Medium-High** - low risk", "medium"),
        ("**Confidence:** LOW", "low"),
        ("No low confidence assumptions.\n\nConfidence: high", "high"),
        ("We go on with high confidence.", "high"),
        ("Confidence: high\n<!-- If confidence level = Low, pause -->", "high"),
        ("Confidence: High/Medium/Low", None),
    ],
)
def test_confidence_is_read_from_step_11(text: str, confidence: str | None) -> None:
    assert read(steps() + text).confidence == confidence


@pytest.mark.parametrize("text", ["", FRONT + "## 1. Problem\n", "# FEAT-XXX: Analysis\n## 1. Problem\n_[One line]_"])
def test_a_blank_analysis_is_missing(text: str) -> None:
    assert parse_analysis(text, None) is None
