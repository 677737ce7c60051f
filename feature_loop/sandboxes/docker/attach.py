"""Connects a person to a container: their terminal or pipes to a command, and ports of this machine to its own."""

import contextlib
import os
import selectors
import socket
import socketserver
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator, Mapping, Sequence

import docker
from docker.errors import APIError, DockerException

from feature_loop.sandboxes.base import LOOPBACK, Cancellation, HandsOn, Output, Stream
from feature_loop.sandboxes.docker import containers
from feature_loop.sandboxes.docker.execute import TICK_SECONDS, WRAPPER, attached, deliver, receive

_STDIN = 0
# It waits for a line, as `WRAPPER` does. A server on "localhost" may have taken either address.
_CONNECT = 'read -r _ || exit; socat - "TCP4:127.0.0.1:$0" || exec socat - "TCP6:[::1]:$0"'


def attach(
    api: docker.APIClient, container: str, user: str, argv: Sequence[str], use: HandsOn, cancel: Cancellation
) -> int | None:
    """Run a command on this process's own streams. Returns its exit code, or None if it was cancelled."""
    wrapped = ["sh", "-c", WRAPPER, "ralph", *argv]
    created = api.exec_create(container, wrapped, stdin=True, tty=use.terminal, user=user, environment=dict(use.env))
    exec_id = created["Id"]
    size: os.terminal_size | None = None

    def follow_size() -> None:
        nonlocal size
        if use.terminal and size != os.get_terminal_size(_STDIN):
            size = os.get_terminal_size(_STDIN)
            with contextlib.suppress(APIError):  # the command has just ended
                api.exec_resize(exec_id, height=size.lines, width=size.columns)

    with attached(api, exec_id, use.terminal) as connection, _raw() if use.terminal else contextlib.nullcontext():
        _relay(connection, _STDIN, _show, cancel, framed=not use.terminal, tick=follow_size)
    while not cancel.requested:
        state = api.exec_inspect(exec_id)
        if not state["Running"]:
            return int(state["ExitCode"])
        time.sleep(0.005)
    return None


@contextlib.contextmanager
def published(
    client: docker.DockerClient, image: str, network_mode: str, labels: Mapping[str, str], ports: Sequence[int]
) -> Iterator[None]:
    """Pass connections to these ports of this machine's loopback on to the same ports of a container's.

    They travel through the engine's API to a container that shares the other's network, so no way out is opened.
    `image` needs sh and socat. Whoever gave the labels removes that container by them.
    """
    if not ports:
        yield
        return
    door = containers.start_idle(
        client,
        image,
        labels=dict(labels),
        init=True,
        mem_limit="512m",
        pids_limit=512,
        network_mode=network_mode,
    )
    over = Cancellation()

    class Visitor(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            def answer(stream: Stream, chunk: bytes) -> None:
                if stream == "stdout":
                    self.request.sendall(chunk)

            port = str(self.request.getsockname()[1])
            with contextlib.suppress(DockerException, OSError):  # either end has hung up
                exec_id = client.api.exec_create(str(door.id), ["sh", "-c", _CONNECT, port], stdin=True)["Id"]
                with attached(client.api, exec_id) as connection:
                    _relay(connection, self.request.fileno(), answer, over)

    with contextlib.ExitStack() as listening:
        listening.callback(over.request)
        for port in ports:
            server = listening.enter_context(_Listener((LOOPBACK, port), Visitor))
            threading.Thread(target=server.serve_forever, args=[TICK_SECONDS], daemon=True).start()
            listening.callback(server.shutdown)
        yield


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128  # a browser opens many at once


def _relay(
    connection: socket.socket,
    source: int,
    output: Output,
    cancel: Cancellation,
    framed: bool = True,
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Copy a descriptor to a command and pass on its output, until that ends."""
    unsent, received, has_input = b"\n", bytearray(), True
    while not cancel.requested:
        tick()
        with selectors.SelectSelector() as selector:  # the others refuse a plain file, or on a Mac a terminal
            selector.register(connection, selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0))
            if has_input and not unsent:
                selector.register(source, selectors.EVENT_READ)
            ready = {key.fd: events for key, events in selector.select(TICK_SECONDS)}
        events = ready.get(connection.fileno(), 0)
        if events & selectors.EVENT_READ:
            if not (chunk := receive(connection)):
                return
            if framed:
                received += chunk
                deliver(received, output)
            else:
                output("stdout", chunk)
        try:
            if events & selectors.EVENT_WRITE:
                unsent = unsent[connection.send(unsent) :]
            if source in ready and not (unsent := os.read(source, 1 << 16)):
                has_input = False
                connection.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:  # nobody is reading, or writing, any more
            unsent, has_input = b"", False


def _show(stream: Stream, chunk: bytes) -> None:
    target = sys.stderr.buffer if stream == "stderr" else sys.stdout.buffer
    target.write(chunk)
    target.flush()


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    """Leave every key, Ctrl-C too, to the terminal inside."""
    earlier = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)  # keeps what was typed ahead
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # its window was closed
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, earlier)
