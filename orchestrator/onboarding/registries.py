"""Finds where a project's package managers download from.

Of an address only the host is kept: the rest may be secret.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from feature_loop.errors import UsageError
from feature_loop.sandboxes.network import host_at
from orchestrator.onboarding.default_registries import default_addresses
from orchestrator.onboarding.stacks import Part
from orchestrator.onboarding.stacks.base import parse, read, table

_RUSTUP = "static.rust-lang.org"  # for the toolchain and the components that a project pins
_URL = re.compile(r"""https?://(?:[^\s/]*@)?[^\s"',|]+""")


@dataclass(frozen=True)
class _Settings:
    """Where one package manager is told of its registries."""

    keys: str  # of the settings that hold a registry's address
    files: tuple[str, ...]  # in the project, or else starting with `~`, `/` or `$CONFIG`
    variables: tuple[str, ...]


_PIP = _Settings(
    r"(extra[-_])?index[-_]url|find[-_]links|-[if]",
    ("~/.pip/pip.conf", "$CONFIG/pip/pip.conf", "~/Library/Application Support/pip/pip.conf", "/etc/pip.conf"),
    ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"),
)
_NPM_VARIABLES = ("NPM_CONFIG_REGISTRY", "npm_config_registry")
_NPM = _Settings("registry", (".npmrc", "~/.npmrc"), _NPM_VARIABLES)
_SETTINGS = {
    "pip": _PIP,
    "tox": _PIP,
    "uv": _Settings(
        "url|index-url|extra-index-url|find-links",
        ("pyproject.toml", "uv.toml", "$CONFIG/uv/uv.toml", "/etc/uv/uv.toml"),
        ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"),
    ),
    "poetry": _Settings("url", ("pyproject.toml",), ()),
    "pdm": _Settings("url", ("pyproject.toml", "pdm.toml", "$CONFIG/pdm/config.toml"), ("PDM_PYPI_URL",)),
    "npm": _NPM,
    "pnpm": _NPM,
    "yarn": _Settings(
        "registry|npmRegistryServer",
        (*_NPM.files, ".yarnrc", ".yarnrc.yml", "~/.yarnrc", "~/.yarnrc.yml"),
        (*_NPM_VARIABLES, "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"),
    ),
    "bun": _Settings("registry|url|@?[a-z0-9-]+", (*_NPM.files, "bunfig.toml", "~/.bunfig.toml"), _NPM_VARIABLES),
    "go": _Settings("GOPROXY", ("$CONFIG/go/env", "~/Library/Application Support/go/env"), ("GOPROXY",)),
    "cargo": _Settings("registry|index", (".cargo/config.toml", "~/.cargo/config.toml"), ()),
}
_CARGO_VARIABLE = re.compile(r"CARGO_REGISTRIES_\w+_INDEX")


@dataclass
class Registries:
    """What ralph.yaml needs so that setup can download, and notes on what the user must add."""

    hosts: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)  # for `agent.env`
    notes: list[str] = field(default_factory=list)


def find_registries(parts: list[Part]) -> Registries:
    """Collect the registries of every part's package manager, from its defaults, variables and files."""
    found = Registries()
    defaults: dict[str, list[str]] = {}
    for part in parts:
        manager = part.recipe.manager
        settings = _SETTINGS.get(manager)
        if settings:
            if manager not in defaults:
                defaults[manager] = _add_defaults(found, part)
            _add_variables(found, part, settings)
            _add_files(found, part, settings, defaults[manager])
            _add_hosts(found, _locked_by_yarn(part), part.folder.path("yarn.lock"))
    return Registries(_unique(found.hosts), _unique(found.variables), _unique(found.notes))


def _unique(values: list[str]) -> list[str]:
    return list(dict.fromkeys(values))


def _add_defaults(found: Registries, part: Part) -> list[str]:
    """Add the hosts that the manager uses by default, and return them."""
    hosts = list(filter(None, map(_host, default_addresses(part.recipe))))
    if not hosts:
        found.notes.append(
            f"The default registry of {part.recipe.manager} could not be found on this machine. Add its hosts to "
            "`sandbox.allow_hosts`; a run names each host that the sandbox refuses."
        )
    elif part.recipe.manager == "yarn" and not shutil.which("yarn") and not _locked_by_yarn(part):
        found.notes.append(
            "Yarn has a default registry of its own, and is not installed here to say which. "
            "`ralph doctor --gates` names each host that the sandbox refuses: add those to `sandbox.allow_hosts`."
        )
    elif part.recipe.language == "Go":
        found.notes.append(
            "Go's module proxy sends some downloads on to a storage host, which is not allowed, since anyone can "
            "upload there. If setup needs it, `ralph doctor --gates` names it: add it to `sandbox.allow_hosts`."
        )
    found.hosts += hosts
    if part.recipe.language == "Rust":
        found.hosts.append(_RUSTUP)
    return hosts


