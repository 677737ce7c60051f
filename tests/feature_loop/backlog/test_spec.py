import datetime
from collections.abc import Callable

import pytest

from feature_loop.backlog.features import read_requirements
from feature_loop.backlog.ids import ID
from feature_loop.backlog.spec import Spec, TechnicalDecision, agent_choice, needs_no_tests, parse_spec, record_answer
from feature_loop.errors import UsageError

TODAY = datetime.date(2026, 3, 1)
SPEC = """\
---
depth: Light
---
# FEAT-002: Pay

## Summary
Take **card** payments.

## Technical Decisions

| # | Área | Pregunta | Decisión | Notas |
|---|---|---|---|---|
| 1 | API | Which provider? | Stripe | TBD fees |
| 2 | Data | Which currency? | _TBD_ | - |

## Edge Cases

| Scenario | Decision |
|---|---|
| Offline | TBD |
"""
TEMPLATE = "# FEAT-XXX: [Feature Name]\n\n## Summary\n_[One paragraph]_\n\n## Scope\n- [In]\n- [Out]\n\n{date}\n"


def test_reads_a_spec(saved: Callable[[str], str]) -> None:
    decisions = (
        TechnicalDecision("Which provider?", "Stripe", "TBD fees", True),
        TechnicalDecision("Which currency?", "TBD", "", False),
    )
    spec = parse_spec(saved(SPEC))
    assert spec == Spec(decisions, "light", "Take card payments.")
    assert spec.undecided == decisions[1:]


@pytest.mark.parametrize("answer", ["", "-", "?", "tbd", "**TBD** (ask Ann)", "_[Choice]_", "{answer}", "~~A~~ TBD"])
def test_undecided(answer: str) -> None:
    assert len(parse_spec(SPEC.replace("Stripe", answer)).undecided) == 2


@pytest.mark.parametrize("answer", ["None", "No", "N/A", "`[]`", "`[a, b]`", "[RFC](x.md)", "Todo list in Redis", "0"])
def test_decided(answer: str) -> None:
    assert len(parse_spec(SPEC.replace("Stripe", answer)).undecided) == 1


def test_a_decision_column_beside_a_choice_is_the_question() -> None:
    text = "## 3. Technical decisions\n|Decision|Choice|Rationale|\n|-|-|-|\n|Store|TBD|Ask|"
    assert parse_spec(text).decisions == (TechnicalDecision("Store", "TBD", "Ask", False),)


def test_a_spec_of_one_paragraph() -> None:
    assert parse_spec("# Pay\n\n**Status**: Draft\n\nTake\ncards.") == Spec(None, None, "Take cards.")


def test_a_template_has_no_summary_until_one_is_written() -> None:
    assert parse_spec(TEMPLATE).summary == ""
    assert parse_spec(TEMPLATE.replace("_[One paragraph]_", "Take cards.")).summary == "Take cards."


@pytest.mark.parametrize(("line", "cause"), [("depth: deep", "depth: deep"), ("depth: [light", "not valid YAML")])
def test_bad_depth(line: str, cause: str) -> None:
    with pytest.raises(UsageError, match=cause):
        parse_spec(SPEC.replace("depth: Light", line))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("### Requires (it needs)\n- [x] FEAT-001 - a\n- ADR-2\n### Blocks\n- FEAT-003", ("FEAT-001", "ADR-2")),
        ("**Requires:** FEAT-001, FEAT-002\n**Blocks:** FEAT-003", ("FEAT-001", "FEAT-002")),
        ("- Requires:\n  - [FEAT-001](../FEAT-001-a/)\n- Unlike FEAT-003", ("FEAT-001",)),
        ("## Requires\n|ID|Why|\n|-|-|\n|FEAT-001|users|", ("FEAT-001",)),
        ("## Requires\nNone (FEAT-002 needs this)\n<!-- FEAT-004 -->\n- FEAT-XXX\n- ~~FEAT-005~~", ()),
        ("## Requirements\n- FEAT-001\n\nRequires a login: compare FEAT-002", ()),
    ],
)
def test_required_ids(text: str, ids: tuple[str, ...]) -> None:
    assert tuple(filter(ID.fullmatch, read_requirements(text))) == ids


def test_answers_gather_in_one_section(saved: Callable[[str], str]) -> None:
    first = "Text\n\n## Answers\n\n> **Question:** A?\n>\n> **Answer (2026-03-01):** Yes\n"
    second = "\n> **Question:** B?\n>\n> **Answer (2026-03-01):** No\n> ## Requires\n"
    assert record_answer(saved("Text\n"), "A?", "Yes", TODAY) == saved(first)
    assert record_answer(saved(first + "\n## End\n"), "B?", "No\n## Requires", TODAY) == saved(
        first + second + "\n## End\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "---\ntests: none\n---\n# A\n",
        "\ufeff---\r\nTests: 'No' # docs\r\n---\r\n# A",
        "Reword the manual. No tests are needed.",
        "This change needs\nno tests, since it is only prose.",
        "- **Needs no tests**",
        "It is a rename, so it doesn't need any new tests.",
        "This is only documentation and needs no tests.",
        "Tests are not required for this feature.",
    ],
)
def test_a_spec_can_waive_tests(text: str) -> None:
    assert needs_no_tests(text)


@pytest.mark.parametrize(
    "text",
    [
        "---\ntests: unit\n---\n# A\n",
        "The parser needs no tests.",
        "No tests are needed for the parser.",
        "If it is only prose, no tests are needed.",
        "It needs no tests, but the command does.",
        "It is false that no tests are needed.",
        "No tests are required to change.",
        "~~No tests are needed.~~",
        "<!-- No tests are needed. -->",
        "> No tests are needed.",
        "```\ntests: none\n```",
    ],
)
def test_other_talk_of_tests_waives_none(text: str) -> None:
    assert not needs_no_tests(text)


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("\ufeff---\r\nAgent: 'codex'  # cheap\r\nmodel: opus[1m]\r\n---\r\n", ("codex", "opus[1m]")),
        ("---\nmodel: the user's account\nagent: [sales, support]\n---\n", (None, None)),
        ("---\nmodel:\n  agent: codex\nbad: [\n---\nmodel: opus\n", (None, None)),
    ],
)
def test_only_one_word_in_the_front_matter_chooses_an_agent_or_a_model(text, choice):
    assert agent_choice(text) == choice
