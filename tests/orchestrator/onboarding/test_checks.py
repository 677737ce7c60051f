"""What a project checks besides its tests, and a backlog that stays out of its site."""

import json
import re

import pytest

from feature_loop.config import GateConfig
from orchestrator.onboarding.hooks import find_hooks
from orchestrator.onboarding.registries import find_registries
from orchestrator.onboarding.stacks import gates_of, setup_of
from orchestrator.onboarding.stacks.sites import site_warnings
from tests.orchestrator.onboarding.test_services import folder_of
from tests.orchestrator.onboarding.test_stacks import VENV, package, parts_of

UV = "uv run python -m"
TYPESCRIPT = {"package.json": '{"devDependencies": {"typescript": "5"}}', "tsconfig.json": "{}"}
SPHINX = "extensions = ['myst_parser']\n"
HOOKS = ".pre-commit-config.yaml"


def uv(settings="", **groups):
    listed = "".join(f"{name} = {packages.split()}\n" for name, packages in groups.items())
    return {"uv.lock": "", "pyproject.toml": f"[project]\n[dependency-groups]\n{listed}{settings}"}


PROJECTS = {
    "mypy with its own files": (
        uv("[tool.mypy]\nfiles=['a']\n[tool.pyright]", everything="mypy", typing="mypy pyright"),
        ["uv sync --group typing"],
        {"types": f"{UV} mypy"},
    ),
    "mypy as a script runs it": (
        {**uv(dev="mypy"), "mypy.ini": "[mypy]", "Makefile": "a:\n\tmypy lib\n", "lib/a.py": "", "src/b.py": ""},
        ["uv sync"],
        {"types": f"{UV} mypy lib"},
    ),
    "configured or declared, not both": (uv("[tool.mypy]", dev="pyright mypy-extensions"), ["uv sync"], {}),
    "pyright": (
        {"requirements.txt": "", "requirements-lint.txt": "pyright", "pyrightconfig.json": ""},
        [VENV, ".venv/bin/pip install -r requirements.txt -r requirements-lint.txt"],
        {"types": ".venv/bin/python -m pyright --pythonpath .venv/bin/python"},
    ),
    "ruff that would fix": (
        uv("[tool.ruff]\nfix=true", lint="ruff"),
        ["uv sync --group lint"],
        {"lint": f"{UV} ruff check --no-fix ."},
    ),
    "sphinx": (
        {**uv(docs="Sphinx"), "docs/conf.py": SPHINX, "tox.ini": "sphinx-build -W docs"},
        ["uv sync --group docs"],
        {"docs": GateConfig(f"{UV} sphinx -q -W -b html docs .venv/site", "landing")},
    ),
    "sphinx that would reach other sites": (
        {**uv(dev="furo"), "docs/conf.py": "extensions = ['sphinx.ext.intersphinx']", "tox.ini": "sphinx-build -W"},
        ["uv sync"],
        {"docs": GateConfig(f"{UV} sphinx -q -b html docs .venv/site", "landing")},
    ),
    "mkdocs": (
        {"setup.py": "", "mkdocs.yml": "", "docs/requirements.txt": "mkdocs-material"},
        [VENV, ".venv/bin/pip install -e . -r docs/requirements.txt"],
        {"docs": GateConfig('.venv/bin/python -m mkdocs build -f mkdocs.yml -d "$PWD/.venv/site"', "landing")},
    ),
    "a uv workspace": (
        {"pyproject.toml": "[tool.uv.workspace]\nmembers=['api']", "api/pyproject.toml": "", "api/test_a.py": ""},
        ["(cd api && uv sync --inexact)"],
        {"test": "(cd api && uv run --with pytest python -m pytest)"},
    ),
    "tsc": (TYPESCRIPT, ["npm install"], {"types": "npx --no-install tsc --noEmit"}),
    "a workspace's typecheck": (
        {"package.json": '{"workspaces": ["a"]}', "a/package.json": package(typecheck="tsc")["package.json"]},
        ["npm install"],
        {"types": "npm run typecheck --workspaces --if-present"},
    ),
    "tests in a browser": (package(test="playwright test"), ["npm install"], {}),
    "docusaurus": (
        {
            **package(test="jest"),
            "site/package.json": package(build="docusaurus build")["package.json"],
            "site/docusaurus.config.ts": "docs: {path: '../docs'}",
        },
        ["npm install"],
        {
            "test": "CI=true npm run test",
            "docs": GateConfig("(cd site && npm install && npm run build)", "landing", ("site/**", "docs/**")),
        },
    ),
}


