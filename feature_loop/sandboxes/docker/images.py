"""Provides the two images of a sandbox. Each is tagged by a digest of its inputs, and made only on first use."""

import hashlib
import os
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig
from urllib3.exceptions import HTTPError

from feature_loop.errors import Stopped, UsageError
from feature_loop.paths import TEMPLATES
from feature_loop.sandboxes.docker import containers, downloads
from feature_loop.sandboxes.docker.engine import engine_errors, remove_labelled
from feature_loop.sandboxes.inside import WORK
from feature_loop.store.process import Process
from feature_loop.text import one_line, without_colours

_TICK_SECONDS = 0.1
_TAIL_LINES = 20
_WIDTH = 100
_STEP = re.compile(r"step \d+/\d+", re.IGNORECASE)
_BUILT = re.compile(r"Successfully built ([0-9a-f]+)")
_BOOKKEEPING = re.compile(r"-+> |Removing intermediate container")
_QUOTED_COMMAND = re.compile(r"The command '.*' returned")  # can be very long, and is in the output already

EngineMessage = Mapping[str, Any]


@dataclass(frozen=True)
class Images:
    """The ids of a run's images. Not their tags, so that one which moves in the night changes nothing."""

    work: str
    proxy: str
    services: dict[str, str] = field(default_factory=dict)


class BuildFailed(Exception):
    """A pull or a build failed. It has the engine's reason and the end of the output; the caller adds a cure."""


@dataclass(frozen=True)
class Builder:
    """Builds and pulls images, reports progress, and gives way when asked to stop."""

    client: docker.DockerClient
    report: Callable[[str], None]
    cancelled: Callable[[], bool]

    def find(self, name: str) -> str | None:
        """Return an image's id, or None if the engine lacks it."""
        try:
            return self.client.images.get(name).id
        except NotFound:
            return None

    def pull(self, name: str) -> str:
        """Pull an image, and return its id."""
        downloads.skip_broken_logins(self.client, self.report)
        for message in self._follow(lambda: self.client.api.pull(name, stream=True, decode=True)):
            self._report_pull(message)
        return self._made(name)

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
            for message in self._follow(request):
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

    def _follow(self, request: Callable[[], Iterable[EngineMessage]]) -> Iterator[EngineMessage]:
        """Yield the engine's messages until it is done, or raise Stopped once cancelled.

        A thread reads them, because nothing interrupts a silent stream. The engine gives up once we hang up.
        """
        messages: queue.SimpleQueue[EngineMessage | Exception | None] = queue.SimpleQueue()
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
                    raise BuildFailed(_QUOTED_COMMAND.sub("A step returned", reason))
                yield item
            raise Stopped
        finally:
            abandoned.set()


def _lines_of(message: EngineMessage) -> list[str]:
    lines = without_colours(message.get("stream", "")).splitlines()
    return [line.strip() for line in lines if line.strip()]


def _translate(error: Exception) -> Exception:
    """Turn an error from a stream into BuildFailed, unless it is a lost connection."""
    if isinstance(error, APIError):
        return BuildFailed(error.explanation)
    if isinstance(error, HTTPError):  # the SDK lets these through when a stream breaks
        return ConnectionError(error)
    # A bad name, or an unreadable file in the context. Not a lost connection.
    if isinstance(error, DockerException | PermissionError) or type(error) is OSError:
        return BuildFailed(error)
    return error


PROBER = "ralph.prober"  # a label: the process that made the container
_PATIENCE_SECONDS = 120


def complaint(
    client: docker.DockerClient, image: str, argv: Sequence[str], cancelled: Callable[[], bool]
) -> str | None:
    """Try a command in an image, and return why it failed, or None if it did not.

    It runs as a user like the sandbox's: not root, and unknown to the image.
    """
    earlier = client.api.containers(all=True, filters={"label": PROBER})
    for owner in {found["Labels"][PROBER] for found in earlier}:
        if not Process.from_label(owner).find():
            remove_labelled(client, {PROBER: owner})
    container = containers.create(
        client,
        image,
        labels={PROBER: Process.current().label},
        entrypoint=list(argv),
        user="10001:10001",
        working_dir="/",
        environment={"HOME": "/tmp"},
        network_mode="none",
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        healthcheck={"test": ["NONE"]},
        log_config=LogConfig(type="json-file"),  # the engine's default may be one that cannot be read back
    )
    try:
        try:
            container.start()
        except APIError as error:
            return str(error.explanation)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (state := client.api.inspect_container(str(container.id))["State"])["Running"]:
            if cancelled():
                raise Stopped
            if time.monotonic() > deadline:
                return f"It was still running after {_PATIENCE_SECONDS} seconds."
            time.sleep(0.02)
        if state["ExitCode"] == 0:
            return None
        return container.logs(tail=10).decode(errors="replace").strip() or f"It exited with {state['ExitCode']}."
    finally:
        container.remove(v=True, force=True)


_LAYERS = ("git", "musl", "agent")
_MUSL_NODE = "node:22-alpine"
_RETRY = "Check that the engine can download images and packages, and run the command again."
_OWN_IMAGE = "an image of your own, and name that in `sandbox.image` or `sandbox.dockerfile`"


