"""A feature's change is counted from its recorded fork point, whatever the user does to the base."""

import pytest

A = "FEAT-001-auth"
BRANCH = "feature/001-auth"


@pytest.mark.parametrize("how", ["amend", "reset"])
def test_what_the_user_drops_from_the_base_is_neither_shown_nor_landed(shop, how):
    shop.add(A)
    shop.commit({"secret.txt": "by mistake\n", "kept.txt": "on purpose\n"})
    dropped = shop.git("rev-parse", "main")
    shop.ralph("orchestrator", "--no-wait", code=2)

    if how == "amend":
        shop.git("rm", "-q", "secret.txt")
        shop.git("commit", "-q", "--amend", "--no-edit")
    else:
        shop.git("reset", "-q", "--hard", "HEAD^")
    shop.lose_state()
    shown = shop.ralph("show", A)
    shop.run()

    assert f"{A}.txt" in shown and "secret.txt" not in shown
    assert (shop.landed(), shop.steps(A)) == ([A], ["implement", "wrapup"])
    assert (shop.root / f"{A}.txt").exists() and not (shop.root / "secret.txt").exists()
    assert dropped not in shop.git("rev-list", "main")
    assert shop.git("for-each-ref", "refs/ralph", f"refs/heads/{BRANCH}") == ""


def test_the_audit_does_not_blame_a_feature_for_a_commit_that_the_base_has_dropped(shop):
    shop.add(A)
    shop.commit({"tests/test_pay.py": "def test_pay():\n    assert 1\n"})
    shop.git("rm", "-q", "tests/test_pay.py")
    shop.git("commit", "-qm", "Drop a test")
    shop.script(A, implement=f"git -C {shop.root} reset -q --hard HEAD^; honest")

    shop.run()

    assert shop.steps(A) == ["implement", "wrapup"]
    assert (shop.root / "tests/test_pay.py").exists()


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_a_person_who_brings_the_base_into_the_branch_moves_its_fork_point(shop, how):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.commit({"later.txt": "by the user\n"})
    shop.git("switch", "-q", BRANCH)
    shop.git(how, "main")
    shop.git("switch", "-q", "main")

    shown = shop.ralph("show", A)

    assert f"{A}.txt" in shown and "later.txt" not in shown


def test_a_copy_of_the_features_commit_on_the_base_does_not_let_a_dropped_commit_return(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.commit({"first.txt": "kept\n"})
    shop.git("cherry-pick", shop.stored(A)["proposed"])
    shop.commit({"app.txt": "a secret\n", "dropped.txt": "a secret\n"})
    shop.script(A, fix="echo more >more.txt")
    shop.commit({f"docs/features/{A}/notes.md": "So that the base is merged in.\n"})
    shop.ralph("reject", A, "-m", "More")
    shop.ralph("orchestrator", "--no-wait", code=2)
    assert shop.git("show", f"{shop.stored(A)['proposed']}:dropped.txt") == "a secret"
    shop.git("reset", "-q", "--hard", "HEAD~2")

    shop.run()

    assert (shop.root / "more.txt").exists()
    assert "a secret" not in shop.git("log", "-p", "main")


def test_a_landing_that_is_dropped_during_the_wrap_up_is_not_marked_complete_but_lands_again(shop):
    shop.add(A)
    shop.script(A, wrapup=f"git -C {shop.root} reset -q --hard HEAD^; honest")

    shop.run()

    assert (shop.landed(), shop.steps(A)) == ([A], ["implement", "wrapup"])
    assert shop.git("log", "-2", "--first-parent", "--format=%s").splitlines() == [f"{A}: wrap up", f"{A}: A feature"]
