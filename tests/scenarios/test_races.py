"""What the chaos benchmark has found: the user or the agent uses git at a bad moment."""

import shutil

import pytest

A = "FEAT-001-auth"


def before_git(shop, words, script):
    """The user runs the script once, just before the first git command of ralph's that has these words."""
    shim = shop.out / "git"
    real = shutil.which("git")
    once = f'rm "$0"; (cd {shop.root}; {script}) </dev/null >&2'
    shim.write_text(f'#!/bin/sh\ncase "$*" in *"{words}"*) {once} ;; esac\nexec {real} "$@"')
    shim.chmod(0o755)


def test_a_commit_dropped_at_the_last_moment_stays_dropped(shop):
    shop.add(A)
    shop.commit({"dropped.txt": "no"})
    before_git(shop, "--ff-only", "git reset -q --hard HEAD~")

    shop.run()

    assert (shop.landed(), shop.git("log", "main", "--", "dropped.txt")) == ([A], "")


def test_a_branch_checked_out_at_the_last_moment_is_not_moved(shop):
    shop.add(A)
    start = shop.git("rev-parse", "HEAD")
    before_git(shop, "--ff-only", "git switch -qc mine")

    shop.run()

    assert (shop.landed(), shop.git("rev-parse", "mine"), shop.git("status", "--porcelain")) == ([A], start, "")


@pytest.mark.parametrize("command", ["merge --no-edit", "rebase"])
def test_the_agent_cannot_pick_up_a_commit_that_the_user_then_drops(shop, command):
    shop.add(A, tasks=4)
    users = f"env -i PATH=$PATH HOME=$HOME git -C {shop.root}"
    commit = f"echo no >{shop.root}/dropped.txt; {users} add dropped.txt; {users} commit -qm Soon"
    # The .env has ralph load the checkout again between the two calls.
    second = f"git {command} main >&2; {users} reset -q --hard HEAD~; honest"
    shop.script(A, implement=[f"{commit}; honest; echo A=1 >.env", second])

    shop.run()

    assert (shop.landed(), shop.git("log", "--full-history", "main", "--", "dropped.txt")) == ([A], "")


def test_git_init_in_the_checkout_does_no_harm(shop):
    shop.add(A)
    shop.script(A, implement="git init -q; honest")

    shop.run()

    assert shop.git("show", f"main:{A}.txt") == "built in call 1"


def test_a_commit_dropped_while_the_agent_resolves_a_conflict_with_it_stays_dropped(shop):
    shop.add(A)
    users = f"env -i PATH=$PATH HOME=$HOME git -C {shop.root}"
    commit = f"echo no | tee {shop.root}/dropped.txt >{shop.root}/app.txt; {users} add .; {users} commit -qm Soon"
    calls = [f"{users} reset -q --hard HEAD~; honest", "honest"]
    shop.script(A, implement=f"{commit}; echo mine >app.txt; honest", resolve=calls)

    shop.run()

    assert (shop.landed(), shop.git("log", "--full-history", "main", "--", "dropped.txt")) == ([A], "")


@pytest.mark.parametrize("words", ["--ff-only", "rev-list --topo-order"], ids=["in a landing", "in a checkpoint"])
def test_pruning_what_no_ref_holds_yet_pauses_nothing(shop, words):
    shop.add(A)
    before_git(shop, words, "git gc -q --prune=now")

    shop.run()

    assert (shop.landed(), shop.steps(A), (shop.out / "git").exists()) == ([A], ["implement", "wrapup"], False)


def test_pruning_an_object_that_the_agents_commit_borrows_loses_nothing(shop):
    shop.add(A)
    users = f"env -i PATH=$PATH HOME=$HOME git -C {shop.root}"
    write = f"echo same >new.txt; {users} hash-object -w $PWD/new.txt >&2"
    shop.script(A, implement=f"{write}; honest; echo later >>new.txt; {users} gc -q --prune=now")

    shop.run()

    assert shop.git("show", "main:new.txt") == "same\nlater"