@pytest.mark.parametrize(("files", "setup", "gates"), PROJECTS.values(), ids=PROJECTS)
def test_setup_and_gates(tmp_path, files, setup, gates):
    parts = parts_of(tmp_path, files)

    assert (setup_of(parts), gates_of(parts)) == (setup, gates)


@pytest.mark.parametrize(
    ("repo", "contained", "is_on"),
    [("local", True, True), ("https://git.example.com/a", True, False), ("git@git.example.com:a", False, True)],
)
def test_hooks_are_a_gate_unless_a_container_would_have_to_fetch_them(tmp_path, repo, contained, is_on):
    files = {**uv(dev="pre-commit"), HOOKS: f"repos:\n  - repo: {repo}\n"}

    hooks = find_hooks(folder_of(tmp_path, files), parts_of(tmp_path, files), "plans", contained)

    assert hooks.command.startswith(f"git ls-files -z -- ':!plans' | xargs -0 {UV} pre_commit run")
    assert hooks.note is None if is_on else "from git.example.com" in hooks.note


def test_a_new_backlog_is_put_outside_the_site_and_one_inside_is_warned_of(checkout):
    hooks = {HOOKS: "- repo: https://git.example.com/a"}
    config = checkout.init({**uv(dev="mkdocs pre-commit"), **hooks, "mkdocs.yml": "site_name: A"})
    assert (config.features, list(config.gates)) == ("ralph-features/_index.md", ["docs"])
    assert config.gates["docs"].when == "landing"
    assert not (checkout.root / "docs").exists()

    checkout.commit({"ralph.yaml": "sandbox: {kind: host}\nagent: {name: command, command: ['true']}"})
    line = "Add at the end of mkdocs.yml: exclude_docs: /features/\n"
    assert line in checkout.ralph("init")
    checkout.commit()
    assert line in checkout.ralph("doctor", "--quick")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("docs/conf.py", SPHINX),
        ("docs/conf.py", SPHINX + "exclude_patterns = [\n    '_build',\n]\nname = 'features'\n"),
        ("mkdocs.yml", "nav:\n  - features\n"),
        ("mkdocs.yml", "exclude_docs: |\n  /old-features/\n  "),
        ("site/docusaurus.config.js", "docs: {versions: {a: 1}, path: '../docs'}\n"),
    ],
)
def test_the_line_that_a_warning_gives_ends_it(tmp_path, file, text):
    (warning,) = site_warnings(folder_of(tmp_path, {file: text}), "docs/features")
    line = warning.partition(f"{file}: ")[2]

    assert not list(site_warnings(folder_of(tmp_path, {file: text + line}), "docs/features"))


def test_a_site_outside_every_package_is_said_to_be_no_gate(checkout):
    checkout.init({"api/pyproject.toml": "[project]", "api/test_a.py": "", "mkdocs.yml": "site_name: A"})

    assert checkout.said.count("The build of mkdocs.yml is no gate") == 1


def test_a_site_that_would_not_read_the_backlog_gets_no_warning(tmp_path):
    files = {"docs/conf.py": "extensions = []", "docs/source/conf.py": SPHINX, "mkdocs.yml": "docs_dir: 'doc'\r\n"}

    assert not list(site_warnings(folder_of(tmp_path, files), "docs/features"))


@pytest.mark.parametrize(
    ("node", "yarn", "installed"),
    [(24, "1.22.0", []), (26, "1.22.0", ["yarn@1"]), (24, "4.1.0", []), (25, "4.1.0", ["corepack"])],
)
def test_what_nodes_image_has_dropped_is_installed(tmp_path, node, yarn, installed):
    (part,) = parts_of(tmp_path, {"package.json": json.dumps({"packageManager": f"yarn@{yarn}"}), ".nvmrc": str(node)})

    assert re.findall(r"RUN npm install .* (\S+)", "\n".join(part.recipe.layers)) == installed
    assert not (installed and part.recipe.image)


def test_hosts_that_no_setting_names_come_from_the_lock_file_or_get_a_note(tmp_path, monkeypatch):
    for name in ("npm", "go"):
        (tmp_path / name).write_text("#!/bin/sh\necho https://default.example.com\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    lock = 'a@1:\n  resolved "https://me:SECRET@yarn.example.com/a.tgz#1"\n'

    locked = find_registries(parts_of(tmp_path, {**package(), "yarn.lock": lock}))
    unlocked = find_registries(parts_of(tmp_path, {**package("yarn@4.1.0"), "go.mod": ""}))

    assert (locked.hosts, locked.notes) == (["default.example.com", "yarn.example.com"], [])
    assert [note.split()[0] for note in unlocked.notes] == ["Yarn", "Go's"]
