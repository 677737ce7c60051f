"""Features that clash go back to the agent, and the base is never red meanwhile."""

import subprocess

import pytest

from feature_loop.landing.queue import RED_BASE_SECONDS
from feature_loop.store.state_file import StateFile
from tests.support.shop import DECIDED, until

A, B = "FEAT-001-auth", "FEAT-002-cart"
PURPOSE = "People can sign in with a passkey."


def wait_for(condition):
    return f"until {condition}; do sleep 0.1; done; "


def on_main(path):
    return f"git -C $OUT/../shop cat-file -e main:{path} 2>/dev/null"


def one_after_the_other(shop, first, second):
    """Both start from the same base, and A lands first."""
    shop.add(A)
    shop.add(B)
    shop.commit({f"docs/features/{A}/spec.md": f"---\ndepth: skip\n---\n# Sign-in\n\n{PURPOSE}\n\n{DECIDED}"})
    shop.script(A, implement=f"{wait_for('[ -e $OUT/begun ]')}{first}; honest")
    shop.script(B, implement=f"touch $OUT/begun; {wait_for(on_main(f'{A}.txt'))}{second}; honest")


def propose(shop, *features):
    for feature in features:
        shop.add(feature)
    shop.ralph("orchestrator", "--no-wait", code=2)


def test_a_resolver_that_talks_aborts_or_leaves_markers_lands_nothing_until_it_has_resolved(shop):
    shop.configure(limits={"max_failures": 4})
    one_after_the_other(shop, "echo auth >app.txt", "echo cart >app.txt")
    look = "git status --porcelain >$OUT/status; cp app.txt $OUT/conflict"
    shop.script(B, resolve=["echo Keep both.", "git merge --abort", f"{look}; git add app.txt", "echo both >app.txt"])

    shop.run()

    assert shop.steps(B) == ["implement", *["resolve"] * 4, "wrapup"]
    _, first, after_prose, after_abort, after_markers, _ = shop.prompts(B)
    assert "\n- app.txt\n" in first
    assert f"Its purpose: {PURPOSE}" in first
    assert "The merge is not finished" in after_prose
    assert "The merge is not finished" in after_abort
    assert "UU app.txt" in (shop.out / "status").read_text()
    assert {"auth", "cart", "======="} <= set((shop.out / "conflict").read_text().splitlines())
    assert "Conflict markers are left in app.txt" in after_markers
    versions = {shop.git("show", f"{commit}:app.txt") for commit in shop.git("rev-list", "-g", "main").split()}
    assert versions == {"one\ntwo\nthree", "auth", "both"}