def ensure_images(
    client: docker.DockerClient,
    *,
    root: Path,
    image: str | None,
    dockerfile: str | None,
    programs: Mapping[str, str | None],
    report: Callable[[str], None],
    cancelled: Callable[[], bool],
) -> Images:
    """Find, pull or build the two images.

    `programs` says how to install each agent: "npm:PACKAGE", perhaps with "@VERSION", or None if the image has it.
    Raises Stopped once `cancelled`.
    """
    builder = Builder(client, report, cancelled)
    with engine_errors():
        if image:
            base, name = _named(builder, image), f"the image {image}"
        elif dockerfile:
            base, name = _from_dockerfile(builder, root, dockerfile), f"the image from {dockerfile}"
        else:
            base, name = _bundled(builder, "work"), "the bundled image"
        for program, install in programs.items():
            base = _equipped(builder, base, name, program, install)
        return Images(work=base, proxy=_bundled(builder, "proxy"))


def _named(builder: Builder, image: str) -> str:
    """Return the id of the user's image, which is pulled if the engine lacks it."""
    try:
        if found := builder.find(image):
            return found
        builder.report(f"Pulling {image}")
        return builder.pull(image)
    except (BuildFailed, APIError) as error:
        raise UsageError(
            f"The image {image} is not on the engine and could not be pulled: {getattr(error, 'explanation', error)}\n"
            "Correct `sandbox.image`, or build the image, or run `docker login` if it is private."
        ) from error


def find_dockerfile(root: Path, dockerfile: str) -> Path:
    """Return the path of the user's Dockerfile, or raise UsageError."""
    path = (root / dockerfile).absolute()
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Correct `sandbox.dockerfile`, which is relative to {root}.")
    return path


def _from_dockerfile(builder: Builder, root: Path, dockerfile: str) -> str:
    """Build the user's Dockerfile. Every time, since only the engine knows whether a copied file has changed."""
    path = find_dockerfile(root, dockerfile)
    builder.report(f"Building {dockerfile}")
    try:
        return builder.build(path, {}, f"ralph-project:{_digest(str(path))}")
    except BuildFailed as error:
        raise UsageError(
            f"{dockerfile} did not build: {error}\n"
            "Correct it. If it needs BuildKit, build it with `docker build` and name the result in `sandbox.image`."
        ) from error


def _bundled(builder: Builder, kind: str) -> str:
    """Return the id of one of ralph's own images, which is built on first use."""
    tag = f"ralph-{kind}:{_digest(_template(kind).read_text())}"
    if found := builder.find(tag):
        return found
    builder.report(f"Building the {kind} image (first use only)")
    try:
        with downloads.trusting(_template(kind)) as dockerfile:
            return builder.build(dockerfile, {}, tag)
    except BuildFailed as error:
        raise UsageError(f"The bundled {kind} image did not build: {error}\n{_RETRY}") from error


def _equipped(builder: Builder, image: str, name: str, program: str, install: str | None) -> str:
    """Return the image with git and the agent added. It is tagged last, so a tag says that they were seen to run."""
    version = _digest(image, program, install or "", *(_template(layer).read_text() for layer in _LAYERS))
    if found := builder.find(f"ralph-sandbox:{version}"):
        return found

    def trouble(script: str) -> str | None:
        return complaint(builder.client, image, ["sh", "-c", script, "sh", program], builder.cancelled)

    def add(what: str, layer: str, arguments: Mapping[str, str]) -> str:
        builder.report(f"Adding {what} to {name}")
        try:
            with downloads.trusting(_template(layer)) as dockerfile:
                return builder.build(dockerfile, {"BASE": image, **arguments})
        except BuildFailed as error:
            cure = f"{_RETRY} Or install it in {_OWN_IMAGE}."
            if layer == "agent":
                cure += f" For another version than {arguments['PACKAGE']}, set `sandbox.agent_version`."
            raise UsageError(f"Could not add {what} to {name}: {error}\n{cure}") from error

    def require(what: str, script: str) -> None:
        if reason := trouble(script):
            raise UsageError(f"`{what}` does not run in {name}: {reason}\nInstall it for all users in {_OWN_IMAGE}.")

    if reason := trouble("true"):
        raise UsageError(
            f"`sh` does not start in {name}: {reason}\nCheck that it has one, and that the engine runs it."
        )
    if trouble("git --version"):
        image = add("git", "git", {})
        require("git", "git --version")
    if install and "/" not in program:
        if trouble('"$1" --version'):
            arguments = {"PACKAGE": install.removeprefix("npm:"), "PROGRAM": program}
            if not trouble("ldd --version 2>&1 | grep -q musl"):
                image = add(f"what {program} needs", "musl", {})
                arguments["NODE"] = _MUSL_NODE
            image = add(program, "agent", arguments)
            require(program, '"$1" --version')
    elif not _in_repository(program):
        # Only looked for: an unknown program might take any argument as its cue to start work.
        look = '[ -f "$1" ] && [ -x "$1" ]' if "/" in program else 'command -v "$1"'
        require(program, f"{look} || {{ echo 'There is no such program.'; exit 1; }}")
    builder.client.api.tag(image, "ralph-sandbox", version)
    return image


def _in_repository(program: str) -> bool:
    """Whether the program is one of the project's files, which no image has."""
    return program.startswith(f"{WORK}/") or ("/" in program and not program.startswith("/"))


def _template(name: str) -> Path:
    return TEMPLATES / "docker" / f"{name}.Dockerfile"


def _digest(*inputs: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(inputs))).hexdigest()[:16]
