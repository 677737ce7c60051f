"""`ralph undo`, a revert by hand, and `ralph redo`."""

import json
import re

import pytest

from tests.support.shop import INDEX, until

A, B = "FEAT-001-auth", "FEAT-002-cart"
LOGGED = 'echo "- $RALPH_FEATURE" >>CHANGELOG.md; honest'


def landing(shop, feature):
    return shop.git("log", "-1", "--first-parent", f"--grep=^Ralph-Feature: {feature}", "--format=%H", "main")


def waits(shop, cwd=None):
    features = json.loads(shop.ralph("status", "--json", cwd=cwd))["features"]
    return [feature["waiting_for"] or feature["status"] for feature in features.values()]


def test_an_undone_feature_is_held_with_its_dependants_and_lands_whole_after_a_redo(shop, tmp_path):
    shop.commit({"CHANGELOG.md": "# Changes\n\n- Old\n"})
    for name, needs in ((A, "-"), (B, A)):
        shop.add(name, needs=needs)
        shop.script(name, implement=LOGGED)
    assert "has not landed" in shop.ralph("undo", A, code=64)
    shop.run()
    shop.commit({"CHANGELOG.md": f"# Changes\n\n- Old\n- {A}\n- {B}\n- Later\n"})
    assert f"First: ralph undo {B}" in shop.ralph("undo", A, code=64)
    assert f"ralph undo {A}" in shop.ralph("redo", A, code=64)
    first = landing(shop, A)

    shop.ralph("undo", B)
    shop.ralph("undo", A, "-m", "It leaks.")

    message = shop.git("log", "-1", "--format=%B")
    assert message.startswith(f'Revert "{A}: A feature"\n\nIt leaks.\n')
    assert message.endswith(f"This reverts commit {first}.\n\nRalph-Undo: {A}")
    changed = shop.git("diff", "--name-only", f"{first}^", "main").split()
    assert changed == ["CHANGELOG.md", "docs/features/_learnings.md"]
    assert (shop.root / "CHANGELOG.md").read_text() == "# Changes\n\n- Old\n- Later\n"
    assert "Lesson" not in (shop.root / "docs/features/_learnings.md").read_text()
    assert shop.git("status", "--porcelain") == ""
    shop.git("clone", "-q", ".", str(tmp_path / "teammate"))
    assert waits(shop, cwd=tmp_path / "teammate") == ["redo", "redo"]
    shop.ralph("redo", B)
    assert f"Next: ralph redo {A}" in shop.ralph("orchestrator", "--auto-merge", code=2)  # it does not wait
    assert waits(shop) == ["redo", "dependency"]
    calls = len(shop.steps(A))

    shop.ralph("redo", A, "-m", "Close the socket.")
    shop.run()

    assert "Close the socket." in shop.prompts(A)[calls]
    assert shop.landed() == [A, B, A, B] and (shop.root / f"{A}.txt").read_text() == "built in call 2\n"
    assert landing(shop, A)[:12] in (shop.root / f"docs/features/{A}/context/wrap_up.md").read_text()
    assert shop.stored(A)["cost_usd"] == pytest.approx(0.01 * len(shop.steps(A)))
    assert waits(shop) == ["complete", "complete"]


@pytest.mark.long
def test_a_revert_that_conflicts_or_goes_red_or_meets_the_users_edits_changes_nothing(shop):
    moves_base = (
        f"if [ -e {shop.out}/move ]; then rm {shop.out}/move; git -C {shop.root} commit -qm Meanwhile --allow-empty; fi"
    )
    shop.configure(gates={"test": f"{moves_base}; [ ! -e uses ] || [ -e {A}.txt ]"}, merge={"method": "squash"})
    shop.add(A)
    shop.run()
    landed = shop.git("rev-parse", "main")
    for files, cause in (({f"{A}.txt": "Changed since\n"}, f"changes to {A}.txt"), ({"uses": ""}, "fails without it")):
        shop.commit(files)
        tip = shop.git("rev-parse", "main")
        output = shop.ralph("undo", A, code=1)
        assert cause in output and f"git revert --no-commit {landing(shop, A)[:12]}" in output
        assert (shop.git("rev-parse", "main"), shop.stored(A)["status"]) == (tip, "complete")
        shop.git("reset", "--hard", landed)
    shop.write({f"{A}.txt": "Not committed\n"})
    assert "uncommitted files are in the way" in shop.ralph("undo", A, code=1)
    assert (shop.root / f"{A}.txt").read_text() == "Not committed\n"
    shop.git("checkout", ".")
    shop.commit({"new": "so that the gates must run"})
    (shop.out / "move").touch()

    shop.ralph("undo", A)

    assert shop.git("log", "-2", "--format=%s").splitlines() == [f'Revert "{A}: A feature"', "Meanwhile"]
    shop.git("revert", "--no-edit", "HEAD")
    shop.run()
    assert waits(shop) == ["complete"] and shop.landed() == [A]


def test_a_revert_by_hand_holds_a_feature_whose_row_says_complete_and_its_documents_prove_nothing(shop):
    shop.add(A, spec="# Auth\n\nDo a thing.\n")
    shop.run()
    first = shop.steps(A)
    shop.git("rm", "-q", f"{A}.txt")
    shop.git("commit", "-qm", f"Take it out\n\nThis reverts commit {landing(shop, A)}.")
    shop.add(B, needs=A)
    shop.lose_state()
    assert "Complete" in (shop.root / INDEX).read_text()

    shop.run(code=2)
    assert waits(shop) == ["redo", "dependency"] and shop.steps(B) == []

    shop.ralph("redo", A)
    shop.lose_state()
    shop.run()
    assert shop.steps(A)[len(first) :] == [step for step in first if step != "interview"]
    assert shop.landed() == [A, A, B] and (shop.root / f"{A}.txt").exists()


def test_redo_keeps_each_attempt_whether_it_waits_for_approval_or_is_running(shop):
    shop.add(A)
    (shop.out / "remembers").touch()
    hangs = 'echo second >second.txt; touch "$OUT/begun"; sleep 100'
    shop.script(A, implement=["echo first >first.txt; honest", hangs, "honest"])
    assert "nothing to redo" in shop.ralph("redo", A, code=64)
    shop.ralph("orchestrator", "--no-wait", code=2)
    (shop.worktree(A) / "by-hand.txt").write_text("mine\n")
    shop.ralph("approve", A)

    one = re.search(r"refs/\S+", shop.ralph("redo", A))[0]
    run = shop.start("orchestrator", "--auto-merge")
    until((shop.out / "begun").exists)
    two = re.search(r"refs/\S+", shop.ralph("redo", A))[0]
    shop.finish(run)

    kept = [shop.git("show", name) for name in (f"{one}:first.txt", f"{one}:by-hand.txt", f"{two}:second.txt")]
    assert kept == ["first", "mine", "second"]
    assert shop.git("ls-files", "*.txt").split() == [f"{A}.txt", "app.txt"]
    conversations = (shop.out / f"{A}.conversations").read_text()
    assert conversations.count("implement fresh") == 3
