"""Ways into a private network namespace, none of which changes the machine's own network."""

import contextlib
import ctypes
import os
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def call_inside(namespace, function):
    """The sockets, threads and processes that `function` makes are in that network, and stay there."""

    def enter_and_call():
        with Path(namespace).open("rb") as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):  # os.setns is Python 3.12
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), namespace)
        return function()

    # A namespace belongs to a thread, and this one ends with the call.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_call).result()


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Relay(socketserver.ThreadingTCPServer):
    """Listens on loopback where it is made, and connects to `target` from where it is served."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._target = target

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError), socket.create_connection(self._target) as upstream:
            sending = threading.Thread(target=_copy, args=(request, upstream), daemon=True)
            sending.start()
            _copy(upstream, request)
            sending.join()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
