"""No work is lost: neither the agent's nor the user's."""

import os
import signal

import psutil
import pytest

from tests.support.shop import until

A, BRANCH = "FEAT-001-auth", "feature/001-auth"
HANG = 'echo draft >draft.txt; sleep 600 & echo $! >"$OUT/pid.new"; mv "$OUT/pid.new" "$OUT/pid"; wait'
HOLD = 'touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.05; done; '


@pytest.fixture(autouse=True)
def feature(shop):
    shop.add(A)


def start_held(shop, script="honest"):
    """Start a run, and return while the agent is in mid-call."""
    shop.script(A, implement=HOLD + script)
    run = shop.start("orchestrator", "--auto-merge", "--no-wait")
    until((shop.out / "began").exists)
    return run


def release(shop, run, code=0):
    (shop.out / "go").touch()
    return shop.finish(run, code)


def ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("ending", "limits"), [("exit 1", {}), ("sleep 600", {"timeout_minutes": 0.05})])
def test_uncommitted_edits_reach_the_branch(shop, ending, limits):
    shop.configure(limits={"max_failures": 1, **limits})
    shop.script(A, implement=f"echo draft >draft.txt; {ending}")

    shop.run(code=1)

    assert shop.git("show", f"{BRANCH}:draft.txt") == "draft"
    assert shop.landed() == []


@pytest.mark.parametrize("victim", ["loop", "orchestrator", "both"])
def test_a_kill_in_mid_call_loses_nothing_and_leaves_no_orphan(shop, victim):
    shop.script(A, implement=[HANG, "honest"])
    run = shop.start("orchestrator", "--auto-merge", "--no-wait")
    until((shop.out / "pid").exists)
    child, loop = psutil.Process(int((shop.out / "pid").read_text())), psutil.Process(shop.stored(A)["pid"])

    if victim == "both":
        loop.suspend()
    if victim != "loop":
        run.kill()
    if victim != "orchestrator":
        loop.kill()
    shop.finish(run, 0 if victim == "loop" else -signal.SIGKILL)
    until(lambda: ended(child) and ended(loop))
    shop.run()

    assert shop.landed() == [A]
    assert shop.git("show", "main:draft.txt") == "draft"


def test_a_failed_merge_deletes_nothing(shop):
    shop.git("switch", "-qc", "other")
    shop.configure(base="main")
    shop.write({".git/refs/heads/main.lock": ""})

    assert "The merge failed" in shop.run(code=1)

    assert shop.landed() == []
    assert shop.git("show", f"{BRANCH}:{A}.txt") == (shop.worktree(A) / f"{A}.txt").read_text().strip()


def test_the_users_edits_survive_and_cleanup_follows_no_link(shop):
    shop.commit({"staged": "old", "late": "old"})
    shop.write({"staged": "in the index"})
    shop.git("add", "staged")
    edits = {"staged": "on disk", "app.txt": "unstaged", "notes/untracked": "mine"}
    shop.write(edits)
    run = start_held(shop, f"ln -s '{shop.root}/notes' link; honest")
    shop.write(late := {"late": "in mid-run", "later": "new"})
    before = shop.git("status", "--porcelain")

    release(shop, run)

    assert shop.landed() == [A]
    assert {name: (shop.root / name).read_text() for name in edits | late} == edits | late
    assert (shop.git("show", ":staged"), shop.git("stash", "list")) == ("in the index", "")
    assert shop.git("status", "--porcelain") == before
    assert not os.path.lexists(shop.worktree(A))
    assert shop.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_branch_with_no_commits_is_not_taken_for_merged(shop):
    shop.git("branch", BRANCH)

    shop.run()

    assert shop.steps(A) == ["implement", "wrapup"]
    assert shop.landed() == [A]


def test_a_worktree_deleted_by_hand_is_made_again(shop):
    shop.configure(limits={"max_failures": 1}, copy=[".env"])
    shop.write({".env": "key"})
    shop.script(A, implement=["echo draft >draft.txt; exit 1", "test -e draft.txt; test -e .env; honest"])
    shop.run(code=1)

    shop.worktree(A).rename(shop.out / "bin")
    shop.ralph("resume", A)
    shop.run()

    assert shop.git("show", "main:draft.txt") == "draft"


def test_what_a_person_mends_during_a_pause_is_used(shop):
    shop.configure(limits={"max_failures": 1}, copy=[".env"], gates={"test": "test ! -e broken || grep good .env"})
    shop.write({".env": "bad"})
    shop.script(A, implement="touch broken; honest")
    shop.run(code=1)

    (shop.worktree(A) / "by-hand.txt").write_text("mine")
    shop.write({".env": "good"})
    shop.ralph("resume", A)
    shop.run()

    assert shop.git("show", "main:by-hand.txt") == "mine"
    assert shop.steps(A) == ["implement", "wrapup"]


def test_a_person_checks_out_the_branch_and_commits_in_mid_call(shop):
    run = start_held(shop)
    shop.git("switch", "-q", BRANCH)
    shop.commit({"person.txt": "mine"})
    theirs = shop.git("rev-parse", "HEAD")

    assert f"{BRANCH} is checked out" in release(shop, run, code=2)
    assert (shop.git("rev-parse", "HEAD"), shop.git("status", "--porcelain")) == (theirs, "")

    shop.git("switch", "-q", "main")
    shop.run()
    assert shop.git("show", "main:person.txt", f"main:{A}.txt") == "minebuilt in call 1"
    assert shop.steps(A) == ["implement", "wrapup"]


def test_a_branch_deleted_in_mid_call_comes_back_with_the_work(shop):
    run = start_held(shop)
    shop.git("branch", "-D", BRANCH)

    release(shop, run)

    assert shop.git("show", f"main:{A}.txt") == "built in call 1"


def test_a_worktree_whose_checkpoint_failed_is_never_removed(shop):
    shop.script(A, wrapup="honest; echo late >late.txt; touch git~1")  # a name that git refuses
    assert "files are kept" in shop.run(code=1)

    shop.git("branch", "-D", BRANCH)
    shop.ralph("resume", A)
    assert "files are kept" in shop.run(code=1)

    (shop.worktree(A) / "git~1").unlink()
    shop.ralph("resume", A)
    assert f"Kept {BRANCH}" in shop.run()
    assert shop.git("show", f"{BRANCH}:late.txt") == "late"
    assert not (shop.root / "late.txt").exists()
