"""What conflicts cost: nothing for changelogs and lock files, and one call for a real one."""

import pytest

from tests.support.shop import INDEX, until

A, B, C, D = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-tax", "FEAT-004-mail"
LOCK = "cat needs/* | tr '\\n' ' ' >deps.lock"


def together(shop, edits, **steps):
    """Add features that all begin from the same base."""
    for feature in edits:
        shop.add(feature)
    for feature, edit in edits.items():
        meet = f"echo >>$OUT/met; until [ $(wc -l <$OUT/met) -ge {len(edits)} ]; do sleep 0.05; done"
        shop.script(feature, implement=f"{meet}; {edit}; honest", **steps)


def calls(shop, step):
    return len(list(shop.out.glob(f"calls/*/*-{step}")))


def counting_gate(shop):
    return {"test": f"echo >>{shop.out}/runs"}


def runs(shop):
    return len((shop.out / "runs").read_text())


def test_changelog_entries_cost_no_call_and_at_most_two_runs_of_the_gates(shop):
    features = [f"FEAT-{n:03}-part" for n in range(1, 5)]
    shop.commit({"CHANGELOG.md": "# Log\n\n## 1.0\n\n- old\n"})
    shop.configure(gates=counting_gate(shop), max_parallel=6)
    heading = "grep -q Unreleased CHANGELOG.md || perl -pi -e 's/^## 1.0/## Unreleased\\n\\n\\n$&/' CHANGELOG.md"
    entry = "perl -0pi -e 's/## Unreleased\\n\\n/$&- $ENV{RALPH_FEATURE}\\n/' CHANGELOG.md"
    for feature in features:
        shop.add(feature)
        shop.script(feature, implement=f"{heading}; {entry}; honest")

    run = shop.start("orchestrator", "--auto-merge", "--no-wait", "--quiet")
    for feature in features:
        until(lambda file=shop.root / f"{feature}.txt": file.exists() or run.poll() is not None)
    shop.finish(run)

    lines = (shop.root / "CHANGELOG.md").read_text().splitlines()
    assert lines[:4] + lines[-4:] == ["# Log", "", "## Unreleased", "", "", "## 1.0", "", "- old"]
    assert sorted(lines[4:-4]) == [f"- {feature}" for feature in features]
    assert calls(shop, "resolve") == 0
    assert runs(shop) <= 2 * len(features)  # one for the base, and the first to land needs only one


@pytest.mark.long
def test_features_that_conflict_on_one_line_resolve_once_each_and_see_only_that_conflict(shop):
    shop.commit({"CHANGES": "- old\n", "list": "items:\n"})
    shop.configure(gates=counting_gate(shop), max_parallel=4)
    edit = 'echo "items: $RALPH_FEATURE" >list; echo "- $RALPH_FEATURE" >>CHANGES'
    only_the_list = '[ "$(git diff --name-only --diff-filter=U)" = list ]'
    resolve = f'{only_the_list}; echo "$(git show :3:list) $RALPH_FEATURE" >list; git add list'
    together(shop, dict.fromkeys((A, B, C, D), edit), resolve=resolve)

    shop.run()

    assert shop.git("show", "main:list").split()[1:] == shop.landed()
    assert shop.git("show", "main:CHANGES").split()[3::2] == shop.landed()
    assert (len(shop.landed()), calls(shop, "resolve"), runs(shop)) == (4, 3, 1 + 4 + 3)


@pytest.mark.long
def test_an_approval_and_a_review_outlast_regenerating_and_keeping_both_but_not_an_agents_lock_file(shop):
    shop.commit({"needs/base": "base\n", "deps.lock": "base "})
    gate = f"test ! -e {C}.txt || test ! -e {A}.txt || grep -q mended deps.lock"
    regenerate = {"deps.lock": f"{LOCK}; echo stray >app.txt; touch litter"}
    shop.configure(gates={"test": gate}, merge={"regenerate": regenerate}, review={"enabled": True})
    edit = f"echo $RALPH_FEATURE >needs/$RALPH_FEATURE; {LOCK}"
    listed = f"{edit}; echo $RALPH_FEATURE >>app.txt"
    together(shop, {A: listed, B: listed, C: edit}, fix="echo mended >>deps.lock")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A, B, C)

    shop.ralph("orchestrator", "--no-wait", code=2)

    assert shop.landed() == [A, B]
    assert shop.git("show", "main:deps.lock").split() == [A, B, "base"]
    assert sorted(shop.git("show", "main:app.txt").split()) == [A, B, "one", "three", "two"]
    assert not (shop.root / "litter").exists()
    assert shop.steps(B) == ["implement", "review", "resolve", "wrapup"]
    assert shop.steps(C) == ["implement", "review", "fix", "review"]
    assert "clean checkout" in shop.prompts(C)[2]
    assert "not what you approved" in shop.stored(C)["reason"]


def test_a_lock_file_is_made_again_with_no_call_and_no_other_file_is_searched_for_markers(shop):
    shop.commit({"needs/base": "base\n", "deps.lock": "base "})
    shop.configure(merge={"regenerate": {"deps.*": f"{LOCK}; printf 'Licence\\n=======\\n' >deps.rst"}})
    together(shop, dict.fromkeys((A, B), f"echo $RALPH_FEATURE >needs/$RALPH_FEATURE; {LOCK}"))

    shop.run()

    assert shop.git("show", "main:deps.lock").split() == [A, B, "base"]
    assert shop.git("show", "main:deps.rst") == "Licence\n======="
    assert calls(shop, "resolve") == 0


