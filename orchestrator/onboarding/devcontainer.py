"""Reads devcontainer.json, and decides whether its image can be the sandbox's."""

import json
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from orchestrator.onboarding.compose import Service
from orchestrator.onboarding.stacks.base import Folder, Recipe, Unreadable, items, table

_FILE = re.compile(r"\.devcontainer(/[^/]+)?/devcontainer\.json|\.devcontainer\.json")
_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*[\s\S]*?\*/")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")
_WITH_DEFAULT = re.compile(r"\$\{localEnv:\w+:([^}]*)\}")
_FROM = re.compile(r"^FROM +(?:--\S+ +)?(\S+)", re.M | re.I)
_READS_CONTEXT = re.compile(r"^(?:COPY|ADD) (?!.*--from=)", re.M | re.I)
_NEEDS_BUILDKIT = re.compile(r"^(?:RUN|COPY|ADD) +(?:--mount|--link|--chmod|.*<<)", re.M | re.I)
# Images whose contents are known by their names. Any other is taken to be the project's own, and complete.
_STOCK = re.compile(r"(^|/)(devcontainers/(?!universal)[\w-]+|python|node|golang|rust|debian|ubuntu|alpine)(:|@|$)")
_SIGNS = {"Python": "python|conda", "Node": "node", "Go": r"golang|/go\b", "Rust": "rust"}
_COMES_WITH_THE_LANGUAGE = ("pip", "tox", "npm", "go", "cargo")


@dataclass(frozen=True)
class Toolchain:
    """What the sandbox is made from: an image, one of the project's Dockerfiles, or a Dockerfile to write."""

    image: str | None = None
    dockerfile: str | None = None
    text: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DevContainer:
    file: str
    settings: dict[str, Any]

    def path(self, name: object) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.file), str(name)))

    @property
    def compose_files(self) -> list[str]:
        return [self.path(name) for name in items(self.settings.get("dockerComposeFile"))]

    @property
    def env(self) -> dict[str, str]:
        """The variables that it gives the project, but for those that are taken from the user's machine."""
        written = table(self.settings, "containerEnv") | table(self.settings, "remoteEnv")
        values = {name: _WITH_DEFAULT.sub(r"\1", value) for name, value in written.items() if isinstance(value, str)}
        return {name: value for name, value in values.items() if "${" not in value}


def find_devcontainer(root: Folder) -> DevContainer | None:
    """Read the repository's devcontainer.json, which is JSON with comments and trailing commas. Raises Unreadable."""
    files = sorted(filter(_FILE.fullmatch, root.files), key=lambda name: (name.count("/"), name))
    if not files:
        return None
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), root.text(files[0]))
    try:
        settings = json.loads(_TRAILING_COMMA.sub(r"\1", text))
    except json.JSONDecodeError as error:
        raise Unreadable(files[0], f"line {error.lineno}: it is not JSON in UTF-8 ({error.msg})") from error
    except (ValueError, RecursionError) as error:
        raise Unreadable(files[0], "it is nested too deep, or has too long a number") from error
    return DevContainer(files[0], table(settings))


def toolchain_of(root: Folder, container: DevContainer, own: Service | None, recipes: list[Recipe]) -> Toolchain:
    """Take the dev container's image or Dockerfile, with the package managers that it lacks added.

    `own` is its service, if it uses Compose. If the image cannot serve, the result has only a note that says why.
    """
    settings = own.settings if own else container.settings
    build = {"context": settings["build"]} if isinstance(settings.get("build"), str) else table(settings, "build")
    image = str(settings.get("image", "")).strip()
    if own and "build" in settings:
        context = posixpath.normpath(posixpath.join(own.folder, str(build.get("context", "."))))
        file = posixpath.normpath(posixpath.join(context, str(build.get("dockerfile", "Dockerfile"))))
    elif name := build.get("dockerfile") or settings.get("dockerFile"):
        file, context = container.path(name), container.path(build.get("context") or settings.get("context") or ".")
    else:
        file = context = ""

    def refused(why: str) -> Toolchain:
        cure = "To use it all the same, build it, and name the result in `sandbox.image`."
        return Toolchain(notes=[f"The image of {container.file} is not used: {why}. {cure}"])

    written = root.text(file) if file else f"FROM {image}\n"
    text = _with_arguments(written, build.get("args"))
    bases = _FROM.findall(text)
    if not bases or not (file or re.fullmatch(r"[\w./:@-]+", image)):
        return refused(f"{file} is not a Dockerfile in the repository" if file else "it names none that can be pulled")
    if "target" in build or _NEEDS_BUILDKIT.search(text):
        return refused(f"{file} needs BuildKit or a `target`, and ralph builds without either")
    code = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    layers = []
    if _STOCK.search(bases[-1]):
        if lacking := [recipe.language for recipe in recipes if not re.search(_SIGNS[recipe.language], code, re.I)]:
            return refused(f"it has no {lacking[0]}, and ralph installs no dev container `features`")
        layers = _manager_layers(recipes, code)

    notes = []
    if features := [name.rpartition("/")[2].partition(":")[0] for name in table(container.settings, "features")]:
        notes.append(f"The `features` of {container.file} are not installed in the sandbox: {', '.join(features)}.")
    reads_context = bool(_READS_CONTEXT.search(text))
    if not layers and text == written:
        if not file:
            return Toolchain(image=image, notes=notes)
        if not reads_context or context == (posixpath.dirname(file) or "."):
            return Toolchain(dockerfile=file, notes=notes)
    if reads_context:
        return refused(f"{file} copies files, and needs another context, `args` or a package manager added")
    heading = f"# The image of {container.file}, as ralph needs it. Install tools for all users."
    added = ["USER root", *layers] if layers else []
    return Toolchain(text="\n\n".join([f"{heading}\n{text.strip()}", *added]) + "\n", notes=notes)


def _with_arguments(dockerfile: str, arguments: object) -> str:
    """Make each build argument its ARG's default, since ralph passes none."""
    given = (
        arguments if isinstance(arguments, dict) else dict(str(item).partition("=")[::2] for item in items(arguments))
    )

    def line(match: re.Match[str]) -> str:
        value = str(given.get(match[1], ""))
        return f"ARG {match[1]}={value}" if re.fullmatch(r"[\w./:@+-]+", value) else match[0]

    return re.sub(r"^ARG +(\w+)(?:=.*)?$", line, dockerfile, flags=re.M)


def _manager_layers(recipes: list[Recipe], dockerfile: str) -> list[str]:
    """Return the lines that install the package managers which a Dockerfile does not mention."""
    layers = []
    for recipe in recipes:
        if recipe.manager not in _COMES_WITH_THE_LANGUAGE and not re.search(rf"\b{recipe.manager}\b", dockerfile):
            if recipe.language == "Python":
                layers.append("RUN python3 -m pip install --no-cache-dir uv")
            layers += [layer for layer in recipe.layers if not layer.startswith(("FROM ", "COPY "))]
    return list(dict.fromkeys(layers))
