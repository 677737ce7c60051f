"""From a project's files to its setup, gates, image and hosts."""

import json

import pytest

from orchestrator.onboarding.registries import find_registries
from orchestrator.onboarding.stacks import find_parts, gates_of, setup_of
from orchestrator.onboarding.stacks.base import Folder

TESTS = {"tests/test_a.py": ""}
VENV, PYTEST = "python3 -m venv .venv", ".venv/bin/python -m pytest"
PLACEHOLDER = 'echo "Error: no test specified" && exit 1'


def package(manager=None, **scripts):
    return {"package.json": json.dumps({"scripts": scripts, "packageManager": manager})}


def parts_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return find_parts(Folder(root, "", set(files), set(files)))


PROJECTS = {
    "uv": (
        {**TESTS, "uv.lock": "", "pyproject.toml": "[dependency-groups]\ndev=['ruff']\ntest=['pytest']\n[tool.ruff]"},
        ["uv sync --group test"],
        {"lint": "uv run python -m ruff check .", "test": "uv run python -m pytest"},
    ),
    "uv without pytest": (
        {**TESTS, "pyproject.toml": "[tool.uv]"},
        ["uv sync"],
        {"test": "uv run --with pytest python -m pytest"},
    ),
    "poetry": (
        {**TESTS, "pyproject.toml": "[tool.poetry.group.test]\noptional=true\ndependencies={pytest='*'}"},
        ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction --with test"],
        {"test": "poetry run python -m pytest"},
    ),
    "pdm": (
        {**TESTS, "pyproject.toml": "[project]", "pdm.lock": ""},
        ["PDM_VENV_IN_PROJECT=true pdm install"],
        {"test": "pdm run python -m unittest"},
    ),
    "pyproject from Windows": (
        {**TESTS, "pyproject.toml": "\ufeff[project.optional-dependencies]\r\ntest=['pytest']\r\ndev=['x']\r\n"},
        [VENV, ".venv/bin/pip install -e '.[test]'"],
        {"test": PYTEST},
    ),
    "requirements, not the Makefile": (
        {**TESTS, "requirements.txt": "", "requirements-dev.txt": "", "requirements-docs.txt": "", "Makefile": "test:"},
        [VENV, ".venv/bin/pip install -r requirements-dev.txt -r requirements.txt pytest"],
        {"test": PYTEST},
    ),
    "django": (
        {"shop/tests.py": "", "manage.py": "", "requirements.txt": "django"},
        [VENV, ".venv/bin/pip install -r requirements.txt"],
        {"test": ".venv/bin/python manage.py test"},
    ),
    "no tests": ({"setup.py": ""}, [VENV, ".venv/bin/pip install -e ."], {}),
    "tox": ({"tox.ini": "[testenv]"}, [VENV, ".venv/bin/pip install tox"], {"test": ".venv/bin/tox -e py"}),
    "npm": (
        {**package(test="jest", lint="eslint .", build="tsc"), "package-lock.json": ""},
        ["npm ci"],
        {"lint": "npm run lint", "build": "npm run build", "test": "CI=true npm run test"},
    ),
    "placeholder": (package(test=PLACEHOLDER, build="tsc --watch"), ["npm install"], {}),
    "broken manifest": ({"package.json": "[", "pyproject.toml": "["}, ["npm install"], {}),
    "pnpm workspace": (
        {**package(), "pnpm-lock.yaml": "", "pnpm-workspace.yaml": "", "a/package.json": '{"scripts":{"test":"t"}}'},
        ["pnpm install --frozen-lockfile"],
        {"test": "CI=true pnpm --recursive run test"},
    ),
    "yarn": (
        {**package("yarn@4.1.0", test="jest"), "yarn.lock": ""},
        ["yarn install --immutable"],
        {"test": "CI=true yarn run test"},
    ),
    "bun": (
        {**package(), "bun.lock": "", "a.test.ts": ""},
        ["bun install --frozen-lockfile"],
        {"test": "CI=true bun test"},
    ),
    "rust": ({"Cargo.toml": "[workspace]", "a/Cargo.toml": ""}, ["cargo fetch"], {"test": "cargo test --workspace"}),
    "make": ({"Makefile": "test := 1\nall check: a\n"}, [], {"build": "make all", "test": "make check"}),
    "only tools at the root": (
        {
            **package(),
            "pyproject.toml": "[tool.ruff]",
            "api/setup.py": "",
            "api/test_a.py": "",
            "web/package.json": "{}",
        },
        [
            f"(cd api && {VENV})",
            "(cd api && .venv/bin/pip install -e . pytest)",
            "npm install",
            "(cd web && npm install)",
        ],
        {"test": f"(cd api && {PYTEST})"},
    ),
    "mixed": (
        {"go.mod": "", "my web/package.json": '{"scripts":{"test":"t"}}', "examples/a/Cargo.toml": ""},
        ["(cd 'my web' && npm install)", "go mod download"],
        {"my web-test": "(cd 'my web' && CI=true npm run test)", "go-vet": "go vet ./...", "go-test": "go test ./..."},
    ),
}


