"""Builds and pulls images, and turns the engine's messages into progress and errors."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from urllib3.exceptions import HTTPError

from feature_loop.errors import UsageError
from feature_loop.sandboxes.docker import downloads
from feature_loop.text import one_line, without_colours

_TAIL_LINES = 20
_WIDTH = 100
_USUAL_PLATFORM = "linux/amd64"  # the only one of PostGIS, for one; the engines on a Mac emulate it
_STEP = re.compile(r"step \d+/\d+", re.IGNORECASE)
_BUILT = re.compile(r"Successfully built ([0-9a-f]+)")
_BOOKKEEPING = re.compile(r"-+> |Removing intermediate container")
_QUOTED_COMMAND = re.compile(r"The command '.*' returned")  # can be very long, and is in the output already

EngineMessage = Mapping[str, Any]


class BuildFailed(Exception):
    """A pull or a build failed. It has the engine's reason and the end of the output; the caller adds a cure."""


@dataclass(frozen=True)
class Builder:
    """Builds and pulls images, and reports progress."""

    client: docker.DockerClient
    report: Callable[[str], None]

    def find(self, name: str) -> str | None:
        """Return an image's id, or None if the engine lacks it."""
        try:
            return self.client.images.get(name).id
        except NotFound:
            return None

    def obtain(self, name: str, setting: str) -> str:
        """Return the id of the image that this setting names. It is pulled if the engine lacks it."""
        try:
            return self.find(name) or self._pull(name)
        except (BuildFailed, APIError) as error:
            raise UsageError(
                f"The image {name} is not on the engine and could not be pulled: "
                f"{getattr(error, 'explanation', error)}\n"
                f"Correct `{setting}`, or build the image, or run `docker login` if it is private."
            ) from error

    def build(self, dockerfile: Path, arguments: Mapping[str, str], tag: str | None = None) -> str:
        """Build an image with the Dockerfile's folder as its context, and return its id."""
        downloads.skip_broken_logins(self.client, self.report)

        def request() -> Iterable[EngineMessage]:
            return self.client.api.build(
                path=str(dockerfile.parent),
                dockerfile=dockerfile.name,
                buildargs={**downloads.proxy_arguments(), **arguments},
                tag=tag,
                rm=True,
                forcerm=True,
                decode=True,
            )

        tail: deque[str] = deque(maxlen=_TAIL_LINES)
        built = step = None
        try:
            for message in _follow(request):
                self._report_pull(message)
                for line in _lines_of(message):
                    if _STEP.match(line):
                        self._report(line)
                        step = line
                        tail.clear()
                    elif match := _BUILT.fullmatch(line):
                        built = match[1]
                    elif not _BOOKKEEPING.match(line):
                        tail.append(line)
            return self._made(built)
        except BuildFailed as error:
            output = (f"  {one_line(line, 3 * _WIDTH)}" for line in (step, *tail) if line)
            raise BuildFailed("\n".join([str(error), *output])) from error

    def _pull(self, name: str) -> str:
        self.report(f"Pulling {name}")
        downloads.skip_broken_logins(self.client, self.report)
        try:
            self._download(name, None)
        except BuildFailed as error:
            if "no matching manifest" not in str(error):
                raise
            self.report(f"It has no build for this machine, so the engine must emulate {_USUAL_PLATFORM}")
            self._download(name, _USUAL_PLATFORM)
        return self._made(name)

    def _download(self, name: str, platform: str | None) -> None:
        for message in _follow(lambda: self.client.api.pull(name, stream=True, decode=True, platform=platform)):
            self._report_pull(message)

    def _made(self, name: str | None) -> str:
        image = self.find(name) if name else None
        if not image:
            raise BuildFailed("The engine finished without an image.")
        return image

    def _report(self, line: str) -> None:
        self.report(one_line(line, _WIDTH))

    def _report_pull(self, message: EngineMessage) -> None:
        status = message.get("status", "")
        if status.startswith(("Pulling from", "Pull complete", "Status:")):
            self._report(f"{message['id']}: {status}" if message.get("id") else status)


def _follow(request: Callable[[], Iterable[EngineMessage]]) -> Iterator[EngineMessage]:
    """Yield the engine's messages until it is done. Raises BuildFailed, or the error of a lost connection."""
    try:
        for message in request():
            if "error" in message or "errorDetail" in message:
                reason = message.get("error") or message["errorDetail"]["message"]
                raise BuildFailed(_QUOTED_COMMAND.sub("A step returned", reason))
            yield message
    except APIError as error:
        raise BuildFailed(error.explanation) from error
    except HTTPError as error:  # the SDK lets these through when a stream breaks
        raise ConnectionError(error) from error
    except (DockerException, OSError) as error:
        # A bad name, or an unreadable file in the context. Any other kind of OSError is a lost connection.
        if isinstance(error, DockerException | PermissionError) or type(error) is OSError:
            raise BuildFailed(error) from error
        raise


def _lines_of(message: EngineMessage) -> list[str]:
    lines = without_colours(message.get("stream", "")).splitlines()
    return [line.strip() for line in lines if line.strip()]
