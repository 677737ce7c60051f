"""Processes whose environment cannot be read, as that of macOS's own programs. Here they have none."""

import subprocess
import sys

import psutil
import pytest

from tests.support.files import CHECKOUT
from tests.support.shop import until

# Job control gives the child a process group of its own.
OWNER = """
import os, sys
from pathlib import Path
from feature_loop.git.repo import Repo
from feature_loop.sandboxes.base import Command, Deadline, SandboxSpec, UserCheckout
from feature_loop.sandboxes.host import HostSandbox

root = Path(sys.argv[1])
sandbox = HostSandbox(SandboxSpec(Repo(root), root, in_place=UserCheckout(root / ".ralph/box")))
sandbox.open("")
script = f"set -m; sleep 600 & echo $$ $!; {sys.argv[2]}"
sandbox.run(Command(["env", "-i", "bash", "-c", script]), Deadline(600), lambda _, chunk: os.write(1, chunk))
sandbox.close()
"""


def lives(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ralph_is_killed", [False, True])
def test_they_end_with_the_command_and_with_ralph(shop, ralph_is_killed):
    argv = [sys.executable, "-c", OWNER, shop.root, "wait" if ralph_is_killed else "exit"]
    with subprocess.Popen(argv, cwd=CHECKOUT, stdout=subprocess.PIPE) as owner:
        shell, child = map(int, owner.stdout.readline().split())
        if ralph_is_killed:
            owner.kill()

    until(lambda: not lives(shell) and not lives(child))
