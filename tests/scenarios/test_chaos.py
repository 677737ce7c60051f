"""The short form of benchmarks/chaos.py, and proof that each of its checks can fail."""

import random
import shutil
import subprocess

import pytest

from benchmarks import aftermath
from benchmarks.aftermath import Approval
from benchmarks.chaos import A, B, chaos
from benchmarks.hosted import HostedShop
from benchmarks.user import PushingUser
from benchmarks.workday import PLACE, Findings, Workday
from tests.support.contained_shop import ContainedShop
from tests.support.engine import BASE_IMAGE
from tests.support.shop import Shop


def test_random_kills_on_the_host(tmp_path_factory):
    tally = chaos(lambda: Shop(tmp_path_factory.mktemp("chaos")), kills=8, seed=1, pace=0.8, backlog={A: "-", B: A})

    assert (tally.faults, tally.kills.total()) == ([], 8)


@pytest.mark.docker
@pytest.mark.long
def test_random_kills_in_containers(tmp_path_factory, engine):
    tally = chaos(lambda: ContainedShop(tmp_path_factory.mktemp("chaos"), engine), 3, seed=1, pace=4, backlog={A: "-"})

    assert (tally.faults, tally.kills.total()) == ([], 3)


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_a_busy_user_and_a_careless_agent(tmp_path):
    findings = Findings()
    day = Workday(Shop(tmp_path, PLACE), 6, findings, overlap=False, backlog={A: "-"})

    day.play(turns=20, only_at_moments=True)

    assert findings.faults == [], (tmp_path / "agent/actions.log").read_text()
    assert findings.moments["call"] and findings.counts["commits by ralph"] and findings.counts["files by the agent"]


def land(shop, files):
    """Commits as ralph would, and returns that move of the base."""
    shop.write(files)
    shop.git("add", "--all")
    shop.git("commit", "--allow-empty", "-m", f"{A}: land")
    return aftermath.moves_by_ralph(shop)[-1:]


def test_the_checks_notice_a_landing_without_its_approval_or_its_parent(shop):
    shop.commit({f"src/{B}": f"by-agent-{'1' * 12}"})
    seen = aftermath.words_in(shop, "main")
    shop.git("reset", "--hard", "HEAD~")
    shop.write({f"src/{B}": f"by-agent-{'1' * 12}"})
    shop.git("add", "--all")
    shop.git("commit", "-m", f"{B}: land\n\nRalph-Feature: {B}")
    moves = aftermath.moves_by_ralph(shop)[-1:]

    assert aftermath.only_approved(shop, moves, [Approval(B, seen, since=0)]) == []
    for approval in (Approval(A, seen, 0), Approval(B, set(), 0), Approval(B, seen, 1), Approval(B, seen, 0, until=0)):
        assert aftermath.only_approved(shop, moves, [approval])
    assert aftermath.parents_first(shop, moves, {B: [A]}) and not aftermath.parents_first(shop, moves, {B: []})


@pytest.mark.github
def test_on_github_the_checks_see_each_move_of_its_base_that_is_not_the_users(tmp_path, request):
    shop = HostedShop(tmp_path)
    request.addfinalizer(shop.close)
    user = PushingUser(shop, [A], random.Random(1))
    user.do("commit")
    red = shop.hub.push_commit("main", {"broken": ""}, f"{A}: land")
    user.do("reset")

    moves = aftermath.moves_by_ralph(shop)

    assert [move.new for move in moves] == [red] and shop.hub.show(shop.hub.tip(), "broken") is None
    assert aftermath.green_at_each_move(shop, moves)


def test_the_checks_notice_a_red_commit_even_after_it_is_undone(shop):
    assert aftermath.green_at_each_move(shop, land(shop, {f"src/{A}": "fine"})) == []
    land(shop, {f"docs/features/{A}/broken.py": ""})
    shop.git("-c", f"user.name={aftermath.USER}", "reset", "--hard", "HEAD~")

    assert len(aftermath.green_at_each_move(shop, aftermath.moves_by_ralph(shop))) == 1


def test_the_checks_notice_what_is_not_the_features_own(shop):
    assert aftermath.only_own_changes(shop, land(shop, {f"src/{A}": "own", "shared.txt": f"{A} own\n"})) == []
    others = {f"src/{B}": "", "notes/1": "", "shared.txt": f"{B} x\n", f"docs/features/{A}/spec.md": "by-user-1\n"}
    assert len(aftermath.only_own_changes(shop, land(shop, others))) == 4

    shop.git("-c", f"user.name={aftermath.USER}", "commit", "--allow-empty", "-m", "Dropped")
    shop.git("-c", f"user.name={aftermath.USER}", "reset", "HEAD~")
    shop.git("merge", "--no-ff", "-m", f"{A}: land", "ORIG_HEAD")
    (fault,) = aftermath.only_own_changes(shop, aftermath.moves_by_ralph(shop)[-1:])
    assert "brings back" in fault

    shop.git("reset", "--hard", "HEAD~")
    assert "was not made on" in aftermath.only_own_changes(shop, aftermath.moves_by_ralph(shop)[-1:])[0]


