"""What git cannot rebuild survives the removal of ignored files, and a move of the repository."""

import json
import shutil

import pytest
from filelock import Timeout

from feature_loop.config import Config
from feature_loop.project.project import Project
from feature_loop.store.state_file import STATE_FILE, StateFile

A = "FEAT-001-auth"


def test_the_budget_survives_a_clean_during_every_call(shop):
    shop.add(A, tasks=20)
    shop.script(A, implement=f'git -C "{shop.root}" clean -qffdx; date +%N >>more.txt')

    output = shop.run("--budget", "0.02", code=1)

    assert shop.steps(A) == ["implement"] * 2
    assert "Errno" not in output
    assert shop.stored(A)["cost_usd"] == 0.02


def test_a_proposal_and_its_approval_survive_a_clean_and_a_stash(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shown = shop.ralph("show", A)

    shop.git("clean", "-fdx")
    assert shop.ralph("show", A) == shown
    shop.ralph("approve", A)
    shop.git("stash", "--all")
    shop.ralph("orchestrator", "--no-wait")

    assert shop.landed() == [A]
    assert shop.stored(A)["cost_usd"] == 0.01 * len(shop.steps(A))


def spend(file, dollars):
    with file.edit_feature(A) as record:
        record.cost_usd = dollars


def test_an_edit_counts_but_an_older_or_damaged_file_undoes_no_spend(shop):
    warnings = []
    file = StateFile(shop.root, warnings.append)
    spend(file, 1)
    backup = file.path.read_text()
    by_an_earlier_ralph = json.loads(backup)
    del by_an_earlier_ralph["revision"]
    by_an_earlier_ralph["features"][A]["updated_at"] = "2020-01-01T00:00:00Z"
    spend(file, 2)

    for text in (backup, json.dumps(by_an_earlier_ralph), "{"):
        file.path.write_text(text)  # in place, as `cp` does
        with file.edit():
            pass
        assert shop.stored(A)["cost_usd"] == 2
    assert len(warnings) == 3

    file.path.write_text(file.path.read_text().replace('"cost_usd": 2', '"cost_usd": 3'))
    assert file.read_feature(A).cost_usd == 3
    by_an_earlier_ralph["features"][A]["updated_at"] = "2100-01-01T00:00:00Z"  # it is running now
    file.path.write_text(json.dumps(by_an_earlier_ralph))
    assert file.read_feature(A).cost_usd == 1


def test_each_checkout_has_its_own_copy_and_it_moves_with_the_repository(shop):
    other = shop.root.with_name("other")
    shop.git("worktree", "add", "--detach", str(other))
    spend(StateFile(shop.root), 1)
    spend(StateFile(other), 2)
    for root in (shop.root, other):
        (root / STATE_FILE).unlink()

    assert StateFile(other).read_feature(A).cost_usd == 2
    assert StateFile(shop.root.rename(shop.root.with_name("moved"))).read_feature(A).cost_usd == 1


def test_locks_and_learnings_outlast_a_clean(shop):
    project = Project(str(shop.root), Config(), "main")
    project.add_reflections("calm-owl-100", ["Run the linter first"])

    with project.lock("landing"):
        shop.git("clean", "-ffdx")
        with pytest.raises(Timeout):
            project.lock("landing").acquire(blocking=False)

    assert "Run the linter first" in project.learnings()
    assert "Run the linter first" in (shop.root / ".ralph/learnings.md").read_text()


def test_a_loop_keeps_its_budget_through_a_clean_an_older_copy_and_a_move(shop):
    agent = shop.out / "claude"
    result = {"type": "result", "subtype": "success", "is_error": False, "result": "More", "total_cost_usd": 0.01}
    agent.write_text(
        f"#!/bin/sh\ncase $1 in --version) echo 2.1.0; exit;; esac\ncat >/dev/null; echo call >>{shop.out}/made\n"
        f"git clean -qffdx; echo more >>app.txt; echo '{json.dumps(result)}'\n"
    )
    shop.ralph("loop", "iterate", "-p", "Go on", "--budget", "0.02", "--max-loops", "1", code=1)
    shutil.copytree(shop.root / ".ralph", shop.out / "backup")
    shop.git("clean", "-ffdx")
    shop.root = shop.root.rename(shop.root.with_name("moved"))
    shop.ralph("loop", "iterate", "--continue", "--max-loops", "9", code=1)
    shutil.copytree(shop.out / "backup", shop.root / ".ralph", dirs_exist_ok=True)
    shop.ralph("loop", "iterate", "--continue", "--max-loops", "9", code=1)

    assert (shop.out / "made").read_text() == "call\n" * 2