@pytest.mark.long
def test_an_unstaged_deletion_stays_off_the_branch_and_a_repair_needs_a_new_approval(shop):
    shop.configure(limits={"max_failures": 1})
    shop.script(
        A, implement="echo four >>app.txt; honest", resolve=["echo half >notes.txt", "git rm -q app.txt", "true"]
    )
    propose(shop, A)
    shop.ralph("approve", A)
    approved = shop.git("rev-parse", "feature/001-auth")
    shop.git("rm", "-q", "app.txt")
    shop.git("commit", "-qm", "Drop the app")

    shop.ralph("orchestrator", "--no-wait", code=1)
    assert shop.git("rev-parse", "feature/001-auth") == approved
    assert shop.git("show", "refs/ralph/feature/001-auth/merging:notes.txt") == "half"

    shop.ralph("resume", A)
    assert "drops what this feature did to app.txt: + four" in shop.ralph("orchestrator", "--no-wait", code=3)
    shop.ralph("approve", A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    assert (shop.landed(), shop.stored(A)["waiting_for"]) == ([], "approval")
    assert shop.git("diff", "--name-only", "main", "feature/001-auth", ":!docs").split() == [f"{A}.txt", "notes.txt"]
    assert "Drop the app" in shop.prompts(A)[1]


def test_a_caller_of_a_renamed_function_is_repaired_with_the_evidence(shop):
    shop.commit({"lib.sh": "total() { :; }\n"})
    shop.configure(gates={"test": 'eval "$(cat *.sh)"'})
    one_after_the_other(shop, "echo 'subtotal() { :; }' >lib.sh", "echo total >use.sh")
    shop.script(B, fix="grep -q subtotal lib.sh; echo subtotal >use.sh")

    shop.run()

    assert (shop.landed(), shop.steps(B)) == ([A, B], ["implement", "fix", "wrapup"])
    assert "not found" in shop.prompts(B)[1]
    assert f"Changed: {A}.txt, lib.sh\n  Its purpose: {PURPOSE}" in shop.prompts(B)[1]


def test_three_repairs_pause_the_feature(shop):
    shop.configure(gates={"test": f'case "$PWD" in *-gates-*) test ! -e {A}.txt ;; esac'})
    propose(shop, A)

    assert "3 failures in a row" in shop.run(code=1)
    assert (shop.landed(), shop.steps(A)) == ([], ["implement", "fix", "fix", "replan"])


def test_features_wait_out_a_base_gone_red_in_the_queue_and_in_their_worktrees(shop):
    shop.add(A)
    shop.script(A, implement=f"touch $OUT/begun; {wait_for(on_main('broken'))}honest")
    run = shop.start("orchestrator", "--auto-merge")
    until((shop.out / "begun").exists)
    shop.commit({"broken": ""})
    until(lambda: shop.stored(A)["waiting_for"] == "red_base")
    shop.add(B)
    until(lambda: shop.stored(B).get("waiting_for") == "red_base")

    shop.git("rm", "-q", "broken")
    shop.git("commit", "-qm", "Mend the base")
    shop.finish(run)

    assert sorted(shop.landed()) == [A, B]
    assert shop.steps(A) == shop.steps(B) == ["implement", "wrapup"]


def test_approved_candidates_are_tested_at_once_and_once_only_and_squashed(shop):
    out = shop.out
    # A's trial ends only after B's has begun, and B's only after A's wrap-up has moved the base.
    wrapped_up = f"[ -e {shop.root}/docs/features/{A}/context/wrap_up.md ]"
    ahead = f"echo A >>{out}/trials; {wait_for(f'grep -q B {out}/trials')}"
    behind = f"test -e {A}.txt; echo B >>{out}/trials; {wait_for(wrapped_up)}"
    gate = f'case "$PWD" in *-gates-*) if [ -e {B}.txt ]; then {behind}elif [ -e {A}.txt ]; then {ahead}fi ;; esac'
    shop.configure(gates={"test": gate}, merge={"depth": 2, "method": "squash"})
    propose(shop, A, B)
    shop.ralph("approve", A)
    shop.ralph("approve", B)
    shop.commit({"mine.txt": "An approval survives this."})

    shop.ralph("orchestrator", "--no-wait")

    assert shop.landed() == [A, B]
    assert sorted((out / "trials").read_text().split()) == ["A", "B"]
    assert shop.git("rev-list", "--merges", "main") == shop.git("branch", "--list", "feature/*") == ""
    assert {"mine.txt", f"{A}.txt", f"{B}.txt"} <= set(shop.git("ls-files").split())


@pytest.mark.long
def test_two_processes_share_the_queue(shop):
    both_queued = f"[ $(grep -c 'Ready to merge' {shop.root}/activity.md) -ge 4 ]"
    trial = f"{wait_for(both_queued)}test ! -e left || test ! -e right"
    shop.configure(gates={"test": f'case "$PWD" in *-gates-*) if ls FEAT-*; then {trial}; fi ;; esac'})
    for feature, file in ((A, "left"), (B, "right")):
        shop.add(feature)
        shop.script(feature, implement=f"touch {file}; honest", fix=f"rm {file}")
    shop.ralph("orchestrator", "--no-wait", code=2)

    for run in [shop.start("feature", feature, "--auto-merge") for feature in (A, B)]:
        shop.finish(run)

    first, second = shop.landed()
    assert (shop.steps(first), shop.steps(second)) == (["implement", "wrapup"], ["implement", "fix", "wrapup"])


@pytest.mark.long
def test_twenty_features_with_planted_clashes_never_turn_the_base_red(shop, tmp_path):
    gate = '! grep -r "^<<<<<<<" lists || exit 1; eval "$(cat lib/* uses/*)"'
    pairs = range(3)
    shop.commit({f"lib/{n}": f"old{n}() {{ :; }}\n" for n in pairs} | {f"lists/{n}": "" for n in pairs})
    shop.commit({"uses/none": ""})
    shop.configure(gates={"test": gate}, max_parallel=4, merge={"depth": 3})
    features = [f"FEAT-{n:03}-part" for n in range(1, 21)]
    for feature in features:
        shop.add(feature)
    planted = iter(features)
    for n in pairs:
        rename = f"echo 'new{n}() {{ :; }}' >lib/{n}"
        for name, edits in (("call", [rename, f"echo old{n} >uses/{n}"]), ("line", [f"echo $$ >>lists/{n}"] * 2)):
            meet = f"echo >>$OUT/{name}{n}; " + wait_for(f"[ $(wc -l <$OUT/{name}{n}) -ge 2 ]")
            for edit in edits:
                shop.script(next(planted), implement=f"{meet}{edit}; honest", fix=f"echo new{n} >uses/{n}")
        next(planted), next(planted)

    run = shop.start("orchestrator", "--auto-merge", "--no-wait", "--quiet")
    for feature in features:  # patience is for each of them, however slow the whole
        until(lambda file=shop.root / f"{feature}.txt": file.exists() or run.poll() is not None)
    shop.finish(run)

    assert sorted(shop.landed()) == features
    steps = [step for feature in features for step in shop.steps(feature)]
    assert [steps.count(step) for step in ("implement", "fix", "resolve")] == [20, 3, 3]
    assert [len((shop.root / f"lists/{n}").read_text().split()) for n in pairs] == [2, 2, 2]
    shop.git("clone", "-q", ".", str(fresh := tmp_path / "fresh"))
    commits = shop.git("rev-list", "--walk-reflogs", "main").split()[:-2]  # two predate the gate's files
    for commit in commits:
        shop.git("checkout", "-q", commit, cwd=fresh)
        assert subprocess.run(["sh", "-ec", gate], cwd=fresh).returncode == 0, commit


@pytest.mark.long
def test_setup_runs_again_once_the_base_has_been_merged_in(shop):
    shop.commit({"needs": "old\n", ".gitignore": "installed\n"})
    shop.configure(setup="cp needs installed", gates={"test": "cmp needs installed"})
    one_after_the_other(shop, "echo auth >app.txt; echo new | tee needs >installed", "echo cart >app.txt")
    shop.script(B, resolve="echo both >app.txt; git add app.txt")

    shop.run()

    assert shop.steps(B) == ["implement", "resolve", "wrapup"]


def test_a_base_that_is_red_for_an_outside_reason_is_tried_again_in_time(shop):
    shop.configure(gates={"test": f"test ! -e '{shop.out}/service-down'"})
    propose(shop, A)
    (shop.out / "service-down").touch()
    shop.ralph("approve", A)
    run = shop.start("orchestrator")
    until(lambda: shop.stored(A)["waiting_for"] == "red_base")

    (shop.out / "service-down").unlink()
    with StateFile(shop.root).edit_feature(A) as record:
        record.wake_at -= RED_BASE_SECONDS

    shop.finish(run)
    assert shop.steps(A) == ["implement", "wrapup"]
