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
def owner(shop, origin):
    shop.git("init", "-q", "--bare", str(origin))
    shop.git("remote", "add", "origin", str(origin))
    shop.git("config", "user.name", "Owner")
    shop.configure(claims=True)
    return shop


@pytest.fixture
def clone(owner, origin, tmp_path):
    """Pushes the owner's base, and returns a fresh clone of it."""
    shops = []

    def make(name="Mate"):
        owner.git("push", "-qu", "origin", "main")
        shop = Shop(tmp_path / f"clone-{len(shops)}")
        shutil.rmtree(shop.root)
        owner.git("clone", "-q", "--config", f"user.name={name}", str(origin), str(shop.root))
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


def test_a_claim_lasts_from_the_first_call_until_the_feature_is_pushed(owner, clone, origin):
    owner.add(A)
    owner.add(B, needs=A)
    mate = clone()

    owner.ralph("orchestrator", "--no-wait", code=2)
    left = mate.run(code=2)
    assert "Owner on " in left and f"To take it over: ralph take {A}" in left and f"{A} is with Owner on " in left
    assert mate.status(A)["claim"]["take_over"] == f"ralph take {A}"
    assert origin.joinpath("refs/ralph/claims").exists() and mate.git("branch", cwd=origin) == "* main"

    owner.ralph("approve", A)
    owner.ralph("feature", A, "--no-wait")
    assert f"ralph take {A} --force" in mate.ralph("take", A, code=64)

    owner.git("push", "-q")
    assert "complete on origin" in mate.run(code=2)
    assert mate.steps(A) == mate.steps(B) == []

    mate.git("pull", "-q", "--no-rebase")
    mate.run()
    assert mate.landed() == [A, B] and list(claims_on(origin, mate)) == [B]

    # The claim of whoever landed a feature does not outlast its undo.
    mate.git("push", "-q")
    owner.git("pull", "-q", "--no-rebase")
    owner.ralph("undo", B)
    owner.ralph("redo", B)
    assert claims_on(origin, owner) == {}


def test_two_runs_that_ask_at_the_same_instant_share_the_backlog(owner, clone, origin):
    owner.add(A)
    owner.add(B)
    mate = clone()
    # Neither first push is answered until both have arrived, each asking for A.
    hook(origin, "mkdir -p arrived; touch arrived/$$; until [ $(ls arrived | wc -l) -ge 2 ]; do sleep 0.02; done")
    b_is_claimed = f"git --git-dir='{origin}' show refs/ralph/claims:claims.json | grep -q {B}"
    for shop in (owner, mate):  # or the winner could go on to B before the loser has asked for it
        shop.script(A, implement=f"until {b_is_claimed}; do sleep 0.1; done; honest")

    runs = [(shop, shop.start("orchestrator", "1", "--auto-merge", "--no-wait")) for shop in (owner, mate)]
    outputs = [shop.finish(run, code=2) for shop, run in runs]

    assert sorted([owner.landed(), mate.landed()]) == [[A], [B]]
    assert owner.steps(A) + mate.steps(A) == owner.steps(B) + mate.steps(B) == ["implement", "wrapup"]
    assert not any("cannot be kept" in output for output in outputs)


@pytest.mark.long
def test_a_feature_that_is_taken_over_stops_keeps_its_work_and_lands_once(owner, clone):
    owner.configure(merge={"poll_seconds": 0.3})
    owner.add(A)
    owner.script(A, implement='echo half > half.txt; touch "$OUT/began"; sleep 100')
    mate = clone()
    run = owner.start("orchestrator", "--auto-merge")
    until((owner.out / "began").exists)

    assert "Owner on " in mate.ralph("take", A)
    assert "It is with Mate on " in owner.finish(run, code=2)
    mate.run()
    mate.git("push", "-q")
    owner.git("pull", "-q", "--no-rebase")
    owner.run()

    assert owner.landed() == [A] and owner.steps(A) == ["implement"]
    assert owner.git("show", "feature/001-a:half.txt") == "half"


def test_a_takeover_that_no_poll_has_seen_still_keeps_the_feature_off_the_base(owner, clone):
    owner.add(A)
    owner.script(A, implement='touch "$OUT/began"; until [ -e "$OUT/go" ]; do sleep 0.05; done; honest')
    owner.configure(merge={"poll_seconds": 3600})
    mate = clone()
    run = owner.start("orchestrator", "--auto-merge")
    until((owner.out / "began").exists)
    mate.ralph("take", A)
    (owner.out / "go").touch()

    owner.finish(run, code=2)
    assert owner.landed() == [] and owner.stored(A)["waiting_for"] == "queue"

    owner.ralph("take", A)
    owner.run()
    assert owner.landed() == [A] and owner.steps(A) == ["implement", "wrapup"]


def test_what_a_teammate_has_taken_is_not_redone_told_or_renumbered_here(owner, clone):
    owner.add(A)
    mate, eve = clone(), clone("Eve")
    owner.ralph("orchestrator", "--no-wait", code=2)
    mate.ralph("take", A)

    for shop, words in ((owner, ["redo", A]), (owner, ["approve", A]), (owner, ["tell", A, "-m", "Hurry"])):
        assert shop.ralph(*words, code=64).endswith(f"To take it over: ralph take {A}\n")
    assert "Mate on " in eve.ralph("renumber", A, code=64)
    assert eve.git("status", "--porcelain") == ""


