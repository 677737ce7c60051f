"""Submodules and LFS files are in every checkout, and what the agent does to them is neither lost nor landed broken."""

import re
import subprocess
from importlib.resources import files

from feature_loop.git.repo import Repo
from feature_loop.git.worktree_diff import differences
from tests.support.contents import FROM_FILES, add_submodule, use_lfs

A = "FEAT-001-auth"


def push_as_told(shop):
    subprocess.run(re.search(r"`(git -C .*? push .*?)`", shop.stored(A)["reason"])[1], shell=True, check=True)


def fresh_clone(shop):
    shop.git(*FROM_FILES, "clone", "-q", "--recurse-submodules", str(shop.root), str(shop.out / "clone"))
    return shop.out / "clone"


def test_a_commit_in_a_submodule_is_kept_and_lands_once_a_person_has_pushed_it(shop):
    library = add_submodule(shop, "lib")
    (library / "code.txt").write_text("the user's edit")
    head = shop.git("rev-parse", "HEAD", cwd=library)
    shop.configure(gates={"test": "grep first lib/code.txt"})
    shop.add(A)
    shop.script(A, implement="echo mended >lib/fix.txt; git -C lib add -A; git -C lib commit -qm Mend; honest")

    assert "which others cannot fetch" in shop.run(code=1)
    assert shop.landed() == []
    push_as_told(shop)
    shop.ralph("resume", A)
    shop.run()

    assert (fresh_clone(shop) / "lib/fix.txt").read_text() == "mended\n"
    assert shop.steps(A) == ["implement", "wrapup"]
    assert shop.git("rev-parse", "HEAD", cwd=library) == head
    assert (library / "code.txt").read_text() == "the user's edit"


def test_a_submodule_that_the_user_has_not_cloned_is_named_and_work_in_it_is_kept(shop):
    add_submodule(shop, "lib")
    shop.git("submodule", "deinit", "-q", "lib")
    (shop.root / ".git/modules").rename(shop.out / "bin")
    shop.add(A)
    clone = "git -c protocol.file.allow=always submodule -q update --init"
    shop.script(A, implement=f"{clone}; echo mended >lib/code.txt; git -C lib commit -qam Mend; honest")

    assert "git submodule update --init --recursive" in shop.run(code=1)
    push_as_told(shop)
    shop.ralph("resume", A)
    shop.run()

    assert (fresh_clone(shop) / "lib/code.txt").read_text() == "mended\n"


def test_a_new_lfs_file_reaches_the_clean_checkout_and_the_users(shop):
    use_lfs(shop, {"old.png": "old picture"})
    shop.configure(gates={"test": "grep picture old.png && { test ! -e new.png || grep picture new.png; }"})
    shop.add(A)
    shop.script(A, implement="echo new picture >new.png; honest")

    shop.run()

    assert shop.git("cat-file", "blob", "main:new.png").startswith("version https://git-lfs")
    assert (shop.root / "new.png").read_text() == "new picture\n"
    assert not (files("feature_loop.git") / "hooks/post-merge").is_file()  # git-lfs has not written into ralph itself


def test_clean_tells_edits_from_the_content_of_submodules_and_lfs_files(shop):
    library = add_submodule(shop, "lib")
    use_lfs(shop, {"same.png": "picture", "edited.png": "picture"})
    (shop.root / ".git/info/exclude").write_text(".git\n")
    assert differences(Repo(shop.root), shop.root, "main") == []

    shop.write({"edited.png": "another"})
    (library / "new.txt").touch()

    assert differences(Repo(shop.root), shop.root, "main") == ["edited.png", "lib/new.txt"]
