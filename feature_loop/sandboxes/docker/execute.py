"""Runs one command in a running container, with stdin, streamed output and a deadline."""

import contextlib
import selectors
import socket
import struct
import time
from typing import Any

import docker
from docker.errors import APIError

from feature_loop.sandboxes.base import LAST_WORDS_SECONDS, Command, Deadline, Exit, ExitReason, Output

# `kill -1` reaches every process of this user's but the caller, however it was detached. The container's own
# processes belong to another user.
_SWEEP_AFTER = 'trap : INT; "$@"; code=$?; kill -9 -1 2>/dev/null; exit $code'
_HEADER = struct.Struct(">BxxxI")  # the stream's number, and the length of what follows
_STDERR = 2
_TICK_SECONDS = 0.1


def execute(
    api: docker.APIClient, container: str, user: str, command: Command, deadline: Deadline, output: Output
) -> Exit:
    """If the deadline comes first, the command is left running: closing its socket ends nothing."""
    argv = ["sh", "-c", _SWEEP_AFTER, "ralph", *command.argv]
    # The variables go to this one command, so credentials are no part of the container.
    started = api.exec_create(container, argv, stdin=True, user=user, environment=dict(command.env))["Id"]
    stream: Any = api.exec_start(started, socket=True)
    try:
        stream._sock.setblocking(False)
        # Output that came hard on the heels of the HTTP headers is already in their buffer.
        received = bytearray(stream._response.raw._fp.fp.read1() or b"")
        ending = _exchange(stream._sock, command.stdin, received, deadline, output)
        if ending and command.interrupt_first:
            with contextlib.suppress(APIError):  # at the limit on processes, say
                api.exec_start(api.exec_create(container, ["sh", "-c", "kill -INT -1"], user=user)["Id"], detach=True)
            _exchange(stream._sock, b"", received, Deadline(LAST_WORDS_SECONDS), output)
    finally:
        stream._response.close()
        stream.close()
    while ending is None and (state := api.exec_inspect(started))["Running"]:
        ending = deadline.reached()
        time.sleep(0.005)
    return Exit(ending) if ending else Exit("exited", state["ExitCode"])


def _exchange(
    connection: socket.socket, stdin: bytes, received: bytearray, deadline: Deadline, output: Output
) -> ExitReason | None:
    """None when the output has ended."""
    unsent = memoryview(stdin)
    with selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while not (ending := deadline.reached()):
            _deliver(received, output)
            events = sum(mask for _, mask in selector.select(_TICK_SECONDS))
            if events & selectors.EVENT_READ:
                if not (chunk := _receive(connection)):
                    return None
                received += chunk
                deadline.heard_output()
            if events & selectors.EVENT_WRITE and not (unsent := _send(connection, unsent)):
                selector.modify(connection, selectors.EVENT_READ)
    return ending


def _receive(connection: socket.socket) -> bytes:
    try:
        return connection.recv(1 << 16)
    except ConnectionResetError:  # the command ended without reading all of its input
        return b""


def _send(connection: socket.socket, unsent: memoryview) -> memoryview:
    try:
        unsent = unsent[connection.send(unsent[: 1 << 16]) :]
        if not unsent:
            connection.shutdown(socket.SHUT_WR)
    except BlockingIOError:
        pass
    except OSError:  # nobody is reading any more
        return unsent[:0]
    return unsent


def _deliver(received: bytearray, output: Output) -> None:
    while len(received) >= _HEADER.size:
        number, length = _HEADER.unpack_from(received)
        if len(received) < (end := _HEADER.size + length):
            return
        output("stderr" if number == _STDERR else "stdout", bytes(received[_HEADER.size : end]))
        del received[:end]