@pytest.mark.long
def test_a_queued_feature_that_a_teammate_has_landed_does_not_land_again(owner, clone):
    owner.add(A)
    owner.script(A, implement="echo owner > owner.txt; honest")
    mate = clone()
    owner.ralph("orchestrator", "--no-wait", code=2)
    owner.ralph("approve", A)
    mate.ralph("take", A)
    mate.run()
    mate.git("push", "-q")
    owner.git("pull", "-q", "--no-rebase")

    owner.run()
    assert owner.landed() == [A] and not (owner.root / "owner.txt").exists()
    assert owner.git("show", "feature/001-a:owner.txt") == "owner"


def test_a_named_job_carries_on_from_a_fresh_disk_and_a_dead_claim_expires(owner, clone, origin):
    owner.add(A)
    owner.add(B)
    week_ago = int(time.time()) - 7 * 86400
    listed = {
        A: {"clone": "nightly", "who": "nightly", "renewed": week_ago + 3600},
        B: {"clone": "lost", "who": "Eve", "renewed": week_ago - 3600},
        C: {"clone": "other", "who": "\x1b[2J$(id)\nEve", "renewed": week_ago + 3600},
    }
    owner.add(C)
    job = clone()
    owner.git("switch", "-q", "--orphan", "list")
    owner.commit({"claims.json": json.dumps({"claims": listed})})
    owner.git("push", "-q", "origin", "HEAD:refs/ralph/claims")
    job.env["RALPH_CLONE"] = "nightly"

    output = job.ralph("orchestrator", "--no-wait", code=2)

    assert (job.steps(A), job.steps(B), job.steps(C)) == (["implement"], ["implement"], [])
    assert "$(id) Eve has it" in output and "\x1b" not in output
    after = claims_on(origin, job)
    assert after[A]["renewed"] > week_ago + 86400 and after[B]["who"] == "nightly"


def test_a_remote_that_refuses_or_is_away_is_said_once_and_costs_nothing(owner, clone, origin):
    owner.configure(merge={"poll_seconds": 0.1})
    owner.add(A)
    clone()
    owner.git("config", "receive.hideRefs", "refs/ralph", cwd=origin)
    assert re.search("FAIL +claims .*hidden ref.*claims: false", owner.ralph("doctor", "--sandbox", "host", code=64))
    owner.git("config", "--unset", "receive.hideRefs", cwd=origin)
    hook(origin, "echo >> tries; echo Only branches here; exit 1")
    assert "Only branches here" in owner.run(code=2)

    run = owner.start("orchestrator", "--auto-merge")
    until(lambda: len((origin / "tries").read_text()) > 3)
    assert owner.steps(A) == []
    (origin / "hooks/pre-receive").unlink()
    assert owner.finish(run).count("claims cannot be kept") == 1

    owner.add(B)
    origin.rename(origin.with_name("gone"))
    assert "claims: false" in owner.run(code=64)
    assert "The number was not reserved" in owner.ralph("new", "Offline")


def test_numbers_are_reserved_and_one_that_two_clones_have_is_named_with_its_cure(owner, clone, origin):
    mate = clone()
    adding = [(shop, shop.start("new", title)) for shop, title in ((owner, "Csv"), (mate, "Pdf"))]
    assert sorted(shop.finish(run).partition("FEAT-")[2][:3] for shop, run in adding) == ["001", "002"]
    for shop in (owner, mate):
        shop.git("stash", "-qu")

    owner.add("FEAT-007-csv")
    owner.ralph("take", "FEAT-007")
    mate.add("FEAT-007-pdf")
    mate.add("FEAT-008-mail", needs="FEAT-007")
    refusal = mate.run(code=64)
    assert "FEAT-007-pdf has the same number as FEAT-007-csv, which Owner on " in refusal

    mate.ralph("tell", "FEAT-007-pdf", "-m", "Use A4")
    mate.ralph("take", "FEAT-007-pdf")
    mate.ralph(*refusal.rpartition(": ralph ")[2].split())
    assert list(claims_on(origin, mate)) == ["FEAT-007-csv"] and mate.stored("FEAT-009-pdf")["notes"] == ["Use A4"]
    index = (mate.root / INDEX).read_text()
    assert "[FEAT-009-pdf](./FEAT-009-pdf/)" in index and "| FEAT-009 |" in index and "FEAT-007" not in index
    mate.git("add", "-A")
    mate.git("commit", "-qm", "Renumber")
    assert json.loads(mate.ralph("orchestrator", "--dry-run", "--json"))["start"] == ["FEAT-009-pdf"]


def test_without_the_key_nothing_is_pushed_and_a_shared_number_is_only_named(owner, clone, origin):
    owner.configure(claims=False)
    owner.add("FEAT-007-csv")
    owner.add("FEAT-007-pdf")
    clone()

    assert "ralph renumber FEAT-007-pdf" in owner.run()
    assert len(owner.landed()) == 2 and owner.git("for-each-ref", "refs/ralph", cwd=origin) == ""

    (owner.root / "ralph.yaml").unlink()
    assert "push your git name and this machine's name to origin" in owner.ralph("init", "--sandbox", "host")
    assert "\nclaims: true" in (owner.root / "ralph.yaml").read_text()
