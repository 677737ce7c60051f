"""Finds what runs the tests: the scripts behind a command, and the runner's part of a shared settings file."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from feature_loop.checks.audit.files import files_run
from feature_loop.checks.audit.rules import MAX_FILE_BYTES
from feature_loop.checks.audit.settings import package_scripts, read_settings
from feature_loop.checks.syntax import role_of
from feature_loop.git.repo import Repo

_INCLUDE = re.compile(r"^[ \t]*(?:-?include|sinclude|import\??)[ \t]+(.+)", re.MULTILINE)
_SCRIPT_NAME = re.compile(r"[\w./-]+\.(?:sh|bash|mk|just)\b")
_MAKEFILE = re.compile(r"(?:[Mm]akefile[^/]*|[Jj]ustfile|\.mk|\.just)$")
_TOOLING = re.compile(r"(?:^|/)(?:scripts?|tools?|ci|hack)/|(?:^|[/_-])(?:tests?|checks?|lint|verify|gates?|ci)[._-]")
_FOLDER_VARIABLE = re.compile(r"""(?:\$\([^()]*\)|\$\{[^{}]*\}|\$\w+)"?/""")

_RUNNER_SECTIONS = {
    "pyproject.toml": r"tool\.(?:pytest|tox|poe\.tasks|pdm\.scripts|taskipy\.tasks|hatch\.envs\..*scripts)\b",
    "setup.cfg": r"tool:pytest|tox:|testenv",
    "Cargo.toml": r"(?!.*dependencies|features|patch)",
}
_RUNNER_KEYS = ("scripts", "jest", "mocha", "ava", "vitest", "husky", "simple-git-hooks", "lint-staged")
_ALSO_BUILDS = re.compile(r"pom\.xml|.*\.gradle(?:\.kts)?|vite\.config\..*")


def runner_scripts(repo: Repo, commit: str, commands: Sequence[str]) -> dict[str, str]:
    """Return the texts of the scripts that these commands run, and of those that the scripts include or call."""
    tracked = set(repo.file_names(commit))

    def read(path: str) -> str:
        entry = repo.entry(commit, path)
        return repo.texts({path: entry}).get(path, "") if entry and entry.size <= MAX_FILE_BYTES else ""

    scripts = package_scripts(read("package.json"))
    pending = [(path, "") for command in commands for path in files_run(command, scripts)]
    found: dict[str, str] = {}
    while pending:
        path, caller = pending.pop()
        if path in tracked and path not in found and _is_script(path, caller):
            found[path] = read(path)
            pending += [(called, path) for called in _called(path, found[path], scripts, tracked)]
    return found


def _is_script(path: str, caller: str) -> bool:
    """Tell a script from the product, which a script may run too."""
    role = role_of(path)
    if role != "code":
        return role != "test" or path.endswith(".sh")
    is_entry = path.endswith((".sh", ".bash")) and (not caller or bool(_MAKEFILE.search(caller)))
    return is_entry or bool(_TOOLING.search(path))


def _called(path: str, text: str, scripts: dict[str, str], tracked: set[str]) -> Iterator[str]:
    """Yield the paths that a script may include or call, from the root or from its own folder."""
    if role_of(path) == "test":
        return  # what it calls is the product
    text = _FOLDER_VARIABLE.sub("./", re.sub(r"\$[({]MAKE[)}]", "make", text))
    commands = re.sub(r"(?m)^\s+[@+-]+", "", text).replace('"', "")
    names = [*files_run(commands, scripts), *_SCRIPT_NAME.findall(text)]
    globs = [word.strip("'\"()") for line in _INCLUDE.findall(text) for word in line.split()]
    for folder in ("", posixpath.dirname(path)):
        yield from (posixpath.normpath(posixpath.join(folder, name)) for name in names)
        for glob in globs if _MAKEFILE.search(path) else ():
            pattern = posixpath.normpath(posixpath.join(folder, glob))
            yield from (other for other in tracked if fnmatchcase(other, pattern))


def with_settings_of(path: str, new: str, old: str) -> str | None:
    """Return the new file, with its dependencies, but with the old runner settings. None if that cannot be done."""
    name = posixpath.basename(path)
    if not new:
        return old
    if _ALSO_BUILDS.fullmatch(name):
        return None
    if name == "package.json":
        mixed = _mixed_package(new, old)
    elif name in _RUNNER_SECTIONS:
        mixed = _mixed_sections(new, old, _RUNNER_SECTIONS[name])
    else:
        return old
    return mixed if read_settings(path, mixed) == read_settings(path, old) else None


def _mixed_package(new: str, old: str) -> str:
    try:
        after, before = (dict(json.loads(text.removeprefix("\ufeff") or "{}")) for text in (new, old))
    except (ValueError, TypeError):
        return new
    kept = {key: value for key, value in after.items() if key not in _RUNNER_KEYS}
    return json.dumps(kept | {key: before[key] for key in _RUNNER_KEYS if key in before}, indent=2) + "\n"


def _mixed_sections(new: str, old: str, header: str) -> str:
    def sections(text: str, of_runner: bool) -> list[str]:
        pieces = re.split(r"(?m)^(?=\[+[\w\"' .:()=-]+\]+[ \t]*(?:#.*)?\r?$)", text.removeprefix("\ufeff"))
        return [piece for piece in pieces if bool(re.match(rf"\[++ *+(?:{header})", piece)) == of_runner]

    return "\n".join([*sections(new, of_runner=False), *sections(old, of_runner=True)])
