"""What the chaos benchmark has found: the user or the agent uses git at a bad moment."""

import shutil

import pytest

A = "FEAT-001-auth"


def before_the_fast_forward(shop, script):
    """The user runs the script once, after ralph has looked at their checkout and before git moves it."""
    shim = shop.out / "git"
    real = shutil.which("git")
    shim.write_text(f'#!/bin/sh\ncase "$*" in *--ff-only*) rm "$0"; cd {shop.root}; {script} ;; esac\nexec {real} "$@"')
    shim.chmod(0o755)


def test_a_commit_dropped_at_the_last_moment_stays_dropped(shop):
    shop.add(A)
    shop.commit({"dropped.txt": "no"})
    before_the_fast_forward(shop, "git reset -q --hard HEAD~")

    shop.run()

    assert (shop.landed(), shop.git("log", "main", "--", "dropped.txt")) == ([A], "")


def test_a_branch_checked_out_at_the_last_moment_is_not_moved(shop):
    shop.add(A)
    start = shop.git("rev-parse", "HEAD")
    before_the_fast_forward(shop, "git switch -qc mine")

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
