"""What lands was tested, and landing leaves the user's checkout theirs."""

import re
import subprocess

import pytest

from feature_loop.config import Config
from feature_loop.errors import RalphError
from feature_loop.forges.base import MergeOrder
from feature_loop.forges.local import LocalForge
from feature_loop.git.worktrees import CheckoutInTheWay
from feature_loop.project.project import Project
from feature_loop.store.state import QueueEntry
from tests.support.shop import INDEX, until

A, B = "FEAT-001-auth", "FEAT-002-cart"
# Neither goes on until both have their checkouts.
TOGETHER = f'touch "$OUT/$RALPH_FEATURE"; until [ -e "$OUT/{A}" ] && [ -e "$OUT/{B}" ]; do sleep 0.05; done; '


def in_trial(script):
    """A gate that runs only on a candidate for landing."""
    return f'case "$PWD" in *-gates-*) if [ -e {A}.txt ]; then {script}; fi ;; esac'


def trees_of_main(shop):
    commits = shop.git("rev-list", "--first-parent", "main").split()
    return [set(shop.git("ls-tree", "--name-only", commit).split()) for commit in commits]


def test_a_dependant_starts_from_landed_work_and_no_trailer_can_fake_that(shop):
    shop.git("config", "grep.patternType", "fixed")
    shop.add(A)
    shop.add(B, needs=A)
    shop.script(A, implement=f"git commit -q --allow-empty -m Forged -m 'Ralph-Feature: {B}'; honest")
    shop.script(B, implement=f"cp {A}.txt seen.txt; honest")

    shop.run()

    assert shop.landed() == [A, B]
    assert shop.git("show", "main:seen.txt") == "built in call 1"


def test_two_that_pass_alone_and_fail_together_never_turn_the_base_red(shop):
    shop.configure(gates={"test": "if [ -e left ] && [ -e right ]; then echo they clash; exit 1; fi"})
    for feature, file in ((A, "left"), (B, "right")):
        shop.add(feature)
        shop.script(feature, implement=f"{TOGETHER}touch {file}; honest", fix=f"rm {file}")

    shop.run()

    first, second = shop.landed()
    assert (shop.steps(first), shop.steps(second)) == (["implement", "wrapup"], ["implement", "fix", "wrapup"])
    assert "they clash" in shop.prompts(second)[1]
    assert not any({"left", "right"} <= tree for tree in trees_of_main(shop))
    assert (shop.root / INDEX).read_text().count("🟢 Complete") == 2
    assert set(re.findall(r"Lesson of (\S+)", shop.git("show", "main:docs/features/_learnings.md"))) == {A, B}


@pytest.mark.long
def test_a_conflict_that_the_agent_cannot_resolve_pauses_and_a_person_can(shop):
    shop.configure(limits={"max_failures": 1})
    for feature in (A, B):
        shop.add(feature)
        shop.script(feature, implement=f"{TOGETHER}echo {feature} >app.txt; honest", resolve="echo Too hard.")
    shop.run(code=1)
    [winner] = shop.landed()
    loser = B if winner == A else A
    assert shop.git("show", "main:app.txt") == winner

    cure = re.search(r"app\.txt.*`(git switch .*?)`", shop.stored(loser)["reason"])[1]
    assert "CONFLICT" in subprocess.run(cure, shell=True, cwd=shop.root, capture_output=True, text=True).stdout
    shop.write({"app.txt": "both"})
    shop.git("commit", "-qam", "Resolve")
    shop.git("switch", "-q", "main")
    shop.ralph("resume", loser)
    shop.run()

    assert shop.landed() == [winner, loser]
    assert shop.git("show", "main:app.txt") == "both"
    assert shop.steps(loser) == ["implement", "resolve", "wrapup"]


def test_work_that_passes_only_thanks_to_an_ignored_file_does_not_land(shop):
    shop.commit({".gitignore": "*.local\n"})
    shop.configure(gates={"test": f"test ! -e {A}.txt || test -e needed.local"}, limits={"max_iterations": 2})
    shop.add(A)
    shop.script(A, implement="touch needed.local; honest")

    shop.run(code=1)

    assert shop.landed() == []
    assert "such as an ignored file" in shop.prompts(A)[1]


