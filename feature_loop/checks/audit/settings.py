"""Finds changes to package scripts and to the test runner's settings, whatever their formatting."""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any
from xml.etree import ElementTree

from feature_loop.checks.audit.findings import ChangedFile, Finding, finding
from feature_loop.checks.audit.languages import language_of
from feature_loop.checks.audit.source import JVM, Source

Settings = dict[str, Any]

WHOLE = ""  # the name of a setting that is the entire file
SCRIPTS = (
    "scripts.",
    "tool.poe.tasks.",
    "tool.pdm.scripts.",
    "tool.taskipy.tasks.",
    "tool.hatch.envs.default.scripts.",
)

_PYTEST = ("tool.pytest*", "tool.tox.*", "tool.hatch.envs.*scripts.*", *(f"{table}*" for table in SCRIPTS[1:]))
_PACKAGE = ("scripts.*", "jest*", "mocha.*", "ava.*", "vitest.*", "husky.*", "simple-git-hooks.*", "lint-staged.*")
_CARGO = ("*.test", "*.doctest", "*.harness", "package.autotests", "workspace.default-members*", "workspace.exclude*")
_GRADLE_BLOCK = re.compile(r"""(?:^|[ .("<])(?:test|Test|testing|check|\w+Test)\b""")
_GRADLE_SWITCH = re.compile(r"\b(?:enabled|exclude|ignoreFailures|onlyIf|excludedTaskNames|isEnabled)\b")
_MAVEN_PROPERTY = re.compile(
    r"skip(?:Tests|ITs)|test|(?:maven\.test|surefire|failsafe)\..*|groups|excludedGroups|test[FS].*"
)


def changed_settings(changes: Sequence[ChangedFile], old_paths: Callable[[], Collection[str]]) -> Iterator[Finding]:
    """Report each package script or runner setting that was added, changed or removed."""
    for change in changes:
        old, new = read_settings(change.path, change.old), read_settings(change.path, change.new)
        if old == new or not (old or _governs_tests(change.path, old_paths())):
            continue
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) == new.get(name) or _is_new_script(name, old):
                continue
            if name not in old:
                verb = "added"
            elif name in new:
                verb = "changed"
            else:
                verb = "removed"
            if name == WHOLE:
                rule, message = "runner-settings", f"The test runner's settings in {change.path} were {verb}."
            elif name.startswith(SCRIPTS):
                rule, message = "package-script", f"The script `{_script_name(name)}` in {change.path} was {verb}."
            else:
                rule, message = "runner-settings", f"The setting `{name}` in {change.path} was {verb}."
            yield finding(rule, change.path, message, name, new.get(name))


def read_settings(path: str, text: str | None) -> Settings:
    """Return a file's settings that bear on tests, by dotted name."""
    reader = reader_for(path)
    try:
        return reader(text) if reader and text else {}
    except (ValueError, TypeError, AttributeError, RecursionError, configparser.Error, ElementTree.ParseError):
        return {WHOLE: text}  # the runner may make more of it than we can, so all of it counts


def package_scripts(text: str | None) -> dict[str, str]:
    """Return the scripts of a package.json, by name."""
    settings = read_settings("package.json", text).items()
    return {name.removeprefix("scripts."): str(value) for name, value in settings if name.startswith("scripts.")}


def reader_for(path: str) -> Callable[[str], Settings] | None:
    """Return the function that reads this kind of settings file, if it is one."""
    for globs, reader in _READERS.items():
        if any(fnmatchcase(f"/{path}", f"*/{glob}") for glob in globs.split()):
            return reader
    return None


def _governs_tests(path: str, old_paths: Collection[str]) -> bool:
    """True if there were tests under this settings file. The first settings of a new project can hide none."""
    folder = re.sub(r"(?:^|/)(?:\.cargo|\.config|\.mvn|src/test/resources)$", "", posixpath.dirname(path))
    return any(other.startswith(f"{folder}/".lstrip("/")) and language_of(other) for other in old_paths)


def _is_new_script(name: str, old: Settings) -> bool:
    """True if the script is new and runs only when called, unlike a `pretest` beside an existing `test`."""
    wrapped = re.sub(r"^scripts\.(?:pre|post)", "scripts.", name)
    return name.startswith(SCRIPTS) and name not in old and wrapped not in old


def _script_name(name: str) -> str:
    return next(name.removeprefix(table) for table in SCRIPTS if name.startswith(table))


