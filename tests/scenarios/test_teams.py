"""Two real clones of one bare remote."""

import json
import re
import shutil
import time

import pytest

from tests.support.shop import INDEX, Shop, until

A, B, C = "FEAT-001-a", "FEAT-002-b", "FEAT-003-c"


@pytest.fixture
def origin(tmp_path):
    return tmp_path / "origin.git"


@pytest.fixture
def ann(shop, origin):
    shop.git("init", "-q", "--bare", str(origin))
    shop.git("remote", "add", "origin", str(origin))
    shop.git("config", "user.name", "Ann")
    shop.configure(claims=True)
    return shop


@pytest.fixture
def clone(ann, origin, tmp_path):
    """Pushes Ann's base, and returns a fresh clone of it."""
    shops = []

    def make(name="Bob"):
        ann.git("push", "-qu", "origin", "main")
        shop = Shop(tmp_path / f"clone-{len(shops)}")
        shutil.rmtree(shop.root)
        ann.git("clone", "-q", "--config", f"user.name={name}", str(origin), str(shop.root))
        shops.append(shop)
        return shop

    yield make
    for shop in shops:
        shop.close()


def claims_on(origin, shop):
    return json.loads(shop.git("show", "refs/ralph/claims:claims.json", cwd=origin))["claims"]


def hook(origin, script):
    (origin / "hooks/pre-receive").write_text(f"#!/bin/sh\n{script}\n")
    (origin / "hooks/pre-receive").chmod(0o755)


def test_a_claim_lasts_from_the_first_call_until_the_feature_is_pushed(ann, clone, origin):
    ann.add(A)
    ann.add(B, needs=A)
    bob = clone()

    ann.ralph("orchestrator", "--no-wait", code=2)
    left = bob.run(code=2)
    assert "Ann on " in left and f"To take it over: ralph take {A}" in left and f"{A} is with Ann on " in left
    assert bob.status(A)["claim"]["take_over"] == f"ralph take {A}"
    assert origin.joinpath("refs/ralph/claims").exists() and bob.git("branch", cwd=origin) == "* main"

    ann.ralph("approve", A)
    ann.ralph("feature", A, "--no-wait")
    assert f"ralph take {A} --force" in bob.ralph("take", A, code=64)

    ann.git("push", "-q")
    assert "complete on origin" in bob.run(code=2)
    assert bob.steps(A) == bob.steps(B) == []

    bob.git("pull", "-q", "--no-rebase")
    bob.run()
    assert bob.landed() == [A, B] and list(claims_on(origin, bob)) == [B]


def test_two_runs_that_ask_at_the_same_instant_share_the_backlog(ann, clone, origin):
    ann.add(A)
    ann.add(B)
    bob = clone()
    # Neither first push is answered until both have arrived, each asking for A.
    hook(origin, "mkdir -p arrived; touch arrived/$$; until [ $(ls arrived | wc -l) -ge 2 ]; do sleep 0.02; done")
    b_is_claimed = f"git --git-dir='{origin}' show refs/ralph/claims:claims.json | grep -q {B}"
    for shop in (ann, bob):  # or the winner could go on to B before the loser has asked for it
        shop.script(A, implement=f"until {b_is_claimed}; do sleep 0.1; done; honest")

    runs = [(shop, shop.start("orchestrator", "1", "--auto-merge", "--no-wait")) for shop in (ann, bob)]
    outputs = [shop.finish(run, code=2) for shop, run in runs]

    assert sorted([ann.landed(), bob.landed()]) == [[A], [B]]
    assert ann.steps(A) + bob.steps(A) == ann.steps(B) + bob.steps(B) == ["implement", "wrapup"]
    assert not any("cannot be kept" in output for output in outputs)


@pytest.mark.long
def test_a_feature_that_is_taken_over_stops_keeps_its_work_and_lands_once(ann, clone):
    ann.configure(merge={"poll_seconds": 0.3})
    ann.add(A)
    ann.script(A, implement='echo half > half.txt; touch "$OUT/began"; sleep 100')
    bob = clone()
    run = ann.start("orchestrator", "--auto-merge")
    until((ann.out / "began").exists)

    assert "Ann on " in bob.ralph("take", A)
    assert "It is with Bob on " in ann.finish(run, code=2)
    bob.run()
    bob.git("push", "-q")
    ann.git("pull", "-q", "--no-rebase")
    ann.run()

    assert ann.landed() == [A] and ann.steps(A) == ["implement"]
    assert ann.git("show", "feature/001-a:half.txt") == "half"


def test_a_takeover_that_no_poll_has_seen_still_keeps_the_feature_off_the_base(ann, clone):
    ann.add(A)
    ann.script(A, implement='touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.05; done; honest')
    ann.configure(merge={"poll_seconds": 3600})
    bob = clone()
    run = ann.start("orchestrator", "--auto-merge")
    until((ann.out / "began").exists)
    bob.ralph("take", A)
    (ann.out / "go").touch()

    ann.finish(run, code=2)
    assert ann.landed() == [] and ann.stored(A)["waiting_for"] == "queue"

    ann.ralph("take", A)
    ann.run()
    assert ann.landed() == [A] and ann.steps(A) == ["implement", "wrapup"]


def test_what_a_teammate_has_taken_is_not_redone_told_or_renumbered_here(ann, clone):
    ann.add(A)
    bob, eve = clone(), clone("Eve")
    ann.ralph("orchestrator", "--no-wait", code=2)
    bob.ralph("take", A)

    for shop, words in ((ann, ["redo", A]), (ann, ["approve", A]), (ann, ["tell", A, "-m", "Hurry"])):
        assert shop.ralph(*words, code=64).endswith(f"To take it over: ralph take {A}\n")
    assert "Bob on " in eve.ralph("renumber", A, code=64)
    assert eve.git("status", "--porcelain") == ""


