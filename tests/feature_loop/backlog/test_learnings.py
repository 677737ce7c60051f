from collections.abc import Callable

from feature_loop.backlog.learnings import add_learnings, extract_learnings


def test_extracts_the_bullets_under_learnings() -> None:
    text = "## Done\n- a\n## Learnings\n- None.\n- _[Lesson]_\n- Run `make`\n  first\n  - why\n- None of it is cached"
    assert extract_learnings(text + "\n## Next\n- b") == ["Run `make` first", "None of it is cached"]


def test_learnings_are_few_and_short() -> None:
    learnings = extract_learnings("## Learnings\n" + "".join(f"- {n}{'x' * 400}\n" for n in range(9)))
    assert [len(learning) for learning in learnings] == [300] * 5


def test_adding_is_idempotent(saved: Callable[[str], str]) -> None:
    expected = saved("- Use uv\n\n- Seed first <!-- ralph: A-1 -->\n")
    assert add_learnings(saved("- Use uv\n"), "A-1", ["use uv.", "Seed first"]) == expected
    assert add_learnings(expected, "A-1", ["use uv.", "Seed first"]) == expected


def test_only_ralphs_own_entries_are_capped() -> None:
    text = add_learnings(None, "A-0", ["Lesson 0"]) + "- By Ann\n"
    for number in range(1, 70):
        text = add_learnings(text, f"A-{number}", [f"Lesson {number}"])
    bullets = [line.partition(" <!--")[0] for line in text.splitlines() if line.startswith("- ")]
    assert bullets == ["- By Ann", *(f"- Lesson {number}" for number in range(10, 70))]
