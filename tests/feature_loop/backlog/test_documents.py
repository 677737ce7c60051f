from collections.abc import Callable

import pytest

from feature_loop.backlog.documents import is_blank

TEMPLATE = """\
# FEAT-XXX: [Feature Name]

Design of [Feature Name], on `feature/FEAT-XXX`.

- Create the models
- [Risk]

*Created: {date}*
"""
COPY = TEMPLATE.replace("FEAT-XXX", "FEAT-004-pay").replace("[Feature Name]", "Pay").replace("{date}", "2026-03-01")


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# A\n\n## B\n<!-- fill in -->\n---", "# A\n_[Write]_", TEMPLATE])
def test_blank(text: str) -> None:
    assert is_blank(text)


@pytest.mark.parametrize(
    "text",
    [
        "One line.",
        "# Design\n```sql\nCREATE TABLE a ();\n```",
        "# FEAT-004: Design\n\nCaching is TBD.\n\n_[Diagram]_\n\n*Created: {date}*",
        "# FEAT-XXX: Design\n\nOne table.\nOne route.\nOne page.\nNo cache.\n\n*Created: {date}*",
    ],
)
def test_written(text: str) -> None:
    assert not is_blank(text, TEMPLATE)


def test_a_copy_of_the_repositorys_template(saved: Callable[[str], str]) -> None:
    assert is_blank(saved(COPY), TEMPLATE)
    assert not is_blank(COPY.replace("the models", "a ledger"), TEMPLATE)