def test_a_lock_file_whose_command_fails_is_a_real_conflict(shop):
    shop.commit({"deps.lock": "base\n"})
    shop.configure(merge={"regenerate": {"*.lock": "echo no registry; false"}})
    together(shop, dict.fromkeys((A, B), "echo $RALPH_FEATURE >>deps.lock"))

    shop.run()

    assert "no registry" in shop.prompts(shop.landed()[1])[1]
    assert sorted(shop.git("show", "main:deps.lock").split()) == [A, B, "base"]


def test_a_resolution_that_takes_one_side_goes_back_once_and_then_to_a_person_and_holds_nobody_up(shop):
    together(shop, {feature: f"echo {word} >app.txt" for feature, word in ((A, "auth"), (B, "cart"), (C, "tax"))})
    shop.script(B, resolve=["git checkout --ours app.txt; git add app.txt", "echo It must go."])
    shop.script(C, resolve=["git checkout --theirs app.txt; git add app.txt", "echo auth tax >app.txt"])
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A, B, C)

    shop.run(code=3)

    assert (shop.landed(), shop.git("show", "main:app.txt")) == ([A, C], "auth tax")
    assert shop.steps(B) == ["implement", "resolve", "resolve"]
    assert "what main did to app.txt: + auth" in shop.prompts(B)[2]
    assert "what this feature did to app.txt: + tax" in shop.prompts(C)[2]
    assert "+ auth" in shop.stored(B)["reason"]

    shop.ralph("approve", B)
    shop.script(B, resolve="echo cart tax >app.txt; git add app.txt")
    shop.run()
    assert shop.git("show", "main:app.txt") == "cart tax"


@pytest.mark.long
def test_a_rejected_resolution_is_met_by_a_better_one(shop):
    together(shop, {A: "echo auth >app.txt", B: "echo cart >app.txt"})
    one_side = "git checkout --ours app.txt; git add app.txt"
    shop.script(B, resolve=[one_side, "echo It must go.", "echo auth cart >app.txt"])
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A, B)
    shop.run(code=3)

    shop.ralph("reject", B, "-m", "Keep both")
    shop.run()

    assert (shop.git("show", "main:app.txt"), shop.steps(B).count("fix")) == ("auth cart", 0)


@pytest.mark.long
def test_nobody_is_asked_to_review_a_commit_that_is_known_to_conflict(shop):
    together(shop, {feature: f"echo {feature} >>app.txt" for feature in (A, B, C)})
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A)

    shop.ralph("orchestrator", "--no-wait", code=2)

    (first,) = [feature for feature in (B, C) if shop.stored(feature)["waiting_for"] == "approval"]
    second = B if first == C else C
    assert A in shop.git("show", f"{shop.stored(first)['proposed']}:app.txt")
    assert f"{first} goes first" in shop.stored(second)["reason"]

    for feature, code in ((first, 2), (second, 0)):
        shop.ralph("approve", feature)
        shop.ralph("orchestrator", "--no-wait", code=code)
    assert (shop.landed(), calls(shop, "resolve")) == ([A, first, second], 2)


def test_a_queue_that_the_users_commits_starve_says_so_with_the_cure(shop):
    shop.configure(gates={"test": f"if [ -e {shop.out}/slow ]; then echo >>{shop.out}/runs; sleep 100; fi"})
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.write({"../agent/slow": "", "../agent/runs": ""})
    shop.ralph("approve", A)
    run = shop.start("orchestrator", "--no-wait")

    for number in (1, 2):
        until(lambda wanted=number: runs(shop) >= wanted)
        shop.commit({"busy.txt": str(number)})
    until(lambda: "main keeps moving before the gates finish" in shop.stored(A)["reason"])
    (shop.out / "slow").unlink()
    shop.commit({"busy.txt": "done"})

    assert shop.finish(run).count("Commit to another branch") == 1
    assert shop.landed() == [A]


def test_the_queues_own_landings_are_not_taken_for_the_users_commits(shop):
    both_landed = f"[ -e {shop.root}/{A}.txt ] && [ -e {shop.root}/{B}.txt ]"
    last_one_waits = f"if [ -e {A}.txt ] && [ -e {C}.txt ]; then until {both_landed}; do sleep 0.05; done; fi"
    shop.configure(gates={"test": last_one_waits}, merge={"depth": 3})
    for feature in (A, B, C):
        shop.add(feature)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A, B, C)

    assert "keeps moving" not in shop.ralph("orchestrator", "--no-wait")
    assert shop.landed() == [A, B, C]


def test_what_the_user_drops_from_the_index_during_a_resolution_is_not_the_agents_loss(shop):
    shop.add(A)
    user = f"git -C {shop.root}"
    edits = f"(cd {shop.root}; echo user >>app.txt; git commit -qam Code; echo Note >>{INDEX}; git commit -qam Note)"
    shop.script(A, implement=f"echo auth >>app.txt; honest; {edits}", resolve=f"{user} reset -q --hard HEAD~; honest")

    shop.run()

    assert shop.steps(A) == ["implement", "resolve", "wrapup"]
    assert shop.git("show", "main:app.txt").split()[-2:] == ["auth", "user"]
    assert "Note" not in shop.git("show", f"main:{INDEX}")
