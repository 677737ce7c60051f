"""What a Python project checks besides its tests. A tool counts only if the project configures and declares it."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace

from orchestrator.onboarding.stacks.base import Folder, Recipe, table
from orchestrator.onboarding.stacks.sites import Site, find_sites

HOOKS_FILE = ".pre-commit-config.yaml"
_SCRIPTS = re.compile(r"Makefile|justfile|tox\.ini|pyproject\.toml|scripts/[\w.-]+|\.github/workflows/[\w.-]+")
_LIKELY_LISTS = ("typ", "mypy", "doc", "lint", "pre-commit", "dev")  # in the name of an extra or a group, best first
_MYPY_FILES = ("mypy.ini", ".mypy.ini", "setup.cfg")
_BUILT_SITE = ".venv/site"  # where git ignores it


@dataclass
class Requirements:
    """The lists of requirements that a project declares, and which of them setup installs."""

    always: str  # the text of those that need no asking
    offered: dict[tuple[str, str], str]  # the text of the others, by kind (extra, group or file) and name
    chosen: list[tuple[str, str]] = field(default_factory=list)

    def names(self, kind: str) -> list[str]:
        return [name for its_kind, name in self.chosen if its_kind == kind]

    def installs(self, package: str) -> bool:
        return _names("\n".join([self.always, *(self.offered[key] for key in self.chosen)]), package)

    def require(self, package: str) -> bool:
        """See that setup installs a package, if any list has it. Returns whether one does."""
        holding = [key for key, text in self.offered.items() if _names(text, package)]
        if holding and not self.installs(package):
            self.chosen.append(min(holding, key=_likelihood))
        return self.installs(package)


def _likelihood(key: tuple[str, str]) -> tuple[int, int]:
    """Order lists by how likely they are to be meant for checks: `docs` before `docs-auto`, and that before `all`."""
    ranks = [rank for rank, word in enumerate(_LIKELY_LISTS) if word in key[1]]
    return min(ranks, default=len(_LIKELY_LISTS)), len(key[1])


def _names(requirements: str, package: str) -> bool:
    """Whether the text of some requirements names a package, which is given as a pattern."""
    return bool(re.search(rf"(?<![\w-])(?:{package})(?![\w-])", requirements, re.I))


def add_checks(recipe: Recipe, folder: Folder, python: str, requirements: Requirements) -> None:
    """Add the gates for lint and types, and have setup install their tools. `python` starts the project's Python."""
    tools = table(folder.data("pyproject.toml"), "tool")
    ruff = folder.data("ruff.toml") or folder.data(".ruff.toml") or table(tools, "ruff")
    if (folder.has("ruff.toml", ".ruff.toml") or "ruff" in tools) and requirements.require("ruff"):
        # With `fix`, ruff would mend its copy of the files, and pass.
        recipe.gates["lint"] = f"{python} -m ruff check {'--no-fix ' if ruff.get('fix') else ''}."
    if "id: ruff-format" in folder.pin(HOOKS_FILE).replace("local-", "") and requirements.require("ruff"):
        not_the_backlog = shlex.quote('extend-exclude=["*.md"]')  # ruff formats the code in Markdown too
        recipe.gates["format"] = f"{python} -m ruff format --check --config {not_the_backlog} ."

    in_ini = re.search(r"^\[mypy\].*?(?=^\[|\Z)", "\n".join(map(folder.text, _MYPY_FILES)), re.M | re.S)
    if (in_ini or "mypy" in tools) and requirements.require("mypy"):
        keys = re.findall(r"^(\w+) *=", in_ini[0], re.M) if in_ini else table(tools, "mypy")
        knows_its_files = {"files", "packages", "modules"}.intersection(keys)
        recipe.gates["types"] = shlex.join(
            [*python.split(), "-m", "mypy", *([] if knows_its_files else _typed(folder))]
        )
        return
    for checker in ("basedpyright", "pyright"):
        if (folder.has("pyrightconfig.json") or {checker, "pyright"} & tools.keys()) and requirements.require(checker):
            interpreter = f" --pythonpath {python}" if python.startswith(".venv") else ""
            recipe.gates["types"] = f"{python} -m {checker}{interpreter}"
            return


def _scripts(folder: Folder) -> str:
    """Return the text of the files in which a project writes down its commands."""
    return "\n".join(folder.text(name) for name in folder.contents() if _SCRIPTS.fullmatch(name))


def _typed(folder: Folder) -> list[str]:
    """Return the paths for mypy: those that the project's scripts give it, or else its packages."""
    contents = folder.contents()
    sources = [name for name in contents if name.endswith(".py")]
    for arguments in re.findall(r"\bmypy((?: +[\w./=-]+)+) *$", _scripts(folder), re.M):
        paths = [posixpath.normpath(word) for word in arguments.split() if not word.startswith("-")]
        if paths and all(path == "." or any(f"{name}/".startswith(f"{path}/") for name in sources) for path in paths):
            return paths
    if any(name.startswith("src/") for name in sources):
        return ["src"]
    packages = (name.partition("/")[0] for name in sources if re.fullmatch(r"\w+/__init__\.py", name))
    return [name for name in packages if name not in ("test", "tests")] or ["."]


def add_extras(recipe: Recipe, folder: Folder, python: str, requirements: Requirements) -> None:
    """Add the build of the docs, and the commands for pre-commit and for migrations, which the survey may use."""
    sites = find_sites(replace(folder, name=""))
    for site in (site for site in sites if site.tool != "Docusaurus" and site.file.startswith(folder.path(""))):
        # A theme or a plugin brings the tool with it.
        if requirements.require(
            r"sphinx|furo|sphinx[-_]\w+[-_]theme" if site.tool == "Sphinx" else "mkdocs(-material)?"
        ):
            recipe.gates["docs"] = f"{python} -m {_build(site, folder)}"
            recipe.at_landing["docs"] = ()  # with no paths, since pages are made from docstrings too
        else:
            recipe.notes.append(
                f"The build of {site.file} is no gate, since {site.tool} is in no list that {recipe.manager} installs."
            )
        break
    if not folder.name and folder.has(HOOKS_FILE) and requirements.require("pre[-_]commit"):
        recipe.pre_commit = f"{python} -m pre_commit"
    fixtures = "".join(folder.text(name) for name in folder.contents() if name.endswith("conftest.py"))
    tests_make_tables = re.search("alembic|create_all", fixtures)
    if folder.has("alembic.ini") and requirements.installs("alembic") and not tests_make_tables:
        recipe.migrate = f"{python} -m alembic upgrade head"


def _build(site: Site, folder: Folder) -> str:
    """Return the module and arguments that build a site. A warning fails it only if it does for the project."""
    scripts = _scripts(folder) + "".join(map(folder.pin, (".readthedocs.yaml", ".readthedocs.yml")))
    file, source = (posixpath.relpath(path, folder.name or ".") for path in (site.file, site.source))
    if site.tool == "MkDocs":
        strict = " --strict" if re.search(r"mkdocs build.* --strict|fail_on_warning: true", scripts) else ""
        return f'mkdocs build{strict} -f {shlex.quote(file)} -d "$PWD/{_BUILT_SITE}"'
    # Intersphinx warns of each site that the sandbox cannot reach.
    is_strict = re.search(r"sphinx.*-W\b|fail_on_warning: true", scripts) and "intersphinx" not in site.text
    return f"sphinx -q{' -W' if is_strict else ''} -b html {shlex.quote(source)} {_BUILT_SITE}"