def test_one_gate_cannot_mend_the_code_for_the_next(shop):
    gates = {"format": "echo good >app.txt; touch built", "test": "test -e built; if grep bad app.txt; then false; fi"}
    shop.configure(gates=gates, limits={"max_failures": 1})
    shop.add(A)
    shop.script(A, implement="echo bad >app.txt; honest")

    assert "Gate `test` failed in a clean checkout" in shop.run(code=1)
    assert shop.landed() == []


def test_a_red_base_or_a_failing_setup_is_said_before_any_spending(shop):
    shop.add(A)
    shop.commit({"broken": "it is broken"})
    shop.configure(setup="echo no compiler; false")
    assert "no compiler" in shop.run(code=64)
    shop.configure(setup="touch by-product")
    assert "it is broken" in shop.run(code=1)
    assert shop.steps(A) == []

    shop.script(A, implement="rm broken; honest")
    shop.run("--allow-red-base")

    assert shop.landed() == [A]
    assert not {"broken", "by-product"} & trees_of_main(shop)[0]


def test_edits_in_the_way_are_named_and_it_lands_once_they_are_gone(shop):
    shop.add(A)
    shop.script(A, implement="echo theirs >app.txt; honest")
    shop.write({"app.txt": "mine"})
    run = shop.start("orchestrator", "--auto-merge")
    until(lambda: shop.stored(A).get("waiting_for") == "checkout")
    assert "in the way: app.txt" in shop.stored(A)["reason"]
    assert (shop.landed(), (shop.root / "app.txt").read_text()) == ([], "mine")

    shop.git("restore", "app.txt")
    shop.finish(run)

    assert (shop.root / "app.txt").read_text() == "theirs\n"
    assert shop.steps(A) == ["implement", "wrapup"]


