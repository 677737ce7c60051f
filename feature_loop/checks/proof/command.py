"""Checks that `verify.tests` runs tests and can fail, since every proof rests on that."""

import os
import re
from pathlib import PurePosixPath

from feature_loop.checks.gates import Gates
from feature_loop.checks.proof.bench import NOT_STARTED, Bench, TestRun, settings_of
from feature_loop.checks.proof.cache import Memo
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
    return not project.config.verify or bool(_memo(project).read(bool)) or not files_with_tests(project.repo, base)


def check_command(project: Project, cancel: Cancellation, base: str) -> None:
    """Raise UsageError if `verify.tests` runs none of this commit's tests, or passes when a test fails."""
    if not command_is_known_good(project, base):
        Gates(project, None, cancel).despite_losses(lambda: _try_command(project, cancel, base))


def _memo(project: Project) -> Memo:
    config = project.config
    return Memo(project, "command", config.verify and config.verify.tests, config.setup, config.sandbox)


def _try_command(project: Project, cancel: Cancellation, base: str) -> None:
    seconds = settings_of(project).minutes * 60
    with Bench(project, None, cancel, base) as bench:
        files = sample(bench, base)
        # One file is cheap. If it is one that this runner does not take, the whole suite decides.
        for chosen in [*([path] for path in files), []]:
            run = bench.tests(base, chosen, seconds)
            if run.code in NOT_STARTED:
                raise _refusal(bench, "does not start", run)
            if run.passed or run.failed:
                break
        if run.outcome == "no_test" or (run.outcome == "failed" and not (run.failed or run.total)):
            raise _refusal(bench, "runs no test", run)
        if not run.passed:
            return  # the base is red, which is for the gates to say
        if not files and run.total:
            return  # its tests have names that ralph does not know, so there is no file to make fail
        spoilt = bench.tests(with_failing_tests(bench, base, chosen or files), chosen, seconds)
        if spoilt.code == 0:
            raise _refusal(bench, "cannot fail: it passed on a test that ralph wrote to fail", spoilt)
    _memo(project).write(True)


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
        kinds.setdefault((str(PurePosixPath(path).parent), PurePosixPath(path).suffix), []).append(path)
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
