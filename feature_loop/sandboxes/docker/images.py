"""Provides the two images of a sandbox. Each is tagged by a digest of its inputs, and made only on first use."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import docker
from docker.errors import APIError
from docker.types import LogConfig

from feature_loop.errors import UsageError
from feature_loop.paths import TEMPLATES
from feature_loop.sandboxes.docker import containers, downloads
from feature_loop.sandboxes.docker.builder import Builder, BuildFailed
from feature_loop.sandboxes.docker.engine import engine_errors, remove_labelled
from feature_loop.sandboxes.inside import WORK
from feature_loop.store.process import Process

PROBER = "ralph.prober"  # a label: the process that made the container
_PATIENCE_SECONDS = 120
_LAYERS = ("git", "musl", "agent")
_MUSL_NODE = "node:22-alpine"
_RETRY = "Check that the engine can download images and packages, and run the command again."
_OWN_IMAGE = "an image of your own, and name that in `sandbox.image` or `sandbox.dockerfile`"


@dataclass(frozen=True)
class Images:
    """The ids of a run's images. Not their tags, so that one which moves in the night changes nothing."""

    work: str
    proxy: str
    services: dict[str, str] = field(default_factory=dict)


def ensure_images(
    client: docker.DockerClient,
    *,
    root: Path,
    image: str | None,
    dockerfile: str | None,
    programs: Mapping[str, str | None],
    report: Callable[[str], None],
) -> Images:
    """Find, pull or build the two images.

    `programs` says how to install each agent: "npm:PACKAGE", perhaps with "@VERSION", or None if the image has it.
    """
    builder = Builder(client, report)
    with engine_errors():
        if image:
            base, name = builder.obtain(image, "sandbox.image"), f"the image {image}"
        elif dockerfile:
            base, name = _from_dockerfile(builder, root, dockerfile), f"the image from {dockerfile}"
        else:
            base, name = _bundled(builder, "work"), "the bundled image"
        for program, install in programs.items():
            base = _equipped(builder, base, name, program, install)
        return Images(work=base, proxy=_bundled(builder, "proxy"))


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
        return complaint(builder.client, image, ["sh", "-c", script, "sh", program])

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
        cure = f"If it has none, install one in {_OWN_IMAGE}. Otherwise the fault is the engine's."
        raise UsageError(f"`sh` does not start in {name}: {reason}\n{cure}")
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


def complaint(client: docker.DockerClient, image: str, argv: Sequence[str]) -> str | None:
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
            if time.monotonic() > deadline:
                return f"It was still running after {_PATIENCE_SECONDS} seconds."
            time.sleep(0.02)
        if state["ExitCode"] == 0:
            return None
        return container.logs(tail=10).decode(errors="replace").strip() or f"It exited with {state['ExitCode']}."
    finally:
        container.remove(v=True, force=True)


def _in_repository(program: str) -> bool:
    """Whether the program is one of the project's files, which no image has."""
    return program.startswith(f"{WORK}/") or ("/" in program and not program.startswith("/"))


def _template(name: str) -> Path:
    return TEMPLATES / "docker" / f"{name}.Dockerfile"


def _digest(*inputs: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(inputs))).hexdigest()[:16]
