"""Reads Compose files: their services, with overrides merged in and variables filled in.

A variable's value comes only from a committed file, never from the user's environment or their own `.env`.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from feature_loop.bounded_yaml import BadYaml, load_yaml
from orchestrator.onboarding.stacks.base import Folder, Unreadable, items, table

Committed = Callable[[str], str]  # the text of a file as git has it, or ""

STAND_IN = "ralph_test"  # for a login that no committed file gives: a service that lives for one sandbox takes any
EXAMPLE_ENV_FILES = (".env.example", ".env.sample", ".env.template")
_LOGIN = re.compile(r"(PASSWORD|PASS|USER|USERNAME|DB|DATABASE|(DB|DATABASE)_NAME)$")
_FOLDERS = ("", "docker", ".docker", "dev", "infra", ".devcontainer")
_PURPOSES = ("", ".test", "-test", ".ci", ".dev", "-dev", ".development", ".local")
# The innermost first: a default may itself hold a variable.
_VARIABLE = re.compile(r"\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<name>\w+)(?:(?P<operator>:?[-+?])(?P<word>[^${}]*))?\})")
_DOLLAR, _UNSET = "\0", "\1"  # what stands for `$$`, and for a variable with no value, while a text is filled in
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export +)?(\w+) *= *(?:'([^'\n]*)'|"([^"\n]*)"|(.*?))[ \t]*(?:[ \t]#.*)?$""", re.M
)


@dataclass
class Service:
    """One service of a Compose project."""

    name: str
    settings: dict[str, Any]  # as the files have them, with variables filled in
    folder: str  # from which its relative paths count
    env: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)  # the names in its environment for which there is no value
    former_name: str = ""  # in the files, if ralph gives it another

    def text(self, key: str) -> str:
        """Return a setting that is text, or "" if it is missing or a variable in it has no value."""
        value = self.settings.get(key)
        return value.strip() if isinstance(value, str) and is_filled(value) else ""

    @property
    def software(self) -> str:
        """The image's name, without its registry, owner and tag."""
        return re.split("[:@]", self.text("image").rpartition("/")[2])[0]

    @property
    def needs(self) -> list[str]:
        return [str(name) for name in items(self.settings.get("depends_on"))]

    @property
    def hostnames(self) -> set[str]:
        networks = table(self.settings, "networks")
        aliases = [str(alias) for name in networks for alias in items(table(networks, name).get("aliases"))]
        return {self.name, self.former_name, self.text("container_name"), self.text("hostname"), *aliases} - {""}

    @property
    def ports(self) -> dict[str, str]:
        """The container's port for each that is published."""
        found = {}
        for entry in items(self.settings.get("ports")):
            if isinstance(entry, dict):
                entry = f"{entry.get('published')}:{entry.get('target')}"
            if pair := re.search(r"(?:^|:)(\d+):(\d+)(?:/tcp)?$", str(entry)):
                found[pair[1]] = pair[2]
        return found

    @property
    def mounts(self) -> list[tuple[str, str]]:
        """What it mounts from the user's machine, and where. Volumes, which start empty, are not among them."""
        found = []
        for entry in items(self.settings.get("volumes")):
            if isinstance(entry, dict):
                entry = f"{entry.get('source', '')}:{entry.get('target', '')}"
            source, _, rest = str(entry).replace(_UNSET, "$").partition(":")
            if rest and source.startswith((".", "/", "~", "$")):
                found.append((source, rest.partition(":")[0]))
        return found

    @property
    def healthcheck(self) -> str:
        """Its health check as a shell command, or ""."""
        check = table(self.settings, "healthcheck")
        test = check.get("test", "")
        if isinstance(test, list) and is_filled(test):
            kind, *words = map(str, test or ["NONE"])
            test = {"CMD": shlex.join(words), "CMD-SHELL": " ".join(words)}.get(kind, "")
        is_usable = isinstance(test, str) and is_filled(test) and check.get("disable") != "true"
        return test.strip() if is_usable else ""


def is_filled(value: object) -> bool:
    """Whether a setting is text, or a list of it, in which every variable had a value."""
    if isinstance(value, list):
        return all(map(is_filled, value))
    return isinstance(value, str) and _UNSET not in value


def find_projects(root: Folder, more_folders: list[str]) -> Iterator[list[str]]:
    """Yield the files of each Compose project in the usual places, the likeliest first."""
    for folder in dict.fromkeys([*_FOLDERS, *more_folders]):
        for purpose in _PURPOSES:
            main = _spellings(root, folder, purpose)[:1]
            if main:
                yield main if purpose else main + _spellings(root, folder, ".override")[:1]


def _spellings(root: Folder, folder: str, purpose: str) -> list[str]:
    names = (f"{stem}{purpose}.{suffix}" for stem in ("compose", "docker-compose") for suffix in ("yaml", "yml"))
    paths = (posixpath.join(folder, name) for name in names)
    # An override that git does not track is the user's own, and may hold their passwords.
    return list(filter(root.tracks if purpose == ".override" else root.has, paths))