OBSTACLES = {  # how it arises, what the message names, how it is cleared
    "autostash": ("git config merge.autoStash true; echo mine >>app.txt", "app.txt", "git restore app.txt"),
    "staged": ("echo mine >app.txt; git add app.txt", "app.txt", "git reset --hard"),
    "ignored": ("echo .env >.git/info/exclude; echo mine >.env", ".env", "rm .env"),
    "deleted": ("rm app.txt", "app.txt", "git restore app.txt"),
    "rebase": ("git rebase --exec false HEAD^ || true", "a rebase", "git rebase --abort"),
    "locked branch": ("touch .git/refs/heads/main.lock", "main.lock", "rm .git/refs/heads/main.lock"),
    "unmerged": (
        "echo 1 >other; git stash; echo 2 >other; git add other; git stash pop || true",
        "other",
        "git reset --hard",
    ),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_the_base_waits_for_whatever_is_in_the_way(shop, obstacle):
    def sh(script):
        return subprocess.run(["sh", "-ec", script], cwd=shop.root, check=True, capture_output=True).stdout

    arise, named, clear = OBSTACLES[obstacle]
    shop.commit({"other": "0\n"})
    shop.git("config", "branch.main.mergeOptions", "--squash --strategy=ours")
    project = Project(str(shop.root), Config(), "main")
    base, forge = project.base_tip(), LocalForge(project)
    candidate = project.repo.commit_texts(base, {"app.txt": "theirs", ".env": "theirs"}, "Land")
    sh(arise)
    look = "git rev-parse main; git status --porcelain --ignored; git stash list; cat app.txt .env other || true"
    before = sh(look)

    with pytest.raises(RalphError, match=named) as caught:
        forge.merge(MergeOrder(QueueEntry(A, candidate, "A title"), base, candidate, "A message"))

    assert caught.type is CheckoutInTheWay
    assert sh(look) == before
    sh(clear)
    assert forge.merge(MergeOrder(QueueEntry(A, candidate, "A title"), base, candidate, "A message"))
    assert (project.base_tip(), (shop.root / "app.txt").read_text()) == (candidate, "theirs")


def test_a_base_that_is_not_checked_out_moves_alone(shop):
    shop.configure(base="main")
    shop.add(A)
    shop.git("switch", "-qc", "mine")
    before = shop.git("rev-parse", "HEAD")

    shop.run()

    assert shop.landed() == [A]
    assert (shop.git("rev-parse", "HEAD"), shop.git("status", "--porcelain", "--branch")) == (before, "## mine")


def test_a_commit_to_the_base_during_the_trial_is_kept_and_tested(shop):
    out = shop.out
    hold = f"touch {out}/began; until [ -e {out}/go ]; do sleep 0.05; done; git rev-parse HEAD >{out}/tested"
    shop.configure(gates={"test": in_trial(hold)})
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    run = shop.start("orchestrator", "--auto-merge", "--no-wait")
    until((out / "began").exists)

    shop.commit({"mine.txt": "mine"})
    (out / "go").touch()
    shop.finish(run)

    assert (out / "tested").read_text().strip() == shop.git("rev-parse", "main^")
    assert {"mine.txt", f"{A}.txt"} <= trees_of_main(shop)[1]


def test_hooks_from_the_feature_branch_never_run(shop):
    shop.add(A)
    shop.add(B, needs=A)
    shop.git("config", "core.hooksPath", ".husky")
    hooks = "post-merge post-checkout reference-transaction post-index-change"
    plant = f"for h in {hooks}; do printf '#!/bin/sh\\ntouch %s/ran\\n' $OUT >.husky/$h; chmod +x .husky/$h; done"
    shop.script(A, implement=f"honest; mkdir .husky; {plant}")
    shop.script(B, implement="touch b; echo '- [x] T1 Task 1' >$DIR/tasks.md")
    shop.script(A, fix="echo The spec asks for them.")
    assert ".husky/post-merge" in shop.run(code=3)
    shop.ralph("approve", A)

    shop.run()

    assert (shop.root / ".husky/post-merge").exists()
    assert not (shop.out / "ran").exists()


def test_killed_between_the_merge_and_its_record_it_lands_once(shop):
    shop.add(A)
    real = subprocess.run(["sh", "-c", "command -v git"], capture_output=True, text=True).stdout.strip()
    killer = shop.out / "git"
    killer.write_text(
        f'#!/bin/sh\ncase "$*" in *--ff-only*) {real} "$@"; kill -9 $PPID ;; *) exec {real} "$@" ;; esac\n'
    )
    killer.chmod(0o755)
    shop.run(code=-9)
    assert (shop.landed(), shop.stored(A)["waiting_for"]) == ([A], "queue")

    killer.unlink()
    shop.run()

    assert shop.landed() == [A]
    assert shop.steps(A) == ["implement", "wrapup"]


def test_a_flaky_gate_is_reported_and_costs_no_call(shop):
    shop.configure(gates={"test": in_trial(f"test -e {shop.out}/once || {{ touch {shop.out}/once; false; }}")})
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)

    assert "looks flaky" in shop.run()
    assert shop.steps(A) == ["implement", "wrapup"]


def test_a_base_that_turns_red_holds_the_feature_and_costs_no_call(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.commit({"broken": ""})
    shop.ralph("approve", A)
    run = shop.start("orchestrator")
    until(lambda: shop.stored(A)["waiting_for"] == "red_base")

    shop.git("revert", "--no-edit", "HEAD")
    shop.finish(run)

    assert shop.landed() == [A]
    assert shop.steps(A) == ["implement", "wrapup"]


def test_a_base_with_a_new_history_pauses_the_feature_and_not_the_run(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A)
    shop.git("reset", "-q", shop.git("commit-tree", "HEAD^{tree}", "-m", "Squash everything"))

    shop.run(code=1)

    assert (shop.landed(), shop.stored(A)["status"]) == ([], "paused")
    assert shop.git("show", f"feature/001-auth:{A}.txt") == "built in call 1"
