"""Runs one command in a running container, with stdin, streamed output and a deadline."""

import contextlib
import os
import re
import selectors
import socket
import struct
import time
from collections.abc import Iterator

import docker
import requests
from docker.errors import APIError, create_api_error_from_http_exception

from feature_loop.sandboxes.base import LAST_WORDS_SECONDS, Command, Deadline, Dialogue, Exit, ExitReason, Output

# It first waits for a line, since output that arrived with the HTTP headers would be lost in their buffer.
# `kill -1` reaches every process of this user's but the caller, however it was detached. The container's own
# processes belong to another user.
WRAPPER = 'read -r _ || exit; trap : INT; "$@"; code=$?; kill -9 -1 2>/dev/null; exit $code'
_AS_IT_IS = 'read -r _ || exit; exec "$@"'
_OOM_COUNTERS = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control 2>/dev/null"
_HEADER = struct.Struct(">BxxxI")  # the stream's number, and the length of what follows
_STDERR = 2
TICK_SECONDS = 0.1
MAX_PROCESSES = 4096  # in a container; threads count too


def execute(
    api: docker.APIClient,
    container: str,
    user: str,
    command: Command,
    deadline: Deadline,
    output: Output,
    wrapper: str = WRAPPER,
) -> Exit:
    """Run a command, and wait for it. If the deadline comes first it is left running: hanging up ends nothing."""
    argv = ["sh", "-c", wrapper, "ralph", *command.argv]
    # The variables go to this one command, so credentials are no part of the container.
    exec_id = api.exec_create(container, argv, stdin=True, user=user, environment=dict(command.env))["Id"]
    received = bytearray()

    def interrupt() -> None:
        with contextlib.suppress(APIError):  # at the limit on processes, say
            signaller = api.exec_create(container, ["sh", "-c", "kill -INT -1"], user=user)
            api.exec_start(signaller["Id"], detach=True)

    stdin = command.dialogue or Dialogue(interrupt)
    stdin.unsent[:0] = b"\n" + command.stdin
    if not command.dialogue:
        stdin.end()
    with attached(api, exec_id) as connection:
        ending = _exchange(connection, stdin, received, deadline, output)
        if ending and command.interrupt_first:
            stdin.interrupt()
            _exchange(connection, stdin, received, Deadline(LAST_WORDS_SECONDS), output)
    while ending is None:
        state = api.exec_inspect(exec_id)
        if not state["Running"]:
            return Exit("exited", state["ExitCode"])
        ending = deadline.reached()
        time.sleep(0.005)
    return Exit(ending)


def ask(api: docker.APIClient, container: str, command: Command, deadline: Deadline) -> tuple[int | None, str]:
    """Run a command as the container's own user, and end no process afterwards. Returns its exit code and output."""
    said = bytearray()
    ended = execute(api, container, "", command, deadline, lambda _, chunk: said.extend(chunk), _AS_IT_IS)
    return ended.code, said.decode(errors="replace")


def memory_kills(api: docker.APIClient, container: str) -> int:
    """Count the processes that were killed for their memory since the container started.

    The cgroup is asked, since the engine's own OOMKilled flag stays false while the container runs.
    """
    _, counters = ask(api, container, Command(["sh", "-c", _OOM_COUNTERS]), Deadline(10))
    kills = re.search(r"^oom_kill (\d+)", counters, re.MULTILINE)
    return int(kills[1]) if kills else 0


@contextlib.contextmanager
def attached(api: docker.APIClient, exec_id: str, terminal: bool = False) -> Iterator[socket.socket]:
    """Start a command, and yield the socket that carries its streams.

    The SDK's `exec_start` returns a stream that only private fields can half-close or release.
    """
    url = f"{api.base_url}/v{api.api_version}/exec/{exec_id}/start"
    upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
    body = {"Tty": terminal, "Detach": False}
    with api.post(url, json=body, headers=upgrade, stream=True, timeout=api.timeout) as response:
        try:
            response.raise_for_status()
        except requests.HTTPError as error:
            raise create_api_error_from_http_exception(error) from error
        with socket.socket(fileno=os.dup(response.raw.fileno())) as connection:
            connection.setblocking(False)
            yield connection


def _exchange(
    connection: socket.socket, stdin: Dialogue, received: bytearray, deadline: Deadline, output: Output
) -> ExitReason | None:
    """Send the input and pass on the output. Returns why the deadline came, or None if the output ended first."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        while not (ending := deadline.reached()):
            deliver(received, output)
            stdin.send(connection.send, lambda: connection.shutdown(socket.SHUT_WR))
            selector.modify(connection, selectors.EVENT_READ | (selectors.EVENT_WRITE if stdin.unsent else 0))
            for _, events in selector.select(TICK_SECONDS):
                if events & selectors.EVENT_READ:
                    chunk = receive(connection)
                    if not chunk:
                        return None
                    received += chunk
                    deadline.heard_output()
    return ending


def receive(connection: socket.socket) -> bytes:
    try:
        return connection.recv(1 << 16)
    except ConnectionResetError:  # the command ended without reading all of its input
        return b""


def deliver(received: bytearray, output: Output) -> None:
    """Pass on each whole frame, and take it out of `received`."""
    while len(received) >= _HEADER.size:
        number, length = _HEADER.unpack_from(received)
        end = _HEADER.size + length
        if len(received) < end:
            return
        output("stderr" if number == _STDERR else "stdout", bytes(received[_HEADER.size : end]))
        del received[:end]
