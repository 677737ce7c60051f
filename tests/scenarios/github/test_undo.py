"""On GitHub an undo goes through a pull request, and a redo gets a new one."""

import pytest

from tests.scenarios.test_undo import A, waits

pytestmark = pytest.mark.github


@pytest.mark.long
def test_a_feature_is_redone_then_merged_by_hand_then_undone_and_lands_again(shop, hub):
    shop.configure(forge="github", merge={"poll_seconds": 0.3, "grace_seconds": 0})
    shop.add(A)
    hub.publish()
    shop.ralph("orchestrator", "--no-wait", code=2)
    assert "Closed " in shop.ralph("redo", A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    hub.merge_by_hand(2, "squash")
    shop.ralph("orchestrator", "--no-wait")
    shop.lose_state()
    landed = hub.tip()

    assert "/pull/3" in shop.ralph("undo", A, code=2)
    assert hub.tip() == landed
    hub.push_commit("main", {"other.txt": "other"})
    assert "/pull/3" in shop.ralph("undo", A, code=2)
    hub.merge_by_hand(3)

    shop.ralph("orchestrator", "--auto-merge", code=2)
    assert waits(shop) == ["redo"] and f"{A}.txt" not in hub.bare.git("ls-tree", "main")
    shop.ralph("redo", A)
    shop.ralph("orchestrator", "--auto-merge")
    assert waits(shop) == ["complete"] and f"{A}.txt" in hub.bare.git("ls-tree", "main")
    assert [pull.state.lower() for pull in hub.pulls] == ["closed", "merged", "merged", "merged"]
