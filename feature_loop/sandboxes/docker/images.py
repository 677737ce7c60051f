"""Provides the two images of a sandbox. Each is tagged by a digest of its inputs, and made only on first use."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import docker
from docker.errors import APIError

from feature_loop.errors import UsageError
from feature_loop.folders import TEMPLATES
from feature_loop.sandboxes.base import Images
from feature_loop.sandboxes.docker.builder import Builder, Failed
from feature_loop.sandboxes.docker.engine import engine_errors
from feature_loop.sandboxes.docker.probe import complaint
from feature_loop.sandboxes.inside import WORK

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
    program: str,
    install: str | None,
    report: Callable[[str], None],
    cancelled: Callable[[], bool],
) -> Images:
    """`install` is "npm:PACKAGE", or None if the image must bring `program`. Raises Stopped once `cancelled`."""
    builder = Builder(client, report, cancelled)
    with engine_errors():
        if image:
            base, name = _named(builder, image), f"the image {image}"
        elif dockerfile:
            base, name = _from_dockerfile(builder, root, dockerfile), f"the image from {dockerfile}"
        else:
            base, name = _bundled(builder, "work"), "the bundled image"
        return Images(work=_equipped(builder, base, name, program, install), proxy=_bundled(builder, "proxy"))


def _named(builder: Builder, image: str) -> str:
    try:
        if found := builder.find(image):
            return found
        builder.report(f"Pulling {image}")
        return builder.pull(image)
    except (Failed, APIError) as error:
        raise UsageError(
            f"The image {image} is not on the engine and could not be pulled: {getattr(error, 'explanation', error)}\n"
            "Correct `sandbox.image`, or build the image, or run `docker login` if it is private."
        ) from error


def find_dockerfile(root: Path, dockerfile: str) -> Path:
    path = (root / dockerfile).absolute()
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Correct `sandbox.dockerfile`, which is relative to {root}.")
    return path


def _from_dockerfile(builder: Builder, root: Path, dockerfile: str) -> str:
    """Built every time: only the engine's layer cache knows whether a file that it copies has changed."""
    path = find_dockerfile(root, dockerfile)
    builder.report(f"Building {dockerfile}")
    try:
        return builder.build(path, {}, f"ralph-project:{_digest(str(path))}")
    except Failed as error:
        raise UsageError(
            f"{dockerfile} did not build: {error}\n"
            "Correct it. If it needs BuildKit, build it with `docker build` and name the result in `sandbox.image`."
        ) from error


def _bundled(builder: Builder, kind: str) -> str:
    tag = f"ralph-{kind}:{_digest(_template(kind).read_text())}"
    if found := builder.find(tag):
        return found
    builder.report(f"Building the {kind} image (first use only)")
    try:
        return builder.build(_template(kind), {}, tag)
    except Failed as error:
        raise UsageError(f"The bundled {kind} image did not build: {error}\n{_RETRY}") from error


def _equipped(builder: Builder, image: str, name: str, program: str, install: str | None) -> str:
    """The image with git and the agent. Tagged last, so a tag also says that they were seen to run."""
    version = _digest(image, program, install or "", *(_template(layer).read_text() for layer in _LAYERS))
    if found := builder.find(f"ralph-sandbox:{version}"):
        return found

    def trouble(script: str) -> str | None:
        return complaint(builder.client, image, ["sh", "-c", script, "sh", program], builder.cancelled)

    def add(what: str, layer: str, arguments: Mapping[str, str]) -> str:
        builder.report(f"Adding {what} to {name}")
        try:
            return builder.build(_template(layer), {"BASE": image, **arguments})
        except Failed as error:
            cure = f"{_RETRY} Or install it in {_OWN_IMAGE}."
            raise UsageError(f"Could not add {what} to {name}: {error}\n{cure}") from error

    def require(what: str, script: str) -> None:
        if reason := trouble(script):
            raise UsageError(f"`{what}` does not run in {name}: {reason}\nInstall it for all users in {_OWN_IMAGE}.")

    require("sh", "true")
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
    return program.startswith(f"{WORK}/") or ("/" in program and not program.startswith("/"))


def _template(name: str) -> Path:
    return TEMPLATES / "docker" / f"{name}.Dockerfile"


def _digest(*inputs: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(inputs))).hexdigest()[:16]
