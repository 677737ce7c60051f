import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.questions import Asked, read_questions
from tests.support.shop import DECIDED

A, B = "FEAT-001-auth", "FEAT-002-cart"
QUESTIONS = """printf '1. Which store?\\n   (a) Redis\\n   (b) Postgres\\n   I recommend (b).\\n2. For how long?\\n\\n'
echo INTERVIEW_NEEDS_INPUT"""


@pytest.mark.long
def test_every_question_comes_up_first_and_a_prepared_feature_is_planned_on_its_dependency(shop):
    shop.add(A)
    shop.add(B, spec="# Cart\n\nHold things.\n", needs=A)
    shop.script(B, interview=[QUESTIONS, "honest"], plan=f"test -e {A}.txt; honest")

    output = shop.ralph("prepare", code=3)
    assert f"ralph answer {B}" in output and "1 of 2 features prepared" in output
    assert (shop.steps(A), shop.steps(B)) == ([], ["interview"])

    keyboard, terminal = os.openpty()
    os.write(keyboard, b"z\n\nA week\n")  # a slip, the suggestion, and words of their own
    done = subprocess.run(
        ["ralph", "answer", B], cwd=shop.root, env=shop.env, stdin=terminal, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert "b) Postgres (suggested)" in done.stdout

    assert "1 of 1 feature prepared" in shop.ralph("prepare", "feat-002")
    assert "Which store?\nAnswer: Postgres\n\n2. For how long?\nAnswer: A week" in shop.prompts(B)[1]
    assert shop.landed() == []

    shop.run()
    assert shop.steps(B) == ["interview", "interview", "analysis", "plan", "implement", "wrapup"]


def test_at_a_terminal_it_asks_before_it_sums_up_and_not_again_what_was_put_off(shop):
    risky = "honest; sed -i.bak 's/assumptions: ../assumptions: [Few users]/' $DIR/analysis.md; rm $DIR/*.bak"
    for feature in (A, B):
        shop.add(feature, spec=f"# A thing\n\nDo a thing.\n\n{DECIDED}")
        shop.script(feature, analysis=[risky, "honest"])
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"\nThere are millions\n")

    command = ["ralph", "prepare", "--quiet", "--allow-red-base"]
    done = subprocess.run(command, cwd=shop.root, env=shop.env, stdin=terminal, stdout=terminal, timeout=120)
    os.set_blocking(keyboard, False)
    with os.fdopen(keyboard, "rb") as screen, os.fdopen(terminal):
        asked, _, summed_up = screen.read().decode().partition("features prepared")

    assert (done.returncode, asked.count("Few users")) == (3, 2)
    assert "To carry on" not in asked and f"ralph approve {A}" in summed_up
    assert "There are millions" in shop.prompts(B)[1]


@pytest.mark.parametrize(
    ("message", "options", "suggested"),
    [
        ("Keep them? (a) yes, safer; (b) no. Recommend (b)", ("yes, safer", "no"), 1),
        ("Keep them?\n\n- **A)** Yes (recommended)\n- **B)** No, unlike (a) here", ("Yes", "No, unlike (a) here"), 0),
        ("Keep them?\n1. Yes\n2. No\n\nMy recommendation: 2, as it is cheap.", ("Yes", "No"), 1),
        ("Keep them?\nOption A: Yes\nOption B: No\nI suggest a cautious start.", ("Yes", "No"), None),
    ],
)
def test_options_are_found_however_the_agent_lays_them_out(message, options, suggested):
    (asked,) = read_questions(message)

    assert (asked.text, asked.options, asked.suggested) == ("Keep them?", options, suggested)


def test_a_message_that_is_no_list_of_questions_is_shown_whole():
    message = "I did this:\n1. Read the code\n2. Ran the tests\nWhat is the API key's name?"

    assert read_questions(message) == [Asked(message)]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(["1. ", "2) ", "(a) ", "(b) ", "- ", "Why? ", "\n", "Recommend (c)", ". ", "\x1b[2J"])))
def test_any_message_gives_questions_whose_suggestion_is_an_option(pieces):
    asked = read_questions("".join(pieces))

    assert asked
    assert all(q.suggested is None or q.suggested < len(q.options) for q in asked)
    assert "\x1b" not in "".join(q.text + "".join(q.options) for q in asked)
