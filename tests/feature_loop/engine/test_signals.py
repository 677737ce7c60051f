import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.engine.signals import Signal, closing_question, read_signals, stated_warnings, without_signals

quick = settings(derandomize=True, deadline=None, max_examples=100)

signals = st.sampled_from(Signal)
prose = st.text("abc .,?\n", max_size=40)
markdown = st.lists(
    st.sampled_from(["```", "~~~", "- a", "> b", "    c", "", "Why?", "Text.", "NEEDS_INPUT", "  - d?", "1. ```"])
).map("\n".join)


@pytest.mark.parametrize("signal", Signal)
def test_every_signal_is_read_with_or_without_tags(signal):
    assert signal.value == signal.name
    assert read_signals(f"Done.\n{signal}") == read_signals(f"<phase>{signal}</phase>\nDone.") == {signal}


@pytest.mark.parametrize(
    ("alias", "signal"),
    [
        ("ANALYSIS_PAUSE", Signal.ANALYSIS_NEEDS_REVIEW),
        ("PLAN_NEEDS_INPUT", Signal.NEEDS_INPUT),
        ("<phase>IMPLEMENT_NEEDS_INPUT</phase>", Signal.NEEDS_INPUT),
    ],
)
def test_aliases(alias, signal):
    assert read_signals(alias) == {signal}
    assert without_signals(alias) == ""


@pytest.mark.parametrize(
    "message",
    [
        "  PLAN_COMPLETE \t",
        "Done.\r\nPLAN_COMPLETE\r\n",
        "<phase> PLAN_COMPLETE </phase>",
        "```\ncode\n```\nPLAN_COMPLETE",
        "- one\n- two\nPLAN_COMPLETE",
        "> 5 passed\nPLAN_COMPLETE",
        "```inline``` code\nPLAN_COMPLETE",
        "Done.\n\n`<phase>PLAN_COMPLETE</phase>`",
        "**<phase>PLAN_COMPLETE</phase>**",
        "    ```\n\nPLAN_COMPLETE",
        "PLAN_COMPLETE\n---",
    ],
)
def test_a_line_of_its_own_counts(message):
    assert read_signals(message) == {Signal.PLAN_COMPLETE}


@pytest.mark.parametrize(
    "message",
    [
        "I will say PLAN_COMPLETE later.",
        "Not yet: <phase>PLAN_COMPLETE</phase>",
        "`PLAN_COMPLETE`",
        "- PLAN_COMPLETE",
        "> PLAN_COMPLETE",
        "    PLAN_COMPLETE",
        "\tPLAN_COMPLETE",
        "```text\nPLAN_COMPLETE\n```",
        "~~~\n```\nPLAN_COMPLETE\n~~~",
        "````\n```\nPLAN_COMPLETE\n```\n````",
        "```\nPLAN_COMPLETE",
        "1. Say:\n   ```\n   PLAN_COMPLETE\n   ```",
        "<details>\n```\nPLAN_COMPLETE\n```\n</details>",
        "text\x0cPLAN_COMPLETE",
        "<phase>PLAN_COMPLETE",
        "PLAN_COMPLETED",
        "plan_complete",
    ],
)
def test_a_quoted_or_misspelt_signal_is_text(message):
    assert read_signals(message) == frozenset()
    assert without_signals(message) == message


def test_only_the_signals_that_count_are_removed():
    message = "IMPLEMENT_PROGRESS\n\nDone.\n```\nPLAN_COMPLETE\n```\n\n<phase>NEEDS_INPUT</phase>\n"
    assert read_signals(message) == {Signal.IMPLEMENT_PROGRESS, Signal.NEEDS_INPUT}
    assert without_signals(message) == "Done.\n```\nPLAN_COMPLETE\n```"


@pytest.mark.parametrize(
    "question",
    [
        "Which database should I use?",
        "There are two stores.\nWhich should I use?",
        "**Shall I go on?**",
        "どちらにしますか\uff1f",
        "Shall I go on? (yes/no)",
        "Postgres or SQLite? Let me know which you prefer.",
        "Which one?\n- Postgres\n- SQLite",
        "Which one?\n\n1. Postgres,\n   which needs a server\n\n2. SQLite",
        "Which one? The options are:\n\nA) Postgres\nB) SQLite",
        "Which one?\n\n**Option A:** Postgres\n\n**Option B:** SQLite\n\nPlease let me know.",
        "I have two questions:\n\n1. Which store?\n2. Which port?",
        "I need to know:\n\n1. Which store?\n   - Postgres\n   - SQLite",
    ],
)
def test_a_closing_question_is_found(question):
    assert closing_question(question) == question
    assert closing_question(f"I read the spec.\n\n{question}\n\n<phase>NEEDS_INPUT</phase>\n") == question


@pytest.mark.parametrize(
    "message",
    [
        "",
        "All done.",
        "Why did it fail? The cache was stale.",
        "Was it the cache?\n\nYes, and it is fixed.",
        "Done. Let me know if you need more.",
        "Changed:\n- the parser\n- the tests",
        "It prints:\n```\nContinue?\n```",
        "It prints:\n\n    Continue?",
        "The spec asks:\n> Which store?",
        "The pattern is `colou?`",
        "See https://example.com/?q=1",
    ],
)
def test_other_endings_ask_nothing(message):
    assert closing_question(message) is None


def test_code_before_a_question_is_not_part_of_it():
    assert closing_question("```\ncode\n```\nIs this right?") == "Is this right?"


@quick
@given(prose, signals, prose)
def test_a_signal_counts_amid_any_prose_unless_it_is_quoted(before, signal, after):
    assert read_signals(f"{before}\n{signal}\n{after}") == {signal}
    for quoted in (f"```\n{signal}\n```", f"> {signal}", f"    {signal}", f"Say {signal}"):
        assert not read_signals(f"{before}\n{quoted}\n{after}")


@quick
@given(markdown)
def test_nothing_inside_a_fence_counts(text):
    assert not read_signals(f"`````\n{text}\n`````")


@quick
@given(markdown | st.text())
def test_a_question_is_always_the_end_of_the_message(message):
    question = closing_question(message)
    assert question is None or without_signals(message).split()[-len(question.split()) :] == question.split()


@pytest.mark.parametrize(
    ("message", "warnings"),
    [
        ("Built, with no warnings: the linter is quiet.", None),
        ("Built. Warnings: none", []),
        ("Built.\n\n**Warnings:** None.\n\n<phase>IMPLEMENT_COMPLETE</phase>", []),
        (
            "## Warnings\n\n1. It is\n   slow.\n2. None of it ran on Windows.",
            ["It is slow.", "None of it ran on Windows."],
        ),
        ("Warning: slow.\r\nWarning: large.", ["slow.", "large."]),
    ],
)
def test_the_warnings_of_a_message(message, warnings):
    assert stated_warnings(message) == warnings
