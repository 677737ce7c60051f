import json

import pytest

from orchestrator.onboarding.stacks import find_parts
from orchestrator.onboarding.stacks.base import Folder
from orchestrator.onboarding.stacks.proving import verify_tests

UV = {"pyproject.toml": '[tool.uv]\ndev-dependencies = ["pytest"]\n', "test_a.py": ""}
PYTEST = "uv run python -m pytest -rfE --continue-on-collection-errors"
NPM = "CI=true npm run test"


def package(test, **scripts):
    return {"package.json": json.dumps({"scripts": {"test": test, **scripts}})}


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (UV, f"{PYTEST} {{files}}"),
        ({**UV, "pytest.ini": "[pytest]\naddopts =\n  --cov=a\n"}, f"{PYTEST} --no-cov {{files}}"),
        ({**UV, "tox.ini": "[pytest]\naddopts = -q\n[testenv]\ncommands = pytest --cov"}, f"{PYTEST} {{files}}"),
        ({"poetry.lock": "", "pyproject.toml": "", "test_a.py": ""}, "poetry run python -m unittest {files}"),
        (package("jest --config jest.config.js"), f"{NPM} -- --runTestsByPath {{files}}"),
        ({**package("vitest run"), "pnpm-lock.yaml": ""}, "CI=true pnpm run test {files}"),
        (package("node --import tsx --test"), f"{NPM} -- {{files}}"),
        (package("mocha 'test/**/*.js'"), NPM),
        (package("tsc && node --test"), NPM),
        (package("npm run unit", unit="jest"), NPM),
        (package("ava"), None),
        ({"Cargo.toml": "[workspace]"}, "cargo test --workspace --no-fail-fast"),
        ({"api/go.mod": ""}, "(cd api && go test -v ./...)"),
        ({"web/package.json": package("node --test")["package.json"]}, f"(cd web && {NPM})"),
        ({**UV, "go.mod": ""}, f"code=0; {PYTEST} || code=1; go test -v ./... || code=1; exit $code"),
        ({"Makefile": "test:\n"}, None),
    ],
)
def test_the_command_for_each_runner(tmp_path, files, command):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    assert verify_tests(find_parts(Folder(tmp_path, "", files, files))) == command


def test_init_writes_what_is_detected_and_turns_the_review_on(checkout):
    checkout.write(package("node --test"))

    written = checkout.init({})

    assert written.gates == {"test": NPM}
    assert (written.verify.tests, written.review.enabled) == (f"{NPM} -- {{files}}", True)


def test_an_unknown_runner_gets_a_note(checkout):
    assert checkout.init(package("ava")).verify is None
    assert "set `verify.tests`" in checkout.said
