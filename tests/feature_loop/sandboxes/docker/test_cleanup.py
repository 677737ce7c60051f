"""However a run ends, its containers go, and no others."""

import signal

import psutil
import pytest

from feature_loop.sandboxes.docker.engine import OWNER, REPOSITORY, digest
from tests.feature_loop.sandboxes.docker.conftest import become_ordinary_user
from tests.support.engine import BASE_IMAGE
from tests.support.shop import until

pytestmark = pytest.mark.docker

A = "FEAT-001-a"


@pytest.mark.long
def test_containers_go_on_ctrl_c_stop_and_sigkill(contained, engine):
    shop = contained
    shop.add(A)
    shop.configure(gates={"test": "true"})

    def held_after(work):
        (shop.worktree(A) / "held.flag").unlink(missing_ok=True)
        shop.script(A, implement=f"{work}; hold")
        run = shop.start("orchestrator", "--auto-merge", "--no-wait", "--allow-red-base")
        shop.wait_for_hold(A, run)
        assert len(shop.leftovers()) == 4  # the agent's, the proxy, the relay and their socket's volume
        return run

    run = held_after("echo kept >interrupted.txt")
    run.send_signal(signal.SIGINT)
    shop.finish(run, code=130)
    assert shop.leftovers() == []

    run = held_after("echo kept >stopped.txt")
    shop.ralph("stop")
    shop.finish(run, code=130)
    assert shop.leftovers() == []

    # A config that git cannot read must not keep the next container from saving the work.
    run = held_after("echo kept >killed.txt; echo '[' >>\"$(git rev-parse --git-path config)\"")
    loop = psutil.Process(shop.stored(A)["pid"])
    run.send_signal(signal.SIGSTOP)  # or it would start the loop again
    loop.kill()
    run.kill()
    shop.finish(run, code=-signal.SIGKILL)
    until(lambda: shop.leftovers() == [])

    # As after a power cut: nothing was left to clean up.
    dead = f"{loop.pid}:1.0"
    for name, repository in {"ours": shop.root / ".git", "theirs": shop.root.parent / "other/.git"}.items():
        labels = {REPOSITORY: digest(repository), OWNER: dead}
        engine.client.containers.create(BASE_IMAGE, name=name, labels=labels)
    try:
        shop.script(A, implement="honest")
        shop.run()
        assert shop.leftovers() == ["theirs"]
    finally:
        engine.client.api.remove_container("theirs")
    assert [shop.git("show", f"main:{name}.txt") for name in ("interrupted", "stopped", "killed")] == ["kept"] * 3


@pytest.mark.long
def test_an_ordinary_user_owns_the_agents_files_and_can_remove_them(open_shop, engine, open_folder):
    home = open_folder / "home"
    shop = open_shop(engine, home)
    shop.add(A)
    shop.configure(setup='echo "$(id -u)" >>"$XDG_CACHE_HOME/users"')
    facts = "{ id -u; id -un; touch ~/mine; stat -c %u ~/mine app.txt; cat $XDG_CACHE_HOME/users; } >facts.txt"
    shop.script(A, implement=f"{facts}; mkdir -p locked.flag/inner; chmod 500 locked.flag; honest")
    become_ordinary_user(shop, open_folder)

    shop.run()

    assert (shop.root / "facts.txt").read_text().split() == ["1234", "agent", "1234", "1234", "1234", "1234"]
    assert {path.lstat().st_uid for path in home.rglob("*")} == {1234}
    assert sorted(path.name for path in home.iterdir()) == [".gitconfig", "agent", "shop"]
    assert list(shop.root.glob(".git/worktrees/*")) == []
    assert shop.leftovers() == []
