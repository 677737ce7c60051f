"""`ralph demo`, as a newcomer runs it."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.shop import PATIENCE_SECONDS, until

FEATURES = ["FEAT-001-amounts", "FEAT-002-split", "FEAT-003-tip", "FEAT-004-receipt"]
RALPH = Path(sys.executable).with_name("ralph")


@pytest.fixture
def temp(tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "temporary files"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def run(*argv, cwd, code=0, **env):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def sample(temp):
    (root,) = temp.glob("ralph-demo-*/tally")
    return root


def landed(root):
    trailers = run("git", "log", "--first-parent", "--format=%(trailers:key=Ralph-Feature,valueonly)", "main", cwd=root)
    return sorted(trailers.stdout.split())


def test_it_lands_four_features_and_its_advice_works(temp, private_home):
    (private_home / ".gitconfig").unlink()
    output = run(RALPH, "demo", cwd=private_home).stdout
    root = sample(temp)

    assert "The agent is scripted" in output
    assert landed(root) == FEATURES
    assert "Ran 13 tests" in run("sh", "test.sh", cwd=root).stderr
    assert run("git", "status", "--porcelain", cwd=root).stdout == ""
    assert list(root.parent.iterdir()) == [root]
    assert list(private_home.iterdir()) == []

    advice = output.partition("for a look around:\n")[2].partition("\n\n")[0]
    assert f"cd {shlex.quote(str(root))}" in advice
    seen = run("sh", "-ec", advice, cwd=private_home).stdout
    assert "FEAT-004-receipt: " in seen
    assert "Interview complete" in seen
    assert '("Total", cents)' in seen and "A test fails when each is emptied: `receipt`." in seen


@pytest.mark.long
def test_the_false_done_the_clash_and_the_hollow_test_are_caught_and_the_dependent_waits(temp):
    done = run(RALPH, "demo", "--json", cwd=temp)
    *events, result = map(json.loads, done.stdout.splitlines())
    story = [(event["feature"], event["message"]) for event in events]

    def moment(feature, words):
        return next(n for n, (name, message) in enumerate(story) if name == feature and words in message)

    failures = sorted((event["feature"], n) for n, event in enumerate(events) if event["type"] == "failure")
    (_, caught), (_, clash) = failures
    assert moment("FEAT-001-amounts", "Landed") < clash == moment("FEAT-003-tip", "Kept off main")
    (repair,) = sample(temp).glob(".ralph/logs/FEAT-003-tip/*-fix.prompt.md")
    assert "cannot import name 'to_cents'" in repair.read_text()
    assert moment("FEAT-002-split", "all tests pass") < caught < moment("FEAT-002-split", "Landed")
    assert moment("FEAT-002-split", "Landed") < moment("FEAT-004-receipt", "Call 1")
    (fix,) = sample(temp).glob(".ralph/logs/FEAT-002-split/*-fix.prompt.md")
    assert "9999 != 10000" in fix.read_text()
    (question,) = sample(temp).glob(".ralph/logs/FEAT-004-receipt/*-fix.prompt.md")
    assert "`receipt` in tally/receipt.py can be emptied, and no test fails" in question.read_text()
    receipt = result["features"]["FEAT-004-receipt"]
    assert (receipt["proof"]["noticed"], receipt["findings"]) == (["tally/receipt.py::receipt"], [])
    assert (result["success"], sorted(result["completed"])) == (True, FEATURES)
    assert str(sample(temp)) in done.stderr


@pytest.mark.long
def test_the_users_git_settings_and_repository_play_no_part(temp, private_home, shop):
    hook = private_home / "template" / "hooks" / "pre-commit"
    hook.parent.mkdir(parents=True)
    for file in (hook, hook.with_name("post-checkout"), hook.with_name("reference-transaction")):
        file.write_text(f"#!/bin/sh\ntouch '{private_home}/hook-ran'\nexit 1\n")
        file.chmod(0o755)
    (private_home / "ignore").write_text("*.md\n*.py\n")
    (private_home / ".gitconfig").write_text(
        "[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n[gpg]\nprogram = false\n"
        "[merge]\nverifySignatures = true\n[init]\ndefaultBranch = trunk\ntemplateDir = ~/template\n"
        "[core]\nhooksPath = ~/template/hooks\nexcludesFile = ~/ignore\nautocrlf = true\n"
    )
    before = sorted(shop.root.rglob("*"))

    output = run(RALPH, "demo", "--quiet", cwd=shop.root, GIT_DIR=str(shop.root / ".git")).stdout

    assert landed(sample(temp)) == FEATURES
    assert "Interview complete" not in output
    assert not (private_home / "hook-ran").exists()
    assert sorted(shop.root.rglob("*")) == before


@pytest.mark.long
def test_an_interrupted_demo_claims_nothing_and_can_be_carried_on(temp):
    with subprocess.Popen([RALPH, "demo"], cwd=temp, stdout=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: list(temp.glob("*/tally/.ralph/logs/*/*-interview.prompt.md")))
        finally:
            process.terminate()
        output = process.communicate(timeout=PATIENCE_SECONDS)[0]

    assert process.returncode == 130
    assert "landed only the fix" not in output
    run("sh", "-ec", output.partition("to carry this one on:\n")[2], cwd=temp)
    assert landed(sample(temp)) == FEATURES


@pytest.mark.parametrize(
    ("git", "complaint"), [(None, "git is not installed"), ("echo git version 2.30.0", "Upgrade git")]
)
def test_without_a_usable_git_it_says_so_and_leaves_nothing(temp, tmp_path, git, complaint):
    if git:
        (tmp_path / "git").write_text(f"#!/bin/sh\n{git}\n")
        (tmp_path / "git").chmod(0o755)

    assert complaint in run(RALPH, "demo", cwd=temp, code=64, PATH=str(tmp_path)).stderr
    assert list(temp.iterdir()) == []
