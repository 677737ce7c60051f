import json

import pytest

A, B, C, D = "001-root", "002-left", "003-right", "004-top"
WAITING = 2


def night(shop, code=WAITING):
    return shop.ralph("orchestrator", "--no-wait", code=code)


def diamond(shop, **keys):
    shop.configure(stack=True, **keys)
    for name, needs in ((A, "-"), (B, A), (C, A), (D, f"{B}, {C}")):
        shop.add(name, needs=needs)


def own_files(shop, name):
    changed = shop.git("diff", "--name-only", f"refs/ralph/feature/{name}/fork", f"feature/{name}").split()
    return [path for path in changed if not path.startswith(f"docs/features/{name}/")]


def building(shop, name):
    return [step for step in shop.steps(name) if step != "wrapup"]


@pytest.mark.parametrize("method", ["merge", "squash"])
@pytest.mark.long
def test_a_diamond_is_built_in_a_night_survives_a_rejection_and_lands_parents_first(shop, method):
    diamond(shop, merge={"method": method}, review={"enabled": True})
    shop.script(A, implement=["echo unwanted > draft.txt; honest", "git rm -q draft.txt; honest"])
    shop.script(A, fix="git rm -q draft.txt; honest")
    shop.script(D, implement=f"cat {A}.txt {B}.txt {C}.txt; honest")
    start = shop.git("rev-parse", "main")

    assert "cannot start" not in night(shop)
    assert [own_files(shop, name) for name in (B, C, D)] == [[f"{name}.txt"] for name in (B, C, D)]
    assert f"after {A}, {B}, {C}." in " ".join(shop.ralph("show", D).split())
    shop.ralph("approve", D)
    shop.ralph("approve", B)
    shop.ralph("reject", A, "-m", "No draft")
    night(shop)

    assert shop.landed() == []
    assert shop.status(D)["reason"] == f"It is approved, and lands after {B}, {C}."
    assert "draft.txt" not in shop.git("ls-tree", "--name-only", f"feature/{D}")
    assert own_files(shop, D) == [f"{D}.txt"]

    shop.ralph("approve", C)
    shop.ralph("approve", A)
    night(shop, code=0)

    assert shop.landed() == [A, B, C, D] or shop.landed() == [A, C, B, D]
    assert [building(shop, name) for name in (B, C, D)] == [["implement", "review"]] * 3
    subjects = shop.git("log", "--format=%s", f"{start}..main").splitlines()
    assert subjects.count("Build it") == (5 if method == "merge" else 0)
    assert len(subjects) == subjects.count("Build it") + 2 * 4
    assert not (shop.root / "draft.txt").exists()
    assert shop.git("for-each-ref", "refs/ralph", "refs/heads/feature") == ""


@pytest.mark.long
def test_a_parents_change_costs_a_call_only_for_a_conflict_and_a_lost_state_file_loses_nothing(shop):
    shop.configure(stack=True)
    shop.add(A)
    shop.add(B, needs=A)
    shop.script(A, implement=["echo root >> app.txt; honest", "echo mended >> app.txt; honest"])
    shop.script(A, fix="echo mended >> app.txt; honest")
    shop.script(B, implement="echo left >> app.txt; honest")
    shop.ralph("feature", A, "--no-wait", code=WAITING)
    assert f"on the unlanded work of {A}" in shop.ralph("orchestrator", "--dry-run")
    shop.ralph("feature", B, "--no-wait", code=WAITING)

    shop.ralph("reject", A, "-m", "Mend it")
    assert shop.status(B)["reason"] == f"It builds on {A}, which has yet to be built and tested."
    assert f"Resolved the conflict with {A} in app.txt" in night(shop)
    shop.lose_state()
    spec = f"docs/features/{B}/spec.md"
    shop.commit({spec: (shop.root / spec).read_text() + "\n"})
    shop.run()

    assert shop.landed() == [A, B]
    assert building(shop, B) == ["implement", "resolve"]
    assert sorted((shop.root / "app.txt").read_text().split()[3:]) == ["left", "mended", "root"]
    assert shop.git("log", "--format=%s", "main").splitlines().count("Build it") == 3


@pytest.mark.long
def test_parents_that_conflict_hold_their_dependant_until_they_land(shop):
    shop.configure(stack=True)
    for name in (B, C):
        shop.add(name)
        shop.script(name, implement=f"echo {name} >> app.txt; honest")
    shop.add(D, needs=f"{B}, {C}")

    night(shop)

    held = json.loads(shop.ralph("status", "--json"))["features"][D]
    assert held["waiting_for"] == "dependency" and f"{C} conflicts with {B} in app.txt" in held["reason"]
    assert shop.steps(D) == []
    shop.run()
    assert shop.landed()[-1] == D and building(shop, D) == ["implement"]


def test_nothing_of_a_parents_earlier_attempt_rides_in_with_its_dependant(shop):
    shop.configure(stack=True)
    shop.add(A)
    shop.add(B, needs=A)
    shop.script(A, implement=["echo unwanted > draft.txt; honest", "honest"])
    night(shop)
    shop.ralph("approve", B)
    shop.ralph("redo", A)
    assert shop.status(B)["waiting_for"] == "dependency"
    night(shop)
    shop.ralph("approve", A)

    night(shop, code=0)

    assert (shop.landed(), building(shop, B)) == ([A, B], ["implement"])
    assert shop.git("log", "--full-history", "--format=%h", "main", "--", "draft.txt") == ""
    assert shop.git("log", "--format=%s", "main").splitlines().count("Build it") == 2


def test_parents_that_fail_together_hold_their_dependant_and_the_base_is_not_blamed(shop):
    shop.configure(stack=True, gates={"test": f"! test -e {B}.txt -a -e {C}.txt"})
    shop.add(B)
    shop.add(C)
    shop.add(D, needs=f"{B}, {C}")

    output = night(shop)

    assert f"What it is built on, {B}, {C}, fails the gates" in shop.status(D)["reason"]
    assert "main itself" not in output and shop.steps(D) == ["implement"]


def test_a_dependant_that_auto_merge_left_waiting_does_not_land_on_its_parents_approval(shop):
    shop.configure(stack=True, gates={"test": "echo 'Ran 1 test in 0.001s'"})  # a count, to compare with the parent's
    shop.add(A)
    shop.add(B, needs=A)
    shop.ralph("feature", A, "--no-wait", code=WAITING)
    output = shop.ralph("feature", B, "--auto-merge", "--no-wait", code=WAITING)
    assert "passed on the work that a feature builds on" in output and "passed on main" not in output

    shop.ralph("approve", A)
    night(shop)

    assert shop.landed() == [A] and shop.stored(B)["waiting_for"] == "approval"
