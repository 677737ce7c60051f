"""The real command on a real terminal."""

import os
import select
import subprocess
import sys
import termios

import psutil
import pytest

from tests.support.shop import PATIENCE_SECONDS, until

A = "FEAT-001-auth"
ENTER, LEAVE = "\x1b[?1049h", "\x1b[?1049l"
# It stands in for the shell, which owns the terminal and outlives the command.
SHELL = """
import fcntl, signal, subprocess, sys, termios, time
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGINT, lambda *_: None)
print(f"[exit {subprocess.call(sys.argv[1:])}]", flush=True)
time.sleep(600)
"""


def command_of(process):
    """Empty once it has ended, which it may do at any moment."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


class Terminal:
    def __init__(self, shop, *args):
        self._keyboard, self._line = os.openpty()
        termios.tcsetwinsize(self._line, (24, 80))
        self._modes, self.output = termios.tcgetattr(self._line), ""
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self._line)
        command, env = [sys.executable, "-S", "-c", SHELL, "ralph", *args], shop.env | {"TERM": "xterm"}
        self._shell = subprocess.Popen(command, cwd=shop.root, env=env, start_new_session=True, **ends)

    def sees(self, text):
        """Returns what came before it, since the last thing seen."""
        while text not in self.output:
            assert select.select([self._keyboard], [], [], PATIENCE_SECONDS)[0], self.output
            self.output += os.read(self._keyboard, 1 << 16).decode(errors="replace")
        before, _, self.output = self.output.partition(text)
        return before

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    @property
    def restored(self):
        return termios.tcgetattr(self._line) == self._modes

    @property
    def ralph(self):
        return psutil.Process(self._shell.pid).children()[0]

    @property
    def dashboard(self):
        return next(child for child in self.ralph.children() if "orchestrator.views.dashboard" in command_of(child))

    def close(self):
        self._shell.kill()  # which hangs up on whatever is left
        self._shell.wait()
        os.close(self._keyboard)
        os.close(self._line)


@pytest.fixture
def at_terminal(shop):
    shop.add(A)
    shop.script(A, implement='until [ -e "$OUT/go" ]; do sleep 0.05; done; honest')
    opened = []

    def start(*args):
        calls = len(shop.steps(A))
        opened.append(terminal := Terminal(shop, *args))
        terminal.sees(ENTER)
        terminal.sees("[implement]")  # which an earlier run's record shows too
        until(lambda: args[0] == "status" or len(shop.steps(A)) > calls)
        return terminal

    yield start
    for terminal in opened:
        terminal.close()


def test_every_way_out_gives_the_terminal_back(shop, at_terminal):
    run = at_terminal("orchestrator")
    run.type("\x03")
    run.sees(LEAVE)
    assert "0 of 1 feature complete" in run.sees("[exit 130]")
    assert run.restored
    assert shop.stored(A)["status"] == "stopped"

    run = at_terminal("orchestrator")
    dashboard = run.dashboard
    run.ralph.kill()
    run.sees(LEAVE)
    until(lambda: not command_of(dashboard))
    assert run.restored
    until(lambda: shop.stored(A)["status"] != "running")

    run = at_terminal("orchestrator")
    run.dashboard.kill()
    assert LEAVE in run.sees("The dashboard failed, but the run goes on")
    assert run.restored
    run.type("\x03")
    run.sees("[exit 130]")


def test_q_drops_to_plain_lines_and_watch_attaches(shop, at_terminal):
    run = at_terminal("orchestrator", "--no-wait")
    run.type("q")
    assert "1 feature to build" in run.sees("The run goes on").partition(LEAVE)[2]
    assert run.restored

    watcher = at_terminal("status", "--watch")
    (shop.out / "go").touch()
    assert "\x1b" not in run.sees("[exit 2]")
    watcher.sees(f"ralph approve {A}")
    watcher.type("a")
    watcher.sees("Approve the merge")
    watcher.type("y")
    watcher.sees("Approved the merge")
    watcher.type("q")
    watcher.sees("[exit 0]")

    last = Terminal(shop, "orchestrator")
    try:
        assert "1 of 1 feature complete" in last.sees("[exit 0]").rpartition(LEAVE)[2]
        assert last.restored
    finally:
        last.close()


def test_prepare_counts_what_is_prepared(shop):
    held = "FEAT-002-cart"
    shop.add(A)
    shop.add(held, spec="# Cart\n\nHold things.\n", needs=A)
    shop.script(held, interview="sleep 600")
    run = Terminal(shop, "prepare", "--allow-red-base")
    try:
        assert "/2 complete" not in run.sees("1/2 prepared")
        run.type("\x03")
        run.sees("[exit 130]")
    finally:
        run.close()


def test_watch_in_a_pipe_prints_the_page_again_when_it_changes(shop):
    shop.add(A)
    watching = shop.start("status", "--watch")
    assert watching.stdout.readline().startswith("0 of 1 complete")
    shop.add("FEAT-002-cart")
    assert any(line.startswith("0 of 2 complete") for line in watching.stdout)
