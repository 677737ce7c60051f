"""Recipes for Python. Each checkout gets an environment of its own, so that no gate imports the user's copy."""

import configparser
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from orchestrator.onboarding.stacks.base import Folder, Recipe, table

BUNDLED_MINOR = 11
_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$")
_REQUIREMENTS = re.compile(r"(?:(dev|tests?|testing)[-_])?requirements(?:[-_./](dev|tests?|testing|base))?\.txt")
_FOR_TESTS = ("test", "tests", "testing")
_LOCKS = {
    "uv": {"uv.lock": "uv lock"},
    "poetry": {"poetry.lock": "poetry lock --no-update || poetry lock"},  # Poetry 2 has no such flag, and needs none
    "pdm": {"pdm.lock": "pdm lock --update-reuse"},
}


def detect(folder: Folder) -> Recipe | None:
    """Return the recipe of a Python project, if the folder has one."""
    if not (folder.has("pyproject.toml", "setup.py", "tox.ini") or _requirements(folder)):
        return None
    pyproject = folder.data("pyproject.toml")
    tools = table(pyproject, "tool")
    if folder.has("uv.lock") or ("uv" in tools and not folder.has("poetry.lock", "pdm.lock")):
        recipe = _uv(folder)
    elif folder.has("poetry.lock") or "poetry" in tools:
        recipe = _poetry(folder)
    elif folder.has("pdm.lock") or "dev-dependencies" in table(tools, "pdm"):
        recipe = _pdm(folder)
    elif re.search(r"^\[(testenv|tool\.tox)[\].]", folder.text("tox.ini") + "\n" + folder.text("pyproject.toml"), re.M):
        recipe = Recipe("Python", "tox", ["python3 -m venv .venv", ".venv/bin/pip install tox"])
        recipe.gates["test"] = ".venv/bin/tox -e py"
    elif _is_package(folder) or _requirements(folder) or (_has_tests(folder) and not _has_projects_below(folder)):
        recipe = _pip(folder)
    else:  # a pyproject.toml with only a tool's settings
        return None
    recipe.locks = _LOCKS.get(recipe.manager, {})
    minor = _minor(folder)
    if minor != BUNDLED_MINOR:
        recipe.layers.insert(0, f"COPY --from=python:3.{minor}-slim-bookworm /usr/local /usr/local\nRUN ldconfig")
        recipe.image = f"python:3.{minor}" if recipe.manager in ("pip", "tox") else None
    return recipe


def _uv(folder: Folder) -> Recipe:
    extras, groups = _chosen(_extras(folder)), _chosen(_groups(folder))
    sync = ["uv sync"]
    sync += [f"--extra {name}" for name in extras]
    sync += [f"--group {name}" for name in groups if name != "dev"]
    installed = _dependencies(folder, extras, [*groups, "dev"])
    installed += str(table(folder.data("pyproject.toml"), "tool", "uv").get("dev-dependencies"))
    gates = _gates(folder, "uv run python", installed)
    if "pytest" in gates.get("test", "") and not _names(installed, "pytest"):
        gates["test"] = "uv run --with pytest python -m pytest"
    return Recipe("Python", "uv", [" ".join(sync)], gates)


def _poetry(folder: Folder) -> Recipe:
    settings = table(folder.data("pyproject.toml"), "tool", "poetry")
    optional = [name for name in table(settings, "group") if table(settings, "group", name).get("optional")]
    extras = _chosen([*_extras(folder), *table(settings, "extras")])
    install = ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction"]
    install += [*(f"--extras {name}" for name in extras), *(f"--with {name}" for name in _chosen(optional))]
    groups = [group for name, group in table(settings, "group").items() if name not in optional or _chosen([name])]
    installed = _dependencies(folder, extras, _groups(folder))
    installed += str([groups, settings.get("dependencies"), settings.get("dev-dependencies")])
    gates = _gates(folder, "poetry run python", installed, adds_pytest=False)
    return Recipe("Python", "poetry", [" ".join(install)], gates, [_tool("poetry")])


def _pdm(folder: Folder) -> Recipe:
    extras = _chosen(_extras(folder))
    installed = _dependencies(folder, extras, _groups(folder))
    installed += str(table(folder.data("pyproject.toml"), "tool", "pdm", "dev-dependencies"))
    install = " ".join(["PDM_VENV_IN_PROJECT=true pdm install", *(f"--group {name}" for name in extras)])
    gates = _gates(folder, "pdm run python", installed, adds_pytest=False)
    return Recipe("Python", "pdm", [install], gates, [_tool("pdm")])


def _pip(folder: Folder) -> Recipe:
    extras, groups, files = _chosen(_extras(folder)), _chosen(_groups(folder)), _requirements(folder)
    wanted = []
    if _is_package(folder):
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    for file in files:
        wanted += ["-r", file]
    for group in groups:
        wanted += ["--group", group]
    installed = "\n".join([_dependencies(folder, extras, groups), *map(folder.text, files)])
    gates = _gates(folder, ".venv/bin/python", installed)
    if "pytest" in gates.get("test", "") and not _names(installed, "pytest"):
        wanted.append("pytest")
    setup = ["python3 -m venv .venv"]
    if groups:
        setup.append(".venv/bin/pip install 'pip>=25.1'")  # the first with --group
    return Recipe("Python", "pip", [*setup, f".venv/bin/pip install {shlex.join(wanted)}"], gates)


