"""The short form of benchmarks/chaos.py, and proof that each of its checks can fail."""

import subprocess

import pytest

from benchmarks import aftermath
from benchmarks.chaos import A, B, chaos
from tests.support.contained_shop import ContainedShop
from tests.support.engine import BASE_IMAGE
from tests.support.shop import Shop


def test_random_kills_on_the_host(tmp_path_factory):
    tally = chaos(lambda: Shop(tmp_path_factory.mktemp("chaos")), kills=8, seed=1, pace=0.8, backlog={A: "-", B: A})

    assert (tally.faults, tally.kills.total()) == ([], 8)


@pytest.mark.docker
def test_random_kills_in_containers(tmp_path_factory, engine):
    tally = chaos(lambda: ContainedShop(tmp_path_factory.mktemp("chaos"), engine), 3, seed=1, pace=4, backlog={A: "-"})

    assert (tally.faults, tally.kills.total()) == ([], 3)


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
    assert aftermath.no_traceback(shop, "Traceback (most recent call last):")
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