def read_project(root: Folder, files: list[str], committed: Committed) -> list[Service]:
    """Return the services of these files, of which the later override the earlier. Raises Unreadable."""
    folder = posixpath.dirname(files[0])
    known: dict[str, str] = {}
    for name in (*EXAMPLE_ENV_FILES, ".env"):
        known |= read_env_file(committed(posixpath.join(folder, name)))
    merged: dict[str, Any] = {}
    for file in files:
        merged = _merged(merged, _definitions(root, file, seen=()))
    return [_service(name, _filled(settings, known), folder, committed) for name, settings in merged.items()]


def read_env_file(text: str) -> dict[str, str]:
    """Parse a `.env` file. A line that needs a variable with no value is left out."""
    values: dict[str, str] = {}
    for name, literal, quoted, bare in _ASSIGNMENT.findall(text.removeprefix("\ufeff").replace("\r\n", "\n")):
        value = literal or _interpolated(quoted or bare, values)
        if value and is_filled(value) and value.isprintable():
            values[name] = value
    return values


def _definitions(root: Folder, file: str, seen: tuple[str, ...]) -> dict[str, Any]:
    """Return a file's services by name, with those that it includes."""
    if not root.has(file) or file in seen:
        raise Unreadable(file, "it includes itself" if file in seen else "it is not in the repository")
    try:
        document = _with_merge_keys(load_yaml((root.root / file).read_bytes(), only_strings=True))
    except (BadYaml, OSError) as error:
        raise Unreadable(file, str(error)) from error
    if not isinstance(document, dict):
        raise Unreadable(file, "it has no `services`")

    def beside(name: object) -> dict[str, Any]:
        return _definitions(root, posixpath.normpath(posixpath.join(posixpath.dirname(file), str(name))), (*seen, file))

    services: dict[str, Any] = {}
    for entry in items(document.get("include")):
        for name in items(entry.get("path") if isinstance(entry, dict) else entry):
            services = _merged(services, beside(name))
    for name in table(document, "services"):
        own = dict(table(document, "services", name))
        own["environment"] = _environment(own.get("environment"))
        parent = table(own, "extends") or {"service": own.get("extends")}
        source = beside(parent["file"]) if "file" in parent else services
        services[name] = _merged(table(source, str(parent.get("service"))), own)
    return services


def _with_merge_keys(value: Any) -> Any:
    """Apply YAML's `<<`, which is left as a key when every value is read as text."""
    if isinstance(value, list):
        return [_with_merge_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    own = {key: _with_merge_keys(item) for key, item in value.items()}
    inherited = own.pop("<<", [])
    for defaults in inherited if isinstance(inherited, list) else [inherited]:
        own = table(defaults) | own
    return own


def _environment(written: object) -> dict[str, str]:
    """Return `environment` as a map. A name with no value asks for the variable of that name."""
    if isinstance(written, dict):
        return {name: f"${{{name}-}}" if value in ("", "null", "~") else str(value) for name, value in written.items()}
    entries = (str(entry).partition("=") for entry in items(written))
    return {name: value if equals else f"${{{name}}}" for name, equals, value in entries}


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = old | new
    for key in old.keys() & new.keys():
        if isinstance(old[key], dict) and isinstance(new[key], dict):
            merged[key] = _merged(old[key], new[key])
        elif key in ("ports", "volumes", "env_file", "depends_on"):
            merged[key] = items(old[key]) + items(new[key])
    return merged


def _filled(value: Any, known: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, known) for item in value]
    return _interpolated(value, known)


def _interpolated(text: str, known: dict[str, str]) -> str:
    """Fill in `$NAME`, `${NAME:-default}` and their kin, as Compose does."""

    def value_of(match: re.Match[str]) -> str:
        name, operator = match["bare"] or match["name"], match["operator"] or ""
        if operator.endswith("+"):
            return match["word"] if name in known else ""
        if name in known:
            return known[name].replace("$", _DOLLAR)
        if operator.endswith("-"):
            return match["word"]
        return STAND_IN if _LOGIN.search(name) else _UNSET

    text, replaced = text.replace("$$", _DOLLAR), 1
    while replaced:
        text, replaced = _VARIABLE.subn(value_of, text)
    return text.replace(_DOLLAR, "$")


def _service(name: str, settings: dict[str, Any], folder: str, committed: Committed) -> Service:
    env: dict[str, str] = {}
    for entry in items(settings.get("env_file")):
        path = posixpath.normpath(posixpath.join(folder, str(entry.get("path") if isinstance(entry, dict) else entry)))
        texts = (committed(path + suffix) for suffix in ("", ".example", ".sample", ".template"))
        env |= read_env_file(next(filter(None, texts), ""))
    for key, value in settings["environment"].items():
        if key.endswith("PASSWORD_FILE"):  # a secret, which is not mounted
            key, value = key.removesuffix("_FILE"), STAND_IN
        if key.strip():
            env[key] = value
    filled = {key: value for key, value in env.items() if is_filled(value)}
    return Service(name, settings, folder, filled, [key for key in env if key not in filled])
