"""Stacks on GitHub: each PR shows its own change, and moves to the base once its parents have landed."""

import pytest

from tests.scenarios.test_stacks import WAITING, A, B, C, D, building, diamond, night

pytestmark = pytest.mark.github
POLLING = {"poll_seconds": 0.3, "grace_seconds": 0}


def pull_of(hub, name):
    return hub.pull_for(f"feature/{name}")


def shown(hub, name):
    return [path for path in hub.files(pull_of(hub, name)) if not path.startswith(f"docs/features/{name}/")]


@pytest.mark.parametrize(("method", "github_deletes"), [("merge", True), ("squash", False)])
@pytest.mark.long
def test_a_diamond_of_pulls_keeps_its_reviews_and_is_never_pushed_over(shop, hub, method, github_deletes):
    diamond(shop, forge="github", merge={**POLLING, "method": method})
    hub.publish()
    hub.delete_branch_on_merge = github_deletes
    start = hub.tip()
    night(shop)
    assert [pull_of(hub, name).base for name in (A, B, C)] == ["main", f"feature/{A}", f"feature/{A}"]
    for name in (D, C, B):
        hub.review(pull_of(hub, name).number, "APPROVED")
    shop.ralph("reject", A, "-m", "More")

    night(shop)

    assert [shown(hub, name) for name in (B, C, D)] == [[f"{name}.txt"] for name in (B, C, D)]
    assert hub.show(pull_of(hub, D).head, f"{A}.txt").count("built") == 2
    assert [pull.state for pull in hub.pulls] == ["OPEN"] * 4
    at_merge = {}
    for name in (B, C, D):
        hub.before(f"PUT .*/{pull_of(hub, name).number}/merge", lambda n=name: at_merge.update({n: shown(hub, n)}))
    hub.review(pull_of(hub, A).number, "APPROVED")

    shop.ralph("orchestrator")

    assert [(pull.state, pull.base) for pull in hub.pulls] == [("MERGED", "main")] * 4
    assert at_merge == {name: [f"{name}.txt"] for name in (B, C, D)}
    assert [building(shop, name) for name in (B, C, D)] == [["implement"]] * 3
    moves = [(old, new) for _, old, new in hub.pushes if old.strip("0") and new.strip("0")]
    assert all(hub.bare.contains(new, old) for old, new in moves if hub.show(new, "app.txt"))
    assert list(hub.bare.branches()) == ["main"]
    subjects = hub.bare.git("log", "--format=%s", f"{start}..main").splitlines()
    assert subjects.count("Build it") == (5 if method == "merge" else 0)


@pytest.mark.long
def test_a_pull_merged_into_its_parents_branch_has_not_landed(shop, hub):
    shop.configure(stack=True, forge="github", merge=POLLING)
    shop.add(A)
    shop.add(B, needs=A)
    hub.publish()
    night(shop)
    parent = hub.tip(f"feature/{A}")
    merged = hub.merge_by_hand(pull_of(hub, B).number)
    hub.bare.move(f"feature/{A}", parent, merged)
    shop.ralph("approve", A)

    output = shop.ralph("orchestrator", code=1)

    assert f"merged into feature/{A} and not into main" in " ".join(output.split())
    assert (shop.stored(A)["status"], shop.stored(B)["status"]) == ("complete", "paused")
    shop.ralph("resume", B)
    night(shop, code=WAITING)
    assert (pull_of(hub, B).state, pull_of(hub, B).base, shown(hub, B)) == ("OPEN", "main", [f"{B}.txt"])
    assert building(shop, B) == ["implement"]


@pytest.mark.long
def test_a_conflict_with_what_a_squashed_parent_became_is_resolved_without_pushing_over(shop, hub):
    shop.configure(stack=True, forge="github", merge=POLLING)
    shop.add(A)
    shop.add(B, needs=A)
    shop.script(B, implement="echo left >> app.txt; honest")
    hub.publish()
    night(shop)
    pushed = pull_of(hub, B).head
    hub.push_commit(f"feature/{A}", {"app.txt": "one\ntwo\nthree\nroot\n"})
    landing = hub.merge_by_hand(pull_of(hub, A).number, "squash")
    shop.lose_state()

    shop.ralph("orchestrator", "--auto-merge")

    assert [(pull.state, pull.base) for pull in hub.pulls] == [("MERGED", "main")] * 2
    assert hub.bare.contains(pull_of(hub, B).head, pushed)
    assert building(shop, B) == ["implement", "resolve"]
    assert sorted(hub.show(hub.tip(), "app.txt").split()[3:]) == ["left", "root"]
    assert "Build it" not in hub.bare.git("log", "--format=%s", f"{landing}..main").splitlines()
