"""Conflicts between pull requests."""

import pytest

from tests.scenarios.test_conflicts import A, B, C, calls, together

pytestmark = pytest.mark.github


@pytest.mark.long
def test_a_changelog_costs_no_call_and_no_review_and_a_real_conflict_costs_one_call(team, hub):
    team.commit({"CHANGELOG.md": "- old\n"})
    entry = 'echo "- $RALPH_FEATURE" >>CHANGELOG.md'
    line = f"{entry}; echo $RALPH_FEATURE >>app.txt"
    together(team, {A: line, B: entry, C: line})
    hub.publish()
    team.ralph("orchestrator", "--no-wait", code=2)
    for pull in hub.pulls:
        hub.review(pull.number, "APPROVED")

    team.ralph("orchestrator", "--no-wait", code=2)  # the resolution is a commit that no reviewer has seen
    assert (calls(team, "resolve"), team.stored(B)["status"]) == (1, "complete")
    team.run()

    assert sorted(hub.show(hub.tip(), "CHANGELOG.md").split()[3::2]) == [A, B, C]
    assert sorted(hub.show(hub.tip(), "app.txt").split()[3:]) == [A, C]
    assert calls(team, "resolve") == 1