def _locked_by_yarn(part: Part) -> list[str]:
    """List the addresses in a lock file of Yarn 1, which downloads from them whatever its registry is."""
    text = part.folder.text("yarn.lock") if part.recipe.manager == "yarn" else ""
    return _unique(re.findall(r'^ +resolved "?(https?://[^/\s"]+)/', text, re.M))


def _add_variables(found: Registries, part: Part, settings: _Settings) -> None:
    """Add the hosts that variables name, and those of the variables that hold no login."""
    of_cargo = filter(_CARGO_VARIABLE.fullmatch, os.environ) if part.recipe.manager == "cargo" else ()
    for name in (*settings.variables, *of_cargo):
        value = os.environ.get(name, "")
        if not _add_hosts(found, _URL.findall(value), name):
            continue
        if re.search("[@?]", value):
            found.notes.append(
                f"{name} holds a login. If setup needs it and the agent may see it, add it to `agent.env`."
            )
        else:
            found.variables.append(name)


def _add_files(found: Registries, part: Part, settings: _Settings, defaults: list[str]) -> None:
    """Add the hosts that the manager's files name, with a note for each file that a container will not see."""
    files = list(settings.files)
    if settings is _PIP:
        files += [name for name in part.folder.contents() if re.fullmatch(r"[\w-]*requirements[\w/.-]*\.txt", name)]
        if named := os.environ.get("PIP_CONFIG_FILE"):
            files.append(str(Path(named).absolute()))
    for name in files:
        path = Path(name.replace("$CONFIG", os.environ.get("XDG_CONFIG_HOME") or "~/.config")).expanduser()
        urls = list(_addresses(path.name, read(part.folder.root / part.folder.name / path), settings.keys))
        shown = str(path).replace(str(Path.home()), "~", 1) if path.is_absolute() else part.folder.path(name)
        hosts = set(_add_hosts(found, urls, shown)).difference(defaults)
        if hosts and not part.folder.has(name):
            cure = f"set {settings.variables[0]} and add it to `agent.env`" if settings.variables else "commit it"
            found.notes.append(f"Containers do not see {shown}. If setup needs {', '.join(sorted(hosts))}, {cure}.")


def _addresses(name: str, text: str, keys: str) -> Iterator[str]:
    """Yield the URLs that a file of settings has under these keys."""
    if name.endswith(".toml"):
        document = parse(name, text)
        tools = table(document, "tool")
        sources = [table(tools, "poetry").get("source"), table(tools, "pdm").get("source"), tools.get("uv")]
        yield from _in_tables(sources if name == "pyproject.toml" else document, keys)
        return
    setting = rf"""^[ \t]*(?:--|"?@[\w.-]+:)?(?:{keys})"?(?=[\s=:])(?P<value>.*(?:\n[ \t]+http.*)*)"""
    for match in re.finditer(setting, text, re.M):
        yield from _URL.findall(match["value"])


def _in_tables(value: object, keys: str, wanted: bool = False) -> Iterator[str]:
    """Yield the URLs that parsed TOML has under these keys, at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _in_tables(item, keys, bool(re.fullmatch(keys, key)))
    elif isinstance(value, list):
        for item in value:
            yield from _in_tables(item, keys, wanted)
    elif wanted:
        yield from _URL.findall(str(value))


def _add_hosts(found: Registries, urls: list[str], source: str) -> list[str]:
    """Add the hosts of these URLs, and return them. A note names the source if one cannot be allowed."""
    hosts = list(filter(None, map(_host, urls)))
    if len(hosts) < len(urls):
        found.notes.append(
            f"{source} has an address that is unreadable, or on this machine. Add its host to `sandbox.allow_hosts`; "
            "a container knows this machine as host.docker.internal."
        )
    found.hosts += hosts
    return hosts


def _host(url: str) -> str | None:
    """Return the entry of `sandbox.allow_hosts` for a URL, or None if there can be none."""
    with suppress(ValueError, UsageError):
        address = urlsplit(url)
        # A `/` or `#` in a login would make its first half look like the host.
        rest = address.path.replace("/@", "") + address.query + address.fragment
        if address.hostname and "." in address.hostname and "@" not in rest:
            return str(host_at(address.hostname, address.port))
    return None
