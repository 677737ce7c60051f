"""Repositories that are partial, have replaced objects, or lie at awkward paths."""

import json

import pytest

from feature_loop.checks.audit.rules import audit
from feature_loop.errors import GitError
from feature_loop.git import fast_forward
from feature_loop.git.repo import Repo
from tests.support.shop import INDEX

A = "FEAT-001-auth"
LATIN = "caf\udce9 x"


def test_a_partial_clone_needs_its_remote_only_for_what_is_read_and_outlasts_an_outage(shop, tmp_path):
    shop.commit({"test_a.py": "def test_a():\n    assert a()\n"})
    for digit in "12":
        shop.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},vendor")
        shop.git("commit", "-m", "Move the submodule")
    shop.git("config", "uploadpack.allowFilter", "true")
    shop.git("clone", "--filter=blob:none", "--no-checkout", f"file://{shop.root}", str(tmp_path / "clone"))
    repo = Repo(tmp_path / "clone")
    away = shop.root.rename(tmp_path / "away")
    new = repo.commit_texts(repo.tip("main"), {"pytest.ini": "[pytest]\naddopts = -k none\n"}, "Run no test")

    result = audit(repo, repo.resolve("main~"), new, gates={}, setup=None, protected=["vendor"], features_dir="docs")

    assert {finding.path for finding in result.findings} == {"vendor", "pytest.ini"}
    with pytest.raises(GitError, match="partial clone"):
        repo.read("main", "app.txt")
    away.rename(shop.root)
    assert repo.read("main", "app.txt") == "one\ntwo\nthree\n"


def test_the_gates_see_what_would_be_pushed_and_not_a_replacement(shop):
    shop.configure(gates={"test": "grep -q one app.txt"})
    good = shop.git("rev-parse", "HEAD:app.txt")
    shop.commit({"app.txt": "bad"})
    shop.add(A)
    shop.git("replace", shop.git("rev-parse", "HEAD:app.txt"), good)

    assert Repo(shop.root).read("main", "app.txt") == "bad"
    assert "main is red" in shop.run(code=1)
    assert shop.steps(A) == []


def test_a_worktree_of_the_users_follows_its_branch_even_if_moved_or_not_utf_8(shop, tmp_path):
    shop.git("switch", "-c", "other")
    shop.git("worktree", "add", "-q", str(tmp_path / LATIN), "main")
    (shop.root / ".git/worktrees/half-made").mkdir()
    place = tmp_path / LATIN

    for text in ("where it was made", "moved"):
        repo = Repo.discover(place)
        old = repo.tip("main")
        assert fast_forward.advance(repo, "main", old, repo.commit_texts(old, {"app.txt": text}, "Land"))
        assert (place / "app.txt").read_text() == text
        place = place.rename(tmp_path / text)


def test_names_that_json_cannot_hold_are_reported(shop, tmp_path):
    row = "| FEAT-001 | Coffee | Pending | P1 | - |\n"
    shop.commit({f"docs/features/FEAT-001-{LATIN}/spec.md": "Brew.", INDEX: (shop.root / INDEX).read_text() + row})

    assert "folder" in json.loads(shop.ralph("status", "--json"))["features"]["FEAT-001"]["reason"]
    shop.add("FEAT-002-cart")
    assert "is not UTF-8" in shop.ralph("orchestrator", cwd=shop.root.rename(tmp_path / LATIN), code=64)