def _flat(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(inner, f"{name}.{key}" if name else key)
    else:
        yield name, value


def _chosen(document: Any, *globs: str) -> Settings:
    # Registering a marker selects nothing.
    settings = ((name, value) for name, value in _flat(document) if not name.endswith(".markers"))
    return {name: value for name, value in settings if any(fnmatchcase(name, glob) for glob in globs)}


def _toml(globs: tuple[str, ...], text: str) -> Settings:
    return _chosen(tomllib.loads(text), *globs)


def _ini(globs: tuple[str, ...], text: str) -> Settings:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    sections = {}
    for name, section in parser.items():
        sections[name] = {key: value.split() for key, value in section.items() if key != "deps"}
    return _chosen(sections, *globs)


def _package(text: str) -> Settings:
    return _chosen(json.loads(text.removeprefix("\ufeff")), *_PACKAGE)


def _cargo(text: str) -> Settings:
    document = tomllib.loads(text)
    settings = _chosen(document, *_CARGO)
    for kind in ("test", "bin"):
        for target in document.get(kind, ()):
            switches = ("test", "harness", "path", "required-features") if kind == "test" else ("test",)
            settings |= {f"{kind}.{target.get('name')}.{key}": target[key] for key in switches if key in target}
    return settings


def _maven(text: str) -> Settings:
    def plain(element: ElementTree.Element) -> list[str]:
        return [f"{_tag(inner)}={(inner.text or '').strip()}" for inner in element.iter()]

    settings: Settings = {}
    for element in ElementTree.fromstring(text).iter():
        plugin = (element.findtext("{*}artifactId") or "").strip() if _tag(element) == "plugin" else ""
        for child in element:
            if re.search("surefire|failsafe", plugin) and _tag(child) in ("configuration", "executions"):
                settings.setdefault(plugin, []).extend(plain(child))
            elif _tag(element) in ("properties", "build") and _MAVEN_PROPERTY.fullmatch(_tag(child)):
                settings.setdefault(_tag(child), []).extend(plain(child))
    return settings


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _gradle(text: str) -> Settings:
    """Collect the blocks that configure a test task, at any depth, and single lines that switch one off."""
    source = Source(text, JVM)
    found: list[str] = []
    at = line = block_end = 0
    while at < len(source):
        if source[at - 1] == "{" or source.indent(at) is not None:
            line = at
        if source[at] == "dependencies" and source[at + 1] == "{":
            at = source.after(at + 1)
            continue
        if at < block_end:
            found += source.code(at, at + 1)
        elif source[at] == "{" or at + 1 == len(source) or source.indent(at + 1) is not None:
            header = " ".join(source.code(line, at + 1))
            if _GRADLE_BLOCK.search(header) and (source[at] == "{" or _GRADLE_SWITCH.search(header)):
                found.append(header)
                block_end = source.after(at)
        at += 1
    return {"test": found} if found else {}


def _vite(text: str) -> Settings:
    source = Source(text, "typescript")
    found: list[str] = []
    at = 0
    while at < len(source):
        if source[at].strip('"') == "test" and source[at + 1] == ":":
            found += source.code(at + 2, source.after(at + 2))
            at = source.after(at + 2)
        else:
            at += 1
    return {"test": found} if found else {}


def _script(text: str) -> Settings:
    source = Source(text, "typescript")
    return {WHOLE: source.code(0, len(source))}


def _lines(text: str) -> Settings:
    return {WHOLE: [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]}


_READERS: dict[str, Callable[[str], Settings]] = {
    "pyproject.toml": partial(_toml, _PYTEST),
    "pytest.toml .pytest.toml tox.toml .config/nextest.toml": partial(_toml, ("*",)),
    "pytest.ini .pytest.ini tox.ini": partial(_ini, ("pytest.*", "tox.*", "testenv*")),
    "setup.cfg": partial(_ini, ("tool:pytest.*", "tox:*", "testenv*")),
    "package.json": _package,
    "jest.config.* vitest.config.* vitest.workspace.*": _script,
    ".mocharc.*js* ava.config.* playwright.config.* karma.conf.*": _script,
    "vite.config.*": _vite,
    "Cargo.toml": _cargo,
    ".cargo/config.toml .cargo/config": partial(_toml, ("alias.*", "target.*.runner")),
    "pom.xml": _maven,
    "build.gradle build.gradle.kts settings.gradle settings.gradle.kts": _gradle,
    ".mocharc.y*ml mocha.opts .mvn/maven.config junit-platform.properties testng.xml": _lines,
}