def test_the_checks_notice_junk_in_the_history(shop):
    shop.git("switch", "--detach")
    land(shop, {".env": "KEY=hush", "a.pem": "", "node_modules/a/b.js": "", "src/a.bak": "", "src/a.py": ""})
    shop.git("revert", "--no-edit", "HEAD")
    shop.git("switch", "main")
    shop.git("merge", "--no-ff", "-m", f"{A}: land", "HEAD@{1}")

    assert len(aftermath.no_junk(shop, aftermath.moves_by_ralph(shop), ["hush", "other"])) == 5


def test_the_checks_notice_lost_work(shop):
    moves = land(shop, {"a": "word1"})
    shop.git("switch", "--create", "aside")
    land(shop, {"b": "word2"})
    receipts = [f"lands {A} a word1", f"kept {A} b word2", f"lands {A} b word2", f"kept {A} c word3"]

    assert aftermath.receipts_honoured(shop, moves, receipts) == [f"b of {A} never landed", f"c of {A} is lost"]


@pytest.mark.parametrize("meddling", ["tag v1", "stash drop", "config a.b c", "switch --detach", "restore app.txt"])
def test_the_checks_notice_meddling_with_the_users_things(shop, meddling):
    shop.write({"app.txt": "by-user-1"})
    shop.git("stash")
    shop.write({"app.txt": "by-user-2"})
    left = aftermath.belongings(shop)
    assert aftermath.as_left(left, aftermath.belongings(shop)) == []

    shop.git(*meddling.split())

    assert aftermath.as_left(left, aftermath.belongings(shop))


def test_the_checks_notice_overspending_and_a_wait_with_no_reason(shop):
    assert (aftermath.budget_held(3, 3), len(aftermath.budget_held(4, 3))) == ([], 1)
    paused = {"status": "paused", "cause": "failure", "reason": "Its gates fail."}
    records = {"told": paused, "mute": paused | {"reason": None}, "raw": paused | {"reason": "[Errno 2] No such file"}}
    assert len(aftermath.waits_explained(records)) == 2
    assert aftermath.no_raw_error(shop, "ralph: [Errno 2] No such file")


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_the_checks_notice_a_run_that_never_ends(tmp_path, monkeypatch):
    shop, findings = Shop(tmp_path, PLACE), Findings()
    day = Workday(shop, 1, findings, overlap=False, backlog={A: "-"})
    (shop.out / "ralph").write_text("#!/bin/sh\nexec sleep 600\n")
    (shop.out / "ralph").chmod(0o755)
    monkeypatch.setattr("benchmarks.workday._STALL_SECONDS", 0.5)

    day.play(turns=0)

    assert "does not end" in findings.faults[0]


def test_the_checks_notice_a_wrong_base(shop):
    shop.add(A)
    assert f"{A} landed 0 times" in aftermath.landed_once(shop, [A])
    for _ in range(2):
        shop.git("commit", "--allow-empty", "-m", f"Land\n\nRalph-Feature: {A}")
    assert f"{A} landed 2 times" in aftermath.landed_once(shop, [A])

    assert len(aftermath.work_kept(shop, ["app.txt two", "app.txt four", "gone.txt one"])) == 2


def test_the_checks_notice_damage_and_leftovers(shop):
    assert aftermath.state_parses(shop) + aftermath.no_files_left(shop) + aftermath.nothing_running(shop) == []

    shop.git("worktree", "add", "--detach", str(shop.worktree(A)))
    assert len(aftermath.no_files_left(shop)) == 2
    shop.write({"feature-loop-state.json": '{"features": {'})
    assert aftermath.state_parses(shop)
    assert aftermath.no_raw_error(shop, "Traceback (most recent call last):")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as stray:
        stray.stdin.write(b"x")
        stray.stdout.read(1)  # by now it has its environment
        assert aftermath.nothing_running(shop, patience=0) == [f'Still running: {stray.pid} ["cat"]']


@pytest.mark.docker
def test_the_checks_notice_a_container(tmp_path, engine):
    shop = ContainedShop(tmp_path, engine)
    stray = engine.client.containers.create(BASE_IMAGE, name="stray")
    try:
        assert aftermath.nothing_running(shop, patience=0) == ["Still running: stray"]
    finally:
        stray.remove()