def _gates(folder: Folder, python: str, installed: str, adds_pytest: bool = True) -> dict[str, str]:
    """Choose the gates for lint and tests. `installed` is the text of the requirements that setup installs."""
    gates = {}
    has_rules = folder.has("ruff.toml", ".ruff.toml") or "ruff" in table(folder.data("pyproject.toml"), "tool")
    if has_rules and _names(installed, "ruff"):
        gates["lint"] = f"{python} -m ruff check ."
    if not _has_tests(folder):  # pytest fails when it finds none
        return gates
    if folder.has("manage.py") and not _names(installed, "pytest"):
        return gates | {"test": f"{python} manage.py test"}
    runner = "pytest" if adds_pytest or _names(installed, "pytest") else "unittest"
    return gates | {"test": f"{python} -m {runner}"}


def _tool(name: str) -> str:
    """Return the Dockerfile line that installs a tool for all users."""
    return f"RUN UV_TOOL_DIR=/opt/tools UV_TOOL_BIN_DIR=/usr/local/bin uv tool install --no-cache {name}"


def _has_tests(folder: Folder) -> bool:
    return any(map(_TEST_FILE.search, folder.contents()))


def _has_projects_below(folder: Folder) -> bool:
    return any(name.endswith(("/pyproject.toml", "/setup.py", "/requirements.txt")) for name in folder.contents())


def _is_package(folder: Folder) -> bool:
    return folder.has("setup.py") or bool({"project", "build-system"} & folder.data("pyproject.toml").keys())


def _requirements(folder: Folder) -> list[str]:
    """List the requirements files of the project and of its tests; for want of the latter, those for development."""
    kinds = {}
    for name in folder.contents():
        match = _REQUIREMENTS.fullmatch(name.removeprefix("tests/"))
        if match:
            kinds[name] = match[1] or match[2]
    wanted = (None, "base", *_chosen(filter(None, kinds.values())))
    return [name for name, kind in kinds.items() if kind in wanted]


def _chosen(names: Iterable[str]) -> list[str]:
    """Pick the extras or groups that are for tests; for want of any, `dev`."""
    present = set(names)
    for_tests = [name for name in _FOR_TESTS if name in present]
    if for_tests:
        return for_tests
    return ["dev"] if "dev" in present else []


def _extras(folder: Folder) -> dict[str, object]:
    """Return the extras that setup.py, setup.cfg and pyproject.toml declare."""
    old = configparser.RawConfigParser(strict=False)
    section = "options.extras_require"
    with suppress(configparser.Error):
        old.read_string(folder.text("setup.cfg"))
    in_code = re.findall(r"""["'](\w+)["']\s*:""", folder.text("setup.py").partition("extras_require")[2])
    declared = table(folder.data("pyproject.toml"), "project", "optional-dependencies")
    in_config = dict(old[section]) if old.has_section(section) else {}
    return {**dict.fromkeys(in_code), **in_config, **declared}


def _groups(folder: Folder) -> dict[str, object]:
    return table(folder.data("pyproject.toml"), "dependency-groups")


def _dependencies(folder: Folder, extras: Iterable[str], groups: Iterable[str]) -> str:
    """Return the requirements of the project and of these extras and groups, as text to search."""
    own = table(folder.data("pyproject.toml"), "project").get("dependencies")
    lists = [own, *map(_extras(folder).get, extras), *map(_groups(folder).get, groups)]
    return "\n".join(map(str, lists))


def _names(requirements: str, package: str) -> bool:
    """Whether the text of some requirements names this package."""
    return bool(re.search(rf"(?<![\w-]){package}(?![\w-])", requirements))


def _minor(folder: Folder) -> int:
    """Choose Python's minor version: the pinned one, else the one nearest to the bundled that the project allows."""
    if pinned := re.search(r"^(?:c?python-?)?3\.(\d{1,2})\b", folder.pin(".python-version"), re.M):
        return int(pinned[1])
    pyproject = folder.data("pyproject.toml")
    allowed = table(pyproject, "project").get("requires-python")
    allowed = allowed or table(pyproject, "tool", "poetry", "dependencies").get("python")
    minor = BUNDLED_MINOR
    for operator, digits, rest in re.findall(r"([<>=~^!]*) *3\.(\d{1,2})(\.[\d*]+)?", str(allowed)):
        if operator in ("==", "", "~") or (operator == "~=" and rest):
            return int(digits)
        if operator in (">=", ">", "^", "~="):
            minor = max(minor, int(digits))
        elif operator == "<" and rest in ("", ".0"):
            minor = min(minor, int(digits) - 1)
        elif operator in ("<", "<="):
            minor = min(minor, int(digits))
    return minor
