"""The orchestrator's end of the process that forks feature loops. It imports little, so that it can start early."""

import atexit
import socket
import subprocess
import sys
from functools import cache


class Nursery:
    def __init__(self) -> None:
        self._spawn()
        atexit.register(lambda: self._process.kill())  # it may still be busy importing

    def request(self, line: socket.socket, log: int) -> None:
        if self._process.poll() is not None:
            self._spawn()
        socket.send_fds(self._control, [b"+"], [line.fileno(), log])

    def _spawn(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            # Without -P, a folder of the user's named like one of ralph's imports would replace it.
            command = [sys.executable, "-P", "-m", "feature_loop"]
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )


@cache
def nursery() -> Nursery:
    return Nursery()
