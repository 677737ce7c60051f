"""How new features are numbered."""

from datetime import date

import pytest

from feature_loop.backlog.drafts import Draft, add_drafts


@pytest.mark.parametrize(("with_issues", "expected"), [(False, "GH-13-next"), (True, "FEAT-001-next")])
def test_ids_like_those_of_issues_are_a_scheme_unless_issues_are_taken(with_issues, expected):
    index = "| ID | Feature | Status |\n|---|---|---|\n| GH-12 | Old | Pending |\n"

    added = add_drafts(index, [], [Draft("Next", {"spec.md": "# Next\n"})], {}, date(2026, 1, 1), with_issues)

    assert [row.id for row in added.rows] == [expected]
