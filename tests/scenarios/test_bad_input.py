"""Bad input gets the cause and the cure, exit 64, and changes nothing."""

import json
import shutil

import pytest

from tests.support.shop import HEADER, INDEX

A, B = "FEAT-001-auth", "FEAT-002-cart"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(shop, *args):
    before = files(shop.root.parent)
    output = shop.ralph(*args or ["orchestrator"], code=64)
    assert files(shop.root.parent) == before
    return output


def test_no_repository(shop):
    shutil.rmtree(shop.root / ".git")

    assert "git init" in refused(shop)


def test_a_repository_that_git_refuses_is_not_called_missing(shop):
    (shop.root / ".git/config").write_text("[core")

    output = refused(shop)

    assert "bad config line" in output
    assert "git init" not in output


def test_no_commits(shop):
    shutil.rmtree(shop.root / ".git")
    shop.git("init", "-q")

    assert "no commits yet" in refused(shop)


def test_no_index_and_then_an_uncommitted_one(shop):
    shop.git("rm", "-q", INDEX)
    shop.git("commit", "-qm", "Remove")
    assert f"main has no {INDEX}" in refused(shop)

    shop.write({INDEX: HEADER})
    assert "git add -- docs/features" in refused(shop)


@pytest.mark.parametrize("command", ["feature", "approve", "resume", "show", "logs", "stop", "status"])
def test_an_unknown_id(shop, command):
    shop.add(A)

    assert "FEAT-009" in refused(shop, command, "FEAT-009")


def test_a_missing_folder(shop):
    shop.commit({INDEX: f"{HEADER}| [FEAT-001](./{A}/) | Sign-in | Pending | P0 | - |\n"})

    assert f"docs/features/{A}" in refused(shop)


def test_a_dependency_cycle(shop):
    shop.add(A, needs="FEAT-002")
    shop.add(B, needs="FEAT-001")

    output = refused(shop)

    assert "cycle" in output
    assert A in output
    assert B in output


def test_bad_yaml_also_ends_json_output_with_a_result(shop):
    shop.write({"ralph.yaml": "gates: [unclosed\n"})

    lines = refused(shop, "orchestrator", "--json").splitlines()

    result = json.loads(lines[-1])
    assert (result["type"], result["exit_code"]) == ("result", 64)
    assert "ralph.yaml, line 2" in result["error"]


def test_no_agent_installed(shop):
    shop.add(A)
    shop.configure(agent={"name": "command", "command": ["no-such-agent"]})

    assert "`no-such-agent`, is not on the PATH" in refused(shop)


def test_git_too_old(shop):
    (shop.out / "git").write_text("#!/bin/sh\necho git version 2.34.1\n")
    (shop.out / "git").chmod(0o755)

    assert "needs git 2.38 or newer, and this is git version 2.34.1" in refused(shop)


def test_auto_merge_without_gates(shop):
    shop.add(A)
    shop.configure(gates={})

    assert "nothing has checked" in refused(shop, "orchestrator", "--auto-merge")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["orchestrator", "0"], "N"),
        (["orchestrator", "--budget", "0"], "budget_usd"),
        (["orchestrator", "--json", "--quiet"], "Choose one"),
        (["orchestrator", "--agent", "other"], "It supports: acp, claude, codex, command"),
        (["orchestartor"], "orchestartor"),
        (["reject", A], "--message"),
    ],
)
def test_bad_usage(shop, args, expected):
    shop.add(A)

    assert expected in refused(shop, *args)


def test_codex_is_refused_what_it_could_not_keep_to(shop):
    shop.add(A)
    assert "reports no cost" in refused(shop, "orchestrator", "--agent", "codex", "--budget", "5")

    shop.configure(agent={"name": "codex", "allowed_tools": ["Read"]})
    assert "agent.allowed_tools" in refused(shop, "orchestrator")


def test_a_dry_run_gives_the_order_and_what_is_wrong_and_changes_nothing(shop):
    shop.add(A, priority="P2")
    shop.add(B, priority="P0", needs="FEAT-001")
    shop.commit({INDEX: (shop.root / INDEX).read_text() + "| FEAT-003-lost | Lost | Pending | P1 | - |\n"})
    before = files(shop.root.parent)

    output = shop.ralph("orchestrator", "--dry-run")

    assert "3 pending features" in output
    assert output.index(f". {A}") < output.index(f". {B}")
    assert f"It needs {A} to land first" in output
    assert "docs/features/FEAT-003-lost" in output
    assert files(shop.root.parent) == before
