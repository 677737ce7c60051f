"""What `ralph try` must do in every sandbox that offers it."""

import os
import pty
import select
import signal
import socket
import subprocess
import termios
import urllib.request
from contextlib import suppress

from tests.support.shop import PATIENCE_SECONDS, until

FEATURE = "FEAT-001-auth"


def build(shop):
    shop.add(FEATURE)
    shop.git("switch", "-qc", "feature/001-auth")
    shop.commit({"page.txt": "the feature\n"})
    shop.git("switch", "-q", "main")
    shop.env |= {"ANTHROPIC_API_KEY": "dummy-key", "WANTED": "yes"}
    shop.configure(setup="echo noise; echo made >made.txt", agent={"env": ["WANTED", "ANTHROPIC_API_KEY"]})


def traces(shop):
    places = sorted(path.name for path in shop.root.parent.iterdir())
    return places, shop.git("for-each-ref"), shop.git("worktree", "list"), shop.git("status", "--short", "--ignored")


def check_command(shop):
    script = """
        cat page.txt made.txt -; echo "$WANTED ${ANTHROPIC_API_KEY:-no key}"; echo trouble >&2
        echo edit >page.txt; git -c user.name=a -c user.email=a@b commit -qam Edit; git branch -f feature/001-auth
        exit 7
    """
    argv = ["ralph", "try", "1", "--", "sh", "-c", script]
    typed = "typed\n" * 50_000
    done = subprocess.run(argv, cwd=shop.root, env=shop.env, input=typed, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, f"the feature\nmade\n{typed}yes no key\n"), done.stderr
    assert "noise" in done.stderr and "trouble" in done.stderr


def check_terminal(shop):
    """A shell has a terminal of the right size, in which Ctrl-C ends a command and not the shell."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    # Opening it in a new session makes it the controlling terminal.
    argv = ["sh", "-c", 'exec ralph try 1 <>"$0" >&0 2>&0', os.ttyname(theirs)]
    process = subprocess.Popen(argv, cwd=shop.root, env=shop.env | {"SHELL": "/bin/sh"}, start_new_session=True)
    screen = bytearray()

    def type_after(text, keys):
        while text not in screen:
            assert select.select([ours], [], [], PATIENCE_SECONDS)[0], screen
            screen.extend(os.read(ours, 4096))
        os.write(ours, keys)

    try:
        type_after(b"To leave", b"sh -c 'stty size; exec sleep 600'\n")
        type_after(b"31 97", b"\x03")
        type_after(b"^C", b"exit 5\n")
        assert process.wait(PATIENCE_SECONDS) == 5
        assert termios.tcgetattr(theirs)[3] & termios.ICANON
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def check_server(shop):
    """A server on the sandbox's loopback answers on this machine's, until Ctrl-C."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "Give another with -p" in shop.ralph("try", "1", "-p", port, "--", "true", code=64)
    process = shop.start("try", "1", "-p", port, "--", "python3", "-m", "http.server", "--bind", "127.0.0.1", port)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch():
        with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/page.txt", timeout=30) as response:
            return response.read()

    assert until(lambda: fetch() or process.poll() is not None) == b"the feature\n", process.communicate()[0]
    process.send_signal(signal.SIGINT)
    shop.finish(process, code=130)
    assert fetch() is None