@pytest.mark.parametrize(("files", "setup", "gates"), PROJECTS.values(), ids=PROJECTS)
def test_setup_and_gates(tmp_path, files, setup, gates):
    parts = parts_of(tmp_path, files)

    assert (setup_of(parts), gates_of(parts)) == (setup, gates)


@pytest.mark.parametrize(
    ("files", "image"),
    [
        ({"pyproject.toml": "[project]\nrequires-python='>=3.9,!=3.9.1'"}, None),
        ({"pyproject.toml": "[project]\nrequires-python='>=3.13'"}, "python:3.13"),
        ({"pyproject.toml": "[project]\nrequires-python='>=3.8, <3.11'"}, "python:3.10"),
        ({"setup.py": "", ".python-version": "3.12.1\n"}, "python:3.12"),
        ({"package.json": '{"engines":{"node":"^18 || >=20"}}'}, None),
        ({"package.json": '{"engines":{"node":">=24"}}'}, "node:24"),
        ({"package.json": "{}", ".nvmrc": "v20.1.0"}, "node:20"),
        ({"go.mod": "go 1.22.0\ntoolchain go1.23.1"}, "golang:1.23"),
        ({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "1.80"'}, "rust:1.80"),
    ],
)
def test_the_image_follows_the_versions_that_the_project_asks_for(tmp_path, files, image):
    assert parts_of(tmp_path, files)[0].recipe.image == image


def test_hosts_come_from_each_managers_settings_and_secrets_do_not(tmp_path, private_home, monkeypatch):
    home = {
        ".config/pip/pip.conf": "[global]\nextra-index-url =\n  https://SECRET.a:1,SECRET@pip.example.com/simple\n"
        "  http://localhost:3141\n  https://SECRET.x/SECRET:1@odd.example.com\nproxy = https://no.example.com",
        ".npmrc": "@a:registry=https://scope.example.com/SECRET/\n//scope.example.com/:_authToken=SECRET",
    }
    parts_of(private_home, home)
    monkeypatch.setenv("PIP_INDEX_URL", "https://SECRET@variable.example.com:8443/simple")
    monkeypatch.setenv("GOPROXY", "https://go.example.com|https://go2.example.com,direct")
    files = {
        "a/requirements.txt": "--extra-index-url https://file.example.com\n# -i https://no.example.com",
        "b/pyproject.toml": "[[tool.uv.index]]\nurl='https://uv.example.com'\npublish-url='https://no.example.com'",
        "c/pyproject.toml": "[tool.poetry]\nhomepage='https://no.example.com'\nsource=[{url='https://p.example.com'}]",
        **package("yarn@4.1.0"),
        ".yarnrc.yml": 'npmScopes:\n  a:\n    npmRegistryServer: "https://yarn.example.com"\n    npmAuthToken: SECRET',
        "go.mod": "",
        "Cargo.toml": "",
        ".cargo/config.toml": "[source.mirror]\nregistry='sparse+https://cargo.example.com/'",
    }

    found = find_registries(parts_of(tmp_path, files))

    own = {host.replace(".example.com", "") for host in found.hosts if ".example.com" in host}
    assert own == {"variable:8443", "pip", "file", "uv", "p", "scope", "yarn", "go", "go2", "cargo"}
    assert found.variables == ["GOPROXY"]
    assert "secret" not in str(found).lower()
    for words in ("PIP_INDEX_URL holds a login", "Containers do not see ~/.npmrc", "on this machine"):
        assert words in str(found.notes)
