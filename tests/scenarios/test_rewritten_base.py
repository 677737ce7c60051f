"""Only the feature's own change lands, when the base is rewritten or someone else has its branch's name."""

import re
import shlex

import pytest

A, B = "FEAT-001-auth", "FEAT-002-cart"
BRANCH = "feature/001-auth"


def propose_on_a_mistake(shop):
    """Returns the commit that holds secret.txt."""
    shop.add(A)
    shop.commit({"secret.txt": "by mistake\n", "app.txt": "one\ntwo\nthree\nfour\n"})
    shop.script(A, implement="echo feature >>app.txt; honest")
    shop.ralph("orchestrator", "--no-wait", code=2)
    return shop.git("rev-parse", "main")


def amend(shop, text):
    shop.git("rm", "-q", "--ignore-unmatch", "secret.txt")
    shop.write({"app.txt": text})
    shop.git("commit", "-qa", "--amend", "--no-edit")


def run_quoted(shop, feature):
    """Run the git command that the feature's reason gives."""
    shop.git(*shlex.split(re.search(r"`git (.*?)`", shop.stored(feature)["reason"])[1]))


@pytest.mark.parametrize("how", ["amend", "reset", "twice"])
def test_a_conflict_with_a_rewritten_base_brings_nothing_back(shop, how):
    dropped = propose_on_a_mistake(shop)
    if how == "reset":
        shop.git("reset", "-q", "--hard", "HEAD^")
    else:
        amend(shop, "one\ntwo\nthree\nuser\n")
    resolve = "(git show :3:app.txt; echo feature) >both; mv both app.txt; git add app.txt"
    reset = f"; git -C {shop.root} reset -q --hard HEAD^" if how == "twice" else ""
    shop.script(A, resolve=[resolve + reset, resolve])

    output = shop.run()

    assert "main was rewritten" in output
    assert shop.steps(A) == ["implement", *["resolve"] * (2 if how == "twice" else 1), "wrapup"]
    assert "feature" in (shop.root / "app.txt").read_text()
    assert not (shop.root / "secret.txt").exists()
    assert dropped not in shop.git("rev-list", "main")
    assert shop.git("log", "--format=%h", "main", "--full-history", "--", "secret.txt") == ""
    assert shop.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_what_the_user_drops_and_then_restores_is_not_removed_by_the_feature(shop):
    dropped = propose_on_a_mistake(shop)
    shop.git("reset", "-q", "--hard", "HEAD^")
    shop.ralph("approve", A)
    shop.script(A, resolve="git checkout -q --theirs app.txt; git add app.txt")
    shop.ralph("orchestrator", "--no-wait", code=3)
    shop.ralph("approve", A)  # that the resolution drops the feature's line
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.git("reset", "-q", "--hard", dropped)

    shop.run()

    assert (shop.root / "secret.txt").exists() and (shop.root / f"{A}.txt").exists()


def test_a_branch_with_no_recorded_fork_point_and_no_state_is_still_ralphs_and_brings_nothing_back(shop):
    propose_on_a_mistake(shop)
    shop.git("update-ref", "-d", f"refs/ralph/{BRANCH}/fork")
    shop.lose_state()
    amend(shop, "one\ntwo\nthree\nfour\n")

    shop.run()

    assert shop.steps(A) == ["implement", "wrapup"]
    assert not (shop.root / "secret.txt").exists()


@pytest.mark.long
def test_after_a_new_history_the_given_command_moves_only_the_features_work(shop):
    propose_on_a_mistake(shop)
    shop.git("rm", "-q", "secret.txt")
    shop.git("reset", "-q", shop.git("commit-tree", shop.git("write-tree"), "-m", "Start again"))
    assert "shares no history" in shop.run(code=1)

    run_quoted(shop, A)
    shop.git("switch", "-q", "main")
    shop.ralph("resume", A)
    shop.run()

    assert (shop.root / f"{A}.txt").exists() and not (shop.root / "secret.txt").exists()


@pytest.mark.long
def test_a_feature_waits_for_a_dependency_whose_landing_was_dropped(shop):
    shop.add(A)
    shop.add(B, needs=A)
    before = shop.git("rev-parse", "main")
    shop.ralph("feature", A, "--auto-merge")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", B)
    shop.git("reset", "-q", "--hard", before)
    shop.script(A, implement="honest; echo again >again.txt")

    shop.ralph("orchestrator", "--no-wait", code=2)
    assert (shop.landed(), shop.status(B)["waiting_for"]) == ([], "dependency")

    shop.run()
    assert (shop.landed(), shop.steps(B)) == ([A, B], ["implement", "wrapup"])


@pytest.mark.parametrize("choice", ["adopt", "rename"])
@pytest.mark.long
def test_a_branch_that_ralph_did_not_make_is_left_to_the_user(shop, choice):
    shop.add(A)
    shop.git("switch", "-qc", BRANCH)
    shop.commit({"mine.txt": "an experiment\n"})
    shop.git("switch", "-q", "main")

    assert "did not make the branch" in shop.run(code=1)
    shop.run(code=1)
    assert shop.steps(A) == []

    if choice == "rename":
        run_quoted(shop, A)
    shop.ralph("resume", A)
    shop.run()

    assert (shop.landed(), (shop.root / "mine.txt").exists()) == ([A], choice == "adopt")


@pytest.mark.parametrize("subject", ["By the user", f"{A}: a first try"])
@pytest.mark.long
def test_a_commit_that_the_user_moved_from_the_base_to_that_branch_is_not_lost(shop, subject):
    shop.add(A)
    shop.commit({"mine.txt": "an experiment\n"})
    shop.git("commit", "-q", "--amend", "-m", subject)
    shop.git("branch", BRANCH)
    shop.git("reset", "-q", "--hard", "HEAD^")
    assert "did not make the branch" in shop.run(code=1)

    assert f"ralph resume {A}" in shop.ralph("resume", "--all")
    assert shop.stored(A)["status"] == "paused"
    shop.ralph("resume", A)
    shop.run()

    assert (shop.landed(), (shop.root / "mine.txt").exists()) == ([A], True)


def test_a_feature_that_the_user_merged_to_try_it_keeps_its_work_when_they_undo_that(shop):
    propose_on_a_mistake(shop)
    before = shop.git("rev-parse", "main")
    shop.git("merge", "-q", BRANCH)
    shop.script(A, fix="echo more >more.txt")
    shop.ralph("reject", A, "-m", "Add more.")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.git("reset", "-q", "--hard", before)

    shop.run()

    assert shop.steps(A) == ["implement", "fix", "wrapup"]
    assert (shop.root / "app.txt").read_text().endswith("feature\n") and (shop.root / "more.txt").exists()


def test_a_rebased_base_builds_nothing_twice_and_keeps_what_a_person_added_to_a_branch(shop):
    shop.add(A)
    shop.add(B, needs=A)
    shop.git("switch", "-qc", "theirs")
    shop.commit({"theirs.txt": "by a colleague\n"})
    shop.git("switch", "-q", "main")
    shop.commit({"secret.txt": "by mistake\n"})
    dropped = shop.git("rev-parse", "main")
    shop.ralph("feature", A, "--auto-merge")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.git("switch", "-q", "feature/002-cart")
    shop.commit({"mine.txt": "by the user\n"})
    shop.git("rebase", "-q", "--onto", "theirs", dropped, "main")  # which also flattens the landing of A

    shop.run()

    assert shop.steps(A) == shop.steps(B) == ["implement", "wrapup"]
    assert {file.stem for file in shop.root.glob("*.txt")} == {"app", "theirs", "mine", A, B}
    assert dropped not in shop.git("rev-list", "main")
