"""Recipes for Python. Each checkout gets an environment of its own, so that no gate imports the user's copy."""

import configparser
import posixpath
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from orchestrator.onboarding.stacks.base import Folder, Recipe, items, table
from orchestrator.onboarding.stacks.python_checks import Requirements, add_checks, add_extras

BUNDLED_MINOR = 11
_TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$")
_REQUIREMENTS = re.compile(r"(?:(dev|tests?|testing)[-_])?requirements(?:[-_./](dev|tests?|testing|base))?\.txt")
_ANY_REQUIREMENTS = re.compile(r"(?:docs?/)?[\w-]*requirements[\w./-]*\.txt")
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
    if not folder.name and _workspace_members(folder):  # each is tested in its own folder, with its own settings
        return None
    is_member = folder.name in _workspace_members(replace(folder, name=""))
    if is_member or folder.has("uv.lock") or ("uv" in tools and not folder.has("poetry.lock", "pdm.lock")):
        recipe = _uv(folder, is_member)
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
    recipe.locks = (
        {posixpath.relpath("uv.lock", folder.name): "uv lock"} if is_member else _LOCKS.get(recipe.manager, {})
    )
    minor = _minor(folder)
    if minor != BUNDLED_MINOR:
        recipe.layers.insert(0, f"COPY --from=python:3.{minor}-slim-bookworm /usr/local /usr/local\nRUN ldconfig")
        needs_node = "-m pyright" in recipe.gates.get("types", "")
        recipe.image = f"python:3.{minor}" if recipe.manager in ("pip", "tox") and not needs_node else None
    return recipe


def _uv(folder: Folder, is_member: bool) -> Recipe:
    always = _own(folder) + str(table(folder.data("pyproject.toml"), "tool", "uv").get("dev-dependencies"))
    always += str(_groups(folder).get("dev"))
    requirements = _declared(always, extra=_extras(folder), group=_groups(folder))
    requirements.chosen = [key for key in requirements.chosen if key != ("group", "dev")]  # uv's default
    recipe = _checked(Recipe("Python", "uv"), folder, "uv run python", requirements)
    if "pytest" in recipe.gates.get("test", "") and not requirements.installs("pytest"):
        recipe.gates["test"] = "uv run --with pytest python -m pytest"
    sync = "uv sync --inexact" if is_member else "uv sync"  # a workspace's members share one environment
    recipe.setup = [" ".join([sync, *(f"--{kind} {shlex.quote(name)}" for kind, name in requirements.chosen)])]
    return recipe


def _poetry(folder: Folder) -> Recipe:
    settings = table(folder.data("pyproject.toml"), "tool", "poetry")
    groups = table(settings, "group")
    optional = {name: group for name, group in groups.items() if table(group).get("optional")}
    usual = [group for name, group in (_groups(folder) | groups).items() if name not in optional]
    always = _own(folder) + str([usual, settings.get("dependencies"), settings.get("dev-dependencies")])
    requirements = _declared(always, extra=_extras(folder) | table(settings, "extras"), group=optional)
    recipe = Recipe("Python", "poetry", layers=[_tool("poetry")])
    _checked(recipe, folder, "poetry run python", requirements, adds_pytest=False)
    install = ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction"]
    install += [f"--extras {shlex.quote(name)}" for name in requirements.names("extra")]
    install += [f"--with {shlex.quote(name)}" for name in requirements.names("group")]
    recipe.setup = [" ".join(install)]
    return recipe


def _pdm(folder: Folder) -> Recipe:
    for_development = table(folder.data("pyproject.toml"), "tool", "pdm", "dev-dependencies")
    always = _own(folder) + str([*_groups(folder).values(), *for_development.values()])
    requirements = _declared(always, extra=_extras(folder))
    recipe = Recipe("Python", "pdm", layers=[_tool("pdm")])
    _checked(recipe, folder, "pdm run python", requirements, adds_pytest=False)
    groups = [f"--group {shlex.quote(name)}" for name in requirements.names("extra")]
    recipe.setup = [" ".join(["PDM_VENV_IN_PROJECT=true pdm install", *groups])]
    return recipe


def _pip(folder: Folder) -> Recipe:
    requirements = _declared(_own(folder), extra=_extras(folder), group=_groups(folder))
    files = [*_requirements(folder), *filter(_ANY_REQUIREMENTS.fullmatch, folder.contents())]
    requirements.offered |= {("file", name): re.sub("#.*", "", folder.text(name)) for name in files}
    requirements.chosen += [("file", name) for name in _requirements(folder)]
    recipe = _checked(Recipe("Python", "pip"), folder, ".venv/bin/python", requirements)
    extras, groups = requirements.names("extra"), requirements.names("group")
    wanted = []
    if _is_package(folder):
        wanted += ["-e", f".[{','.join(extras)}]" if extras else "."]
    for file in requirements.names("file"):
        wanted += ["-r", file]
    for group in groups:
        wanted += ["--group", group]
    if "pytest" in recipe.gates.get("test", "") and not requirements.installs("pytest"):
        wanted.append("pytest")
    recipe.setup = ["python3 -m venv .venv"]
    if groups:
        recipe.setup.append(".venv/bin/pip install 'pip>=25.1'")  # the first with --group
    recipe.setup.append(f".venv/bin/pip install {shlex.join(wanted)}")
    return recipe


def _declared(always: str, **lists_by_kind: dict[str, object]) -> Requirements:
    """Return a project's requirements, with the extras and groups for its tests chosen."""
    requirements = Requirements(always, {})
    for kind, lists in lists_by_kind.items():
        requirements.offered |= {(kind, name): str(listed) for name, listed in lists.items()}
        requirements.chosen += [(kind, name) for name in _chosen(lists)]
    return requirements


def _checked(
    recipe: Recipe, folder: Folder, python: str, requirements: Requirements, adds_pytest: bool = True
) -> Recipe:
    """Give a recipe its gates, the quick ones first, and choose the requirements that they need."""
    add_checks(recipe, folder, python, requirements)
    if _has_tests(folder):  # pytest fails when it finds none
        if requirements.installs("pytest"):
            runner = "-m pytest"
        elif folder.has("manage.py"):
            runner = "manage.py test"
        else:
            runner = "-m pytest" if adds_pytest else "-m unittest"
        recipe.gates["test"] = f"{python} {runner}"
    add_extras(recipe, folder, python, requirements)
    return recipe


def _workspace_members(folder: Folder) -> list[str]:
    """List the folders of the members, if this is the top of a uv workspace with no project or tests of its own."""
    pyproject = folder.data("pyproject.toml")
    patterns = items(table(pyproject, "tool", "uv", "workspace").get("members"))
    if "project" in pyproject or not patterns:
        return []
    projects = [name.removesuffix("/pyproject.toml") for name in folder.contents() if name.endswith("/pyproject.toml")]
    members = [name for name in projects if any(fnmatchcase(name, str(pattern)) for pattern in patterns)]
    tests = filter(_TEST_FILE.search, folder.contents())
    return members if all(test.startswith(tuple(f"{name}/" for name in members)) for test in tests) else []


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


def _own(folder: Folder) -> str:
    """Return the project's own requirements, as text to search."""
    return str(table(folder.data("pyproject.toml"), "project").get("dependencies"))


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
