"""`ralph loop` in containers, through the real command."""

import signal

import psutil
import pytest

from tests.feature_loop.sandboxes.docker.conftest import become_ordinary_user, owners
from tests.support.contained_shop import IMAGE
from tests.support.shop import until

pytestmark = pytest.mark.docker

ITERATE = ("loop", "iterate", "-p", "Do it", "--image", IMAGE)


def prepare(shop):
    shop.configure(sandbox={}, agent={"name": "command", "command": ["sh", "-ec", 'eval "$WORK"'], "env": ["WORK"]})
    shop.write({"app.txt": "uncommitted\n", "untracked.txt": "mine\n"})


def held_after(shop, work, *args):
    flag = shop.root / "held.flag"
    flag.unlink(missing_ok=True)
    shop.env["WORK"] = f"{work}; hold"
    run = shop.start(*args)
    until(lambda: flag.exists() or run.poll() is not None)
    assert flag.exists(), run.communicate()[0]
    return run


@pytest.mark.long
def test_roots_files_come_back_after_sigkill_and_after_a_power_cut(contained):
    shop, root = contained, contained.root
    prepare(shop)
    before = owners(root)

    def is_as_before():
        now = owners(root)
        return {owner[:2] for owner in now.values()} == {(0, 0)} and before.items() <= now.items()

    run = held_after(shop, "echo killed >>app.txt; touch tool; chmod 6755 tool", *ITERATE)
    assert "running" in shop.ralph("loop", "status")  # git still takes the checkout for root's
    assert not is_as_before()
    run.kill()
    shop.finish(run, code=-signal.SIGKILL)
    until(lambda: is_as_before() and shop.leftovers() == [])
    assert (root / "tool").stat().st_mode & 0o7777 == 0o755

    run = held_after(shop, "echo cut >>app.txt", "loop", "iterate", "--continue")
    for process in [*psutil.Process(run.pid).children(), run]:  # its lifeline first
        process.kill()
    shop.finish(run, code=-signal.SIGKILL)
    assert not is_as_before()
    assert "its run is over" in shop.ralph("clean")
    assert is_as_before() and shop.leftovers() == []
    assert (root / "app.txt").read_text() == "uncommitted\nkilled\ncut\n"


@pytest.mark.long
def test_an_ordinary_user_loops_in_place_and_in_a_worktree(open_shop, engine, open_folder):
    home = open_folder / "home"
    shop = open_shop(engine, home)
    prepare(shop)
    become_ordinary_user(shop, open_folder)

    def git(*args):
        return shop.git("-c", "safe.directory=*", f"--git-dir={shop.root}/.git", "--no-optional-locks", *args)

    run = held_after(shop, "id -u >>app.txt; mkdir -p ~/locked/inner; chmod 500 ~/locked", *ITERATE)
    run.send_signal(signal.SIGINT)
    shop.finish(run, code=130)
    assert shop.leftovers() == []
    shop.ralph("loop", "reset", "--all")

    shop.env["WORK"] = 'hostname >>hosts.txt; [ "$RALPH_ITERATION" = 1 ] || echo DONE'
    assert "2 iterations, 1 file changed" in shop.ralph(*ITERATE)
    first, second = (shop.root / "hosts.txt").read_text().split()
    assert first == second
    assert list(shop.root.glob(".git/ralph/checkout/loops/*/box")) == []

    shop.env["WORK"] = "echo apart >>app.txt; echo DONE"
    shop.ralph(*ITERATE, "--worktree", "--branch", "apart")

    assert git("show", "apart:app.txt") == "one\ntwo\nthree\napart"
    assert (shop.root / "app.txt").read_text() == "uncommitted\n1234\n"
    assert git("status", "--short").splitlines() == ["M app.txt", "?? hosts.txt", "?? untracked.txt"]
    assert {path.lstat().st_uid for path in home.rglob("*")} == {1234}
    assert sorted(path.name for path in home.iterdir()) == [".gitconfig", "agent", "shop"]
    assert shop.leftovers() == []


@pytest.mark.long
def test_a_deleted_test_is_found_in_place_and_in_a_worktree(contained):
    shop = contained
    prepare(shop)
    shop.commit({"test_tax.py": "def test_tax():\n    assert tax(100) == 7\n"})
    shop.env["WORK"] = "echo '# no tests' >test_tax.py; echo DONE"

    for place in (["--worktree"], []):
        output = shop.ralph(*ITERATE, *place, code=3)
        assert "2 iterations" in output and "`test_tax`" in output
    assert "Done, and checked" in shop.ralph("loop", "iterate", "--continue", "--accept-findings")
