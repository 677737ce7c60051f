"""Runs commands in a pod, and believes only the trailer that wrapper.sh prints after each."""

import queue
import re
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from feature_loop.sandboxes.base import Deadline, Exit, Output, Stream
from feature_loop.sandboxes.kubernetes.cluster import Cluster
from feature_loop.sandboxes.kubernetes.manifests import CONTAINER
from feature_loop.text import one_line

if TYPE_CHECKING:  # it comes with the optional kubernetes client
    from websocket import WebSocket

_WRAPPER = Path(__file__).with_name("wrapper.sh").read_text()
_STREAMS: dict[bytes, Stream] = {b"\x01": "stdout", b"\x02": "stderr"}
_STATUS = b"\x03"
_TICK_SECONDS = 0.1
_STALL_SECONDS = 30  # to connect, or to send one piece
_SILENCE_SECONDS = 10  # then the pod is looked at: a cut link gives no error
_REUSE_SECONDS = 20  # a load balancer may drop an idle connection without a word
_PIECE = 1 << 16


class Broken(Exception):
    """The command's result is unknown."""


class Killed(Broken):
    """From inside the pod or by its node, and not by a fault of the connection."""


class Trailer:
    """Passes one stream on, up to the trailer."""

    def __init__(self, mark: str) -> None:
        self.code: int | None = None
        self._mark, self._held = b"\0%s " % mark.encode(), b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        if (start := data.find(self._mark)) >= 0:
            number, ended, _ = data[start + len(self._mark) :].partition(b"\n")
            self.code = int(number) if ended and number.isdigit() else None
        elif (start := data.rfind(b"\0", -len(self._mark))) < 0 or not self._mark.startswith(data[start:]):
            start = len(data)
        self._held = data[start:]
        return data[:start]


class Shell:
    """Keeps its connection from one command to the next, since a new one costs ten times what a short command does."""

    def __init__(self, cluster: Cluster, pod: str, alive: Callable[[], bool] = lambda: True) -> None:
        self._cluster, self._pod, self._alive = cluster, pod, alive
        self._trailers: dict[Stream, Trailer] = {}
        self._socket: WebSocket | None = None
        self._free_until = 0.0

    def start(self, script: bytes, stdin: bytes = b"") -> None:
        """It begins by ending whatever an earlier command left."""
        if time.monotonic() > self._free_until:
            self.close()
            self._connect()
        mark, self._free_until = uuid.uuid4().hex, 0
        self._trailers = {stream: Trailer(mark) for stream in _STREAMS.values()}
        self._send(b"%s %d %d\n%s" % (mark.encode(), len(script), len(script) + len(stdin), script))
        self._send(stdin)

    def follow(self, deadline: Deadline, output: Output) -> Exit:
        """If the deadline comes first, the command is left running."""
        heard = time.monotonic()
        while any(trailer.code is None for trailer in self._trailers.values()):
            if ending := deadline.reached():
                return Exit(ending)
            if frame := self._receive():
                heard = time.monotonic()
                if (stream := _STREAMS.get(frame[:1])) and (chunk := self._trailers[stream].feed(frame[1:])):
                    deadline.heard_output()
                    output(stream, chunk)
            elif time.monotonic() > heard + _SILENCE_SECONDS:
                if not self._alive():
                    raise Broken("its node no longer answers")
                self._send(b"", ping=True)  # so that nothing on the way takes the connection for idle
                heard = time.monotonic()
        self._free_until = time.monotonic() + _REUSE_SECONDS
        return Exit("exited", self._trailers["stdout"].code)

    def interrupt(self, deadline: Deadline, output: Output) -> None:
        try:
            self._send(b"\n")
            self.follow(deadline, output)
        finally:
            self.close()  # if the command had just ended, that line is taken for the next one's

    def close(self) -> None:
        if self._socket:
            self._socket.shutdown()
        self._socket, self._free_until = None, 0

    def _connect(self) -> None:
        """On a thread, since the client's connect has no timeout."""
        results: queue.SimpleQueue[WebSocket | Exception] = queue.SimpleQueue()

        def attach() -> None:
            try:
                results.put(self._cluster.attach(self._pod, CONTAINER, ["sh", "-c", _WRAPPER]))
            except Exception as error:
                results.put(error)

        threading.Thread(target=attach, daemon=True).start()
        try:
            result = results.get(timeout=_STALL_SECONDS)
        except queue.Empty:
            raise Broken("it did not answer") from None
        if isinstance(result, Exception):
            body = getattr(result, "resp_body", None)
            raise Broken(_message(body) if body else one_line(str(result), 300))
        self._socket = result

    def _send(self, data: bytes, ping: bool = False) -> None:
        from websocket import WebSocketException

        assert self._socket
        self._socket.settimeout(_STALL_SECONDS)
        try:
            if ping:
                self._socket.ping()
            for start in range(0, len(data), _PIECE):
                self._socket.send_binary(b"\0" + data[start : start + _PIECE])
        except (WebSocketException, OSError) as error:
            raise Broken(f"the connection broke ({one_line(str(error), 100)})") from error
        self._socket.settimeout(_TICK_SECONDS)

    def _receive(self) -> bytes | None:
        from websocket import ABNF, WebSocketException, WebSocketTimeoutException

        assert self._socket
        try:
            opcode, frame = self._socket.recv_data(control_frame=True)
        except WebSocketTimeoutException:
            return None
        except (WebSocketException, OSError) as error:
            raise Broken(f"the connection broke ({one_line(str(error), 100)})") from error
        if opcode == ABNF.OPCODE_CLOSE:
            raise Broken("the connection was closed")
        if opcode == ABNF.OPCODE_BINARY and frame[:1] == _STATUS and frame[1:]:
            if b'"Success"' in frame:
                raise Broken("it went away in the middle of a command")
            raise (Killed if b"NonZeroExitCode" in frame else Broken)(_message(frame[1:]))
        return bytes(frame) if opcode == ABNF.OPCODE_BINARY else None


def _message(status: bytes) -> str:
    text = status.decode(errors="replace")
    found = re.search(r'"message":"((?:[^"\\]|\\.)*)"', text)
    return one_line(found[1].replace('\\"', '"') if found else text, 300)