@pytest.mark.long
def test_a_queued_feature_that_a_teammate_has_landed_does_not_land_again(ann, clone):
    ann.add(A)
    ann.script(A, implement="echo ann > ann.txt; honest")
    bob = clone()
    ann.ralph("orchestrator", "--no-wait", code=2)
    ann.ralph("approve", A)
    bob.ralph("take", A)
    bob.run()
    bob.git("push", "-q")
    ann.git("pull", "-q", "--no-rebase")

    ann.run()
    assert ann.landed() == [A] and not (ann.root / "ann.txt").exists()
    assert ann.git("show", "feature/001-a:ann.txt") == "ann"


def test_a_named_job_carries_on_from_a_fresh_disk_and_a_dead_claim_expires(ann, clone, origin):
    ann.add(A)
    ann.add(B)
    week_ago = int(time.time()) - 7 * 86400
    listed = {
        A: {"clone": "nightly", "who": "nightly", "renewed": week_ago + 3600},
        B: {"clone": "lost", "who": "Eve", "renewed": week_ago - 3600},
        C: {"clone": "other", "who": "\x1b[2J$(id)\nEve", "renewed": week_ago + 3600},
    }
    ann.add(C)
    job = clone()
    ann.git("switch", "-q", "--orphan", "list")
    ann.commit({"claims.json": json.dumps({"claims": listed})})
    ann.git("push", "-q", "origin", "HEAD:refs/ralph/claims")
    job.env["RALPH_CLONE"] = "nightly"

    output = job.ralph("orchestrator", "--no-wait", code=2)

    assert (job.steps(A), job.steps(B), job.steps(C)) == (["implement"], ["implement"], [])
    assert "$(id) Eve has it" in output and "\x1b" not in output
    after = claims_on(origin, job)
    assert after[A]["renewed"] > week_ago + 86400 and after[B]["who"] == "nightly"


def test_a_remote_that_refuses_or_is_away_is_said_once_and_costs_nothing(ann, clone, origin):
    ann.configure(merge={"poll_seconds": 0.1})
    ann.add(A)
    clone()
    ann.git("config", "receive.hideRefs", "refs/ralph", cwd=origin)
    assert re.search("FAIL +claims .*hidden ref.*claims: false", ann.ralph("doctor", "--sandbox", "host", code=64))
    ann.git("config", "--unset", "receive.hideRefs", cwd=origin)
    hook(origin, "echo >> tries; echo Only branches here; exit 1")
    assert "Only branches here" in ann.run(code=2)

    run = ann.start("orchestrator", "--auto-merge")
    until(lambda: len((origin / "tries").read_text()) > 3)
    assert ann.steps(A) == []
    (origin / "hooks/pre-receive").unlink()
    assert ann.finish(run).count("claims cannot be kept") == 1

    ann.add(B)
    origin.rename(origin.with_name("gone"))
    assert "claims: false" in ann.run(code=64)
    assert "The number was not reserved" in ann.ralph("new", "Offline")


def test_numbers_are_reserved_and_one_that_two_clones_have_is_named_with_its_cure(ann, clone, origin):
    bob = clone()
    adding = [(shop, shop.start("new", title)) for shop, title in ((ann, "Csv"), (bob, "Pdf"))]
    assert sorted(shop.finish(run).partition("FEAT-")[2][:3] for shop, run in adding) == ["001", "002"]
    for shop in (ann, bob):
        shop.git("stash", "-qu")

    ann.add("FEAT-007-csv")
    ann.ralph("take", "FEAT-007")
    bob.add("FEAT-007-pdf")
    bob.add("FEAT-008-mail", needs="FEAT-007")
    refusal = bob.run(code=64)
    assert "FEAT-007-pdf has the same number as FEAT-007-csv, which Ann on " in refusal

    bob.ralph("tell", "FEAT-007-pdf", "-m", "Use A4")
    bob.ralph("take", "FEAT-007-pdf")
    bob.ralph(*refusal.rpartition(": ralph ")[2].split())
    assert list(claims_on(origin, bob)) == ["FEAT-007-csv"] and bob.stored("FEAT-009-pdf")["notes"] == ["Use A4"]
    index = (bob.root / INDEX).read_text()
    assert "[FEAT-009-pdf](./FEAT-009-pdf/)" in index and "| FEAT-009 |" in index and "FEAT-007" not in index
    bob.git("add", "-A")
    bob.git("commit", "-qm", "Renumber")
    assert json.loads(bob.ralph("orchestrator", "--dry-run", "--json"))["start"] == ["FEAT-009-pdf"]


def test_without_the_key_nothing_is_pushed_and_a_shared_number_is_only_named(ann, clone, origin):
    ann.configure(claims=False)
    ann.add("FEAT-007-csv")
    ann.add("FEAT-007-pdf")
    clone()

    assert "ralph renumber FEAT-007-pdf" in ann.run()
    assert len(ann.landed()) == 2 and ann.git("for-each-ref", "refs/ralph", cwd=origin) == ""

    (ann.root / "ralph.yaml").unlink()
    assert "push your git name and this machine's name to origin" in ann.ralph("init", "--sandbox", "host")
    assert "\nclaims: true" in (ann.root / "ralph.yaml").read_text()
