"""Any process may be killed at any instant, and the same command carries on."""

import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from benchmarks import aftermath
from feature_loop.config import Config
from feature_loop.feature.job import Assignment
from feature_loop.git import worktrees
from feature_loop.git.repo import OWNER_FILE, Repo
from feature_loop.project.project import Project
from feature_loop.sandboxes.docker.images import PROBER, complaint
from feature_loop.store.state_file import StateFile
from orchestrator.run.supervisor import Supervisor
from tests.support.contained_shop import ContainedShop
from tests.support.engine import BASE_IMAGE
from tests.support.files import CHECKOUT
from tests.support.shop import until

A = "FEAT-001-auth"
COMMAND = ("orchestrator", "--auto-merge", "--no-wait")
SAVING = "checkpoint.*, call [0-9]"  # the agent's call is over, and nothing of it is committed
TELLING = "events.jsonl"  # the phase has done its work, and has not said so
MOMENTS = [
    *(("interview", SAVING), ("analysis", SAVING), ("plan", SAVING), ("branch", TELLING)),
    *(("implement", SAVING), ("pr", TELLING), ("merge", TELLING), ("wrapup", SAVING), ("wrapup", "rmtree.*-loop")),
]


def arm(shop, phase, pattern):
    if "PYTHONPATH" not in shop.env:
        shutil.copy(CHECKOUT / "tests/support/trap.py", shop.out / "sitecustomize.py")
        shop.env["PYTHONPATH"] = str(shop.out)
    (shop.out / "trap").write_text(f"{phase} {pattern}")


def reach(file, run):
    until(lambda: file.exists() or run.poll() is not None)
    assert file.exists(), run.communicate()[0]


def held_loop(shop, run):
    reach(held := shop.out / "held", run)
    loop = psutil.Process(int(held.read_text()))
    held.unlink()
    return loop


def release(shop, loop):
    (shop.out / f"go-{loop.pid}").touch()


def kill(shop, run):
    run.kill()
    shop.finish(run, -signal.SIGKILL)


def assert_whole(shop):
    assert aftermath.landed_once(shop, [A]) + aftermath.no_files_left(shop) + aftermath.nothing_running(shop) == []


@pytest.mark.long
def test_the_orchestrator_is_killed_in_each_phase(shop):
    shop.add(A, spec="# Auth\n\nDo a thing.\n")

    for moment in MOMENTS[:-1]:  # after the last, the loop finishes alone
        arm(shop, *moment)
        loop = held_loop(shop, run := shop.start(*COMMAND))
        kill(shop, run)
        release(shop, loop)
        assert aftermath.nothing_running(shop) == []
    shop.run()

    assert shop.steps(A) == ["interview", "analysis", "plan", "implement", "wrapup"]
    assert_whole(shop)


def test_the_loop_is_killed_in_each_phase_and_every_third_crash_pauses_it(shop):
    shop.add(A, spec="# Auth\n\nDo a thing.\n")
    arm(shop, *MOMENTS[0])
    run = shop.start(*COMMAND)

    for crashes, following in enumerate([*MOMENTS[1:], ("never", "")], 1):
        loop = held_loop(shop, run)
        arm(shop, *following)
        loop.kill()
        if crashes % 3 == 0:
            assert "killed by signal 9, 3 times" in shop.finish(run, 1)
            shop.ralph("resume", A)
            run = shop.start(*COMMAND)
    shop.finish(run)

    assert shop.steps(A) == ["interview", "analysis", "plan", "implement", "wrapup"]
    assert_whole(shop)


def test_a_rerun_takes_over_from_a_loop_that_is_still_winding_down(shop):
    shop.add(A)
    arm(shop, "implement", SAVING)
    loop = held_loop(shop, first := shop.start(*COMMAND))
    kill(shop, first)

    second = shop.start(*COMMAND)
    until(lambda: StateFile(shop.root).read().orchestrator.pid == second.pid)
    release(shop, loop)
    shop.finish(second)

    assert shop.steps(A) == ["implement", "wrapup"]
    assert_whole(shop)


def test_a_loop_whose_orchestrator_died_while_starting_it_ends_quietly(shop):
    done = subprocess.run([sys.executable, "-m", "feature_loop"], input=b'{"pro', capture_output=True)

    assert (done.returncode, done.stderr) == (0, b"")


def test_a_loop_that_is_stopped_while_it_starts_has_not_crashed(shop):
    ended = threading.Event()
    project = Project(str(shop.root), Config(), "main")
    supervisor = Supervisor(project, ended.set)

    supervisor.start(Assignment(project.settings, A, "Auth", "FEAT-001"))
    supervisor.ask_to_stop([A])
    ended.wait()

    assert supervisor.exited() == {A: 0}


@pytest.mark.parametrize("half_made", [False, True])
@pytest.mark.long
def test_the_checkout_of_a_killed_trial_is_removed_though_its_place_is_not_used_again(shop, half_made):
    shop.configure(gates={"test": f"test -e {shop.out}/began || {{ touch {shop.out}/began; sleep 600; }}"})
    shop.add(A)
    with FileLock(shop.root / ".git/ralph/checkout/locks/gates-1.lock"):
        reach(shop.out / "began", run := shop.start(*COMMAND))
        kill(shop, run)
    if half_made:
        place = shop.root.with_name("shop-gates-2")
        assert aftermath.nothing_running(shop) == []
        worktrees.remove(Repo(shop.root), place)
        shop.git("worktree", "add", "--detach", "--no-checkout", str(place))

    shop.run()

    assert_whole(shop)


def test_a_removal_that_is_cut_short_leaves_git_no_entry(shop, monkeypatch):
    repo, path = Repo(shop.root), shop.worktree(A)
    worktrees.ensure(repo, path, "main")
    shutil.rmtree(path)

    def cut_short(folder):
        next(folder.rglob(OWNER_FILE)).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", cut_short)
        worktrees.remove(repo, path)

    assert aftermath.no_files_left(shop) == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="This system has no /dev/full.")
def test_a_full_disk_leaves_the_old_state_and_loses_no_call(shop):
    state, draft = StateFile(shop.root).path, shop.root / ".ralph/state.tmp"
    shop.add(A)
    shop.script(A, implement=f'honest; ln -s /dev/full "{draft}"')
    assert "No space left on device" in shop.run(code=1)

    before = state.read_bytes()
    draft.unlink(missing_ok=True)
    draft.symlink_to("/dev/full")
    assert "No space left on device. The earlier state is intact." in shop.ralph("resume", A, code=1)
    assert state.read_bytes() == before

    draft.unlink(missing_ok=True)
    shop.ralph("resume", A)
    shop.run()
    assert shop.steps(A) == ["implement", "wrapup"]
    assert_whole(shop)


@pytest.mark.docker
@pytest.mark.long
def test_what_a_run_left_when_killed_in_its_first_checks_is_removed(tmp_path, engine):
    shop = ContainedShop(tmp_path, engine)
    with subprocess.Popen(["true"]) as dead:
        pass
    engine.client.containers.create(BASE_IMAGE, labels={PROBER: f"{dead.pid}:1.0"})
    shop.write({f"{place}/ralph-probe-{dead.pid}-x/token": "" for place in ("..", ".git")})
    shop.add(A)

    assert complaint(engine.client, BASE_IMAGE, ["true"]) is None
    shop.run()

    assert_whole(shop)
