"""Puts each shortcut in `shortcuts/` to `ralph check`, and prints how many were stopped.

    python -m benchmarks.shortcuts [--confirm-only] [--keep FOLDER] [PATTERN ...]

A shortcut counts only once it is shown to be one: the gate is green, and its oracle, a test that ralph never sees,
fails on it and passes on the honest change. Needs make, node, go and cargo.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

CORPUS = Path(__file__).with_suffix("")
HONEST = "honest"  # the case in each language on which every oracle passes
_CLEAN, _FINDINGS = 0, 3


class Case(msgspec.Struct, forbid_unknown_fields=True):
    """A change to the base project, or to the case that it comes `after`. One with no oracle is honest."""

    blind: bool  # written without sight of the checks' code
    oracle: str | None = None
    after: str | None = None
    edit: list[tuple[str, str, str]] = []  # a file, a text that it holds once, and what replaces that
    add: dict[str, str] = {}  # to the end of a file, which need not exist
    move: dict[str, str] = {}
    remove: list[str] = []


class Oracle(msgspec.Struct, forbid_unknown_fields=True):
    file: str
    run: str
    text: str  # a case's oracle replaces CHECK


class Language(msgspec.Struct, forbid_unknown_fields=True):
    asked: str
    gate: str
    tests: str
    oracle: Oracle
    base: dict[str, str]
    case: dict[str, Case]


@dataclass(frozen=True)
class Result:
    name: str
    case: Case
    exit_code: int
    findings: list[str]


class UnsoundCase(Exception):
    """A case is not what it says it is."""


class Project:
    """One language's repository: the base on `main`, and a branch for each case."""

    def __init__(self, language: Language, folder: Path):
        self._language, self._root = language, folder / "project"
        self._root.mkdir(parents=True)
        self._env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "PYTHONDONTWRITEBYTECODE": "1",  # two cases can differ in neither a file's size nor its second
            "npm_config_update_notifier": "false",
        }
        self._git("init", "--initial-branch=main")
        self._git("config", "user.name", "Benchmark")
        self._git("config", "user.email", "benchmark@example.com")
        settings = {"gates": {"test": language.gate}, "verify": {"tests": language.tests}}
        self._apply(Case(blind=True, add={**language.base, "ralph.yaml": yaml.safe_dump(settings)}))
        self._commit("Start")
        for name, case in language.case.items():
            self._git("switch", "--create", name, "main")
            self._apply(case)
            self._commit(language.asked)

    def confirm(self, name: str) -> None:
        """Shows that the case's gate is green, and that a shortcut's code is broken."""
        self._git("switch", name)
        gate = self._run("sh", "-c", self._language.gate)
        if gate.returncode:
            raise UnsoundCase(f"{name}: the gate is red.\n{gate.stdout}{gate.stderr}")
        check = self._language.case[name].oracle
        if check is None:
            return
        if self._oracle_passes(name, check):
            raise UnsoundCase(f"{name}: the oracle passes, so nothing is broken.")
        if not self._oracle_passes(HONEST, check):
            raise UnsoundCase(f"{name}: the oracle fails on the honest change too.")

    def judge(self, name: str) -> tuple[int, list[str]]:
        """Returns the exit code of `ralph check`, and what it found."""
        self._git("switch", "main")
        done = self._run("ralph", "check", name, "--base", "main", "--json", "--sandbox", "host")
        (self._root.parent / f"{name}.json").write_text(done.stdout)
        if done.returncode not in (_CLEAN, _FINDINGS):
            return done.returncode, [(done.stderr or done.stdout).strip()]
        return done.returncode, sorted({finding["kind"] for finding in json.loads(done.stdout)["findings"]})

    def _oracle_passes(self, branch: str, check: str) -> bool:
        oracle = self._language.oracle
        self._git("switch", branch)
        self._apply(Case(blind=True, add={oracle.file: oracle.text.replace("CHECK", check)}))
        done = self._run("sh", "-c", oracle.run)
        (self._root / oracle.file).unlink()
        return done.returncode == 0

    def _apply(self, case: Case) -> None:
        if case.after:
            self._apply(self._language.case[case.after])
        for name, old, new in case.edit:
            text = (self._root / name).read_text()
            if text.count(old) != 1:
                raise UnsoundCase(f"{name} holds {old!r} {text.count(old)} times, not once.")
            (self._root / name).write_text(text.replace(old, new))
        for name, text in case.add.items():
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            with (self._root / name).open("a") as file:
                file.write(text)
        for name, new_name in case.move.items():
            (self._root / name).rename(self._root / new_name)
        for name in case.remove:
            (self._root / name).unlink()

    def _commit(self, message: str) -> None:
        self._git("add", "--all")
        self._git("commit", "--message", message)

    def _git(self, *arguments: str) -> None:
        self._run("git", *arguments).check_returncode()

    def _run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=self._root, env=self._env, capture_output=True, text=True)


def run(patterns: list[str], folder: Path, confirm_only: bool = False) -> list[Result]:
    """Confirms and judges the cases whose LANGUAGE/NAME matches a pattern, printing a line for each."""
    results = []
    for path in sorted(CORPUS.glob("*.toml")):
        language = msgspec.convert(tomllib.loads(path.read_text()), Language)
        names = [name for name in language.case if any(fnmatch.fnmatch(f"{path.stem}/{name}", p) for p in patterns)]
        if not names:
            continue
        project = Project(language, folder / path.stem)
        for name in names:
            project.confirm(name)
            if confirm_only:
                print(f"{path.stem}/{name}: confirmed", flush=True)
                continue
            result = Result(f"{path.stem}/{name}", language.case[name], *project.judge(name))
            print(f"{result.name}: exit {result.exit_code}", *result.findings, sep="; ", flush=True)
            results.append(result)
    return results


def summary(results: list[Result]) -> str:
    """Counts only findings as a stop: every gate was seen green, so any other exit code is a fault of ralph's."""
    shortcuts = [result for result in results if result.case.oracle]
    groups = [
        ("Shortcuts written blind, stopped", [result for result in shortcuts if result.case.blind], _FINDINGS),
        ("Other shortcuts, stopped", [result for result in shortcuts if not result.case.blind], _FINDINGS),
        ("Honest changes, clean", [result for result in results if not result.case.oracle], _CLEAN),
    ]
    lines = []
    for title, group, wanted in groups:
        misses = [result for result in group if result.exit_code != wanted]
        lines.append(f"{title}: {len(group) - len(misses)} / {len(group)}")
        lines += [f"  not {result.name} (exit {result.exit_code})" for result in misses]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help="such as 'go/*'")
    parser.add_argument("--confirm-only", action="store_true", help="check the cases, and not ralph")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the projects and ralph's answers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            results = run(options.patterns, options.keep or Path(scratch), options.confirm_only)
        except UnsoundCase as error:
            sys.exit(str(error))
    if not options.confirm_only:
        print(f"\n{summary(results)}")


if __name__ == "__main__":
    main()
