"""Builds and pulls images, with progress, and gives way when asked to stop."""

import queue
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from urllib3.exceptions import HTTPError

from feature_loop.errors import Stopped
from feature_loop.text import one_line, without_colours

_TICK_SECONDS = 0.1
_TAIL_LINES = 20
_WIDTH = 100
_STEP = re.compile(r"step \d+/\d+", re.IGNORECASE)
_BUILT = re.compile(r"Successfully built ([0-9a-f]+)")
_BOOKKEEPING = re.compile(r"-+> |Removing intermediate container")
_QUOTED_COMMAND = re.compile(r"The command '.*' returned")  # can be very long, and is in the output already

Message = Mapping[str, Any]


class Failed(Exception):
    """The engine's reason and the end of the output. The caller knows the cure."""


@dataclass(frozen=True)
class Builder:
    client: docker.DockerClient
    report: Callable[[str], None]
    cancelled: Callable[[], bool]

    def find(self, name: str) -> str | None:
        """The image's id."""
        try:
            return self.client.images.get(name).id
        except NotFound:
            return None

    def pull(self, name: str) -> str:
        for message in self._follow(lambda: self.client.api.pull(name, stream=True, decode=True)):
            self._report_pull(message)
        return self._made(name)

    def build(self, dockerfile: Path, arguments: Mapping[str, str], tag: str | None = None) -> str:
        """The context is the file's folder."""

        def request() -> Iterable[Message]:
            return self.client.api.build(
                path=str(dockerfile.parent),
                dockerfile=dockerfile.name,
                buildargs=dict(arguments),
                tag=tag,
                rm=True,
                forcerm=True,
                decode=True,
            )

        tail: deque[str] = deque(maxlen=_TAIL_LINES)
        built = step = None
        try:
            for message in self._follow(request):
                self._report_pull(message)
                for line in filter(None, map(str.strip, without_colours(message.get("stream", "")).splitlines())):
                    if _STEP.match(line):
                        self._report(line)
                        step = line
                        tail.clear()
                    elif match := _BUILT.fullmatch(line):
                        built = match[1]
                    elif not _BOOKKEEPING.match(line):
                        tail.append(line)
            return self._made(built)
        except Failed as error:
            output = (f"  {one_line(line, 3 * _WIDTH)}" for line in (step, *tail) if line)
            raise Failed("\n".join([str(error), *output])) from error

    def _made(self, name: str | None) -> str:
        if name and (image := self.find(name)):
            return image
        raise Failed("The engine finished without an image.")

    def _report(self, line: str) -> None:
        self.report(one_line(line, _WIDTH))

    def _report_pull(self, message: Message) -> None:
        status = message.get("status", "")
        if status.startswith(("Pulling from", "Pull complete", "Status:")):
            self._report(f"{message['id']}: {status}" if message.get("id") else status)

    def _follow(self, request: Callable[[], Iterable[Message]]) -> Iterator[Message]:
        """Reads in a thread, because nothing interrupts a silent stream. The engine gives up once we hang up."""
        messages: queue.SimpleQueue[Message | Exception | None] = queue.SimpleQueue()
        abandoned = threading.Event()

        def read() -> None:
            try:
                for message in request():
                    if abandoned.is_set():
                        break
                    messages.put(message)
            except Exception as error:
                messages.put(error)
            messages.put(None)

        threading.Thread(target=read, daemon=True).start()
        try:
            while not self.cancelled():
                try:
                    item = messages.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    continue
                if item is None:
                    return
                if isinstance(item, Exception):
                    raise _translate(item)
                if "error" in item or "errorDetail" in item:
                    reason = item.get("error") or item["errorDetail"]["message"]
                    raise Failed(_QUOTED_COMMAND.sub("A step returned", reason))
                yield item
            raise Stopped
        finally:
            abandoned.set()


def _translate(error: Exception) -> Exception:
    if isinstance(error, APIError):
        return Failed(error.explanation)
    if isinstance(error, HTTPError):  # the SDK lets these through when a stream breaks
        return ConnectionError(error)
    # A bad name, a broken credential helper, or an unreadable file in the context. Not a lost connection.
    if isinstance(error, DockerException | PermissionError) or type(error) is OSError:
        return Failed(error)
    return error
