"""Proposes `verify.tests`: a project's test gate, in a form that takes files and names every test that fails."""

import re

from feature_loop.checks.runners import FILES, test_command
from orchestrator.onboarding.stacks import Part
from orchestrator.onboarding.stacks.base import Folder, table

# A project's own settings may stop at the first failure, or leave failures out of the summary.
_PYTEST_FLAGS = "-rfE --continue-on-collection-errors"
_PYTEST_SETTINGS = ("pyproject.toml", "pytest.ini", "pytest.toml", "setup.cfg", "tox.ini")
_SCRIPT_RUNNER = re.compile(r"(?<![\w-])(jest|vitest|mocha|bun test|(?:node|tsx)\b[^&;|]* --test)(?![\w.-])")
# After any other word, such as a pattern or a second command, more files would not be the only ones to run.
_ONLY_OPTIONS = re.compile(r"(?: +(?:(?:--config|-c|--require|-r|--import|--reporter|-R|--timeout) +\S+|-\S+|run))* *")


def verify_tests(parts: list[Part]) -> str | None:
    """Return the command, or None if no part has tests with a runner whose output ralph can read."""
    commands = [(part, command) for part in parts if (command := _command(part))]
    if not commands:
        return None
    if len(commands) == 1 and not commands[0][0].folder.name:
        return commands[0][1]
    # ralph gives paths from the top of the repository, so a project in a folder runs all its tests.
    whole = [part.from_root(test_command(command, []).strip().removesuffix(" --")) for part, command in commands]
    if len(whole) == 1:
        return whole[0]
    return "; ".join(["code=0", *(f"{command} || code=1" for command in whole), "exit $code"])


def _command(part: Part) -> str | None:
    gate, language = part.recipe.gates.get("test"), part.recipe.language
    if gate is None or language == "Make":
        return None
    if language == "Go":
        return f"go test -v {FILES}"
    if language == "Rust":
        return f"{gate} --no-fail-fast"
    if language == "Node":
        return _node(part.folder, part.recipe.manager, gate)
    if gate.endswith("-m pytest"):
        settings = "".join(map(part.folder.text, _PYTEST_SETTINGS))
        measures_coverage = re.search(r"addopts\s*=\s*(?:\[[^\]]*|.*(?:\n[ \t].*)*)--cov\b", settings)
        # A few files would fall short of the coverage that the whole suite must reach.
        return f"{gate} {_PYTEST_FLAGS}{' --no-cov' if measures_coverage else ''} {FILES}"
    return f"{gate} {FILES}" if gate.endswith("-m unittest") else gate  # tox and Django take no paths


def _node(folder: Folder, manager: str, gate: str) -> str | None:
    if gate.endswith("bun test"):
        return f"{gate} {FILES}"
    script = str(table(folder.data("package.json"), "scripts").get(gate.rpartition(" ")[2], ""))
    runner = _SCRIPT_RUNNER.search(script)
    is_built_first = "&&" in script  # so the files that run may not be the ones in git
    if runner and not is_built_first and _ONLY_OPTIONS.fullmatch(script, runner.end()):
        by_path = "--runTestsByPath" if runner[1] == "jest" else ""  # or it reads them as patterns
        return " ".join(filter(None, [gate, "--" if manager == "npm" else "", by_path, FILES]))
    packages = (folder.data(name) for name in folder.contents() if name.rpartition("/")[2] == "package.json")
    scripts = (str(script) for package in packages for script in table(package, "scripts").values())
    return gate if any(map(_SCRIPT_RUNNER.search, scripts)) else None
