"""Runs commands in a pod, and believes only the trailer that wrapper.sh prints after each."""

import queue
import re
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from feature_loop.sandboxes.base import Deadline, Dialogue, Exit, Output, Stream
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
    """The command was ended from inside the pod or by its node, and not by a fault of the connection."""


class Trailer:
    """Splits one stream into the command's output and the trailer, which holds the exit code."""

    def __init__(self, mark: str) -> None:
        self.code: int | None = None
        self._mark = b"\0%s " % mark.encode()
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes that are surely output, and hold back what may be the trailer."""
        data = self._held + chunk
        start = data.find(self._mark)
        if start >= 0:
            number, ended, _ = data[start + len(self._mark) :].partition(b"\n")
            self.code = int(number) if ended and number.isdigit() else None
        else:
            start = data.rfind(b"\0", -len(self._mark))  # the chunk may end in the middle of the mark
            if start < 0 or not self._mark.startswith(data[start:]):
                start = len(data)
        self._held = data[start:]
        return data[:start]


class Shell:
    """Runs commands in a pod, one at a time. It keeps its connection, since a new one costs ten short commands."""

    def __init__(self, cluster: Cluster, pod: str, alive: Callable[[], bool] = lambda: True) -> None:
        self._cluster = cluster
        self._pod = pod
        self._alive = alive
        self._trailers: dict[Stream, Trailer] = {}
        self._socket: WebSocket | None = None
        self._free_until = 0.0
        self._dialogue: Dialogue | None = None

    def start(self, script: bytes, stdin: bytes = b"", dialogue: Dialogue | None = None) -> None:
        """Start a script, after ending whatever an earlier command left."""
        if time.monotonic() > self._free_until:
            self.close()
            self._connect(CONTAINER, _WRAPPER)
        mark = uuid.uuid4().hex
        self._free_until = 0
        self._trailers = {stream: Trailer(mark) for stream in _STREAMS.values()}
        self._dialogue = dialogue
        mode = b"dialogue" if dialogue else b"plain"
        self._send(b"%s %d %d %s\n%s" % (mark.encode(), len(script), len(script) + len(stdin), mode, script))
        self._send(stdin)

    def follow(self, deadline: Deadline, output: Output) -> Exit:
        """Pass on the output until the command ends. If the deadline comes first, it is left running."""
        heard = time.monotonic()
        while any(trailer.code is None for trailer in self._trailers.values()):
            if ending := deadline.reached():
                return Exit(ending)
            if self._dialogue:
                self._dialogue.send(self._say, lambda: self._send(b".\n"))
            if frame := self._receive():
                heard = time.monotonic()
                self._deliver(frame, deadline, output)
            elif time.monotonic() > heard + _SILENCE_SECONDS:
                if not self._alive():
                    raise Broken("its node no longer answers")
                self._send(b"", ping=True)  # so that nothing on the way takes the connection for idle
                heard = time.monotonic()
        if not self._dialogue:  # which may have stopped in the middle of a line
            self._free_until = time.monotonic() + _REUSE_SECONDS
        return Exit("exited", self._trailers["stdout"].code)

    def interrupt(self, deadline: Deadline, output: Output) -> None:
        """Interrupt the command, pass on its last output, and hang up."""
        try:
            if self._dialogue:
                self._dialogue.interrupt()
            else:
                self._send(b"\n")
            self.follow(deadline, output)
        finally:
            self.close()

    def write_file(self, container: str, path: str, content: bytes) -> None:
        """Make a file appear whole in any container of the pod, and hang up. Unlike a command, it ends no process."""
        script = f"umask 077; head -c {len(content)} >{path}.part && mv {path}.part {path} && echo; read -r _"
        deadline = Deadline(_STALL_SECONDS)
        try:
            self._connect(container, script)
            self._send(content)
            while self._receive() != b"\x01\n":
                if deadline.reached():
                    raise Broken("it did not answer")
        finally:
            self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.shutdown()
        self._socket, self._free_until = None, 0

    def _say(self, piece: bytes) -> int:
        self._send(piece.replace(b"\n", b"|\n"))
        return len(piece)

    def _deliver(self, frame: bytes, deadline: Deadline, output: Output) -> None:
        stream = _STREAMS.get(frame[:1])
        if stream is None:
            return
        chunk = self._trailers[stream].feed(frame[1:])
        if chunk:
            deadline.heard_output()
            output(stream, chunk)

    def _connect(self, container: str, script: str) -> None:
        """Open the connection. A thread does it, since the client's connect has no timeout."""
        results: queue.SimpleQueue[WebSocket | Exception] = queue.SimpleQueue()

        def attach() -> None:
            try:
                results.put(self._cluster.attach(self._pod, container, ["sh", "-c", script]))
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
        """Return the next frame of data, or None if none came in time."""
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
        if opcode != ABNF.OPCODE_BINARY:
            return None
        if frame[:1] == _STATUS and frame[1:]:
            if b'"Success"' in frame:
                raise Broken("it went away in the middle of a command")
            if b"NonZeroExitCode" in frame:
                raise Killed(_message(frame[1:]))
            raise Broken(_message(frame[1:]))
        return bytes(frame)


def _message(status: bytes) -> str:
    """Take the message out of a status that the API server sent."""
    text = status.decode(errors="replace")
    found = re.search(r'"message":"((?:[^"\\]|\\.)*)"', text)
    return one_line(found[1].replace('\\"', '"') if found else text, 300)
