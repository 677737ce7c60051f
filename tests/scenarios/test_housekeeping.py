"""A feature carries on, with its work, whatever people do to their repository's folders and git directory."""

import shutil

import pytest

from tests.support.contents import use_cipher

A = "FEAT-001-auth"


def pause_with_unsaved_work(shop):
    shop.configure(limits={"max_failures": 1}, setup="pwd >built-in")
    shop.add(A)
    shop.script(A, implement=["echo draft >draft.txt; exit 1", 'test "$(cat built-in)" = "$(pwd)"; honest'])
    shop.run(code=1)
    (shop.worktree(A) / "by-hand.txt").write_text("mine")


@pytest.mark.parametrize("move", ["parent", "name", "parent and name", "repository alone"])
@pytest.mark.long
def test_a_waiting_feature_follows_its_repository(shop, tmp_path, move):
    (tmp_path / "old").mkdir()
    shop.root = shop.root.rename(tmp_path / "old/shop")
    pause_with_unsaved_work(shop)

    if "parent" in move:
        shop.root = shop.root.parent.rename(tmp_path / "new") / "shop"
    if "name" in move:
        shop.root = shop.root.rename(shop.root.with_name("store"))
    if move == "repository alone":
        shop.root = shop.root.rename(tmp_path / "shop")
    shop.git("worktree", "prune")
    shop.git("gc", "-q", "--prune=now")
    shop.ralph("resume", A)
    shop.run()

    assert shop.git("show", "main:draft.txt", "main:by-hand.txt") == "draft\nmine"
    assert list(tmp_path.glob("**/*-loop")) == []


def test_a_copy_of_the_repository_leaves_the_original_its_worktree(shop):
    pause_with_unsaved_work(shop)
    original = shop.worktree(A)

    shop.root = shutil.copytree(shop.root, shop.root.with_name("copy"))
    shop.ralph("resume", A)
    shop.run()

    assert shop.git("show", "main:draft.txt") == "draft"
    assert shop.git("status", "--porcelain", cwd=original) == "?? built-in\n?? by-hand.txt"
    assert A in shop.ralph("status", cwd=original)


def test_the_agents_stash_is_not_the_users_and_its_seed_is_not_setups(shop):
    shop.configure(setup="mkdir -p data")
    shop.add(A)
    shop.write({"app.txt": "half an idea"})
    shop.git("stash")
    shop.script(A, implement="echo rows >data/seed.sql; git stash -q; git stash pop || true; honest")

    shop.run()

    assert shop.git("show", "stash:app.txt") == "half an idea"
    assert shop.git("show", "main:app.txt", "main:data/seed.sql").split() == ["one", "two", "three", "rows"]


@pytest.mark.parametrize("folder", ["--git-dir", "--git-common-dir"])
@pytest.mark.long
def test_a_required_filter_finds_its_key_in_the_git_directory(shop, folder):
    use_cipher(shop, {"old.vault": "plain"}, folder)
    shop.configure(gates={"test": "grep plain old.vault"})
    shop.add(A)
    shop.script(A, implement="cp old.vault new.vault; honest")

    shop.run()

    assert shop.git("cat-file", "blob", "main:new.vault") == "cynva"
