"""What stands in for services on the host: a block of ports for each checkout, `setup` and `teardown`."""

import contextlib
import shlex
import socket
import sys
from pathlib import Path

import psutil
import pytest

from feature_loop.sandboxes.ports import PORTS, PortBlock
from tests.support.box import Box
from tests.support.shop import until

PYTHON = shlex.quote(sys.executable)
# It logs each request to the pipe that setup was given, and is stopped by no teardown.
SERVE = f"""
{PYTHON} -S -m http.server -b 127.0.0.1 $RALPH_PORT &
echo $! >"$LOG/pid-$RALPH_PORT"
"""
FETCH = f"""{PYTHON} -S -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' http://127.0.0.1:$RALPH_PORT"""


def is_running(pid_file):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid_file.read_text())).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def log(shop):
    """Sets the shop up with a server for each checkout. Gives the lines that setup and teardown have written."""
    shop.env["LOG"] = str(shop.out)
    shop.configure(
        agent={"env": ["LOG"]},
        setup=f'echo up $RALPH_PORT "${{PWD##*/}}" >>"$LOG/log"{SERVE}until {FETCH}; do sleep 0.05; done; [ ! -e bad ]',
        teardown='echo down $RALPH_PORT "${PWD##*/}" >>"$LOG/log"',
        gates={"test": FETCH},
    )
    return lambda: [line.split() for line in (shop.out / "log").read_text().splitlines()]


def test_each_checkout_has_its_own_server_from_setup_until_it_is_left(shop, log):
    shop.configure(services={"db": {"image": "postgres"}})
    shop.add("A")
    # The agent stops halfway, in a state that fails setup, and mends that when it comes back.
    halfway = f'{FETCH} && touch bad && touch "$OUT/halfway"; sleep 60'
    shop.script("A", implement=[halfway, f"{FETCH} && rm bad && honest"])

    run = shop.start("orchestrator", "--auto-merge", "--no-wait")
    until((shop.out / "halfway").exists)
    run.terminate()
    assert "The host sandbox starts no `services`, so not db" in run.communicate()[0]
    assert "exited with 1" in shop.run()

    assert shop.landed() == ["A"]
    assert "services run already" not in shop.prompts("A")[0]
    for checkout in {line[2] for line in log()}:
        lines = [line for line in log() if line[2] == checkout]
        assert [line[0] for line in lines] == ["up", "down"] * (len(lines) // 2)
    agents = [line for line in log() if line[2] == shop.worktree("A").name]
    assert len(agents) >= 4 and len({line[1] for line in agents}) == 1
    assert not any(map(is_running, shop.out.glob("pid-*")))


@pytest.mark.parametrize("lifelines_too", [False, True])
def test_teardown_runs_after_a_kill(shop, log, lifelines_too):
    shop.configure(gates={"test": 'touch "$LOG/waiting"; sleep 60'})
    run = shop.start("doctor", "--gates")
    until((shop.out / "waiting").exists)
    [[_, port, checkout]] = log()
    if lifelines_too:
        for child in psutil.Process(run.pid).children():
            if "feature_loop.sandboxes.teardown" in child.cmdline():
                child.kill()
    run.kill()
    run.communicate()

    if lifelines_too:
        shop.ralph("clean", "--dry-run")
        assert len(log()) == 1
        shop.ralph("clean")
    until(lambda: not list(shop.root.glob(".git/ralph/teardown/*.json")))
    assert log() == [["up", port, checkout], ["down", port, checkout]]
    assert not is_running(shop.out / f"pid-{port}")


def test_a_failed_teardown_is_a_warning_and_its_record_holds_no_secret(shop, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    warnings = []
    box = Box("host", {}, shop, (), teardown="echo no $KIND for ${#TOKEN}; exit 7", warn=warnings.append)
    box.checkout.load(box.start)
    box.run("true", sets_up=True, env={"TOKEN": "hunter2", "KIND": "database"})
    [record] = shop.root.glob(".git/ralph/teardown/*.json")
    assert "hunter2" not in record.read_text()

    box.sandbox.destroy()
    assert len(warnings) == 1 and "exited with 7 (no database for 7)" in warnings[0]


def test_a_checkout_whose_ports_were_taken_gets_others_and_is_set_up_again(shop):
    def reopened():
        box = Box("host", {}, shop, ())
        box.checkout.load(box.start)
        found = int(box.sh("echo $RALPH_PORT")), box.checkout.set_up_for
        box.checkout.keep_built("recipe")
        box.sandbox.close()
        return found

    port, _ = reopened()
    assert reopened() == (port, "recipe")
    with contextlib.closing(socket.create_server(("127.0.0.1", port + PORTS - 1))):
        moved, set_up_for = reopened()
    assert moved != port and not set_up_for
    assert reopened() == (moved, "recipe")


def test_live_checkouts_never_share_ports_though_they_ask_for_the_same():
    blocks = [PortBlock(Path("/one/path"), None) for _ in range(20)]
    ports = [port for block in blocks for port in range(block.first, block.first + PORTS)]
    for block in blocks:
        block.release()
    assert len(set(ports)) == 20 * PORTS
