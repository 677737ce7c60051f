"""Checks that `verify.tests` runs tests and can fail, since every proof rests on that."""

import os
import re
from pathlib import PurePosixPath

from feature_loop.checks.gates import Gates
from feature_loop.checks.proof.bench import NOT_STARTED, Bench, TestRun, settings_of
from feature_loop.checks.proof.cache import Memo
from feature_loop.checks.proof.harness import runner_scripts
from feature_loop.checks.syntax import role_of
from feature_loop.config import CONFIG_FILE
from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation

GARBAGE = ") ralph has spoilt this file on purpose (\n"  # in no language does it parse

_HOLDS_A_TEST = r"(def|func) [Tt]est|assert|expect|(test|it)\(|@[Tt]est"
_FAILING_PYTHON = """import unittest


class TestRalph(unittest.TestCase):
    def test_must_fail(self):
        self.fail()


def test_must_fail():
    raise AssertionError


if __name__ == "__main__":
    raise SystemExit(1)
"""
_FAILING_GO = '\n\nimport "testing"\n\nfunc TestRalphMustFail(t *testing.T) { t.Fatal() }\n'
_FAILING_RUST = "\n#[test]\nfn ralph_must_fail() {\n    panic!();\n}\n"
_FAILING_JAVASCRIPT = 'throw new Error("ralph: this must fail");\n'


def command_is_known_good(project: Project, base: str) -> bool:
    """Whether `check_command` has nothing to run: `verify` is off, or has passed, or there is no test yet."""
    if not project.config.verify or _memo(project, base).read(bool):
        return True
    return not files_with_tests(project.repo, base)


def check_command(project: Project, cancel: Cancellation, base: str) -> None:
    """Raise UsageError if `verify.tests` runs none of this commit's tests, or passes when a test fails."""
    if not command_is_known_good(project, base):
        Gates(project, None, cancel).despite_losses(lambda: _try_command(project, cancel, base))


def _memo(project: Project, base: str) -> Memo:
    config, command = project.config, settings_of(project).tests
    scripts = sorted(runner_scripts(project.repo, base, [command]).items())
    return Memo(project, "command", command, scripts, config.setup, config.env, config.services, config.sandbox)


def _try_command(project: Project, cancel: Cancellation, base: str) -> None:
    seconds = settings_of(project).minutes * 60
    with Bench(project, None, cancel, base) as bench:
        files = sample(bench, base)
        # One file is cheap. If it is one that this runner does not take, the whole suite decides.
        for chosen in [*([path] for path in files), []]:
            run = bench.tests(base, chosen, seconds)
            if run.code in NOT_STARTED:
                raise _refusal(bench, "does not start", run)
            if run.passed or run.failed or run.outcome == "timeout":
                break
        if run.outcome == "no_test":
            raise _refusal(bench, "runs no test", run)
        if run.outcome != "timeout" and not (run.passed or run.failed or run.broken or run.total):
            raise _refusal(bench, "runs no test, or fails without naming one", run)
        if not run.passed:
            return  # the base is red, which is for the gates to say
        if not files:
            return  # its tests have names that ralph does not know, so there is no file to make fail
        spoilt = _run_spoilt(bench, chosen, chosen or files, seconds)
        # It may have passed over that file, as one for another runner.
        others = ([path] for path in files if chosen and [path] != chosen and bench.tests(base, [path], seconds).passed)
        if spoilt.code == 0 and all(_run_spoilt(bench, other, other, seconds).code == 0 for other in others):
            raise _refusal(bench, "cannot fail: it passed on a test that ralph wrote to fail", spoilt)
    _memo(project, base).write(True)


def _run_spoilt(bench: Bench, chosen: list[str], failing: list[str], seconds: float) -> TestRun:
    """Run the chosen files with a failing test. A sound file follows, since a script's loop may heed only its last."""
    base = bench.commit
    if chosen and bench.tests(base, chosen, seconds).total is None:
        alike = [path for path in bench.test_files(base) if path not in chosen and _kind(path) == _kind(chosen[0])]
        chosen = [*chosen, *alike[:1]]
    return bench.tests(with_failing_tests(bench, base, failing), chosen, seconds)


def _kind(path: str) -> tuple[str, str]:
    return str(PurePosixPath(path).parent), PurePosixPath(path).suffix


def _refusal(bench: Bench, what: str, run: TestRun) -> UsageError:
    headline = f"`verify.tests` (`{bench.template}`) {what}."
    return UsageError(
        f"{headline} Correct it in {CONFIG_FILE}: it must run the test files that replace `{{files}}`, and exit with "
        f"an error if one fails. Its output:\n\n{run.output or '(none)'}",
        headline,
    )


def files_with_tests(repo: Repo, commit: str) -> list[str]:
    """List the files of a commit that seem to hold a test."""
    named = files_matching(repo, commit, "-E", _HOLDS_A_TEST, ":(icase)*test*", ":(icase)*spec*")
    named += files_matching(repo, commit, "-E", "^[[:space:]]*[^#[:space:]]", "*.sh")  # there, any command is a test
    inline = files_matching(repo, commit, "-E", r"#\[([a-z_]+::)?test", "*.rs")
    return sorted({*(path for path in named if role_of(path) == "test"), *inline})


def files_matching(repo: Repo, commit: str, flags: str, pattern: str, *within: str) -> list[str]:
    """List the text files of a commit in which `git grep` finds a pattern."""
    found = repo.run("grep", "-lzI", flags, "-e", pattern, commit, "--", *within).stdout
    return [name.removeprefix(f"{commit}:") for name in os.fsdecode(found).split("\0")[:-1]]


def sample(bench: Bench, commit: str) -> list[str]:
    """Pick a small file of tests for each of the commonest kinds, from the folder that has most."""
    repo = bench.project.repo
    entries = repo.entries(commit, filter(bench.takes, files_with_tests(repo, commit)))
    kinds: dict[tuple[str, str], list[str]] = {}
    for path in entries:
        kinds.setdefault(_kind(path), []).append(path)
    commonest = sorted(kinds.values(), key=len, reverse=True)[:3]
    return [min(paths, key=lambda path: entries[path].size) for paths in commonest]


def with_failing_tests(bench: Bench, commit: str, files: list[str]) -> str:
    """Return a variant in which these test files fail when they are run, though they can be listed and built."""
    repo = bench.project.repo
    texts = repo.texts(repo.entries(commit, files))
    return bench.rewritten({path: _failing(path, text) for path, text in texts.items()}, commit)


def _failing(path: str, text: str) -> str:
    if path.endswith(".py"):
        return _FAILING_PYTHON
    if path.endswith(".rs"):
        return text + _FAILING_RUST
    if path.endswith(".go") and (package := re.search(r"(?m)^package \w+", text)):
        return package[0] + _FAILING_GO
    return _FAILING_JAVASCRIPT if re.search(r"\.[cm]?[jt]sx?$", path) else GARBAGE
